"""Storing the runs of a trace file, and bringing them up to date when the file has changed."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import count

from memcli.errors import ErasedError
from memcli.log.events import Entry, Mark, Update
from memcli.log.runs import Run
from memcli.steps import ActionStep, DelegationStep, MessageStep, Step
from memcli.store import sessions
from memcli.store.codec import NUMBERS, bindable, encode
from memcli.store.database import Database
from memcli.store.log import Log
from memcli.store.sessions import SessionInfo
from memcli.store.writer import Writer
from memcli.values import FINAL_STATES

# A long import gives way to live writers: it holds the lock briefly, then rests for longer than
# they sleep between tries.
_BATCH_SECONDS = 0.04
_REST_SECONDS = 0.03


@dataclass
class Source:
    """A file that sessions came from. `stamp` is set once all of it is stored."""

    id: int
    path: str
    name: str
    stamp: str | None = None
    digest: str | None = None
    skipped: str | None = None


def sources(db: Database, *, path: str | None = None, digest: str | None = None) -> list[Source]:
    with db.reading as sql:
        found = "SELECT * FROM sources WHERE (path = ? OR digest = ?) AND name NOT NULL ORDER BY id"
        return [Source(*row) for row in sql.execute(found, (bindable(path), digest))]


def save_source(db: Database, source: Source) -> Source:
    values = (bindable(source.path), source.name, source.stamp, source.digest, source.skipped)
    with db.writing as sql:
        row = sql.execute(
            "INSERT OR REPLACE INTO sources VALUES (?, ?, ?, ?, ?, ?)", (source.id or None, *values)
        )
        return replace(source, id=row.lastrowid or 0)


def refusal(db: Database, path: str, stamp: str | None) -> str | None:
    """Why a file could not be read, if it has not changed since. Such a source has no name."""
    with db.reading as sql:
        refused = "SELECT skipped FROM sources WHERE path = ? AND name IS NULL AND stamp = ?"
        row = sql.execute(refused, (bindable(path), stamp)).fetchone()
    return str(row[0]) if row else None


def save_refusal(db: Database, path: str, stamp: str | None, reason: str) -> None:
    with db.writing as sql:
        sql.execute("DELETE FROM sources WHERE path = ? AND name IS NULL", (bindable(path),))
        refused = "INSERT INTO sources (path, stamp, skipped) VALUES (?, ?, ?)"
        sql.execute(refused, (bindable(path), stamp, reason))


def sessions_of(db: Database, source: Source) -> list[SessionInfo]:
    with db.reading as sql:
        return sessions.select(sql, "source = ? AND run NOT NULL ORDER BY id", source.id)


def has_erasures(db: Database, source: Source) -> bool:
    with db.reading as sql:
        return bool(
            sql.execute("SELECT 1 FROM erased_runs WHERE source = ?", (source.id,)).fetchone()
        )


def allow_erased(db: Database, source: Source) -> None:
    """Let a file's runs come in whole again. A session that lost only some steps stays beside."""
    with db.writing as sql:
        erased = "SELECT run FROM erased_runs WHERE source = ?1"
        sql.execute(
            f"UPDATE sessions SET run = NULL WHERE source = ?1 AND run IN ({erased})", (source.id,)
        )
        sql.execute("DELETE FROM erased_runs WHERE source = ?", (source.id,))


def free_name(db: Database, *wishes: str) -> str:
    """The first of these names that no session has, or else the last with a number."""
    with db.reading as sql:

        def free(name: str) -> bool:
            # `default` is where live steps go, so a file never takes it unasked.
            taken = (
                "SELECT 1 FROM sessions WHERE name = ?1 OR name BETWEEN ?1 || '/' AND ?1 || '/~'"
            )
            return name != sessions.DEFAULT_SESSION and not sql.execute(taken, (name,)).fetchone()

        numbered = (f"{wishes[-1]}-{number}" for number in count(2))
        return next(filter(free, wishes), None) or next(filter(free, numbered))


def store_run(db: Database, run: Run, wanted: SessionInfo) -> tuple[str, str | None]:
    """Store a run as the session `wanted`, or add what is new to the session that has it.

    Returns the session's name, and that of an earlier one if the run no longer matches it. That
    session stays as it was.
    """
    with db.reading as sql:
        known = _session_of(sql, wanted)
    changes = _changes(Log(db, known.name), run) if known else None
    with db.writing as sql:
        erased = "SELECT whole FROM erased_runs WHERE source = ? AND run = ?"
        erasure = sql.execute(erased, (wanted.source, bindable(wanted.run))).fetchone()
        if erasure and (erasure[0] or changes is None):
            what = "it was erased" if erasure[0] else "it has changed since steps were erased"
            raise ErasedError(f"{what}; --restore imports it again")
        if known and changes is None:
            sql.execute("UPDATE sessions SET run = NULL WHERE id = ?", (known.id,))
        session = _session_of(sql, wanted) or _create(db, sql, run, wanted)
        log = Log(db, session.name)
        with log.write() as writer:
            if run.title and not erasure:
                writer.set_title(run.title)
            if changes and known and known.consumed == session.consumed:
                changes.apply(writer)
            done = _append(writer, run)
    while not done:
        time.sleep(_REST_SECONDS)
        with log.write() as writer:
            if writer.session.id != session.id:
                raise ErasedError("it was erased while it was being imported")
            done = _append(writer, run)
    return session.name, known.name if known and changes is None else None


