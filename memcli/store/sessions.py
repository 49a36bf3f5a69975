"""The list of sessions, and which of them is current."""

from __future__ import annotations

import sqlite3
from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from operator import attrgetter
from typing import Any

from memcli.errors import InvalidError
from memcli.log.events import Request
from memcli.log.window import Limits
from memcli.store import settings
from memcli.store.codec import NUMBERS, bindable, decode_requests, decode_step, from_micros
from memcli.store.database import Database

DEFAULT_SESSION = "default"
# As a float, `timedelta.max` rounds up to more seconds than a timedelta can hold.
_LONGEST_AGE = timedelta(days=timedelta.max.days).total_seconds()
READERS = 2
"""Raise it when readers come to make other steps or requests of the same file."""


@dataclass
class SessionInfo:
    """A row of `sessions`. One that is not stored yet has id 0, and so no steps."""

    name: str
    id: int = 0
    title: str | None = None
    max_size: int | None = Limits.max_size
    max_age: float | None = 24 * 3600
    steps: int = 0
    """The last step number given out."""
    calls: int = 0
    """The last TR number given out."""
    size: int = 0
    newest: int | None = None
    revision: int = 0
    """Grows with every write."""
    epoch: int = 0
    """Grows when stored steps are rewritten, which voids whatever was derived from them."""
    format: str | None = None
    source: int | None = None
    run: str | None = None
    consumed: int = 0
    """How many entries of its run, facts aside, an imported session has taken."""
    parent: str | None = None
    trace_id: str | None = None
    parent_trace_id: str | None = None
    erased_calls: int = 0
    history_age: float | None = None
    history_size: int | None = None
    project: str | None = None
    """The path of the repository that it ran in, or its folder if none is known."""
    branch: str | None = None
    model: str | None = None
    """That of its latest request."""
    task_id: str | None = None
    """For a sub-agent: the id that its parent's delegation has for it."""
    partial: bool = False
    """Whether an import of its file was begun and not finished."""
    readers: int = 0
    """The version of the readers that it was imported with."""
    behind: bool = False
    """Whether steps of its own are yet to be stored, and not only the file's other runs."""
    folder: str | None = None
    """Where it ran."""
    remote: str | None = None
    """A hash of its repository's remote, which tells the project of a folder that is gone."""

    @property
    def outgoing(self) -> int:
        """The number of its tool calls and delegations, without those that were erased."""
        return self.calls - self.erased_calls

    @property
    def imported(self) -> bool:
        return self.format is not None

    @property
    def outdated(self) -> bool:
        """Whether it was imported by the first readers, which kept no requests and no marks."""
        return self.is_stale and not self.readers

    @property
    def is_stale(self) -> bool:
        """Whether today's readers would read its file differently: see `upgrade.read_again`."""
        return self.run is not None and self.readers < READERS and self.format != "memcli"

    @property
    def limits(self) -> Limits:
        age = timedelta(seconds=min(self.max_age, _LONGEST_AGE)) if self.max_age else None
        return Limits(self.max_size, age)

    @property
    def newest_time(self) -> datetime | None:
        return from_micros(self.newest)

    @property
    def keys(self) -> tuple[int, int]:
        """The least and the greatest key that its steps can have."""
        return self.id * NUMBERS, (self.id + 1) * NUMBERS - 1

    def set_limits(self, limits: Limits) -> None:
        self.max_size = limits.max_size
        self.max_age = limits.max_age.total_seconds() if limits.max_age else None


_COLUMNS = [column.name for column in fields(SessionInfo)]
_SELECT = f"SELECT {', '.join(_COLUMNS)} FROM sessions"
_WRITTEN = (
    *("title", "max_size", "max_age", "steps", "calls", "size", "newest", "revision", "epoch"),
    *("consumed", "erased_calls", "history_age", "history_size"),
    *("project", "branch", "model", "task_id", "partial", "readers", "behind", "format"),
)
_UPDATE = f"UPDATE sessions SET {' = ?, '.join(_WRITTEN)} = ? WHERE id = ?"
_written = attrgetter(*_WRITTEN)


def check_name(name: str) -> str:
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise InvalidError(f"{name!r} cannot name a session. Use printable text.")
    return name


