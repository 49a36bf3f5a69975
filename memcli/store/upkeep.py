"""Looking after the file as a whole: its soundness, its backups and its size."""

from __future__ import annotations

import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from memcli.errors import InvalidError, StoreError
from memcli.machine.locations import drafting
from memcli.store import database, erasing, pages, search_index
from memcli.store.database import Database

_WRITE_FAILURES = (
    "SQLITE_FULL",
    "SQLITE_IOERR_WRITE",
    "SQLITE_IOERR_FSYNC",
    "SQLITE_IOERR_TRUNCATE",
)


class Health(NamedTuple):
    size: int
    schema: int
    faults: list[str]
    index_problems: list[str]
    is_erasing: bool


def health(db: Database) -> Health:
    with db.reading as sql:
        schema = sql.execute("PRAGMA user_version").fetchone()[0]
        faults = [row[0] for row in sql.execute("PRAGMA integrity_check(5)") if row[0] != "ok"]
        bodiless = "SELECT count(*) FROM (SELECT key FROM steps EXCEPT SELECT key FROM bodies)"
        if count := sql.execute(bodiless).fetchone()[0]:
            faults.append(f"steps that have lost their text: {count:,}")
    problems = [] if faults else search_index.problems(db)
    return Health(size_on_disk(db), schema, faults, problems, not faults and is_erasing(db))


def is_erasing(db: Database) -> bool:
    """Whether an erase was begun and is not finished, so that the files may hold its text."""
    with db.reading as sql:
        return erasing.is_unfinished(sql)


def size_on_disk(db: Database) -> int:
    files = (Path(f"{db.path}{suffix}") for suffix in ("", "-wal"))
    return sum(file.stat().st_size for file in files if db.path and file.exists())


def back_up(db: Database, target: Path) -> None:
    """Copy one consistent state of the database to a new file, while others go on writing."""
    if target.exists():
        raise InvalidError(f"{target} exists already. Name a new file.")
    if not target.parent.is_dir():
        raise InvalidError(f"{target}: the folder {target.parent} does not exist.")
    try:
        with drafting(target) as draft, db.outside_transaction() as sql:
            _copy(sql, draft, target)
    except OSError as error:
        raise StoreError(f"{target} cannot be written: {error.strerror}.") from error


def finish_erasing(db: Database) -> bool:
    """Finish every erase that was begun, and leave none of its text in the file or its log.

    Returns False if a reader in another process still needs the log's old pages.
    """
    db.in_batches(erasing.go_on)
    notes = _scrub_notes(db)
    if "scrub index" in notes:
        search_index.purge(db)
    if "scrub pages" in notes:
        pages.wipe(db)
        pages.give_back(db)
    return _clear_log(db, notes, database.LOCK_WAIT_SECONDS)


def tidy(db: Database, session: int) -> None:
    """Finish what history limits erased. It runs in an agent's write, so it waits for no reader.

    That write is stored already, and must not seem to fail. The next one tries again.
    """
    with suppress(StoreError):
        db.in_batches(lambda sql: erasing.go_on(sql, session))
        notes = _scrub_notes(db)
        if "scrub pages" in notes:  # A `forget` is under way, and its work is not the agent's.
            db.clear_wal(0)
            return
        if "scrub index" in notes:
            search_index.purge(db)
        _clear_log(db, notes, 0)


def repair(db: Database) -> bool:
    """Rebuild the index, and then do as `finish_erasing`, whether or not an erase was begun."""
    search_index.rebuild(db)
    with db.writing as sql:
        erasing.ask_to_scrub(sql, "pages")
    return finish_erasing(db)


def _scrub_notes(db: Database) -> dict[str, str]:
    with db.reading as sql:
        return dict(sql.execute("SELECT name, value FROM settings WHERE name GLOB 'scrub *'"))


def _clear_log(db: Database, done: dict[str, str], seconds: float) -> bool:
    """The last stage. If a reader prevents it, only this one is left for the next try."""
    cleared = db.clear_wal(seconds)
    if cleared or done.keys() - {"scrub log"}:
        with db.writing as sql:
            sql.executemany("DELETE FROM settings WHERE name = ? AND value = ?", done.items())
            if not cleared:
                erasing.ask_to_scrub(sql, "log")
    return cleared


def _copy(sql: sqlite3.Connection, draft: Path, target: Path) -> None:
    try:
        with closing(sqlite3.connect(draft)) as copy:
            copy.execute("PRAGMA journal_mode = OFF")  # A failed draft is thrown away.
            sql.backup(copy)
    except sqlite3.Error as error:
        if error.sqlite_errorname not in _WRITE_FAILURES:
            raise
        raise StoreError(
            f"{target} cannot be written: its disk is full, or has failed. No backup was made,"
            " and the database is as it was."
        ) from error
