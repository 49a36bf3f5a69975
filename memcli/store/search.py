"""The search index. It catches up when a search needs it, so appends do not pay for it.

A session is indexed up to its greatest key in `search_rows`. Steps that change after that wait in
`search_stale`.
"""

from __future__ import annotations

import json
import sqlite3
import sys
import zlib
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

from memcli.steps import Step
from memcli.store import pages, sessions
from memcli.store.codec import NUMBERS, to_micros
from memcli.store.database import Database
from memcli.store.reader import PastReader, Reader
from memcli.store.sessions import SessionInfo
from memcli.system import progress
from memcli.text import words
from memcli.values import wall_clock

KeyRange = tuple[int, int]
EVERY_KEY: KeyRange = (0, 2**63 - 1)

# A batch holds the write lock for some tens of milliseconds.
_BATCH_STEPS, _BATCH_CHARACTERS = 1000, 1_000_000
_MERGED_PAGES = 100
_MERGING = {"automerge": 0, "usermerge": 12, "crisismerge": 48}
"""Merging twelve segments at a time, and not four, writes each word half as often."""
_LONGEST_LEVELS_RECORD = 3000  # In bytes. An empty level takes two, and the limit is 2,000 levels.
_ZSTD_START = b"\x28\xb5\x2f\xfd"
_TABLES = ("search", "search_rows", "search_stale", "search_vectors")
_INDEXED_TO = "coalesce((SELECT max(key) FROM search_rows WHERE key BETWEEN {0} AND {1}), {0})"


@dataclass(frozen=True)
class SearchScope:
    """The steps that a search may return."""

    keys: KeyRange
    party: str | None = None
    state: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    at: int | None = None
    """The step that its one session is seen as of. The index knows steps only as they are now."""
    among: Collection[int] | None = None
    """The only keys in scope, if there is such a list."""
    sessions: Collection[int] | None = None
    """The ids of the only sessions in scope, if there is such a list."""

    def where(self, key: str) -> tuple[str, list[Any]]:
        """Return a SQL condition on the column `key`, with its values."""
        changed = f"EXISTS (SELECT 1 FROM events WHERE target = f.key AND after > {self.at})"
        tests = [
            ("search_rows", "party = ?", self.party),
            ("steps", "state = ?" if self.at is None else f"(state = ? OR {changed})", self.state),
            ("steps", "time >= ?", to_micros(self.since)),
            ("steps", "time <= ?", to_micros(self.until)),
        ]
        given = [test for test in tests if test[2] is not None]
        filters = "".join(
            f" AND EXISTS (SELECT 1 FROM {table} AS f WHERE f.key = {key} AND {test})"
            for table, test, _ in given
        )
        values = [*self.keys, *(test[2] for test in given)]
        if self.among is not None:
            # The `+` keeps SQLite from running the search once for each key.
            filters += f" AND +{key} IN (SELECT value FROM json_each(?))"
            values.append(json.dumps(list(self.among)))
        if self.sessions is not None:
            filters += f" AND {key} / {NUMBERS} IN (SELECT value FROM json_each(?))"
            values.append(json.dumps(list(self.sessions)))
        return f"{key} BETWEEN ? AND ?{filters}", values


@dataclass(frozen=True)
class Index:
    """The part of the index that is in scope."""

    sql: sqlite3.Connection
    scope: SearchScope

    def ranked(self, phrases: Iterable[str], limit: int, prefix: bool = False) -> dict[int, float]:
        """Return the BM25 scores of the steps that hold any phrase, best and then newest first."""
        where, values = self.scope.where("search.rowid")
        match = " OR ".join(_quoted(phrase) + ("*" if prefix else "") for phrase in phrases)
        query = f"""SELECT rowid, -bm25(search) AS score FROM search
            WHERE search MATCH ? AND {where} ORDER BY score DESC, rowid DESC LIMIT ?"""
        return dict(self.sql.execute(query, (match, *values, limit))) if match else {}

    def occurs(self, phrase: str) -> bool:
        where, values = self.scope.where("search.rowid")
        query = f"SELECT 1 FROM search WHERE search MATCH ? AND {where} LIMIT 1"
        return self.sql.execute(query, (_quoted(phrase), *values)).fetchone() is not None

    def words_starting(self, start: str) -> list[str]:
        """Return the indexed words that begin so, of steps in scope or not."""
        _open_vocabulary(self.sql)
        query = "SELECT term FROM temp.terms WHERE term >= ? AND term <= ?"
        return [term for (term,) in self.sql.execute(query, (start, start + chr(sys.maxunicode)))]

    def is_speaker(self, phrase: str) -> bool:
        """Return whether the first step that has this phrase as its party is a message."""
        query = """SELECT (SELECT kind FROM steps WHERE key = search.rowid) FROM search
            WHERE search MATCH ? AND rowid BETWEEN ? AND ? LIMIT 1"""
        first = self.sql.execute(query, (f"party: {_quoted(phrase)}", *self.scope.keys))
        return first.fetchall() == [("message",)]

    def speakers(self, keys: Iterable[int]) -> dict[int, str]:
        """Return who said each of these steps, if it is in scope and has a speaker."""
        where, values = self.scope.where("steps.key")
        query = f"""SELECT steps.key, party FROM json_each(?) AS wanted
            CROSS JOIN steps ON steps.key = wanted.value
            CROSS JOIN search_rows ON search_rows.key = steps.key
            WHERE kind = 'message' AND party != '' AND {where}"""
        return dict(self.sql.execute(query, (json.dumps(list(keys)), *values)))


