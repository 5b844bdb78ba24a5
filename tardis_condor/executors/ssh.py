"""Commands on another machine."""

import asyncio
import math
import os
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from tardis_condor.errors import CommandTimeout, ExecutorError, OutcomeUnknown
from tardis_condor.executors.base import Result
from tardis_condor.executors.remote_script import RemoteScript
from tardis_condor.text import one_line

_NOT_FOUND = 127
_LONGEST_COMMAND = 16_000


class SSHExecutor:
    """Runs commands over one multiplexed connection. `parameters` go to `asyncssh.connect`.

    `wrapper` is the one command that a forced-command key allows; it gets ours on its stdin.
    `tunnel` is a jump host, as `user@host:port` or as a mapping of its own parameters.
    `on_disconnect_retry` is how often a read is repeated after the connection broke under it.
    """

    def __init__(
        self,
        host: str,
        *,
        wrapper: str | None = None,
        mfa_config: Sequence[Mapping[str, str]] = (),
        on_disconnect_retry: int = 3,
        max_sessions: int = 10,
        **parameters: Any,
    ) -> None:
        from tardis_condor.executors.ssh_connection import SSHConnection  # asyncssh loads slowly

        self.host = host
        self._wrapper = wrapper
        self._runs_scripts = None if wrapper else True
        self._retries = int(on_disconnect_retry)
        self._connection = SSHConnection({"host": host, **parameters}, mfa_config, max_sessions)

    def __repr__(self) -> str:
        return f"SSHExecutor({self.host!r})"

    async def run(
        self, argv: Sequence[str], *, timeout: float, stdin: bytes = b"", read_only: bool = False
    ) -> Result:
        if any("\0" in argument for argument in argv):
            raise ExecutorError(f"cannot run {argv[0]}: embedded null byte")
        try:
            async with asyncio.timeout(timeout):
                for _ in range(1 + self._retries if read_only else 1):
                    if result := await self._run_once(argv, stdin, timeout, read_only):
                        break
                else:
                    raise OutcomeUnknown(
                        f"lost the session with {self.host} while {argv[0]} ran",
                        self._longest_life(timeout),
                    )
        except TimeoutError:
            cause = self._connection.last_failure
            raise CommandTimeout(
                f"{argv[0]} on {self.host} gave no answer within {timeout:g}s"
                + (f" (last SSH failure: {cause})" if cause else ""),
                self._longest_life(timeout),
            ) from None
        if result.exit_code == _NOT_FOUND and os.fsencode(argv[0]) in result.stderr:
            raise ExecutorError(f"cannot run {argv[0]} on {self.host}: {one_line(result.stderr)}")
        return result

    def _longest_life(self, timeout: float) -> float:
        """The server may not notice that we are gone. Then only our script's own deadline kills."""
        return math.inf if self._runs_scripts is False else timeout + 2

    async def _run_once(
        self, argv: Sequence[str], stdin: bytes, timeout: float, read_only: bool
    ) -> Result | None:
        if self._runs_scripts is None:
            # Some wrappers are shells; others take a single line with a command they know.
            probe = RemoteScript(["true"], b"", timeout)
            reply = await self._exchange(probe.text, then_close=True)
            if reply is None:
                return None
            self._runs_scripts = probe.started(reply.stdout)
        if not self._runs_scripts:
            if any("\n" in argument for argument in argv):
                raise ExecutorError(f"the wrapper on {self.host} takes no line break in a command")
            line = os.fsencode(shlex.join(argv))
            return await self._exchange(line + b"\n" + stdin, then_close=True)
        script = RemoteScript(argv, stdin, timeout)
        # As the session's command it starts a round trip sooner, but then even a failed session
        # may have run it, and it shows in the process list.
        if read_only and not stdin and not self._wrapper and len(script.text) < _LONGEST_COMMAND:
            reply = await self._exchange(b"", then_close=False, command=script.as_command)
        else:
            reply = await self._exchange(script.text, then_close=False)
        if reply and not script.started(reply.stdout):
            raise ExecutorError(
                f"{self.host} gave no shell: {one_line(reply.stderr + reply.stdout)}"
            )
        return reply and script.result(reply.stdout, reply.stderr)

    async def _exchange(
        self, text: bytes, *, then_close: bool, command: str = "/bin/sh"
    ) -> Result | None:
        """Feed one session and collect what it prints; None if it ended without an exit code."""
        async with self._connection.session(self._wrapper or command) as process:
            try:
                process.stdin.write(text)
                if then_close:
                    process.stdin.write_eof()
            except OSError:  # it ended before reading; its output says why
                pass
            stdout, stderr = await process.communicate()
        if process.exit_status is None or (process.exit_signal and not stdout):
            return None
        return Result(process.exit_status, stdout, stderr)

    async def aclose(self) -> None:
        await self._connection.aclose()