def select(sql: sqlite3.Connection, where: str, *values: Any) -> list[SessionInfo]:
    return [SessionInfo(*row) for row in sql.execute(f"{_SELECT} WHERE {where}", values)]


def find(sql: sqlite3.Connection, name: str) -> SessionInfo | None:
    row = sql.execute(f"{_SELECT} WHERE name = ?", (name,)).fetchone()
    return SessionInfo(*row) if row else None


def insert(sql: sqlite3.Connection, session: SessionInfo) -> SessionInfo:
    row = {name: getattr(session, name) for name in _COLUMNS if name != "id"}
    values = [bindable(value) if isinstance(value, str) else value for value in row.values()]
    statement = f"INSERT INTO sessions ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
    session.id = sql.execute(statement, values).lastrowid or 0
    return session


def save(sql: sqlite3.Connection, session: SessionInfo) -> None:
    """Store the columns that a write to its log may change."""
    sql.execute(_UPDATE, (*_written(session), session.id))
    if session.imported or session.folder:  # Their indexes would slow an agent's every append.
        place = "UPDATE sessions SET folder = ?, remote = ? WHERE id = ?"
        sql.execute(place, (session.folder, session.remote, session.id))


def every(db: Database) -> list[SessionInfo]:
    """Return all sessions, the most recently active first."""
    with db.reading as sql:
        return select(sql, "1 ORDER BY newest DESC, id DESC")


def named(db: Database, name: str) -> SessionInfo | None:
    with db.reading as sql:
        return find(sql, name)


def need_sweeping(db: Database) -> bool:
    """Return whether any session has a history limit, or one has left work to `upkeep.sweep`."""
    found = """SELECT 1 FROM sessions WHERE history_age OR history_size
        UNION ALL SELECT 1 FROM settings WHERE name IN (?, ?)"""
    with db.reading as sql:
        return bool(sql.execute(found, (settings.SWEEP, settings.WIPE_POSITION)).fetchone())


def first_task(sql: sqlite3.Connection, session: SessionInfo) -> str:
    """Return the text of a session's first task, or nothing if it has none."""
    first = """SELECT key, kind, ref, time, json FROM steps JOIN bodies USING (key)
        WHERE key BETWEEN ? AND ? AND kind = 'task' ORDER BY key LIMIT 1"""
    return "".join(decode_step(*row).text for row in sql.execute(first, session.keys))


def set_parent(db: Database, name: str, parent: str) -> None:
    """Make a live session that of a sub-agent."""
    with db.writing as sql:
        sql.execute("UPDATE sessions SET parent = ? WHERE name = ?", (parent, name))


def chosen(db: Database) -> str | None:
    """Return the session that the user chose, if any."""
    with db.reading as sql:
        return settings.get(sql, settings.CURRENT_SESSION)


def choose(db: Database, name: str | None) -> None:
    if chosen(db) != name:
        with db.writing as sql:
            settings.put(sql, settings.CURRENT_SESSION, name)


def unnamed(db: Database) -> str:
    """Return where programs that name no session write: `default`, or its latest thread."""
    latest = """SELECT name FROM sessions
        WHERE steps AND parent IS NULL AND (name = ?1 OR name GLOB ?1 || '/*')
        ORDER BY name = ?1 DESC, newest DESC, id DESC LIMIT 1"""
    with db.reading as sql:
        row = sql.execute(latest, (DEFAULT_SESSION,)).fetchone()
    return str(row[0]) if row else DEFAULT_SESSION


def requests(db: Database, session: int) -> list[Request]:
    """Return a session's requests in the order of its log, without reading its steps."""
    # Parsing them as one text takes a third of the time of parsing each.
    together = """
        SELECT '[' || group_concat('[' || ifnull(time, 'null') || ',' || json || ']') || ']'
        FROM (SELECT time, json FROM events WHERE session = ? AND kind = 'request'
            ORDER BY after, id)"""
    with db.reading as sql:
        return decode_requests(sql.execute(together, (session,)).fetchone()[0])


def compactions(db: Database) -> dict[int, int]:
    """Return the number of compactions and cuts of `fit` in each session, by its id."""
    with db.reading as sql:
        counts = """SELECT session, count(*) FROM (
            SELECT session FROM steps WHERE kind = 'compaction'
            UNION ALL SELECT session FROM events WHERE kind = 'cut') GROUP BY session"""
        return dict(sql.execute(counts))
