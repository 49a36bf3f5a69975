"""Turning steps and events into column values, and back."""

from __future__ import annotations

import json
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from memcli.errors import InvalidError, StoreError
from memcli.log.events import Event, Mark, Request, Update
from memcli.log.sizes import MB, check_size
from memcli.steps import STEP_TYPES, Step
from memcli.values import as_text

NUMBERS = 2**32
"""How many keys a session has: a step's key is `session * NUMBERS + step_number`."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_UNREADABLE = KeyError, TypeError, ValueError, OverflowError, RecursionError
_IN_COLUMNS = frozenset({"step_number", "id", "timestamp", "pruned", "target"})
_encoder = partial(json.JSONEncoder, separators=(",", ":"), default=as_text, check_circular=False)
_as_unicode, _as_ascii = _encoder(ensure_ascii=False).encode, _encoder().encode


def encode(entry: Step | Event) -> str:
    """Return the JSON of an entry's fields, without those that have columns of their own."""
    fields = {
        name: value
        for name, value in entry.__dict__.items()
        if value is not None and value is not False and name not in _IN_COLUMNS
    }
    return to_body(fields)


def encode_new(entry: Step | Event) -> str:
    """Encode an entry, but refuse one that is too large. Earlier versions stored any size."""
    body = encode(entry)
    if len(body) > MB:  # What is shorter as JSON is far from the limit.
        check_size(json.loads(body))
    return body


def to_body(fields: dict[str, Any]) -> str:
    try:
        body = _as_unicode(fields)
        # Only as an escape can a lone surrogate be stored as it came.
        return body if body.isascii() or _is_utf8(body) else _as_ascii(fields)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidError(f"This step cannot be stored as JSON: {error}.") from None


def decode_step(key: int, kind: str, ref: int | None, time: int | None, body: str) -> Step:
    number = key % NUMBERS
    try:
        return STEP_TYPES[kind](
            step_number=number,
            id=f"TR-{ref}" if ref else None,
            timestamp=from_micros(time),
            **json.loads(body),
        )
    except _UNREADABLE as error:
        raise StoreError(f"Step {number} is corrupt in the database: {error}.") from None


def decode_event(target: int | None, time: int | None, body: str) -> Event:
    try:
        fields: dict[str, Any] = json.loads(body)
        if target is not None:
            return Update(target % NUMBERS, timestamp=from_micros(time), **fields)
        if "name" not in fields:
            return Request(timestamp=from_micros(time), **fields)
        return Mark(fields["name"], tuple(fields["targets"]), fields.get("text"), from_micros(time))
    except _UNREADABLE as error:
        raise StoreError(f"An event is corrupt in the database: {error}.") from None


def decode_requests(pairs: str | None) -> list[Request]:
    """Decode the requests in a JSON list of `[time, body]`."""
    requests = []
    try:
        for time, fields in json.loads(pairs or "[]"):
            # A frozen class's own constructor would take most of the time of `usage --all`.
            requests.append(request := object.__new__(Request))
            request.__dict__.update(fields, timestamp=from_micros(time))
    except _UNREADABLE as error:
        raise StoreError(f"A request is corrupt in the database: {error}.") from None
    return requests


def to_micros(moment: datetime | None) -> int | None:
    return None if moment is None else (moment - _EPOCH) // _MICROSECOND


def from_micros(micros: int | None) -> datetime | None:
    return None if micros is None else _EPOCH + micros * _MICROSECOND


def bindable(text: str | None) -> str | None:
    """Return the text with its lone surrogates escaped, since SQLite takes none."""
    if text is None or text.isascii():
        return text
    return text.encode(errors="backslashreplace").decode()


def _is_utf8(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True
