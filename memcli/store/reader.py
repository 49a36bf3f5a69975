"""Reading one session's log within one snapshot, now or as it was after a step."""

from __future__ import annotations

import json
import re
import sqlite3
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from itertools import starmap
from typing import Any, NamedTuple, cast

from memcli.errors import ErasedError, NotFoundError
from memcli.log.events import FACTS, Entry
from memcli.log.fold import LogState
from memcli.log.window import Playback, Rolling
from memcli.steps import STEP_TYPES, ActionStep, Outgoing, Reason, Step, Task
from memcli.store import settings
from memcli.store.codec import (
    NUMBERS,
    bindable,
    decode_event,
    decode_step,
    from_micros,
)
from memcli.store.sessions import SessionInfo
from memcli.values import fingerprint

HELD = "INDEXED BY steps_held WHERE session = ? AND ref NOT NULL AND pruned IS NULL"
_STEPS = """
    SELECT key, kind, ref, time, (SELECT json FROM bodies WHERE bodies.key = steps.key), pruned,
        EXISTS (SELECT 1 FROM events WHERE target = steps.key)
    FROM steps"""
_RANGE = re.compile(r"(?i)(?:tr-?)?([0-9]{1,18})(?:\.\.|-|:)(?:tr-?)?([0-9]{1,18})")
_LISTED_MATCHES = 8


class Tally(NamedTuple):
    """A session's counts of compactions, and of failed, undone and inherited calls."""

    errors: int
    compactions: int
    undone: int
    inherited: int


