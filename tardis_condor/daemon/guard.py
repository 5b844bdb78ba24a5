"""Who may make which request."""

import enum
import functools
import hmac
import ipaddress
import socket
from base64 import b64decode

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from tardis_condor.config.sections import DaemonSection, is_loopback

MAX_BODY = 4096
_encode = msgspec.json.Encoder().encode


class Access(enum.Enum):
    OPEN = enum.auto()
    READ = enum.auto()
    WRITE = enum.auto()


def json_response(body: object, status: int = 200) -> web.Response:
    return web.Response(body=_encode(body), status=status, content_type="application/json")


class Guard:
    def __init__(self, settings: DaemonSection, token: str) -> None:
        self._token = token.encode()
        self._exposed = not is_loopback(settings.host)
        names = [settings.host, *settings.allowed_hosts]
        if self._exposed:
            names += [socket.gethostname(), socket.getfqdn()]
        self._names = {name.lower() for name in names}
        self._is_our_host = functools.lru_cache(64)(self._check_host)

    def protect(self, handler: Handler, access: Access) -> Handler:
        needs_token = access is Access.WRITE or (access is Access.READ and self._exposed)

        async def guarded(request: web.Request) -> web.StreamResponse:
            if not self._is_our_host(request.headers.get("Host", "")):
                return json_response({"error": "foreign Host; see Daemon.allowed_hosts"}, 403)
            if request.body_exists and (request.content_length or MAX_BODY + 1) > MAX_BODY:
                return json_response({"error": "no request takes a body this large"}, 413)
            if needs_token and not self._has_token(request, basic=access is Access.READ):
                refusal = json_response({"error": "send the token in state_dir/api-token"}, 401)
                scheme = "Basic" if request.path == "/" else "Bearer"
                refusal.headers["WWW-Authenticate"] = f'{scheme} realm="tardis-condor"'
                return refusal
            return await handler(request)

        return guarded

    def _has_token(self, request: web.Request, *, basic: bool) -> bool:
        """A browser repeats a Basic password for any site that asks, so that may only read."""
        scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
        offered = credentials.strip().encode(errors="replace")
        if basic and scheme.lower() == "basic":
            try:
                offered = b64decode(offered).partition(b":")[2]
            except ValueError:
                return False
        elif scheme.lower() != "bearer":
            return False
        return hmac.compare_digest(offered, self._token)

    def _check_host(self, header: str) -> bool:
        """A web page can point a name of its own at us, but cannot disguise an address."""
        bracketed = header.startswith("[")
        host = (header[1:].partition("]")[0] if bracketed else header.partition(":")[0]).lower()
        if host in self._names or is_loopback(host):
            return True
        try:
            ipaddress.ip_address(host)
        except ValueError:
            return False
        return self._exposed
