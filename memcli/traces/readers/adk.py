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
from memcli.traces.format import Format, Reading, Record, feed, feed_items, heads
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
        self.run = RunBuilder(reading, key)
        self._events: list[_Event] = []
        """Those that were not undone."""

    def take(self, event: Json) -> None:
        run, before = self.run, self.run.last
        if flag(event.get("partial")):  # The whole text follows.
            return
        run.at(event.get("timestamp"))
        if target := ident(dig(event, "actions", "rewind_before_invocation_id")):
            self._rewind(target)
        elif compaction := dig(event, "actions", "compaction"):
            self._compact(compaction)
        else:
            _read_turn(run, event)
        steps = range(before + 1, run.last + 1)
        self._events.append(_Event(ident(event.get("invocation_id")), run.time, steps))

    def _rewind(self, invocation: str) -> None:
        events = self._events
        at = next((at for at, e in enumerate(events) if e.invocation == invocation), len(events))
        self.run.mark("undo", (number for event in events[at:] for number in event.steps))
        del events[at:]

    def _compact(self, compaction: Json) -> None:
        """The summary stands for the events between two times, and all else stays."""
        start, end = (parse_time(compaction.get(f"{each}_timestamp")) for each in ("start", "end"))
        for at, event in enumerate(self._events):
            if not (start and end and event.time) or start <= event.time <= end:
                self._events[at] = event._replace(is_summarized=True)
        self.run.compaction(gemini_text(dig(compaction, "compacted_content", "parts")))
        self.run.mark("keep", (n for e in self._events if not e.is_summarized for n in e.steps))


def _read_turn(run: RunBuilder, event: Json) -> None:
    before, is_user = run.last, word(event["author"]) == "user"
    role = dig(event, "content", "role") or ("user" if is_user else "model")
    parts = [part for part in listed(dig(event, "content", "parts")) if not _amend(run, part)]
    read_gemini_content(run, role, parts, injected=not is_user)
    run.notice(as_text(first(event, "error_message", "error_code")))
    about: Json = {"spelling": gemini_counts, "identity": (event.get("id"), run.time)}
    add_request(run, event.get("usage_metadata"), event.get("model_version"), after=before, **about)


def _amend(run: RunBuilder, part: Any) -> bool:
    """A tool that runs long, or waits for consent, answers again. The last answer holds."""
    call_id = ident(dig(part, "function_response", "id"))
    if not call_id or run.pairing.awaits(call_id):
        return False
    for call in reversed(run.drafts):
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
    return [session.run.build() for session in sessions]


def detect(head: Sequence[Record]) -> bool:
    return any(
        "author" in event and bool("invocation_id" in event or dig(event, "content", "parts"))
        for value in heads(head)
        for event in [value, *objects(value.get("events"))]
    )


FORMAT = Format("adk", detect, read)
