"""Reading a session's log as it was after one of its steps."""

from __future__ import annotations

import sqlite3
from collections.abc import Sequence
from datetime import datetime
from typing import Any, cast

from memcli.errors import NotFoundError
from memcli.log.window import Playback
from memcli.steps import Outgoing, Reason, Step, Task
from memcli.store.codec import NUMBERS
from memcli.store.reader import Reader
from memcli.store.sessions import SessionInfo


class _PastInfo(SessionInfo):
    @property
    def keys(self) -> tuple[int, int]:
        return self.id * NUMBERS, self.id * NUMBERS + self.steps


class PastReader(Reader):
    """It sees the steps up to `at`, and the events that came before the next one.

    The log does not say when a step left the rolling memory, so that is played again, under the
    session's present limits and on the clock of the newest time in sight.
    """

    def __init__(self, present: Reader, at: int) -> None:
        self._present = present
        self._pruned: dict[int, Reason] | None = None
        super().__init__(
            present.sql, _info_at(present.sql, present.session, at), present.wall_clock
        )

    @property
    def now(self) -> datetime | None:
        return self.session.newest_time

    def pruned(self) -> dict[int, Reason]:
        if self._pruned is None:
            self._pruned = Playback(self.session.limits, self.entries()[0]).pruned
        return self._pruned

    def held(self) -> list[Outgoing]:
        outgoing = "SELECT key FROM steps WHERE key BETWEEN ? AND ? AND ref NOT NULL ORDER BY key"
        numbers = (key % NUMBERS for (key,) in self.sql.execute(outgoing, self.session.keys))
        gone = self.pruned()
        return [cast(Outgoing, self.step(number)) for number in numbers if number not in gone]

    def unfinished(self) -> list[Task]:
        """None, since no news can reach the past."""
        return []

    def resolve(self, typed: str | int, *, prefixes: bool = True) -> Step:
        if not self.matches(str(typed).strip(), prefixes=prefixes):
            later = self._present.resolve(typed, prefixes=prefixes).step_number
            raise NotFoundError(
                f"{typed} is step {later}, which at step {self.horizon} was yet to come."
            )
        return super().resolve(typed, prefixes=prefixes)

    def _select(self, clause: str, values: Sequence[Any]) -> list[Step]:
        return [
            step._with(pruned=self.pruned().get(step.step_number)) if step.id else step
            for step in super()._select(clause, values)
            if step.step_number <= self.horizon
        ]


def _info_at(sql: sqlite3.Connection, session: SessionInfo, at: int) -> SessionInfo:
    past = _PastInfo(**vars(session))
    past.steps = min(at, session.steps)
    past.calls, outgoing, stepped = sql.execute(
        """SELECT ifnull(max(ref), 0), count(ref), max(CASE WHEN kind != 'note' THEN time END)
        FROM steps WHERE key BETWEEN ? AND ?""",
        past.keys,
    ).fetchone()
    (updated,) = sql.execute(
        "SELECT max(time) FROM events WHERE target BETWEEN ? AND ? AND after <= ?", (*past.keys, at)
    ).fetchone()
    past.erased_calls = past.calls - outgoing
    past.newest = max((time for time in (stepped, updated) if time is not None), default=None)
    return past
