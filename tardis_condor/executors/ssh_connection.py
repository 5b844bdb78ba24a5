"""One SSH connection, opened on demand and shared within the server's session limit."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

import asyncssh
import pyotp

from tardis_condor.backoff import backoff
from tardis_condor.errors import ExecutorError
from tardis_condor.text import one_line

_DEFAULTS = {
    "keepalive_interval": 15,
    "keepalive_count_max": 3,
    "connect_timeout": 30,
    "compression_algs": ["zlib@openssh.com", "none"],
}
_LIMIT_MEMORY = 300  # how long we stay below a MaxSessions that we have run into
_WINDOW = 16 * 2**20  # a large pool's listing arrives without waiting for acknowledgements


class SSHConnection:
    def __init__(
        self,
        parameters: Mapping[str, Any],
        mfa_config: Sequence[Mapping[str, str]],
        max_sessions: int,
    ) -> None:
        self._parameters: dict[str, Any] = {**_DEFAULTS, **parameters}
        if mfa_config:
            self._parameters["client_factory"] = lambda: _TOTPClient(mfa_config)
        jump = parameters.get("tunnel")
        self._jump: SSHConnection | None = None
        if isinstance(jump, Mapping):
            own = {key: value for key, value in jump.items() if key != "mfa_config"}
            self._jump = SSHConnection(own, jump.get("mfa_config", ()), max_sessions)
        self._host = parameters["host"]
        self._attempt: asyncio.Task[asyncssh.SSHClientConnection] | None = None
        self._failures = 0
        self._next_attempt = 0.0
        self._sessions = asyncio.Semaphore(max_sessions)
        self._usable_sessions = max_sessions
        self.last_failure = ""

    @asynccontextmanager
    async def session(self, command: str) -> AsyncIterator[asyncssh.SSHClientProcess[bytes]]:
        """Start `command`, waiting for a free session. Whatever fails here, it got no stdin."""
        process = await self._open(command)
        try:
            yield process
        finally:
            process.close()
            self._sessions.release()

    async def _open(self, command: str) -> asyncssh.SSHClientProcess[bytes]:
        refusals = 0
        while True:
            await self._sessions.acquire()
            try:
                connection = await self._connected()
                return await connection.create_process(command, encoding=None, window=_WINDOW)
            except (asyncssh.Error, OSError) as error:
                self.last_failure = one_line(str(error))
                # A first refusal may be for a session that the server is still closing.
                if refusals and self._usable_sessions > 1 and not connection.is_closed():
                    self._usable_sessions -= 1
                    asyncio.get_running_loop().call_later(_LIMIT_MEMORY, self._restore_session)
                else:
                    self._sessions.release()
            except BaseException:
                self._sessions.release()
                raise
            refusals += 1
            await asyncio.sleep(backoff(refusals, first=0.01, longest=1))

    def _restore_session(self) -> None:
        self._usable_sessions += 1
        self._sessions.release()

    async def _connected(self) -> asyncssh.SSHClientConnection:
        attempt = self._attempt
        if attempt is None or (attempt.done() and self._needs_renewal(attempt)):
            attempt = self._attempt = asyncio.create_task(self._connect())
            attempt.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(attempt)

    def _needs_renewal(self, attempt: asyncio.Task[asyncssh.SSHClientConnection]) -> bool:
        if attempt.cancelled():
            return True
        if attempt.exception():  # until the back-off ends, callers get this same error
            return time.monotonic() >= self._next_attempt
        return attempt.result().is_closed()

    async def _connect(self) -> asyncssh.SSHClientConnection:
        try:
            if self._jump:
                self._parameters["tunnel"] = await self._jump._connected()
            connection = await asyncssh.connect(**self._parameters)
        except (ExecutorError, asyncssh.Error, OSError, ValueError, TypeError) as error:
            self._failures += 1
            self._next_attempt = time.monotonic() + backoff(self._failures, first=0.5, longest=60)
            reason = one_line(str(error)) or "timed out"
            if isinstance(error, asyncssh.HostKeyNotVerifiable):
                reason += "; add its key to ~/.ssh/known_hosts, or set known_hosts"
            raise ExecutorError(f"cannot connect to {self._host}: {reason}") from None
        self._failures, self.last_failure = 0, ""
        return connection

    async def aclose(self) -> None:
        attempt, self._attempt = self._attempt, None
        if attempt and not attempt.cancel() and not (attempt.cancelled() or attempt.exception()):
            attempt.result().close()
            await attempt.result().wait_closed()
        if self._jump:
            await self._jump.aclose()


class _TOTPClient(asyncssh.SSHClient):
    def __init__(self, mfa_config: Sequence[Mapping[str, str]]) -> None:
        self._secrets = {entry["prompt"].strip(): entry["totp"] for entry in mfa_config}

    def kbdint_auth_requested(self) -> str:
        return ""

    def kbdint_challenge_received(
        self, name: str, instructions: str, lang: str, prompts: Sequence[tuple[str, bool]]
    ) -> list[str]:
        asked = [prompt.strip() for prompt, _echo in prompts]
        for prompt in asked:
            if prompt not in self._secrets:
                raise asyncssh.PermissionDenied(f"mfa_config lacks the prompt {prompt!r}")
        return [pyotp.TOTP(self._secrets[prompt].replace(" ", "")).now() for prompt in asked]
