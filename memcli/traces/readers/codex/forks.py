"""Where the copy of its parent, with which a fork opens, comes to an end."""

from __future__ import annotations

import re
from datetime import datetime, timedelta

from memcli.messages.builder import RunBuilder
from memcli.messages.content import Json, dig
from memcli.messages.usage import as_count
from memcli.steps import TaskStep

_PAUSE = timedelta(seconds=0.5)
"""A copy is written in one go, and a model takes longer than this to reply."""
_SORTS_BY_TIME = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7")
"""The start of a version 7 UUID."""


class Copy:
    """The records after a fork's header, for as long as they are its parent's."""

    def __init__(self, run: RunBuilder, header: Json) -> None:
        self._run = run
        self._own_from = as_count(header.get("subagent_history_start_ordinal"))
        self._position = 0
        self._forked = self._latest = run.time
        self._id = _SORTS_BY_TIME.match(run.run.trace_id or "")
        self._before = run.last

    @classmethod
    def after(cls, run: RunBuilder, header: Json) -> Copy | None:
        copy = cls(run, header)
        # With a `history_base`, a fork points to its parent's file and copies nothing.
        copies = header.get("forked_from_id") and not header.get("history_base")
        return copy if copies or copy._own_from else None

    def has(self, record: Json, time: datetime | None) -> bool:
        """Whether the next record is part of it."""
        self._position = as_count(record.get("ordinal")) or self._position + 1
        if self._own_from is not None:
            return self._position < self._own_from
        if self._starts_own_turn(record):
            return False
        latest = self._latest
        if time and latest:
            self._latest = max(time, latest)
        if dig(record, "metadata", "inherited_user_message"):
            return True
        return latest is not None and (time or latest) - latest < _PAUSE

    def end(self) -> None:
        run = self._run
        run.respond()
        last = run.drafts[-1] if run.drafts else None
        # The fork's own prompt can follow the copy with no pause.
        is_own = (
            not self._own_from and isinstance(last, TaskStep) and last.timestamp != self._forked
        )
        if (copied := run.last - is_own) > self._before:
            run.mark("inherit", range(1, copied + 1))

    def _starts_own_turn(self, record: Json) -> bool:
        turn = _SORTS_BY_TIME.match(str(dig(record, "payload", "turn_id")))
        return bool(turn and self._id and turn[0] >= self._id[0])
