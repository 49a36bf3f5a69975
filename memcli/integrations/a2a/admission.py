"""Who may talk to a listener."""

from __future__ import annotations

from dataclasses import dataclass, field
from hmac import compare_digest
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

CARD_PATHS = ("/.well-known/agent-card.json", "/.well-known/agent.json")


def is_loopback(host: str) -> bool:
    """Whether a name or address can mean only this machine. No name is looked up."""
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


@dataclass
class Admission:
    """Middleware that asks for the token, if there is one, and keeps web pages off loopback."""

    app: ASGIApp
    loopback: bool
    token: str | None = field(repr=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._refusal(scope) or self.app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        if self.loopback and _is_foreign(headers):
            return PlainTextResponse("This agent takes no foreign Host or Origin.", 403)
        if self.token and scope["path"] not in CARD_PATHS:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            matches = compare_digest(given.strip().encode(), self.token.encode())
            if scheme.lower() != "bearer" or not matches:
                challenge = {"WWW-Authenticate": "Bearer"}
                return PlainTextResponse("This agent needs its bearer token.", 401, challenge)
        return None


def _is_foreign(headers: Headers) -> bool:
    """A page's own name arrives as Origin, or as Host once that name points at 127.0.0.1."""
    host = headers.get("host", "")
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return True
    return not is_loopback(name) or headers.get("origin") not in (None, f"http://{host}")
