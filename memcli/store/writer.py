"""Appending to one session's log, and keeping its rolling memory, in one transaction."""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import cache
from itertools import chain
from typing import Any, TypeVar, cast

from memcli.errors import InvalidError
from memcli.log.events import Event, Request, Update
from memcli.log.window import Limits, Pruning, RollingSet
from memcli.steps import Exchange, Outgoing, Reason, Step, TaskStep
from memcli.store import settings
from memcli.store.codec import NUMBERS, bindable, encode, encode_new, from_micros, to_micros
from memcli.store.reader import HELD, Reader
from memcli.store.sessions import SessionInfo, save

_ROWS_AT_ONCE = 50, 7, 1
"""A statement of many rows beats `executemany`. With few sizes, each is compiled only once."""
_PRUNED = 7
"""The place of that column in `steps`."""


S = TypeVar("S", bound=Step)

_TITLE_LENGTH = 120
_APPROVED_PLAN = re.compile(r"Implement the following plan:\s+#* *(?:Plan: *)?(.+)")
"""How Claude Code opens a session for a plan that the user approved, and the plan's first line."""


class Writer(Reader):
    """The changes to one session's log, all made in the same transaction."""

    def __init__(
        self,
        sql: sqlite3.Connection,
        session: SessionInfo,
        wall_clock: datetime,
        rolling_set: RollingSet | None,
    ) -> None:
        super().__init__(sql, session, wall_clock)
        self.rolling_set = self._stored_rolling_set() if rolling_set is None else rolling_set
        self._rows = _QueuedRows(sql)

    def refuse_if_imported(self) -> None:
        if self.session.imported:
            raise InvalidError(
                f"Session {self.session.name!r} was imported, so its tasks and calls come only"
                " from its file. It takes notes and marks; record this in another session."
            )

    def add_step(self, step: S, timestamp: datetime | None, position: int | None = None) -> S:
        """Append a step. `position` is its place among the steps of the file that it is from."""
        gone, session = dict(self.queue_step(step, timestamp, position)), self.session
        self.flush()
        number = session.steps
        if not isinstance(step, Outgoing):
            return step.unchecked_copy(step_number=number, id=None, timestamp=timestamp)
        id, why = f"TR-{session.calls}", gone.get(number)
        return cast(
            S, step.unchecked_copy(step_number=number, id=id, timestamp=timestamp, pruned=why)
        )

    def add_event(self, event: Event, after: int | None = None) -> None:
        """Append an event, or put it after an earlier step."""
        self.queue_event(event, after)
        self.flush()

    def queue_step(
        self, step: Step, timestamp: datetime | None, position: int | None
    ) -> list[Pruning]:
        """Add a step that nothing can read until `flush`. Return what left the rolling memory."""
        session, body = self.session, encode_new(step)
        session.steps += 1
        session.size += len(body)
        ref = state = task_id = None
        if isinstance(step, Exchange):
            state, task_id = step.state, bindable(step.__dict__.get("task_id"))
            if not isinstance(step, TaskStep):
                ref = session.calls = session.calls + 1
                self.rolling_set.enter(session.steps, step.kind, timestamp)
            elif session.title is None and step.peer != "harness":
                self.set_title(step.task)
        key, time = self._key(session.steps), self._advance_clock(timestamp, step.kind != "note")
        row = [key, session.id, step.kind, ref, task_id, state, time, None, position]
        self._rows.steps[key] = row
        self._rows.bodies.append((key, body))
        return self._prune()

    def queue_event(self, event: Event, after: int | None = None) -> None:
        session, body = self.session, encode_new(event)
        target = self._key(event.target) if isinstance(event, Update) else None
        time = self._advance_clock(event.timestamp, target is not None)
        kind = "request" if isinstance(event, Request) else getattr(event, "name", None)
        session.size += len(body)
        if after is None:
            after = session.steps
        elif after < session.steps:
            session.epoch += 1
        self._rows.events.append((session.id, after, target, time, body, kind))
        if isinstance(event, Request):
            session.model = bindable(event.model) or session.model
            return
        if isinstance(event, Update):
            self.flush()
            self._update_columns(self.step(event.target))
        self._prune()

    def flush(self) -> None:
        """Insert what was queued."""
        self._rows.store()

    def drop_events(self, ids: Iterable[int]) -> None:
        """Take back facts that their file has since corrected."""
        for id in ids:
            size = "SELECT length(json) FROM events WHERE id = ?"
            self.session.size -= self.sql.execute(size, (id,)).fetchone()[0]
            self.sql.execute("DELETE FROM events WHERE id = ?", (id,))
            self.session.epoch += 1

    def skip_ids(self, count: int) -> None:
        """Leave so many TR ids unused, as those of calls that were erased."""
        self.session.calls += max(count, 0)
        self.session.erased_calls += max(count, 0)

    def skip_step(self, step: Step) -> None:
        """Leave the gap that this step would, if it were added and erased."""
        self.session.steps += 1
        self.skip_ids(isinstance(step, Outgoing))

    def amend(self, step: Step) -> None:
        """Replace a stored step with the form that its file now has."""
        self.sql.execute(
            "UPDATE bodies SET json = ? WHERE key = ?", (encode(step), self._key(step.step_number))
        )
        self._update_columns(self.step(step.step_number))
        self.session.epoch += 1

    def retract(self, number: int) -> None:
        """Take back an unnumbered remark that its file has since made part of a later step."""
        for table in ("steps", "bodies"):
            self.sql.execute(f"DELETE FROM {table} WHERE key = ?", (self._key(number),))
        self._outdate_search(number)
        if number == self.session.steps:
            self.session.steps -= 1
        self.session.consumed -= 1
        self.session.epoch += 1

    def retitle(self) -> None:
        """Name the session after its first task, unless a harness wrote that."""
        self.session.title = None
        for task in self.steps("task", first=1):
            if task.who != "harness":
                self.set_title(task.text)

    def set_title(self, text: str) -> None:
        if plan := _APPROVED_PLAN.match(text):
            text = f"Plan: {plan[1]}"
        self.session.title = bindable(" ".join(text[:_TITLE_LENGTH].replace("\0", " ").split()))

    def set_setting(self, name: str, value: str) -> None:
        settings.put(self.sql, settings.session_key(self.session.id, name), value)

    def set_limits(self, limits: Limits) -> None:
        self._prune()  # What has expired under the old limits must not come back.
        self.session.set_limits(limits)
        self.rolling_set.limits = limits
        self._prune()

    def set_pruned(self, pruned: Mapping[int, Reason]) -> None:
        """Make exactly these steps the pruned ones, as far as the limits allow."""
        self.sql.execute(
            "UPDATE steps SET pruned = NULL WHERE key BETWEEN ? AND ? AND pruned NOT NULL",
            self.session.keys,
        )
        self._mark_pruned(list(pruned.items()))
        self.rolling_set = self._stored_rolling_set()
        self._prune()

    def clear(self) -> int:
        """Empty the rolling memory, and return how many steps it held."""
        self._prune()
        cleared = self.rolling_set.clear()
        self._mark_pruned(cleared)
        return len(cleared)

    def finish(self) -> None:
        """Save the session's row. Call it before the transaction ends."""
        self.session.revision += 1
        save(self.sql, self.session)

    def _outdate_search(self, number: int) -> None:
        self.sql.execute(
            "INSERT OR IGNORE INTO search_stale SELECT key FROM search_rows WHERE key = ?",
            (self._key(number),),
        )

    def _update_columns(self, step: Step) -> None:
        self._outdate_search(step.step_number)
        if isinstance(step, Exchange):
            self.sql.execute(
                "UPDATE steps SET state = ?, task_id = ? WHERE key = ?",
                (step.state, bindable(cast(Outgoing, step).task_id), self._key(step.step_number)),
            )

    def _advance_clock(self, moment: datetime | None, is_from_trace: bool) -> int | None:
        """Move the session's newest time up to this one, and return it in microseconds.

        Notes and marks, which may come years later, leave an imported session's clock alone.
        """
        micros, newest = to_micros(moment), self.session.newest
        counts = is_from_trace or not self.session.imported
        if counts and micros is not None and (newest is None or micros > newest):
            self.session.newest = micros
        return micros

    def _prune(self) -> list[Pruning]:
        if gone := self.rolling_set.prune(self.now):
            self._mark_pruned(gone)
        return gone

    def _mark_pruned(self, gone: list[Pruning]) -> None:
        for number, reason in gone:
            self._rows.prune(self._key(number), reason)

    def _stored_rolling_set(self) -> RollingSet:
        rolling_set = RollingSet(self.session.limits)
        held = f"SELECT key, kind, time FROM steps {HELD} ORDER BY key"
        for key, kind, time in self.sql.execute(held, (self.session.id,)).fetchall():
            rolling_set.enter(key % NUMBERS, kind, from_micros(time))
        return rolling_set


