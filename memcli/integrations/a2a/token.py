"""Who may talk to a listener, and how its own user's commands get in.

A listener makes a new token each time it starts, and saves it in a file for its user alone. A
crash leaves that file behind, and any program may then take the port. So a command hands over the
token only once the other end has proved that it has the token already.
"""

from __future__ import annotations

import hmac
import re
import secrets
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

import httpx
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from memcli.system.locations import atomic_write, data_folder

CARD_PATHS = ("/.well-known/agent-card.json", "/.well-known/agent.json")

_CHALLENGE, _PROOF = "memcli-challenge", "memcli-proof"
# `localhost` can resolve to ::1 first, where another program may have the same port.
_ADDRESSES = {"localhost": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}


def is_loopback(host: str) -> bool:
    """Return whether a name or address can mean only this machine. No name is looked up."""
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


class TokenFile:
    """The file that holds the token of this user's listener at a URL."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        host = parts.hostname or ""
        self.address = _ADDRESSES.get(host, host)
        name = re.sub(r"[^\w.-]", "_", f"{self.address}-{parts.port or 80}")
        self.path: Path = data_folder() / "listeners" / f"{name}.token"

    def create(self) -> str:
        """Save a new token, in place of any that a crash left."""
        token = secrets.token_hex(32)
        for folder in (data_folder(), self.path.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic_write(self.path) as draft:
            draft.write_text(f"{token}\n")
        return token

    def read(self) -> str | None:
        try:
            return self.path.read_text("ascii").strip() or None
        except (OSError, UnicodeError):
            return None

    def remove(self, token: str | None) -> None:
        """Delete the file, unless a newer listener has put its own token there."""
        if token and self.read() == token:
            with suppress(OSError):
                self.path.unlink()


class LocalTransport(httpx.AsyncHTTPTransport):
    """An HTTP transport with no proxy, which adds the token if it reaches this user's listener."""

    def __init__(self, origin: str) -> None:
        super().__init__(
            verify=False,  # It carries no HTTPS, and certificates are slow to load.
            # A connection that was kept open may lead to whatever had the port before.
            limits=httpx.Limits(max_connections=100, max_keepalive_connections=0),
        )
        self._port, self._file = httpx.URL(origin).port, TokenFile(origin)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        is_wanted = request.url.port == self._port and "authorization" not in request.headers
        if is_wanted and self._file.read():
            url = request.url.copy_with(host=self._file.address)
            if token := await self._proven_token(url, request):
                # A new request, since a redirect would inherit the headers of the old one.
                request = httpx.Request(
                    request.method,
                    url,
                    headers=[*request.headers.raw, (b"authorization", f"Bearer {token}".encode())],
                    stream=request.stream,
                    extensions=request.extensions,
                )
        return await super().handle_async_request(request)

    async def _proven_token(self, url: httpx.URL, request: httpx.Request) -> str | None:
        """Return the saved token, if the other end proves that it has that token too."""
        challenge = secrets.token_hex(16)
        asking = httpx.Request(
            "GET",
            url.copy_with(path=CARD_PATHS[0], query=None),
            headers={_CHALLENGE: challenge},
            extensions=request.extensions,
        )
        try:
            response = await super().handle_async_request(asking)
        except httpx.TransportError:
            return None
        await response.aclose()
        token, given = self._file.read(), response.headers.get(_PROOF, "")
        return token if token and _is_same(given, _proof(token, challenge)) else None


@dataclass
class Admission:
    """Middleware that asks for a token, if there is one, and keeps web pages off loopback.

    `saved` is the token in the listener's file, and `chosen` is one that the user gave.
    """

    app: ASGIApp
    loopback: bool
    saved: str | None = field(repr=False)
    chosen: str | None = field(repr=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._own_response(scope) or self.app)(scope, receive, send)

    def _own_response(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        if self.loopback and _is_foreign(headers):
            return PlainTextResponse("This agent takes no foreign Host or Origin.", 403)
        if self.saved and _CHALLENGE in headers:
            return Response(None, 204, {_PROOF: _proof(self.saved, headers[_CHALLENGE])})
        tokens = list(filter(None, (self.saved, self.chosen)))
        if tokens and scope["path"] not in CARD_PATHS:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            matches = any(_is_same(given.strip(), token) for token in tokens)
            if scheme.lower() != "bearer" or not matches:
                return PlainTextResponse(
                    "This agent needs its bearer token. `memcli listen` said where that is.",
                    401,
                    {"WWW-Authenticate": "Bearer"},
                )
        return None


def _proof(token: str, challenge: str) -> str:
    return hmac.new(token.encode(), challenge.encode(), "sha256").hexdigest()


def _is_same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(), secret.encode())


def _is_foreign(headers: Headers) -> bool:
    """Return whether a web page may have sent the request.

    A page's own name arrives as Origin, or as Host once that name points at 127.0.0.1.
    """
    host = headers.get("host", "")
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return True
    return not is_loopback(name) or headers.get("origin") not in (None, f"http://{host}")
