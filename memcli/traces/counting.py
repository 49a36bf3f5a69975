"""Telling a run of the requests that a trace has counts for."""

from __future__ import annotations

from collections.abc import Callable
from hashlib import sha256
from typing import Any

from memcli.messages.builder import RunBuilder
from memcli.messages.content import Json, dig, ident
from memcli.messages.usage import as_count, counts_in

_UNREADABLE = {"input_tokens": -1}
# A shorter identity, such as "msg_1", may well be that of another session's request too.
_UNIQUE_LENGTH = 20


def tell_request(
    run: RunBuilder,
    usage: Any,
    model: Any,
    *,
    spelling: Callable[[Json], Json] = counts_in,
    identity: tuple[Any, ...] = (),
    cost: Any = None,
    calls: Any = None,
    after: int | None = None,
) -> None:
    """Tell of a request, if it has `usage`, whose counts `spelling` gives under our names.

    `identity` is whatever ids and times every copy of the request has.
    """
    run.run.model = run.run.model or ident(model)
    if usage is None:
        return
    counts = spelling(usage) if isinstance(usage, dict) else _UNREADABLE
    key = _key(identity, counts)
    run.request(counts | {"calls": calls}, model, key=key, cost=cost, after=after)


def tell_response(run: RunBuilder, response: Any, **about: Any) -> None:
    """As `tell_request`, for a response of Anthropic's, Chat's or Responses' shape."""
    usage, identity = dig(response, "usage"), (dig(response, "id"),)
    tell_request(run, usage, dig(response, "model"), identity=identity, **about)


def _key(identity: tuple[Any, ...], counts: Json) -> str | None:
    known = " ".join(filter(None, map(ident, identity)))
    if len(known) < _UNIQUE_LENGTH:
        return None
    sizes = [as_count(counts.get(name)) for name in ("input_tokens", "output_tokens")]
    return sha256(ascii((known, sizes)).encode()).hexdigest()[:16]
