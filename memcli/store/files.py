"""The files that sessions were imported from, which the `sources` table lists."""

from __future__ import annotations

import json
import sqlite3
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from memcli.store import erased_copies, sessions, settings
from memcli.store.codec import bindable
from memcli.store.database import Database
from memcli.store.sessions import SessionInfo


@dataclass
class ImportedFile:
    """A file that sessions came from. `stamp` is set once all of it is stored."""

    id: int
    path: str
    name: str
    stamp: str | None = None
    hash: str | None = None
    skipped: str | None = None


def stamp_of(
    path: Path, format: str | None = None, direction: str = "out", strict: bool = False
) -> str:
    """Return a file's size and times, with the readers and options that read it, as one text."""
    status = path.stat()
    state = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    if path.suffix == ".db":  # An open database grows only in its write-ahead log.
        with suppress(FileNotFoundError):
            log = Path(f"{path.resolve()}-wal").stat()
            state += log.st_size, log.st_mtime_ns
    return repr((*state, format, direction, strict, sessions.READERS))


def stamps(db: Database) -> set[tuple[str, str | None]]:
    """Return the path and stamp of each file that was stored, refused, or found to be a copy."""
    with db.reading as sql:
        copies = settings.starting_with(sql, settings.COPY).items()
        read = set(sql.execute("SELECT path, stamp FROM sources"))
    return read | {(key.removeprefix(settings.COPY), json.loads(note)[1]) for key, note in copies}


def sources(
    db: Database, *, path: str | None = None, hash: str | None = None
) -> list[ImportedFile]:
    """Return the imported files that have this path or this hash of their content."""
    with db.reading as sql:
        found = "SELECT * FROM sources WHERE (path = ? OR digest = ?) AND name NOT NULL ORDER BY id"
        return [ImportedFile(*row) for row in sql.execute(found, (bindable(path), hash))]


def source_with_id(db: Database, id: int | None) -> ImportedFile | None:
    with db.reading as sql:
        row = sql.execute("SELECT * FROM sources WHERE id = ?", (id,)).fetchone()
    return ImportedFile(*row) if row else None


def copy_of(db: Database, path: str, stamp: str | None) -> ImportedFile | None:
    """Return the imported file that this one was found to copy, if it is unchanged since."""
    with db.reading as sql:
        id, copied_at = json.loads(settings.get(sql, settings.copy_key(path)) or "[null, null]")
        return source_with_id(db, id) if stamp and stamp == copied_at else None


def save_copy(db: Database, path: str, stamp: str | None, source: ImportedFile) -> None:
    with db.writing as sql:
        settings.put(sql, settings.copy_key(path), json.dumps([source.id, stamp]))


def reset_import(db: Database, source: int | None) -> None:
    """Have a file read whole at its next import: as a new one, if it has no session left."""
    with db.writing as sql:
        settings.delete(sql, settings.bookmark_key(source))
        sql.execute("UPDATE sources SET stamp = NULL, skipped = NULL WHERE id = ?", (source,))
        # The row stays, so that no other file gets its id and what is noted under that.
        sql.execute(
            "UPDATE sources SET name = NULL, path = '' WHERE id = ?1"
            " AND NOT EXISTS (SELECT 1 FROM sessions WHERE source = ?1 AND run NOT NULL)",
            (source,),
        )


def paths(db: Database) -> dict[int | None, str]:
    """Return the path of each imported file, by its id."""
    with db.reading as sql:
        return dict(sql.execute("SELECT id, path FROM sources WHERE path != ''"))


def save_source(db: Database, source: ImportedFile) -> ImportedFile:
    values = (bindable(source.path), source.name, source.stamp, source.hash, source.skipped)
    with db.writing as sql:
        row = sql.execute(
            "INSERT OR REPLACE INTO sources VALUES (?, ?, ?, ?, ?, ?)", (source.id or None, *values)
        )
        return replace(source, id=row.lastrowid or 0)


def mark_partial(sql: sqlite3.Connection, session: SessionInfo) -> None:
    """Mark all the sessions of this one's file, until `finish`."""
    sql.execute(
        "UPDATE sessions SET partial = 1 WHERE source = ? AND run NOT NULL AND NOT partial",
        (session.source,),
    )


