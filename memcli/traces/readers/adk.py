"""Sessions of Google's Agent Development Kit, and bare lists of their events."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

from memcli.log.runs import Run
from memcli.messages.fields import Json, dig, first, flag, ident, listed, objects, word
from memcli.messages.tool_calls import OpenCall, gemini_result
from memcli.messages.usage import gemini_counts
from memcli.traces.builder import RunBuilder
from memcli.traces.format import Format, Reading, Record, feed, feed_items, objects_in
from memcli.traces.layout import list_under
from memcli.traces.providers import add_request, gemini_text, read_gemini_content
from memcli.traces.times import parse_time
from memcli.values import as_text


class _Event(NamedTuple):
    invocation: str | None
    time: datetime | None
    steps: range
    is_summarized: bool = False


class _Session:
    def __init__(self, reading: Reading, key: str) -> None:
        self.builder = RunBuilder(reading, key)
        self._events: list[_Event] = []
        """The events that were not undone."""

    def take(self, event: Json) -> None:
        builder, before = self.builder, self.builder.last
        if flag(event.get("partial")):  # The whole text follows.
            return
        builder.at(event.get("timestamp"))
        if target := ident(dig(event, "actions", "rewind_before_invocation_id")):
            self._rewind(target)
        elif compaction := dig(event, "actions", "compaction"):
            self._compact(compaction)
        else:
            _read_turn(builder, event)
        steps = range(before + 1, builder.last + 1)
        self._events.append(_Event(ident(event.get("invocation_id")), builder.time, steps))

    def _rewind(self, invocation: str) -> None:
        events = self._events
        at = next((at for at, e in enumerate(events) if e.invocation == invocation), len(events))
        self.builder.mark("undo", (number for event in events[at:] for number in event.steps))
        del events[at:]

    def _compact(self, compaction: Json) -> None:
        """Add a summary of the events between two times. All others are kept."""
        start, end = (parse_time(compaction.get(f"{each}_timestamp")) for each in ("start", "end"))
        for at, event in enumerate(self._events):
            if not (start and end and event.time) or start <= event.time <= end:
                self._events[at] = event._replace(is_summarized=True)
        self.builder.compaction(gemini_text(dig(compaction, "compacted_content", "parts")))
        self.builder.mark("keep", (n for e in self._events if not e.is_summarized for n in e.steps))


def _read_turn(builder: RunBuilder, event: Json) -> None:
    before, is_user = builder.last, word(event["author"]) == "user"
    role = dig(event, "content", "role") or ("user" if is_user else "model")
    parts = [part for part in listed(dig(event, "content", "parts")) if not _amend(builder, part)]
    read_gemini_content(builder, role, parts, injected=not is_user)
    builder.notice(as_text(first(event, "error_message", "error_code")))
    about: Json = {"counts_of": gemini_counts, "ids": (event.get("id"), builder.time)}
    add_request(
        builder, event.get("usage_metadata"), event.get("model_version"), after=before, **about
    )


def _amend(builder: RunBuilder, part: Any) -> bool:
    """Replace a call's result if this part answers it again, as a slow tool does."""
    call_id = ident(dig(part, "function_response", "id"))
    if not call_id or builder.pairing.awaits(call_id):
        return False
    for call in reversed(builder.drafts):
        if isinstance(call, OpenCall) and call.call_id == call_id:
            call.result = gemini_result(part["function_response"].get("response"))
            return True
    return False


def read(records: Iterable[Record], reading: Reading) -> list[Run]:
    sessions: list[_Session] = []

    def new_session() -> _Session:
        sessions.append(_Session(reading, str(len(sessions) + 1)))
        return sessions[-1]

    bare = cache(new_session)

    def take(value: Json) -> None:
        if (events := list_under(value, "events")) is None:
            bare().take(value)
        else:
            feed_items(events, reading, new_session().take, "event")

    feed(records, reading, take)
    return [session.builder.build() for session in sessions]


def detect(head: Sequence[Record]) -> bool:
    return any(
        "author" in event and bool("invocation_id" in event or dig(event, "content", "parts"))
        for value in objects_in(head)
        for event in [value, *objects(value.get("events"))]
    )


FORMAT = Format("adk", detect, read)
