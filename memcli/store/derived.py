"""Values that are worked out from a session, and cached in the database.

A value serves until its session is written to, or memcli or its prices are updated. It may hold
the session's text, so whatever erases or masks a session calls `delete`.
"""

from __future__ import annotations

import json
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Generic, TypeVar

from memcli.errors import StoreError
from memcli.store.database import Database
from memcli.store.sessions import SessionInfo
from memcli.system import progress

V = TypeVar("V")

_SAVE_SECONDS = 1.0
"""How often long work is saved, so that little is lost if it is interrupted."""


@dataclass(frozen=True)
class Derived(Generic[V]):
    """A kind of value that every session has."""

    name: str
    """What it is stored under. It must name any setting that the value depends on."""
    work_out: Callable[[SessionInfo], V]
    """Returns something that `json` can write, such as named tuples."""
    from_json: Callable[[Any], V]
    lasts: Callable[[V], bool] = lambda _: True
    """Whether a value may be used again."""

    def of(self, db: Database, sessions: Sequence[SessionInfo]) -> dict[str, V]:
        """Return the value of each of these sessions, by name and in their order."""
        values = self._cached(db, sessions)
        lacking = [each for each in sessions if each.id not in values]
        with progress.task("Reading sessions", sum(each.steps for each in lacking)):
            values |= self._work_out(db, lacking)
        return {each.name: values[each.id] for each in sessions}

    def _work_out(self, db: Database, sessions: Iterable[SessionInfo]) -> dict[int, V]:
        values, unsaved, saved_at = {}, list[tuple[int, int, str]](), time.monotonic()
        for session in sessions:
            value = values[session.id] = self.work_out(session)
            progress.advance(session.steps)
            if session.id and self.lasts(value):
                text = json.dumps(value, separators=(",", ":"))
                unsaved.append((session.id, session.revision, text))
            if time.monotonic() > saved_at + _SAVE_SECONDS:
                self._save(db, unsaved)
                unsaved, saved_at = [], time.monotonic()
        self._save(db, unsaved)
        return values

    def _cached(self, db: Database, sessions: Iterable[SessionInfo]) -> dict[int, V]:
        current = """SELECT id, json FROM sessions JOIN derived
            ON session = id AND derived.revision = sessions.revision
            WHERE id IN (SELECT value FROM json_each(?)) AND derived.name = ? AND code = ?"""
        ids = json.dumps([each.id for each in sessions])
        with db.reading as sql:
            rows = sql.execute(current, (ids, self.name, code_version()))
            values = {id: self.from_json(json.loads(text)) for id, text in rows}
        return {id: value for id, value in values.items() if self.lasts(value)}

    def _save(self, db: Database, rows: Sequence[tuple[int, int, str]]) -> None:
        if not rows:
            return
        # A session that has changed meanwhile is passed over, or erased text could come back.
        insert = """INSERT OR REPLACE INTO derived (session, revision, json, name, code)
            SELECT id, revision, ?3, ?4, ?5 FROM sessions WHERE id = ?1 AND revision = ?2"""
        # Storing only saves time later: a read-only or busy database is no reason to fail.
        with suppress(StoreError), db.impatient(), db.writing as sql:
            sql.executemany(insert, [(*row, self.name, code_version()) for row in rows])


def delete(sql: sqlite3.Connection, session: int) -> None:
    sql.execute("DELETE FROM derived WHERE session = ?", (session,))


@cache
def code_version() -> int:
    """Return a number that changes when memcli or its prices are updated.

    It goes by their files' sizes and times: a clone changes under one version number, and
    importing the prices would take longer than a cached report does.
    """
    files = [
        file.stat()
        for spec in filter(None, map(find_spec, ("memcli", "genai_prices")))
        for package in spec.submodule_search_locations or ()
        for file in Path(package).rglob("*.py")
    ]
    stamps = sorted((each.st_size, each.st_mtime_ns) for each in files)
    return zlib.crc32(repr(stamps).encode())
