"""OpenTelemetry spans, brought from their many JSON layouts into one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from memcli.messages.fields import WRONG_SHAPE, Json, dig, first, ident, loose, objects, word
from memcli.traces.layout import list_under
from memcli.traces.times import parse_time
from memcli.values import as_text

NO_TRACE_ID = "1"
_CONTAINERS = ("resourceSpans", "batches", "scopeSpans", "instrumentationLibrarySpans", "spans")
_SCALARS = ("stringValue", "doubleValue", "boolValue", "bytesValue")
_DATA_NAMES = ("value", "arguments", "args", "result", "response", "parameters", "gen_ai.output")
_DETAILS = "gen_ai.client.inference.operation.details"
"""An event whose attributes are those that the span itself might have had."""
_ERROR_CODES = frozenset({"2", "error", "status_code_error", "statuscode.error"})


class SpanEvent(NamedTuple):
    """An event within a span."""

    name: str
    attributes: Json
    """The attributes as they were written, so that a message's parts stay nested."""


@dataclass(frozen=True)
class Span:
    """A span, in the same shape whichever layout it was saved in."""

    trace_id: str
    span_id: str | None
    parent_id: str | None
    name: str
    start: datetime | None
    end: datetime | None
    attributes: dict[str, Any]
    """The attributes, flattened under dotted names in lower case."""
    error: str | None
    """For a span that failed: why, or "" if it does not say."""
    events: list[SpanEvent]


def spans_in(value: Json) -> Iterator[Json]:
    """The spans of an export; the object itself if it holds none."""
    children = list_under(value, *_CONTAINERS) or list_under(value.get("trace"), *_CONTAINERS)
    if children is None and "name" in value:
        yield value
    for child in objects(children):
        yield from spans_in(child)


def parse_span(span: Json) -> Span:
    """Parse a span in any of the known layouts."""
    context = span.get("context") or span
    attributes = _flat(span.get("attributes"))
    events = [_event(each) for each in objects(first(span, "events", "span_events"))]
    for event in events:
        if event.name == _DETAILS:
            attributes = _flat(event.attributes) | attributes
    if kind := span.get("span_kind"):
        attributes.setdefault("openinference.span.kind", kind)
    return Span(
        ident(context.get("trace_id")) or NO_TRACE_ID,
        ident(context.get("span_id")),
        ident(first(span, "parent_span_id", "parent_id") or dig(span, "parent", "span_id")),
        as_text(span.get("name")),
        parse_time(first(span, "startTimeUnixNano", "start_time") or None),
        parse_time(first(span, "endTimeUnixNano", "end_time") or None),
        attributes,
        _error(span, attributes, events),
        events,
    )


def _event(event: Json) -> SpanEvent:
    given = event.get("attributes")
    attributes = given if isinstance(given, dict) else _flat(given)
    return SpanEvent(word(attributes.get("event.name") or event.get("name")), attributes)


def _error(span: Json, attributes: Json, events: list[SpanEvent]) -> str | None:
    status = span.get("status")
    code = first(status, "code", "status_code") if isinstance(status, dict) else status
    if word(ident(code or span.get("status_code"))) not in _ERROR_CODES:
        return as_text(attributes.get("error.type")) or None
    raised = (_flat(event.attributes).get("exception.message") for event in events)
    stated = dig(status, "message") or dig(status, "description") or span.get("status_message")
    return as_text(stated or next(filter(None, raised), None))


def _flat(attributes: Any) -> dict[str, Any]:
    if isinstance(attributes, list):
        return {word(item.get("key")): _plain(item.get("value")) for item in objects(attributes)}
    return dict(_dotted(attributes, "")) if isinstance(attributes, dict) else {}


def _dotted(attributes: Json, prefix: str) -> Iterator[tuple[str, Any]]:
    """Some backends nest attributes by the parts of their names. A tool's data stays whole."""
    for key, value in attributes.items():
        name = f"{prefix}{key.lower()}"
        if isinstance(value, dict) and not name.endswith(_DATA_NAMES):
            yield from _dotted(value, f"{name}.")
        else:
            yield name, loose(value)


def _plain(typed: Any) -> Any:
    if not isinstance(typed, dict):
        return typed
    if "arrayValue" in typed:
        return [_plain(item) for item in objects(dig(typed, "arrayValue", "values"))]
    if "kvlistValue" in typed:
        pairs = objects(dig(typed, "kvlistValue", "values"))
        return {as_text(pair.get("key")): _plain(pair.get("value")) for pair in pairs}
    with suppress(*WRONG_SHAPE):  # A bad number costs only its attribute.
        return int(typed["intValue"])
    return first(typed, "intValue", *_SCALARS)