def _open_vocabulary(sql: sqlite3.Connection) -> None:
    """Make the index's words readable as `temp.terms`. It writes nothing to the database."""
    (query_only,) = sql.execute("PRAGMA query_only").fetchone()  # It forbids temporary tables too.
    sql.execute("PRAGMA query_only = OFF")
    sql.execute("CREATE VIRTUAL TABLE IF NOT EXISTS temp.terms USING fts5vocab(main, search, row)")
    sql.execute(f"PRAGMA query_only = {query_only}")


def _quoted(phrase: str) -> str:
    """Quote a phrase, so that punctuation and `NOT` in it are only text."""
    return '"' + phrase.replace('"', " ") + '"'


def steps_at(
    sql: sqlite3.Connection, keys: Iterable[int], at: int | None = None
) -> Iterator[tuple[int, SessionInfo, Step]]:
    """Yield the steps with these keys that exist, as they are now or were at step `at`."""
    readers: dict[int, Reader] = {}
    for key in keys:
        if (id := key // NUMBERS) not in readers:
            found = sessions.select(sql, "id = ?", id)
            if not found:  # Its session is being erased.
                continue
            present = Reader(sql, found[0], wall_clock())
            readers[id] = present if at is None else PastReader(present, at)
        for step in readers[id]._select("WHERE key = ?", (key,)):
            yield key, readers[id].session, step


def catch_up(db: Database, keys: KeyRange, only: Collection[int] | None = None) -> None:
    """Index what is new or changed, in short commits. With nothing to do it writes nothing.

    `only` has the ids of the sessions to index, if not all within `keys`.
    """
    with db.reading as sql:
        behind = deque(each.id for each in _behind(sql, keys) if only is None or each.id in only)
        total = sum(len(_pending(sql, session, -1)) for session in behind)
    with progress.task("Indexing", total):
        while behind:
            progress.advance(_index_batch(db, behind))


def _behind(sql: sqlite3.Connection, keys: KeyRange) -> list[SessionInfo]:
    low, high = f"id * {NUMBERS}", f"(id + 1) * {NUMBERS} - 1"
    return sessions.select(
        sql,
        f"""id BETWEEN ? AND ? AND (
            EXISTS (SELECT 1 FROM search_stale WHERE key BETWEEN {low} AND {high})
            OR (SELECT max(key) FROM steps WHERE key BETWEEN {low} AND {high})
                > {_INDEXED_TO.format(low, high)})""",
        keys[0] // NUMBERS,
        keys[1] // NUMBERS,
    )


def _index_batch(db: Database, behind: deque[int]) -> int:
    """Index a batch of steps, and return how many. Sessions that are done leave `behind`.

    Their text is prepared without the write lock, which lets other writers in.
    """
    with db.reading as sql:
        last_event = sql.execute("SELECT coalesce(max(id), 0) FROM events").fetchone()[0]
        keys, steps, finished = _next_batch(sql, behind)
        read_at = _epochs(sql, keys)
    compressor = _zstd().ZstdCompressor(1)
    rows = [_row(*each, compressor) for each in steps]
    with db.writing as sql:
        if _epochs(sql, keys) != read_at:
            return 0  # Steps were rewritten or erased meanwhile, or the index discarded.
        merging = merge_some(sql)
        remove(sql, keys)
        _insert(sql, rows)
        sql.execute(
            "INSERT OR IGNORE INTO search_stale"
            " SELECT key FROM events CROSS JOIN search_rows ON key = target WHERE id > ?",
            (last_event,),
        )
    if merging:
        db.in_batches(merge_some)
    for _ in range(finished):
        behind.popleft()
    return len(keys)


def _next_batch(
    sql: sqlite3.Connection, behind: Iterable[int]
) -> tuple[list[int], list[tuple[int, str, list[str]]], int]:
    """Return a batch's keys, each step's key, party and texts, and how many sessions it ends."""
    keys: list[int] = []
    steps, size, finished = [], 0, 0
    for session in behind:
        exists = sessions.select(sql, "id = ?", session)
        pending = _pending(sql, session, _BATCH_STEPS - len(keys)) if exists else []
        for key, _, step in steps_at(sql, pending):
            steps.append((key, words.party(step), texts := words.texts(step)))
            if (size := size + sum(map(len, texts))) >= _BATCH_CHARACTERS:
                return keys + pending[: pending.index(key) + 1], steps, finished
        keys += pending
        if len(keys) >= _BATCH_STEPS:
            break
        finished += 1
    return keys, steps, finished


def _pending(sql: sqlite3.Connection, session: int, limit: int) -> list[int]:
    found = sql.execute(
        f"""SELECT key FROM search_stale WHERE key BETWEEN :low AND :high
            UNION SELECT key FROM steps
            WHERE key > {_INDEXED_TO.format(":low", ":high")} AND key <= :high
            ORDER BY key LIMIT :limit""",
        {"low": session * NUMBERS, "high": (session + 1) * NUMBERS - 1, "limit": limit},
    )
    return [key for (key,) in found]


def _epochs(sql: sqlite3.Connection, keys: Iterable[int]) -> list[object]:
    """Return values that change when these steps are rewritten, or the index is discarded."""
    epoch = "SELECT epoch, schema_version FROM sessions, pragma_schema_version WHERE id = ?"
    return [sql.execute(epoch, (id,)).fetchone() for id in sorted({k // NUMBERS for k in keys})]


class _Row(NamedTuple):
    key: int
    party: str
    columns: tuple[bytes, bytes, bytes]
    packed: bytes


def _row(key: int, party: str, texts: list[str], compressor: Any) -> _Row:
    name, (text, wholes) = words.split(party), words.split_stored(texts)
    columns = name.text.encode(), text, f"{name.wholes} ".encode() + wholes
    packed = compressor.compress(b"\n".join(columns), compressor.FLUSH_FRAME)
    return _Row(key, party, columns, packed)


def _unpacked(packed: bytes) -> list[bytes]:
    """Return the columns of a row as they were indexed. Up to schema 5, zlib packed them."""
    codec = _zstd() if packed.startswith(_ZSTD_START) else zlib
    return bytes(codec.decompress(packed)).split(b"\n")


@cache
def _zstd() -> ModuleType:
    return import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")


def _insert(sql: sqlite3.Connection, rows: Sequence[_Row]) -> None:
    sql.executemany(
        "INSERT INTO search (rowid, party, text, wholes) VALUES (?, ?, ?, ?)",
        ((row.key, *row.columns) for row in rows),
    )
    sql.executemany(
        "INSERT INTO search_rows VALUES (?, ?, ?)",
        ((row.key, row.party.casefold(), row.packed) for row in rows),
    )


def remove(sql: sqlite3.Connection, keys: Iterable[int]) -> bool:
    """Remove steps from the index, and return whether any was in it.

    Their words stay in the file until `purge`.
    """
    _stop_automatic_merges(sql)
    before = sql.total_changes
    for key in sorted(keys):
        if row := sql.execute("SELECT words FROM search_rows WHERE key = ?", (key,)).fetchone():
            sql.execute(
                "INSERT INTO search (search, rowid, party, text, wholes)"
                " VALUES ('delete', ?, ?, ?, ?)",
                (key, *_unpacked(row[0])),
            )
            for table in _TABLES[1:]:
                sql.execute(f"DELETE FROM {table} WHERE key = ?", (key,))
    return sql.total_changes > before


def purge(db: Database) -> None:
    """Drop the words of removed steps, which FTS5 keeps until it merges all that it has."""
    _drop_discarded(db)
    with db.writing as sql:
        # Each full merge adds levels, and before SQLite 3.41 too many of them read as corruption.
        (levels,) = sql.execute("SELECT length(block) FROM search_data WHERE id = 10").fetchone()
        _merge(sql, -_MERGED_PAGES)  # A negative number begins a merge of everything.
    if levels > _LONGEST_LEVELS_RECORD:
        rebuild(db)
    db.in_batches(merge_some)


def merge_some(sql: sqlite3.Connection) -> bool:
    """Do a short stretch of the merging that is due. False if there was none."""
    return _merge(sql, _MERGED_PAGES)


def _merge(sql: sqlite3.Connection, page_count: int) -> bool:
    """Merge so many pages of the index, and return whether there was anything to merge."""
    before = sql.total_changes
    sql.execute("INSERT INTO search (search, rank) VALUES ('merge', ?)", (page_count,))
    return sql.total_changes - before > 1


def _stop_automatic_merges(sql: sqlite3.Connection) -> None:
    """Turn off FTS5's own merges, which would hold the lock long. `merge_some` does them."""
    if not sql.execute("SELECT 1 FROM search_config WHERE k = 'usermerge'").fetchone():
        sql.executemany("INSERT INTO search (search, rank) VALUES (?, ?)", _MERGING.items())


def rebuild(db: Database) -> None:
    """Index every step afresh. Vectors are made again when a search by meaning needs them."""
    if not db.exists:
        return
    discarded = False
    while not discarded:
        _drop_discarded(db)
        with db.writing as sql:
            discarded = _discard(sql)
    _drop_discarded(db)
    catch_up(db, EVERY_KEY)


def _discard(sql: sqlite3.Connection) -> bool:
    """Put empty tables in the index's place, unless another process has just done so."""
    if _has_discarded(sql):
        return False
    for table in _TABLES:
        (create,) = sql.execute("SELECT sql FROM sqlite_master WHERE name = ?", (table,)).fetchone()
        sql.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
        sql.execute(create)
    return True


def _has_discarded(sql: sqlite3.Connection) -> bool:
    return bool(sql.execute("SELECT 1 FROM sqlite_master WHERE name = 'old_search'").fetchone())


def _drop_discarded(db: Database) -> None:
    def batch(sql: sqlite3.Connection) -> bool:
        if not _has_discarded(sql):
            return False
        # FTS5 cannot drop a table without its own records, which have the ids up to 10.
        large = {"rows": "1", "vectors": "1", "docsize": "1", "data": "id > 10"}
        for part, where in large.items():
            table = f"old_search_{part}"
            if pages.is_writable(sql, table) and pages.delete_some(sql, table, where):
                return True
        for table in _TABLES:
            sql.execute(f"DROP TABLE old_{table}")
        return False

    db.in_batches(batch)


def problems(db: Database) -> list[str]:
    """Return what is wrong with the index, which `rebuild` mends. Being behind is no fault."""
    indexed_to = _INDEXED_TO.format(f"session * {NUMBERS}", f"(session + 1) * {NUMBERS} - 1")
    rows, index = "SELECT key FROM search_rows", "SELECT id FROM search_docsize"
    checks = {
        "has entries for steps that are gone": (
            f"{rows} UNION {index} UNION SELECT key FROM search_vectors"
            " EXCEPT SELECT key FROM steps EXCEPT SELECT key FROM search_stale"
        ),
        "has passed over steps": f"SELECT key FROM steps WHERE key < {indexed_to} EXCEPT {rows}",
        "has lost the words of steps": f"{rows} EXCEPT {index}",
    }
    with db.reading as sql:
        counts = {
            fault: sql.execute(f"SELECT count(*) FROM ({query})").fetchone()[0]
            for fault, query in checks.items()
        }
        found = [f"The search index {fault} ({n:,})." for fault, n in counts.items() if n]
        if _has_discarded(sql):
            found.append("The search index is being rebuilt, or that was interrupted.")
        return found if _is_readable(sql) else [*found, "The search index is corrupt."]


def _is_readable(sql: sqlite3.Connection) -> bool:
    """Return whether every entry can be read. FTS5's own check needs a writable file."""
    _open_vocabulary(sql)
    try:
        entries = sql.execute("SELECT total(cnt) FROM temp.terms").fetchone()[0]
    except sqlite3.DatabaseError:
        return False
    worded = "SELECT 1 FROM search_docsize WHERE sz != zeroblob(3)"
    return bool(entries) or not sql.execute(worded).fetchone()


def scratch_copy(db: Database, keys: KeyRange) -> Database:
    """Copy these sessions to memory, to index them there when the file cannot be written."""
    ids = (keys[0] // NUMBERS, keys[1] // NUMBERS)
    tables = [("sessions", "id", ids), ("events", "session", ids)]
    copy = Database(":memory:")
    with db.reading as source, copy.writing as sql:
        for table, column, bounds in [*tables, ("steps", "key", keys), ("bodies", "key", keys)]:
            rows = source.execute(f"SELECT * FROM {table} WHERE {column} BETWEEN ? AND ?", bounds)
            marks = ", ".join("?" * len(rows.description))
            sql.executemany(f"INSERT INTO {table} VALUES ({marks})", rows)
    return copy
