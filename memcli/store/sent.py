"""The record of what `fit` sent: each request as lines of text, stored as a difference.

A request mostly repeats the one before, and its new messages are in the log already. So a row says
how many lines it keeps of the request before. Its other lines are compressed with the rest of that
request, and the text logged since, as the dictionary. A migration that rewrites the bodies of a
live session's steps or updates must therefore do so inside `erasing`.
"""

from __future__ import annotations

import json
import sqlite3
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from memcli.errors import StoreError
from memcli.store.codec import NUMBERS

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ANY_STEP = 0
"""Stands among a line's step numbers if it may quote any step."""
_BETWEEN_FRESH_STARTS = 100
"""After so many requests, a compaction is stored by itself, so that few rows must be read."""
_COLUMNS = "key, kept, since_step, since_event, step, event, body"


class Line(NamedTuple):
    """One message or part of a request. It holds text only of the steps that it names."""

    steps: tuple[int, ...]
    text: str
    """JSON on one line. It is empty once one of its steps has been erased."""


class StoredRequest(NamedTuple):
    """One request of the record."""

    number: int
    step: int
    event: int
    """Its place in the log: the last step's number and the last event's id."""
    lines: Sequence[Line]
    start: int
    """The number of the last request up to it that is stored by itself."""


def last_number(sql: sqlite3.Connection, session: int, step: int = NUMBERS) -> int:
    """Return the number of the last request that was made before the step after `step`, or 0."""
    last = "SELECT key FROM sent WHERE key BETWEEN ? AND ? AND step <= ? ORDER BY key DESC LIMIT 1"
    row = sql.execute(last, (*_keys(session), step)).fetchone()
    return int(row[0] % NUMBERS) if row else 0


def find(sql: sqlite3.Connection, session: int, number: int) -> StoredRequest | None:
    """Return the request with this number."""
    low, key = session * NUMBERS, session * NUMBERS + min(max(number, 0), NUMBERS - 1)
    fresh = "SELECT key FROM sent WHERE key BETWEEN ? AND ? AND kept IS NULL ORDER BY key DESC"
    start, last = sql.execute(f"{fresh} LIMIT 1", (low, key)).fetchone(), None
    for last in _decoded(sql, session, start[0], key) if start else ():  # noqa: B007
        pass
    return last if last and last.number == number else None


def every(sql: sqlite3.Connection, session: int) -> Iterator[StoredRequest]:
    return _decoded(sql, session, *_keys(session))


def append(
    sql: sqlite3.Connection,
    session: int,
    lines: Sequence[Line],
    previous: StoredRequest | None,
    *,
    number: int,
    step: int,
    compacted: bool,
) -> StoredRequest:
    """Store a request that comes after all that the log has. It keeps no text of erased steps."""
    newest = "SELECT ifnull(max(id), 0) FROM events WHERE session = ?"
    event = sql.execute(newest, (session,)).fetchone()[0]
    kept = _shared(previous.lines, lines) if previous else 0
    named = {number for line in lines[kept:] for number in line.steps} - {ANY_STEP}
    absent = "SELECT value FROM json_each(?) WHERE ? + value NOT IN (SELECT key FROM steps)"
    gone = {each for (each,) in sql.execute(absent, (json.dumps(list(named)), session * NUMBERS))}
    lines = [*lines[:kept], *_without(lines[kept:], gone)]
    is_due = previous is None or (compacted and number - previous.start >= _BETWEEN_FRESH_STARTS)
    start = previous.start if previous and not is_due else number
    request = StoredRequest(number, step, event, lines, start)
    _insert(sql, session, request, previous)
    return request


@contextmanager
def erasing(sql: sqlite3.Connection, session: int, steps: Collection[int]) -> Iterator[None]:
    """Erase these steps within this. The lines that quote them go too, and the others stay."""
    # A request from before these steps neither quotes them, nor has them in its dictionary.
    keys = _last_fresh_start(sql, session, min(steps) - 1), _keys(session)[1]
    try:
        requests = list(_decoded(sql, session, *keys))
    except StoreError:  # What cannot be read may quote anything.
        requests = []
    sql.execute("DELETE FROM sent WHERE key BETWEEN ? AND ?", keys)
    yield
    first = sql.execute("SELECT min(key) FROM steps WHERE key BETWEEN ? AND ?", _keys(session))
    oldest, gone, previous = first.fetchone()[0], {ANY_STEP, *steps}, None
    for request in requests if oldest else ():
        lines = list(_without(request.lines, gone))
        if any(line.steps and line.text for line in lines):  # Or it has nothing left to show.
            _insert(sql, session, request := request._replace(lines=lines), previous)
            previous = request