def finish(db: Database, source: ImportedFile, bookmark: str | None, *, is_all: bool) -> None:
    """Record that a file is stored, or a piece of it. A longer one may be on its way in."""
    with db.writing as sql:
        save_source(db, source)
        kept = bookmark if bookmark and not erased_runs(db, source) else None
        settings.put(sql, settings.bookmark_key(source.id), kept)
        sql.execute(
            "UPDATE sessions SET partial = NOT ?1"
            " WHERE source = ?2 AND partial = ?1 AND NOT behind AND (?1 OR run NOT NULL)",
            (is_all, source.id),
        )


def bookmark(db: Database, source: ImportedFile) -> str | None:
    """Return where the file can be read on from. Erasing any of its steps drops this."""
    with db.reading as sql:
        return settings.get(sql, settings.bookmark_key(source.id))


def refusal(db: Database, path: str, stamp: str | None) -> str | None:
    """Return why a file could not be read, if it is unchanged since. Its row has no name."""
    with db.reading as sql:
        refused = "SELECT skipped FROM sources WHERE path = ? AND name IS NULL AND stamp = ?"
        row = sql.execute(refused, (bindable(path), stamp)).fetchone()
    return row[0] if row else None


def save_refusal(db: Database, path: str, stamp: str | None, reason: str | None) -> None:
    """Record that a file gave no session. One that is only empty so far has no `reason`."""
    with db.writing as sql:
        sql.execute("DELETE FROM sources WHERE path = ? AND name IS NULL", (bindable(path),))
        refused = "INSERT INTO sources (path, stamp, skipped) VALUES (?, ?, ?)"
        sql.execute(refused, (bindable(path), stamp, reason))


def sessions_of(db: Database, source: ImportedFile) -> list[SessionInfo]:
    with db.reading as sql:
        return sessions.select(sql, "source = ? AND run NOT NULL ORDER BY id", source.id)


def note_erasure(sql: sqlite3.Connection, session: SessionInfo, *, whole: bool) -> None:
    """Record an erasure, so that importing the file again does not bring the steps back."""
    erased_copies.remember_trace(sql, session)
    if session.source and session.run:
        row = session.source, bindable(session.run), whole
        sql.execute("INSERT OR REPLACE INTO erased_runs VALUES (?, ?, ?)", row)
        settings.delete(sql, settings.bookmark_key(session.source))
        # The reasons for skipped lines may quote them.
        sql.execute(
            "UPDATE sources SET stamp = NULL, skipped = NULL WHERE id = ?", (session.source,)
        )


def erased_runs(db: Database, source: ImportedFile) -> set[str]:
    """Return the keys of the file's runs that lost steps, or were erased whole."""
    with db.reading as sql:
        keys = sql.execute("SELECT run FROM erased_runs WHERE source = ?", (source.id,))
        return {key for (key,) in keys}


def detach(db: Database, session: SessionInfo) -> None:
    """Leave a session as it is from now on, whatever its file holds."""
    with db.writing as sql:
        sql.execute("UPDATE sessions SET run = NULL WHERE id = ?", (session.id,))


def allow_erased(db: Database, source: ImportedFile) -> None:
    """Let a file's runs come in whole again. A session that lost only some steps stays beside."""
    with db.writing as sql:
        erased = "SELECT run FROM erased_runs WHERE source = ?1"
        sql.execute(
            f"UPDATE sessions SET run = NULL WHERE source = ?1 AND run IN ({erased})", (source.id,)
        )
        sql.execute("DELETE FROM erased_runs WHERE source = ?", (source.id,))
        sql.execute("UPDATE sources SET stamp = NULL WHERE id = ?", (source.id,))


def free_name(db: Database, *wishes: str) -> str:
    """Return the first of these names that no session has, or else the last with a number."""
    with db.reading as sql:

        def free(name: str) -> bool:
            # `default` is where live steps go, so a file never takes it unasked.
            taken = (
                "SELECT 1 FROM sessions WHERE name = ?1 OR name BETWEEN ?1 || '/' AND ?1 || '/~'"
            )
            return name != sessions.DEFAULT_SESSION and not sql.execute(taken, (name,)).fetchone()

        numbered = (f"{wishes[-1]}-{number}" for number in count(2))
        return next(filter(free, wishes), None) or next(filter(free, numbered))
