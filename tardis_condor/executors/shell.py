"""Commands on this machine."""

import asyncio
import contextlib
import functools
import os
import shutil
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tardis_condor.errors import CommandTimeout, ExecutorError, OutcomeUnknown
from tardis_condor.executors.base import Result


@dataclass
class ShellExecutor:
    """Runs commands locally, with `environment` added to ours. No shell reads the arguments."""

    environment: Mapping[str, str] = field(default_factory=dict, repr=False)

    async def run(
        self, argv: Sequence[str], *, timeout: float, stdin: bytes = b"", read_only: bool = False
    ) -> Result:
        try:
            transport, output = await asyncio.get_running_loop().subprocess_exec(
                _Output,
                *(argv if read_only else self._tethered(argv)),
                stdin=asyncio.subprocess.PIPE if stdin else asyncio.subprocess.DEVNULL,
                env={**os.environ, **self.environment} if self.environment else None,
                start_new_session=True,
            )
        except FileNotFoundError:
            raise ExecutorError(f"{argv[0]} is not installed, or not on PATH") from None
        except (OSError, ValueError) as error:
            raise ExecutorError(f"cannot run {argv[0]}: {error}") from None
        try:
            if isinstance(pipe := transport.get_pipe_transport(0), asyncio.WriteTransport):
                pipe.write(stdin)
                pipe.write_eof()
            async with asyncio.timeout(timeout):
                await output.complete.wait()
        except TimeoutError:
            raise CommandTimeout(f"{argv[0]} gave no answer within {timeout:g}s") from None
        finally:
            with contextlib.closing(transport):
                if not output.complete.is_set():
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(transport.get_pid(), signal.SIGKILL)
                    await output.exited.wait()
        exit_code = transport.get_returncode() or 0
        if exit_code < 0:
            raise OutcomeUnknown(f"{argv[0]} was killed by signal {-exit_code}")
        return Result(exit_code, b"".join(output.chunks.pop(1)), b"".join(output.chunks.pop(2)))

    async def aclose(self) -> None:
        pass

    def _tethered(self, argv: Sequence[str]) -> Sequence[str]:
        if not shutil.which(argv[0], path=self.environment.get("PATH")):
            raise FileNotFoundError
        return dying_with_us(argv)


def dying_with_us(argv: Sequence[str]) -> Sequence[str]:
    """Left running after a kill -9, a submit could commit after our successor has looked for it."""
    return [*_tether(), *argv]


@functools.cache
def _tether() -> list[str]:
    setpriv = shutil.which("setpriv")
    return [setpriv, "--pdeathsig", "KILL", "--"] if setpriv else []


class _Output(asyncio.SubprocessProtocol):
    """Unlike `Process.wait`, tells the exit apart from the closing of inherited pipes."""

    def __init__(self) -> None:
        self.chunks: dict[int, list[bytes]] = {1: [], 2: []}
        self.exited = asyncio.Event()
        self.complete = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.chunks[fd].append(data)

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.complete.set()