def forget_before(sql: sqlite3.Connection, session: int, step: int) -> None:
    """Delete the requests that were made before a step, as far as no later one builds on them."""
    keys = session * NUMBERS, _last_fresh_start(sql, session, step)
    sql.execute("DELETE FROM sent WHERE key >= ? AND key < ?", keys)


def _last_fresh_start(sql: sqlite3.Connection, session: int, step: int) -> int:
    """Return the key of the last request up to a step that is stored by itself, or a lower one."""
    fresh = "SELECT max(key) FROM sent WHERE key BETWEEN ? AND ? AND kept IS NULL AND step <= ?"
    return sql.execute(fresh, (*_keys(session), step)).fetchone()[0] or session * NUMBERS


def _insert(
    sql: sqlite3.Connection, session: int, request: StoredRequest, previous: StoredRequest | None
) -> None:
    since = (previous.step, previous.event) if previous else (0, 0)
    earlier = previous.lines if previous and request.start != request.number else None
    kept = None if earlier is None else _shared(earlier, request.lines)
    place = *since, request.step, request.event
    known = _dictionary(sql, session, earlier[kept:] if earlier else (), *place)
    text = _joined(request.lines[kept:])
    # The window must span the dictionary and the text, and far matches be sought in a long one.
    window = min(max((len(known) + len(text)).bit_length(), 10), 27)
    setting = zstd.CompressionParameter
    options: dict[int, int] = {
        # A digest's lines look alike, so the search for its last version must go deep.
        setting.compression_level: 8,
        setting.search_log: 6,
        setting.min_match: 6,
        setting.window_log: window,
        setting.enable_long_distance_matching: window > 20,
        setting.checksum_flag: 1,
    }
    body = zstd.compress(text, options=options, zstd_dict=_prefix(known))
    row = session * NUMBERS + request.number, kept, *place, body
    sql.execute(f"INSERT INTO sent ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?)", row)


def _decoded(sql: sqlite3.Connection, session: int, low: int, high: int) -> Iterator[StoredRequest]:
    rows = sql.execute(f"SELECT {_COLUMNS} FROM sent WHERE key BETWEEN ? AND ?", (low, high))
    lines, start = list[Line](), 0
    for key, kept, *place, body in rows.fetchall():
        number = key % NUMBERS
        lines, start = ([], number) if kept is None else (lines, start)
        known = _dictionary(sql, session, lines[kept:], *place)
        try:
            text = zstd.decompress(body, _prefix(known)).decode(errors="surrogatepass")
        except zstd.ZstdError as error:
            raise StoreError(f"Request {number} is corrupt in the database: {error}.") from None
        pairs = (line.split("\t", 1) for line in text.split("\n") if line)
        lines = lines[:kept] + [Line(tuple(map(int, steps.split())), rest) for steps, rest in pairs]
        yield StoredRequest(number, place[2], place[3], lines, start)


def _dictionary(
    sql: sqlite3.Connection, session: int, replaced: Sequence[Line], *place: int
) -> bytes:
    """Return the lines that a request replaces, and the text that was logged since the last."""
    logged = """SELECT CAST(json AS BLOB) FROM bodies WHERE key > ?1 + ?3 AND key <= ?1 + ?5
        UNION ALL SELECT CAST(json AS BLOB) FROM events
        WHERE session = ?2 AND id > ?4 AND id <= ?6 AND target NOT NULL"""
    rows = sql.execute(logged, (session * NUMBERS, session, *place))
    return b"".join([_joined(replaced), *(text for (text,) in rows)])


def _prefix(known: bytes) -> tuple[zstd.ZstdDict, int]:
    return zstd.ZstdDict(known.ljust(8), is_raw=True).as_prefix  # It takes no shorter one.


def _joined(lines: Sequence[Line]) -> bytes:
    text = "".join([f"{' '.join(map(str, line.steps))}\t{line.text}\n" for line in lines])
    return text.encode(errors="surrogatepass")


def _shared(before: Sequence[Line], after: Sequence[Line]) -> int:
    """Return how many lines the two begin with alike."""
    pairs = enumerate(zip(before, after, strict=False))
    return next((at for at, (old, new) in pairs if old != new), min(len(before), len(after)))


def _without(lines: Sequence[Line], gone: set[int]) -> Iterator[Line]:
    return (line if gone.isdisjoint(line.steps) else Line(line.steps, "") for line in lines)


def _keys(session: int) -> tuple[int, int]:
    return session * NUMBERS, (session + 1) * NUMBERS - 1
