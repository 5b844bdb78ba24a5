"""The token with which the built-in pilot joins the overlay."""

import base64
import math
import re
import time
from pathlib import Path

import msgspec

from tardis_condor.documents import read_bytes
from tardis_condor.errors import CondorError, ConfigError
from tardis_condor.executors import Executor
from tardis_condor.text import one_line

TOKEN_LIFETIME = 90 * 86400  # a running pilot needs its token again after a collector restart
TOKEN_RENEWAL = 86400
TOKEN_RESERVE = 30 * 86400  # for a pilot's last jobs
LAST_START = "TardisCondorLastStart"  # in a slot's ad
_TOKEN = re.compile(rb"^[\w-]+\.[\w-]+\.[\w-]+(?=\s*$)", re.MULTILINE)
_SCOPES = ("ADVERTISE_STARTD", "ADVERTISE_MASTER", "READ")


class TokenSource:
    """Without a `path`, the collector of the overlay, which `executor` reaches, issues the token."""

    def __init__(self, path: Path | None, executor: Executor, timeout: float) -> None:
        self._path, self._executor, self._timeout = path, executor, timeout
        self._fetched = b""
        self._renew_at = -math.inf

    async def token(self, collector: str) -> bytes:
        if path := self._path:
            if _expiry(own := read_token(path)) < time.time():
                raise ConfigError(f"the token in {path} has expired")
            return own
        if time.monotonic() >= self._renew_at:
            scopes = [word for scope in _SCOPES for word in ("-authz", scope)]
            argv = ["condor_token_fetch", "-pool", collector, "-type", "COLLECTOR", *scopes]
            result = await self._executor.run(
                [*argv, "-lifetime", str(TOKEN_LIFETIME)], timeout=self._timeout, read_only=True
            )
            if not (token := _TOKEN.search(result.stdout)):
                cause = one_line(result.stderr)
                raise CondorError(
                    f"the overlay issues no token for pilots; set Pilot.token: {cause}"
                )
            self._fetched = token[0] + b"\n"
            left = _expiry(token[0]) - time.time()  # the collector may grant less than we ask for
            self._renew_at = time.monotonic() + min(TOKEN_RENEWAL, left / 10)
        return self._fetched


def read_token(path: Path) -> bytes:
    if not (token := _TOKEN.search(read_bytes(path).removeprefix(b"\xef\xbb\xbf"))):
        raise ConfigError(f"{path} holds no HTCondor token")
    return token[0] + b"\n"


class _Claims(msgspec.Struct):
    exp: float = math.inf


def _expiry(token: bytes) -> float:
    try:
        claims = base64.urlsafe_b64decode(token.split(b".")[1] + b"==")
        return msgspec.json.decode(claims, type=_Claims).exp
    except ValueError:
        raise ConfigError("the token for pilots is damaged") from None


def last_start_config(token: bytes) -> str:
    """A drone whose token has expired drops out of the pool, so it has to run empty before."""
    if (expiry := _expiry(token)) == math.inf:
        return ""
    reserve = min(TOKEN_RESERVE, (expiry - time.time()) / 3)
    return (
        f"{LAST_START} = {int(expiry - reserve)}\n"
        f"STARTD_ATTRS = $(STARTD_ATTRS) {LAST_START}\n"
        f"START = ($(START:true)) && time() < $({LAST_START})\n"
    )