class Reader:
    """The queries on one session's log, all answered from the same snapshot."""

    def __init__(self, sql: sqlite3.Connection, session: SessionInfo, wall_clock: datetime) -> None:
        self.sql, self.session, self.wall_clock = sql, session, wall_clock

    @property
    def now(self) -> datetime | None:
        """The time that this session ages by."""
        return self.session.newest_time if self.session.imported else self.wall_clock

    @property
    def horizon(self) -> int:
        """The greatest step number in sight. Events after a later step are out of sight too."""
        return self.session.keys[1] % NUMBERS

    def steps(
        self,
        *kinds: str,
        first: int | None = None,
        last: int | None = None,
        start: int = 0,
    ) -> list[Step]:
        """Return the steps as they are now, oldest first, from the one numbered `start`."""
        of_kind = f"AND kind IN ({', '.join('?' * len(kinds))})" if kinds else ""
        order = "ASC" if last is None else "DESC"
        limit = next((count for count in (last, first) if count is not None), -1)
        found = self._select(
            f"WHERE key BETWEEN ? AND ? {of_kind} ORDER BY key {order} LIMIT ?",
            (self._key(start), self.session.keys[1], *kinds, limit),
        )
        return found if last is None else found[::-1]

    def state(self, *kinds: str) -> LogState:
        """Return the steps with their events applied. Naming kinds spares reading the others."""
        return LogState(self.entries(kinds=kinds or None))

    def marks(self) -> LogState:
        """Return the state without its steps, for what is pinned, undone or compressed."""
        return LogState(self.entries(kinds=()))

    def rolling(self) -> Rolling:
        """Return the rolling memory, with its limits and how many steps have left it."""
        held = self.held()
        return Rolling(held, self.now, self.session.limits, self.session.outgoing - len(held))

    def numbers(self) -> list[int]:
        """Return the numbers of the steps, in order. Erasing leaves gaps."""
        return sorted(self.handles())

    def numbers_by_position(self) -> dict[int, int]:
        """Return the step number for each position in the session's file.

        Notes and erasing make the two differ.
        """
        placed = "SELECT position, key FROM steps WHERE key BETWEEN ? AND ? AND position NOT NULL"
        return {at: key % NUMBERS for at, key in self.sql.execute(placed, self.session.keys)}

    def facts(self, after: int = 0) -> list[tuple[int, int | None, str]]:
        """Return the id, time and body of the requests and the file's marks after a step."""
        kinds = ("request", *FACTS)
        facts = f"""SELECT id, time, json FROM events
            WHERE session = ? AND after >= ? AND kind IN ({", ".join("?" * len(kinds))})
            ORDER BY id"""
        return self.sql.execute(facts, (self.session.id, after, *kinds)).fetchall()

    def has_requests(self) -> bool:
        any_one = "SELECT 1 FROM events WHERE session = ? AND kind = 'request'"
        return bool(self.sql.execute(any_one, (self.session.id,)).fetchone())

    def handles(self) -> dict[int, str]:
        """Return every step's id, by its number."""
        rows = self.sql.execute(
            "SELECT key, ref FROM steps WHERE key BETWEEN ? AND ?", self.session.keys
        )
        return {key % NUMBERS: f"TR-{ref}" if ref else f"step-{key % NUMBERS}" for key, ref in rows}

    def step(self, number: int) -> Step:
        found = self._select("WHERE key = ?", (self._key(number),)) if number < NUMBERS else []
        if not found:
            raise NotFoundError(f"Session {self.session.name!r} has no step {number}.")
        return found[0]

    def count(self, kind: str) -> int:
        of_kind = "SELECT count(*) FROM steps WHERE key BETWEEN ? AND ? AND kind = ?"
        return int(self.sql.execute(of_kind, (*self.session.keys, kind)).fetchone()[0])

    def tally(self) -> Tally:
        marks = self.marks()
        outgoing = "SELECT key, state FROM steps WHERE key BETWEEN ? AND ? AND ref NOT NULL"
        calls = {
            key % NUMBERS: state for key, state in self.sql.execute(outgoing, self.session.keys)
        }
        errors = sum(self.step(n).failed for n, state in calls.items() if state != "completed")
        undone, inherited = len(calls.keys() & marks.undone()), len(calls.keys() & marks.inherited)
        return Tally(errors, self.count("compaction"), undone, inherited)

    def last_update(self, step: Step) -> datetime | None:
        """Return when the step was last updated, if it ever was."""
        latest = "SELECT max(time) FROM events WHERE target = ? AND after <= ?"
        return from_micros(
            self.sql.execute(latest, (self._key(step.step_number), self.horizon)).fetchone()[0]
        )

    def held(self) -> list[Outgoing]:
        """Return the steps in the rolling memory, oldest first."""
        found = cast(list[Outgoing], self._select(f"{HELD} ORDER BY key", (self.session.id,)))
        return [step for step in found if not step.pruned]

    def pruned(self) -> dict[int, Reason]:
        """Return why each step that has left the rolling memory did so, by its number."""
        stored = "SELECT key, pruned FROM steps WHERE key BETWEEN ? AND ? AND pruned NOT NULL"
        gone = {key % NUMBERS: why for key, why in self.sql.execute(stored, self.session.keys)}
        expired = cast(list[Outgoing], self._select(HELD, (self.session.id,)))
        return gone | {step.step_number: step.pruned for step in expired if step.pruned}

    def unfinished(self) -> list[Task]:
        """Return the tasks sent to agents that may yet change. An imported session has none."""
        if self.session.imported:
            return []
        return self._tasks(
            "session = ? AND task_id NOT NULL AND kind = 'delegation'"
            " AND state NOT IN ('completed', 'failed', 'canceled', 'rejected')"
        )

    def working_calls(self, within: int) -> list[ActionStep]:
        """Return the tool calls without a result, among the last `within` steps."""
        keys = self._key(max(self.session.steps - within, 0)), self.session.keys[1]
        working = "WHERE key > ? AND key <= ? AND kind = 'call' AND state = 'working' ORDER BY key"
        return cast(list[ActionStep], self._select(working, keys))

    def with_task_id(self, task_id: str) -> list[Task]:
        return self._tasks("session = ? AND task_id = ?", bindable(task_id))

    def by_handle(self, handle: str) -> Step | None:
        """Return the step called `TR-7` or `step-12`, if there is one."""
        found: Sequence[Step] = ()
        if ref := re.fullmatch(r"(?i)tr-?([0-9]{1,18})", handle):
            found = self._tasks("session = ? AND ref = ?", int(ref[1]))
        elif number := re.fullmatch(r"(?i)step-?([0-9]{1,9})", handle):
            found = self._select("WHERE key = ?", (self._key(int(number[1])),))
        return found[0] if found else None

    def matches(self, id: str | int, *, prefixes: bool = True) -> list[Step]:
        """Return every step that an id could mean.

        It is tried as a peer's task id, then as a TR or step number, then as a task id's start.
        """
        typed = str(id).strip()
        found: Sequence[Step] = self.with_task_id(typed)
        if not found and (step := self.by_handle(f"TR-{typed}" if typed.isdigit() else typed)):
            found = [step]
        if not found and self._was_erased(typed):
            raise ErasedError(f"{typed} was erased from session {self.session.name!r}.")
        if not found and prefixes and (start := bindable(typed.removesuffix("…"))):
            found = self._tasks(
                "session = ? AND task_id >= ? AND task_id < ?", start, start + "\U0010ffff"
            )
        return list(found)

    def get(self, typed: str | int, *, prefixes: bool = True) -> Step:
        """Return the one step that an id means, or raise `NotFoundError`."""
        found = self.matches(typed, prefixes=prefixes)
        if not found:
            raise NotFoundError(
                f"Nothing in session {self.session.name!r} has the id {str(typed)!r}."
                " The history lists every id."
            )
        return single_match(found, str(typed))

    def get_all(self, ids: Iterable[str | int]) -> list[Step]:
        """Return the steps that ids and ranges (`TR-2..TR-5`, `2-5`) name, in order, once each."""
        found: list[Step] = []
        for typed in ids:
            ends = _RANGE.fullmatch(str(typed).strip())
            if ends and not self.with_task_id(str(typed)):
                first, last = sorted(int(end) for end in ends.groups())
                self.get(f"TR-{last}")
                found += self._tasks("session = ? AND ref BETWEEN ? AND ?", first, last)
            else:
                found.append(self.get(typed))
        by_number = {step.step_number: step for step in found}
        return [by_number[number] for number in sorted(by_number)]

    def entries(
        self, kinds: Iterable[str] | None = None, without: Iterable[int] = ()
    ) -> list[Entry]:
        """Return the steps as they were added, with the events between them.

        With `kinds`, other steps and their updates are left out, and so are requests. The
        steps numbered `without` are not read.
        """
        return self.entries_after(0, 0, kinds, without)[0]

    def entries_after(
        self,
        after_step: int,
        after_event: int,
        kinds: Iterable[str] | None = None,
        without: Iterable[int] = (),
    ) -> tuple[list[Entry], int]:
        """Return the `entries` after a step's number and an event's id, and the last event's id."""
        low, high = self.session.keys
        whole, kinds = kinds is None, tuple(STEP_TYPES if kinds is None else kinds)
        of_kind = f"kind IN ({', '.join('?' * len(kinds))})"
        steps = self.sql.execute(
            f"{_STEPS} WHERE key > ? AND key <= ? AND {of_kind}"
            " AND key NOT IN (SELECT value + ? FROM json_each(?))",
            (low + after_step, high, *kinds, low, json.dumps(list(without))),
        )
        placed: list[tuple[int, int, Entry]] = [
            (row[0] % NUMBERS, 0, decode_step(*row[:5])) for row in steps.fetchall()
        ]
        events = self.sql.execute(
            "SELECT id, after, target, time, json FROM events WHERE session = ? AND id > ?"
            f" AND (target IS NULL OR (SELECT {of_kind} FROM steps WHERE key = target))"
            " AND (? OR kind IS NOT 'request') AND after <= ?",
            (self.session.id, after_event, *kinds, whole, self.horizon),
        ).fetchall()
        placed += [(row[1], row[0], decode_event(*row[2:])) for row in events]
        placed.sort(key=lambda item: item[:2])
        return [entry for *_, entry in placed], max((r[0] for r in events), default=after_event)

    def event_ids(self, kind: str) -> list[int]:
        """Return the ids of the marks with this name, in the order of `entries`."""
        found = "SELECT id FROM events WHERE session = ? AND kind = ? AND after <= ?"
        rows = self.sql.execute(
            f"{found} ORDER BY after, id", (self.session.id, kind, self.horizon)
        )
        return [id for (id,) in rows]

    def has_sent(self) -> bool:
        """Return whether any request of `fit` is recorded, without reading one."""
        found = self.sql.execute("SELECT 1 FROM sent WHERE key BETWEEN ? AND ?", self.session.keys)
        return found.fetchone() is not None

    def existing(self, numbers: Collection[int]) -> list[int]:
        """Return those of these numbers that a stored step has, in order."""
        found = "SELECT value FROM json_each(?) WHERE ? + value IN (SELECT key FROM steps)"
        given = json.dumps(sorted(numbers)), self._key(0)
        return [number for (number,) in self.sql.execute(found, given)] if numbers else []

    def tool_names(self, last: int) -> dict[int, str]:
        """Return the tool of each call up to a step, far quicker than reading the calls."""
        start = """SELECT key, substr(json, instr(json, '"tool_name":"') + 13, 80)
            FROM steps JOIN bodies USING (key) WHERE key BETWEEN ? AND ? AND kind = 'call'"""
        rows = self.sql.execute(start, (self._key(0), self._key(last)))
        return {key % NUMBERS: text.partition('"')[0] for key, text in rows}

    def setting(self, name: str) -> str | None:
        """Return a value that is kept with the session, and is neither shown nor exported."""
        return settings.get(self.sql, settings.session_key(self.session.id, name))

    def _was_erased(self, typed: str) -> bool:
        """Return whether an id that matches nothing once did. Only erasing leaves gaps."""
        if number := re.fullmatch(r"(?i)(?:tr-?|(step-?))?([0-9]{1,18})", typed):
            last = self.session.steps if number[1] else self.session.calls
            if 0 < int(number[2]) <= last:
                return True
        erased = "SELECT 1 FROM erased_ids WHERE session = ? AND hash = ?"
        return bool(self.sql.execute(erased, (self.session.id, fingerprint(typed))).fetchone())

    def _key(self, number: int) -> int:
        return self.session.id * NUMBERS + number

    def _tasks(self, where: str, *values: Any) -> list[Task]:
        found = self._select(f"WHERE {where}", (self.session.id, *values))
        return sorted(cast(list[Task], found), key=lambda step: step.step_number)

    def _select(self, clause: str, values: Sequence[Any]) -> list[Step]:
        limits, now = self.session.limits, self.now
        steps = []
        for *row, pruned, updated in self.sql.execute(f"{_STEPS} {clause}", values).fetchall():
            step = decode_step(*row)
            if updated:
                step = self._updated(step)
            # Time passes without a write, so the stored reason may lag behind.
            if step.id and (pruned or limits.expired(step.timestamp, now)):
                step = step.unchecked_copy(pruned=pruned or "age")
            steps.append(step)
        return steps

    def _updated(self, step: Step) -> Step:
        updates = (
            "SELECT target, time, json FROM events WHERE target = ? AND after <= ? ORDER BY id"
        )
        rows = self.sql.execute(updates, (self._key(step.step_number), self.horizon)).fetchall()
        return LogState([step, *starmap(decode_event, rows)]).steps[step.step_number]


