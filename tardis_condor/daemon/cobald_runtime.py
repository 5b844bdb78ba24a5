"""Runs a pipeline's controllers and decorators. COBalD's own runtime needs the process to itself."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from cobald.daemon.runners.service import ServiceUnit

from tardis_condor.errors import TardisCondorError
from tardis_condor.tasks import together
from tardis_condor.text import one_line


async def run_services() -> None:
    """If one fails, the daemon ends, and its drones stay as they are."""
    services = [(unit.service(), unit.flavour) for unit in ServiceUnit.units()]
    try:
        await together(*(_run(service.run, flavour) for service, flavour in services if service))
    except Exception as error:
        raise TardisCondorError(f"the pipeline failed: {one_line(repr(error))}") from error


async def _run(main: Callable[[], Any], flavour: Any) -> None:
    if flavour is asyncio:
        await main()
        return
    blocking = main if flavour is threading else partial(flavour.run, main)
    ended: Future[None] = Future()
    ended.set_running_or_notify_cancel()

    def work() -> None:
        try:
            ended.set_result(blocking())
        except Exception as error:
            ended.set_exception(error)

    # They only set a number, so nothing is lost when the thread ends with the process.
    threading.Thread(target=work, daemon=True).start()
    await asyncio.wrap_future(ended)
