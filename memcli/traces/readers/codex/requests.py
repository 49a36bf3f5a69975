"""A rollout's token counts, as one request for each reply."""

from __future__ import annotations

from datetime import datetime
from typing import Any

from memcli.log.runs import NeedsWholeFile
from memcli.messages.builder import RunBuilder
from memcli.messages.content import Json
from memcli.messages.usage import as_count

_NAMES = {
    "input_tokens": "input_tokens",
    "cached_tokens": "cached_input_tokens",
    "cache_write_tokens": "cache_write_input_tokens",
    "output_tokens": "output_tokens",
    "reasoning_tokens": "reasoning_output_tokens",
}


class Requests:
    """Tells `token_count` events or, if there are none, `token_usage_record` lines."""

    def __init__(self, run: RunBuilder) -> None:
        self._run = run
        self.is_replying = False
        self.awaits_own_reply = False
        """Until it has one, a fork can only repeat its parent's last count."""
        self._uncounted: int | None = None
        """The step before the latest reply, until an event counts that reply."""
        self._unrecorded: int | None = None
        """The same, until a record does."""
        self._counts_come_first: bool | None = None
        """As in versions that write a reply only after its count. A turn's first count tells."""
        self._total: Any = None
        self._last: Any = None
        self._told = 0
        self._records: list[tuple[int, datetime | None, Any, Any, int]] = []
        self._recorded = 0
        """How many `token_usage_record` lines were told before a bookmark."""
        self.replies = 0

    def state(self) -> list[Any] | None:
        records = [] if self._told else self._records
        if records and records[-1][-1] >= self._run.last:
            return None  # It is told at the end, and so would follow marks that are yet to come.
        if not (_is_counts(self._total) and _is_counts(self._last)):
            return None
        recorded = 0 if self._told else self._recorded + len(records)
        return [self._counts_come_first, self._total, self._last, self._told, recorded]

    def restore(self, state: list[Any]) -> None:
        self._counts_come_first, self._total, self._last, self._told, self._recorded = state

    def start_turn(self) -> None:
        self.is_replying = False
        self._uncounted = self._unrecorded = self._counts_come_first = None

    def start_reply(self) -> None:
        self._run.respond()
        self.replies += 1
        self.is_replying, self.awaits_own_reply = True, False
        self._uncounted = self._unrecorded = self._run.last

    def read_event(self, info: Json, time: datetime | None, *, copied: bool) -> None:
        total, last = info.get("total_token_usage"), info.get("last_token_usage")
        is_repeat = (total and total == self._total) or (
            last and last == self._last and self._uncounted is None
        )
        usage = _growth(self._total, total) if last is None else last
        self._total, self._last = total, last
        if is_repeat or not _is_request(usage):
            return
        after, self._uncounted, self.is_replying = self._uncounted, None, False
        if copied or self.awaits_own_reply:
            return
        if self._recorded:
            raise NeedsWholeFile
        if self._counts_come_first is None:
            self._counts_come_first = after is None
        if after is None or self._counts_come_first:
            after = self._run.last
        self._tell(time, usage, self._run.run.model, after)

    def read_record(self, payload: Json, time: datetime | None) -> None:
        run, usage = self._run, payload.get("usage")
        after = run.last if self._unrecorded is None else self._unrecorded
        self._unrecorded, self.is_replying = None, False
        if not self._told and _is_request(usage):
            model = payload.get("model") or run.run.model
            self._records.append((run.reading.line, time, usage, model, after))

    def finish(self) -> None:
        reading = self._run.reading
        line = reading.line
        if self._told:
            return
        self._told = self._recorded
        for reading.line, time, usage, model, after in self._records:
            self._tell(time, usage, model, after)
        reading.line = line

    def _tell(self, time: datetime | None, usage: Any, model: Any, after: int) -> None:
        run, session = self._run, self._run.run.trace_id
        usage = usage if isinstance(usage, dict) else {"input_tokens": usage}
        counts = {ours: usage.get(theirs) for ours, theirs in _NAMES.items()}
        self._told += 1
        run.time = time
        second, size = int(time.timestamp()) if time else 0, as_count(counts["input_tokens"])
        key = session and f"{session[-12:]}:{self._told}:{second:x}:{size}"
        run.request(counts, model, key=key, after=after)


def _is_request(usage: Any) -> bool:
    """After a compaction, an event with no input gives only the new size."""
    return usage.get("input_tokens") != 0 if isinstance(usage, dict) else usage is not None


def _is_counts(usage: Any) -> bool:
    values = usage.values() if isinstance(usage, dict) else [usage]
    return all(value is None or isinstance(value, int | float) for value in values)


def _growth(before: Any, now: Any) -> Json | None:
    if not isinstance(now, dict):
        return None
    earlier = before if isinstance(before, dict) else {}
    return {
        name: count - (as_count(earlier.get(name)) or 0)
        for name in _NAMES.values()
        if (count := as_count(now.get(name))) is not None
    }
