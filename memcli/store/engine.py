"""The SQLite library that this Python has: whether it will do, and what is wrong with it."""

from __future__ import annotations

import sqlite3
from contextlib import closing
from functools import cache

from memcli.errors import StoreError

OLDEST = (3, 27)
"""The search index's `remove_diacritics 2` came with this version."""


def version() -> str:
    return ".".join(map(str, sqlite3.sqlite_version_info))


def fault() -> str | None:
    """Return why memcli cannot use this SQLite, if it cannot."""
    if sqlite3.sqlite_version_info >= OLDEST and not _missing_feature():
        return None
    return (
        f"This Python has SQLite {version()}{_missing_feature()}. memcli needs"
        f" {OLDEST[0]}.{OLDEST[1]} or later, with FTS5 and JSON. Install it with a newer Python."
    )


def require() -> None:
    if cause := fault():
        raise StoreError(cause)


def has_wal_reset_bug() -> bool:
    """Return whether a checkpoint can lose a commit that restarts the log at the same instant.

    See https://sqlite.org/wal.html#walresetbug. Two older branches got the fix too.
    """
    found = sqlite3.sqlite_version_info
    backports = {(3, 44): (3, 44, 6), (3, 50): (3, 50, 7)}
    return found < backports.get(found[:2], (3, 51, 3))


@cache
def _missing_feature() -> str:
    with closing(sqlite3.connect(":memory:")) as sql:
        try:
            sql.executescript("SELECT json('1'); SELECT fts5_source_id()")
        except sqlite3.OperationalError as error:
            return f" ({error})"
    return ""