def _session_of(sql: sqlite3.Connection, wanted: SessionInfo) -> SessionInfo | None:
    found = sessions.select(sql, "source = ? AND run = ?", wanted.source, bindable(wanted.run))
    return found[0] if found else None


def _create(db: Database, sql: sqlite3.Connection, run: Run, wanted: SessionInfo) -> SessionInfo:
    session = replace(wanted, trace_id=run.trace_id, parent_trace_id=run.parent_trace_id)
    if sessions.find(sql, session.name):
        session.name = free_name(db, session.name)
    if run.limits:
        session.set_limits(run.limits)
    # A sub-agent's file may be imported before its parent's, or after.
    if session.parent is None and run.parent_trace_id:
        parents = sessions.select(sql, "trace_id = ? ORDER BY id", bindable(run.parent_trace_id))
        session.parent = parents[-1].name if parents else None
    if run.trace_id:
        sql.execute(
            "UPDATE sessions SET parent = ? WHERE parent IS NULL AND parent_trace_id = ?",
            (session.name, bindable(run.trace_id)),
        )
    return sessions.insert(sql, session)


def _numbers(sql: sqlite3.Connection, session: SessionInfo) -> dict[int, int]:
    """The step number at each position of the file. A user's notes make the two differ."""
    placed = "SELECT position, key FROM steps WHERE key BETWEEN ? AND ? AND position NOT NULL"
    return {position: key % NUMBERS for position, key in sql.execute(placed, session.keys)}


def _append(writer: Writer, run: Run) -> bool:
    """Store one batch of the run's remaining entries, and say whether it was the last."""
    session, deadline = writer.session, time.monotonic() + _BATCH_SECONDS
    if session.consumed >= len(run.entries):
        return True
    position = run.steps_before(session.consumed)
    numbers: dict[int, int] | None = None
    while session.consumed < len(run.entries):
        entry = run.entries[session.consumed]
        if isinstance(entry, Step):
            position += 1
            if entry.id:  # An exported id stays, even after a gap.
                gap = max(int(entry.id.removeprefix("TR-")) - 1 - session.calls, 0)
                session.calls += gap
                session.erased_calls += gap
            number = writer.add_step(entry, entry.timestamp, position).step_number
            if numbers is not None:
                numbers[position] = number
        else:
            numbers = _numbers(writer.sql, session) if numbers is None else numbers
            if event := _renumbered(entry, numbers):
                writer.add_event(event)
        session.consumed += 1
        if time.monotonic() > deadline and session.consumed < len(run.entries):
            return False
    restore_pruning(writer, run)
    return True


def restore_pruning(writer: Writer, run: Run) -> None:
    if run.pruned is not None:
        numbers = _numbers(writer.sql, writer.session)
        writer.set_pruned({numbers[at]: why for at, why in run.pruned.items() if at in numbers})


def _renumbered(event: Update | Mark, numbers: dict[int, int]) -> Update | Mark | None:
    if isinstance(event, Mark):
        return replace(event, targets=tuple(numbers[at] for at in event.targets if at in numbers))
    return replace(event, target=numbers[event.target]) if event.target in numbers else None


@dataclass
class _Changes:
    amended: list[Step]
    retracted: list[int]

    def apply(self, writer: Writer) -> None:
        for step in self.amended:
            writer.amend(step)
        for number in reversed(self.retracted):
            writer.retract(number)


def _changes(log: Log, run: Run) -> _Changes | None:
    """How the stored steps must change to begin this run. None if it is another run altogether."""
    with log.read() as reader:
        numbers = _numbers(reader.sql, reader.session)
        stored = {step.step_number: step for step in _steps(reader.entries()[0])}
        consumed = reader.session.consumed
    read = _steps(run.entries)
    changes = _Changes([], [])
    for position, number in numbers.items():
        old, new = stored[number], read[position - 1] if position <= len(read) else None
        following = position - 1 - len(changes.retracted)
        if new is not None and not changes.retracted and _continues(old, new):
            if encode(old) != encode(new):
                changes.amended.append(new._with(step_number=number))
        elif isinstance(old, MessageStep) and _absorbed(old, read[following : following + 3]):
            changes.retracted.append(number)
        else:
            return None
    return changes if consumed - len(changes.retracted) <= len(run.entries) else None


def _steps(entries: Iterable[Entry]) -> list[Step]:
    return [entry for entry in entries if isinstance(entry, Step)]


def _continues(old: Step, new: Step) -> bool:
    """Whether `new` is the step that was stored as `old`, perhaps with more known of it."""
    if (old.kind, old.timestamp) != (new.kind, new.timestamp):
        return False
    if old.kind == "compaction":  # Its summary may be written a line after the boundary.
        return new.text.startswith(old.text)
    if old.text != new.text:
        return False
    if isinstance(old, ActionStep) and isinstance(new, ActionStep):
        return old.peer == new.peer and (old.state not in FINAL_STATES or old.result == new.result)
    if isinstance(old, DelegationStep) and isinstance(new, DelegationStep):
        return old.task_id in (None, new.task_id)
    return True


def _absorbed(remark: MessageStep, following: list[Step]) -> bool:
    """Whether a remark that ended the file has turned out to be the start of the next step."""
    return any(remark.content.strip() in part for step in following for part in step.parts)
