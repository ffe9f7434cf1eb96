"""Keeps other sites out. A page elsewhere can make a browser send requests here, or point its own name at this host."""

import dataclasses
import ipaddress
import socket
from collections.abc import Iterable
from urllib.parse import urlsplit

from fastapi.responses import JSONResponse
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data: blob:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@dataclasses.dataclass(frozen=True)
class OwnNames:
    """What a request's Host header may say."""

    names: frozenset[str]
    # Whether other machines can connect. Any address is then this server's, since only a name can be rebound.
    is_open: bool

    @classmethod
    def of(cls, bound_address: str, further: Iterable[str]) -> OwnNames:
        is_open = not ipaddress.ip_address(bound_address).is_loopback
        machine = [socket.gethostname(), f"{socket.gethostname()}.local"] if is_open else []
        return cls(frozenset(name.lower() for name in ("localhost", *machine, *further)), is_open)

    def include(self, host_header: str) -> bool:
        try:
            name = urlsplit(f"//{host_header}").hostname or ""
            return name in self.names or ipaddress.ip_address(name).is_loopback or self.is_open
        except ValueError:
            return False


@dataclasses.dataclass(frozen=True)
class SameSiteOnly:
    """ASGI middleware."""

    app: ASGIApp
    own_names: OwnNames

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_RESPONSE_HEADERS)
            await send(message)

        objection = self._objection(Headers(scope=scope), scope["method"]) if scope["type"] == "http" else None
        await (JSONResponse({"detail": objection}, 403) if objection else self.app)(scope, receive, send_with_headers)

    def _objection(self, headers: Headers, method: str) -> str | None:
        host = headers.get("host", "")
        if not self.own_names.include(host):
            return "This server does not go by that name. To add one, start it with --allow-host=NAME."
        follows_a_link = method == "GET" and headers.get("sec-fetch-mode") == "navigate"
        is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site") and not follows_a_link
        if is_foreign or headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            return "Requests from other sites are refused."
        return None
