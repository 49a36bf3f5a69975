"""Looking after the file as a whole: its soundness, its backups and its size."""

from __future__ import annotations

import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from memcli.errors import InvalidError, StoreError
from memcli.machine.locations import drafting
from memcli.store import database, search_index
from memcli.store.database import Database

_RETRY_SECONDS = 0.02


class Health(NamedTuple):
    size: int
    schema: int
    faults: list[str]
    index_problems: list[str]


def health(db: Database) -> Health:
    with db.reading as sql:
        schema = sql.execute("PRAGMA user_version").fetchone()[0]
        faults = [row[0] for row in sql.execute("PRAGMA integrity_check(5)") if row[0] != "ok"]
        bodiless = "SELECT count(*) FROM (SELECT key FROM steps EXCEPT SELECT key FROM bodies)"
        if count := sql.execute(bodiless).fetchone()[0]:
            faults.append(f"steps that have lost their text: {count:,}")
    return Health(size_on_disk(db), schema, faults, [] if faults else search_index.problems(db))


def size_on_disk(db: Database) -> int:
    files = (Path(f"{db.path}{suffix}") for suffix in ("", "-wal"))
    return sum(file.stat().st_size for file in files if db.path and file.exists())


def back_up(db: Database, target: Path) -> None:
    """Copy one consistent state of the database to a new file, while others go on writing."""
    if target.exists():
        raise InvalidError(f"{target} exists already. Name a new file.")
    if not target.parent.is_dir():
        raise InvalidError(f"{target}: the folder {target.parent} does not exist.")
    with (
        drafting(target) as draft,
        db.outside_transaction() as sql,
        closing(sqlite3.connect(draft)) as copy,
    ):
        sql.backup(copy)


def scrub(db: Database) -> bool:
    """Give freed space back, and leave no old page in the file or its log.

    Returns False if a reader in another process still needs the log's old pages.
    """
    try:
        with db.outside_transaction() as sql:
            sql.execute("VACUUM")
    except StoreError:  # It needs room for a copy. Deleted pages were zeroed anyway.
        with suppress(StoreError), db.outside_transaction() as sql:
            sql.executescript("PRAGMA incremental_vacuum")
    # SQLite waits for readers and writers, but gives up at once beside another checkpoint.
    deadline = time.monotonic() + database.LOCK_WAIT_SECONDS
    while True:
        with db.outside_transaction() as sql:
            busy = sql.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        if not busy or time.monotonic() > deadline:
            return not busy
        time.sleep(_RETRY_SECONDS)
