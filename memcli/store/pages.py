"""Wiping and giving back the file's pages, as `VACUUM` would, but in short commits.

`secure_delete` zeroes a deleted row and a freed page. It misses the copy that SQLite may have left
in the unused part of a page when it moved that row. So tables are written again, onto fresh pages.
"""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from memcli.store.database import Database

_BATCH_ROWS, _BATCH_BYTES, _BATCH_SECONDS = 4000, 1_500_000, 0.01
_TEXT_TABLES = ("bodies", "events", "steps", "sessions", "sources", "settings", "sent")
_INDEX_TABLES = ("search_rows", "search_vectors", "search_data")
_FILLERS = 1500


class WipePosition(NamedTuple):
    """How far a wipe has come: to which table, and down to which of its rows."""

    table: int = 0
    top: int = 2**63 - 1


def wipe(db: Database) -> None:
    """Leave nothing of deleted rows between the rows that stay."""
    position: WipePosition | None = WipePosition()

    def batch(sql: sqlite3.Connection) -> bool:
        nonlocal position
        position = position and wipe_some(sql, position)
        return position is not None

    db.in_batches(batch)


def wipe_some(sql: sqlite3.Connection, position: WipePosition) -> WipePosition | None:
    """Do one batch of a wipe, and return where it goes on, or None at its end."""
    tables = *_TEXT_TABLES, *_INDEX_TABLES
    if position.table < len(tables):
        top = _rewrite(sql, tables[position.table], position.top)
        return (
            WipePosition(position.table + 1) if top is None else WipePosition(position.table, top)
        )
    sql.execute("REINDEX steps_by_task")
    if is_writable(sql, "search_idx"):
        with _taken_out(sql, "search_idx", "", "segid, term, pgno"):
            pass
    return None


def shrink(db: Database) -> None:
    """Shorten the file by its free pages."""

    def batch(sql: sqlite3.Connection) -> bool:
        before, deadline = _free_pages(sql), time.monotonic() + _BATCH_SECONDS
        for _ in range(before):
            sql.execute("PRAGMA incremental_vacuum(1)").fetchall()
            if time.monotonic() > deadline:
                break
        return 0 < _free_pages(sql) < before

    db.in_batches(batch)


def delete_some(sql: sqlite3.Connection, table: str, where: str = "1") -> bool:
    """Delete one batch of the rows that meet a condition. False if there were none."""
    batch = _last_rows(sql, table, where)
    if batch:
        sql.execute(f"DELETE FROM {table} WHERE {where} AND rowid >= ?", (batch[-1],))
    return bool(batch)


def is_writable(sql: sqlite3.Connection, table: str) -> bool:
    """Return whether we may write a table. Some SQLite builds keep FTS5's to FTS5 itself."""
    try:
        sql.execute(f"DELETE FROM {table} WHERE 0")
    except sqlite3.OperationalError:
        return False
    return True


def _rewrite(sql: sqlite3.Connection, table: str, top: int) -> int | None:
    """Take out the range of rows up to `top`, which frees its pages, and put it back.

    SQLite keeps a range's first few pages. So ranges go from last to first, and overlap. Returns
    the top of the next range, or None after the first rows.
    """
    keys = _last_rows(sql, table, f"rowid <= {top}") if is_writable(sql, table) else []
    if not keys:
        return None
    more = bool(sql.execute(f"SELECT 1 FROM {table} WHERE rowid < ?", keys[-1:]).fetchone())
    columns = ", ".join(["rowid", *(name for name, _ in _columns(sql, table))])
    with _taken_out(sql, table, f"WHERE rowid BETWEEN {keys[-1]} AND {top}", columns):
        if not more:
            _overwrite_first_pages(sql, table)
    if not more:
        return None
    overlap = len(keys) // 8
    return keys[-overlap] if overlap else keys[-1] - 1


def _last_rows(sql: sqlite3.Connection, table: str, where: str) -> list[int]:
    """Return the ids of a batch of rows, from the last backwards."""
    size = " + ".join(f"ifnull(length({name}), 0)" for name, _ in _columns(sql, table))
    rows = sql.execute(
        f"SELECT rowid, {size} FROM {table} WHERE {where} ORDER BY rowid DESC LIMIT {_BATCH_ROWS}"
    )
    keys, total = [], 0
    for key, length in rows:
        keys.append(key)
        if (total := total + length) >= _BATCH_BYTES:
            break
    rows.close()
    return keys


@contextmanager
def _taken_out(sql: sqlite3.Connection, table: str, where: str, columns: str) -> Iterator[None]:
    sql.execute(f"CREATE TEMP TABLE taken AS SELECT {columns} FROM {table} {where}")
    sql.execute(f"DELETE FROM {table} {where}")
    yield
    sql.execute(f"INSERT INTO {table} ({columns}) SELECT * FROM taken")
    sql.execute("DROP TABLE taken")


def _overwrite_first_pages(sql: sqlite3.Connection, table: str) -> None:
    """Fill a table's first pages with tiny rows for a moment, since no range frees them."""
    names = ["rowid", *(name for name, required in _columns(sql, table) if required)]
    fill = f"INSERT INTO {table} ({', '.join(names)}) VALUES ({', '.join(['?1'] * len(names))})"
    sql.executemany(fill, ((key,) for key in range(-_FILLERS, 0)))
    sql.execute(f"DELETE FROM {table} WHERE rowid < 0")


def _columns(sql: sqlite3.Connection, table: str) -> list[tuple[str, bool]]:
    return sql.execute('SELECT name, "notnull" FROM pragma_table_info(?)', (table,)).fetchall()


def _free_pages(sql: sqlite3.Connection) -> int:
    return int(sql.execute("PRAGMA freelist_count").fetchone()[0])
