"""Runs a pipeline's controllers as COBalD would, beside our own event loop."""

import asyncio

from cobald.daemon import runtime

from tardis_condor.errors import TardisCondorError
from tardis_condor.text import one_line


async def run_services() -> None:
    """Until cancelled. If a controller fails, the daemon ends, and its drones stay as they are."""
    accepting = asyncio.ensure_future(asyncio.to_thread(runtime.accept))
    try:
        await asyncio.shield(accepting)
    except RuntimeError as error:
        raise TardisCondorError(
            f"the pipeline failed: {one_line(repr(error.__cause__))}"
        ) from error
    finally:
        while not accepting.done():
            if runtime.running.is_set():
                await asyncio.to_thread(runtime.shutdown)
            await asyncio.wait([accepting], timeout=0.1)