class _QueuedRows:
    """Rows that wait to be inserted together."""

    def __init__(self, sql: sqlite3.Connection) -> None:
        self._sql = sql
        self.steps: dict[int, list[Any]] = {}
        self.bodies: list[tuple[int, str]] = []
        self.events: list[tuple[Any, ...]] = []

    def prune(self, key: int, reason: Reason) -> None:
        if row := self.steps.get(key):
            row[_PRUNED] = reason
        else:
            self._sql.execute("UPDATE steps SET pruned = ? WHERE key = ?", (reason, key))

    def store(self) -> None:
        if self.steps:
            self._insert("steps", list(self.steps.values()))
            self._insert("bodies", self.bodies)
            self.steps, self.bodies = {}, []
        if self.events:
            self._insert("events (session, after, target, time, json, kind)", self.events)
            self.events = []

    def _insert(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        if len(rows) == 1:  # As with every live append.
            self._sql.execute(_statement(table, len(rows[0]), 1), rows[0])
            return
        at = 0
        for size in _ROWS_AT_ONCE:
            while len(rows) - at >= size:
                values = list(chain.from_iterable(rows[at : at + size]))
                self._sql.execute(_statement(table, len(rows[0]), size), values)
                at += size


@cache
def _statement(table: str, columns: int, rows: int) -> str:
    row = f"({', '.join('?' * columns)})"
    return f"INSERT INTO {table} VALUES {', '.join([row] * rows)}"
