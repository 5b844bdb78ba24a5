"""Our executor for the one that TARDIS built from the config."""

import asyncio
import os
import shlex
from collections.abc import Sequence
from typing import Any

from tardis.exceptions.executorexceptions import CommandExecutionFailure
from tardis.utilities.executors import shellexecutor, sshexecutor

from tardis_condor.errors import CommandTimeout, OutcomeUnknown
from tardis_condor.executors import Executor, Result, ShellExecutor, SSHExecutor


def executor_for(theirs: Any) -> Executor:
    """TARDIS's own executors are rebuilt as ours, which can kill a command and never repeat one."""
    if theirs is None or type(theirs) is shellexecutor.ShellExecutor:
        return ShellExecutor()
    if type(theirs) in (sshexecutor.SSHExecutor, sshexecutor.DupingSSHExecutor):
        return SSHExecutor(
            wrapper=getattr(theirs, "_wrapper_script", None),
            on_disconnect_retry=theirs.on_disconnect_retry,
            **theirs._parameters,
        )
    return ForeignExecutor(theirs)


class ForeignExecutor:
    """Any other object with TARDIS's `run_command`."""

    def __init__(self, executor: Any) -> None:
        self._executor = executor

    async def run(
        self, argv: Sequence[str], *, timeout: float, stdin: bytes = b"", read_only: bool = False
    ) -> Result:
        try:
            async with asyncio.timeout(timeout):
                done = await self._executor.run_command(
                    shlex.join(argv), os.fsdecode(stdin) or None
                )
        except CommandExecutionFailure as failure:
            done = failure
        except TimeoutError:
            raise CommandTimeout(f"{argv[0]} gave no answer within {timeout:g}s") from None
        except Exception as error:
            raise OutcomeUnknown(
                f"{argv[0]} failed in the executor: {type(error).__name__}"
            ) from error
        stdout = os.fsencode(done.stdout or "")
        if stdout and not stdout.endswith(b"\n"):  # such executors tend to strip their output
            stdout += b"\n"
        return Result(done.exit_code, stdout, os.fsencode(done.stderr or ""))

    async def aclose(self) -> None:
        pass
