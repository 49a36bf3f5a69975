"""Credentials: held in this process alone, and each bound to one origin."""

from __future__ import annotations

import os
import re
from base64 import b64encode
from collections.abc import Iterable
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

from memcli.errors import InvalidError

ORIGIN, TOKEN, HEADER = "MEMCLI_A2A_ORIGIN", "MEMCLI_A2A_TOKEN", "MEMCLI_A2A_HEADER"

_PORTS = {"http": 80, "https": 443}
_CARD_PATH = re.compile(r"/\.well-known/agent(?:-card)?\.json$")
_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+):[ \t]*([!-~][ -~]*)", re.ASCII)
_SECRET_NAME = re.compile(r"(?i)auth|key|token|secret|cookie|pass|sig")
_SHORTEST_SECRET = 8  # Anything shorter turns up in ordinary text too.


def origin_of(url: str) -> str:
    """Return a URL's scheme, host and port, spelled one way. An error never repeats the URL."""
    try:
        parts = urlsplit(url.strip())
        port, host = parts.port, parts.hostname
    except ValueError:
        host = None
    if not host or parts.scheme not in _PORTS or " " in host or not host.isprintable():
        raise InvalidError("An agent's URL looks like http://127.0.0.1:8765 or https://host/path.")
    host = f"[{host}]" if ":" in host else host
    return f"{parts.scheme}://{host}" + ("" if port in (None, _PORTS[parts.scheme]) else f":{port}")


def _public_url(url: str) -> str:
    """Return an agent's URL as it may be stored: with no user, password or query."""
    return origin_of(url) + _CARD_PATH.sub("", urlsplit(url.strip()).path).rstrip("/")


@dataclass(frozen=True)
class Credentials:
    """The headers and query parameters that requests to `origin` carry, and no others do."""

    origin: str
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    query: dict[str, str] = field(default_factory=dict, repr=False)

    def __bool__(self) -> bool:
        return bool(self.headers or self.query)

    def __or__(self, newer: Credentials) -> Credentials:
        return Credentials(self.origin, self.headers | newer.headers, self.query | newer.query)

    def redact(self, text: str) -> str:
        """Return a peer's text with any of these secrets masked."""
        for name, value in (*self.headers.items(), *self.query.items()):
            secret = value.rpartition(" ")[2]  # What follows `Bearer` or `Basic`.
            if _SECRET_NAME.search(name) and len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "[redacted]")
        return text


class Keyring:
    """The credentials that the user has given, by origin, on top of the environment's."""

    def __init__(self) -> None:
        self._given: dict[str, Credentials] = {}

    def admit(self, url: str, headers: Iterable[str] = ()) -> str:
        """Keep these headers and the URL's own secrets for its origin. Returns its public form."""
        origin, parts = origin_of(url), urlsplit(url.strip())
        named = dict(map(_header, headers))
        if parts.username or parts.password:
            login = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
            encoded = b64encode(login.encode(errors="replace")).decode()
            named.setdefault("authorization", f"Basic {encoded}")
        new = Credentials(origin, named, dict(parse_qsl(parts.query)))
        self._given[origin] = self._given.get(origin, new) | new
        return _public_url(url)

    def drop(self, url: str) -> None:
        self._given.pop(origin_of(url), None)

    def for_url(self, url: str) -> Credentials:
        origin = origin_of(url)
        return _from_environment(origin) | self._given.get(origin, Credentials(origin))


def lacks_origin() -> bool:
    """Return whether the environment has credentials, and does not say whom they are for."""
    return bool(os.environ.get(TOKEN) or os.environ.get(HEADER)) and not os.environ.get(ORIGIN)


def _from_environment(origin: str) -> Credentials:
    named = os.environ.get(ORIGIN)
    try:
        if not named or origin_of(named) != origin:
            return Credentials(origin)
        lines = [line for line in os.environ.get(HEADER, "").split("\n") if line.strip()]
        if token := os.environ.get(TOKEN, "").strip():
            lines.append(f"Authorization: Bearer {token}")
        return Credentials(origin, dict(map(_header, lines)))
    except InvalidError as error:
        raise InvalidError(f"Check {ORIGIN}, {TOKEN} and {HEADER}. {error}") from None


def _header(line: str) -> tuple[str, str]:
    found = _HEADER.fullmatch(line.strip())
    if found is None:
        raise InvalidError("A header looks like 'Name: value', in ASCII and on one line.")
    return found[1].lower(), found[2]