class PastReader(Reader):
    """A reader that sees only the steps up to `at`, and the events before the next one.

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
            self._pruned = Playback(self.session.limits, self.entries()).pruned
        return self._pruned

    def held(self) -> list[Outgoing]:
        outgoing = "SELECT key FROM steps WHERE key BETWEEN ? AND ? AND ref NOT NULL ORDER BY key"
        numbers = (key % NUMBERS for (key,) in self.sql.execute(outgoing, self.session.keys))
        gone = self.pruned()
        return [cast(Outgoing, self.step(number)) for number in numbers if number not in gone]

    def unfinished(self) -> list[Task]:
        """Return no tasks, since no news can reach the past."""
        return []

    def get(self, typed: str | int, *, prefixes: bool = True) -> Step:
        if not self.matches(typed, prefixes=prefixes):
            later = self._present.get(typed, prefixes=prefixes).step_number
            raise NotFoundError(
                f"{typed} is step {later}, which at step {self.horizon} was yet to come."
            )
        return super().get(typed, prefixes=prefixes)

    def _select(self, clause: str, values: Sequence[Any]) -> list[Step]:
        return [
            step.unchecked_copy(pruned=self.pruned().get(step.step_number)) if step.id else step
            for step in super()._select(clause, values)
            if step.step_number <= self.horizon
        ]


class _PastInfo(SessionInfo):
    @property
    def keys(self) -> tuple[int, int]:
        return self.id * NUMBERS, self.id * NUMBERS + self.steps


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


def single_match(found: Sequence[Step], typed: str) -> Step:
    """Return the one step that an id matched, or raise an error that lists them all."""
    if len(found) == 1:
        return found[0]
    listed = ", ".join(
        f"{step.handle} ({step.task_id}, {'to' if step.id else 'from'} {step.peer or 'unnamed'})"
        for step in cast(Sequence[Task], found[:_LISTED_MATCHES])
    )
    more = ", and more" if len(found) > _LISTED_MATCHES else ""
    raise NotFoundError(f"{typed!r} matches {len(found)} tasks: {listed}{more}. Name one of them.")
