"""Looking after the file as a whole: its soundness, its backups, its size and its age limits."""

from __future__ import annotations

import json
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from memcli.errors import InvalidError, StoreError
from memcli.store import database, erase, pages, search, sessions, settings
from memcli.store.codec import NUMBERS
from memcli.store.database import Database
from memcli.store.reader import Reader
from memcli.store.writer import Writer
from memcli.system.locations import atomic_write

_WRITE_FAILURES = (
    "SQLITE_FULL",
    "SQLITE_IOERR_WRITE",
    "SQLITE_IOERR_FSYNC",
    "SQLITE_IOERR_TRUNCATE",
)
_SWEEP_SECONDS = 3600
"""The time between sweeps, unless a tenth of some age limit is less."""
_LOOK_SECONDS = 60
"""How soon a running program notices a limit that another has set."""
_WIPE_SECONDS, _RETRY_SECONDS = 0.2, 2
"""How long a sweep wipes at a time, and how soon one that is unfinished goes on."""
_BATCH_SECONDS = 0.03


class Health(NamedTuple):
    """What `memcli doctor` reports of a database."""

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
    problems = [] if faults else search.problems(db)
    return Health(size_on_disk(db), schema, faults, problems, not faults and is_erasing(db))


def is_erasing(db: Database) -> bool:
    """Return whether an erase is unfinished, so that the files may still hold its text."""
    with db.reading as sql:
        return erase.is_unfinished(sql)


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
        with atomic_write(target) as draft, db.outside_transaction() as sql:
            _copy(sql, draft, target)
    except OSError as error:
        raise StoreError(f"{target} cannot be written: {error.strerror}.") from error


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


def repair(db: Database) -> bool:
    """Rebuild the index, and then do as `finish_erasing`, whether or not an erase was begun."""
    search.rebuild(db)
    with db.writing as sql:
        erase.ask_to_scrub(sql, "pages")
    return finish_erasing(db)


def finish_erasing(db: Database) -> bool:
    """Finish every erase that was begun, and leave none of its text in the file or its log.

    Returns False if a reader in another process still needs the log's old pages.
    """
    db.in_batches(erase.erase_next_batch)
    notes = _scrub_notes(db)
    if settings.SCRUB_INDEX in notes:
        search.purge(db)
    with db.reading as sql:
        notes |= settings.starting_with(sql, settings.WIPE)
    if notes.keys() & {settings.SCRUB_PAGES, settings.WIPE, settings.WIPE_POSITION}:
        pages.wipe(db)
        pages.shrink(db)
    return _clear_log(db, notes, database.LOCK_WAIT_SECONDS)


def _scrub_notes(db: Database) -> dict[str, str]:
    with db.reading as sql:
        return settings.starting_with(sql, settings.SCRUB)


def _clear_log(db: Database, done: dict[str, str], seconds: float) -> bool:
    """Empty the write-ahead log, and drop the notes that are `done`.

    If a reader prevents that, only this stage is left for the next try.
    """
    cleared = db.clear_wal(seconds)
    if cleared or done.keys() - {settings.SCRUB_LOG}:
        with db.writing as sql:
            for key, value in done.items():
                settings.delete(sql, key, if_value=value)
            if not cleared:
                erase.ask_to_scrub(sql, "log")
    return cleared


def limit_history(log: Writer, db: Database, change: erase.HistoryLimits) -> None:
    """Set history limits within a write. A sweep follows at once, if the next would be too late."""
    erased = erase.set_history_limits(log, change)
    swept = _load(log.sql, settings.SWEEP)
    if erased or (swept and _interval(log.session.history_age) < swept[1]):
        _ask_to_sweep(log.sql, db)
    db.next_sweep = 0


def keep_to_limits(log: Writer, db: Database) -> None:
    """End a write: erase what its session has over its limits, and leave the rest for after it."""
    if log.session.history_age or log.session.history_size:
        erase.enforce_history_limits(log)
        if erase.is_idle(log):  # It may just have been given steps with old times.
            _ask_to_sweep(log.sql, db)
        if erase.is_unfinished(log.sql):
            db.after_commit = lambda db: _tidy_and_sweep(db, log.wall_clock)
    if log.wall_clock.timestamp() >= db.next_sweep and not db.after_commit:
        db.after_commit = lambda db: sweep(db, lambda: log.wall_clock)


def sweep(db: Database, clock: Callable[[], datetime]) -> None:
    """Apply age limits to the sessions that no one writes to, and wipe what limits have left.

    Opening a database and writing to it both lead here, and nearly always find that it is not
    due. It never waits for another program and never fails: a later sweep does what is left.
    """
    if not db.exists:
        return
    with suppress(StoreError):
        if not sessions.need_sweeping(db):
            db.next_sweep = time.time() + _LOOK_SECONDS
            return
        with db.reading as sql:
            swept, is_wiping = _load(sql, settings.SWEEP), bool(_load(sql, settings.WIPE_POSITION))
        moment = clock()
        now = moment.timestamp()
        is_due = not (swept and swept[0] <= now < sum(swept))
        if is_due or is_wiping:
            db.next_sweep = now + _RETRY_SECONDS
            with db.impatient():
                if is_due:
                    swept = _erase_expired(db, moment)
                if not _wipe_a_little(db):
                    return
        db.next_sweep = min(sum(swept or [now]), now + _LOOK_SECONDS)


def _tidy_and_sweep(db: Database, now: datetime) -> None:
    """Tidy and sweep after a commit, hiding failures: the next write tries again."""
    with suppress(StoreError):
        _tidy(db)
    if now.timestamp() >= db.next_sweep:
        sweep(db, lambda: now)


def _tidy(db: Database) -> None:
    """Finish what history limits erased. It runs in an agent's write, so it waits for no reader."""
    db.in_batches(lambda sql: erase.erase_next_batch(sql, limited=True))
    notes = _scrub_notes(db)
    if settings.SCRUB_PAGES in notes:  # A `forget` is under way, and its work is not the agent's.
        db.clear_wal(0)
        return
    if settings.SCRUB_INDEX in notes:
        search.purge(db)
    _clear_log(db, notes, 0)


def _erase_expired(db: Database, now: datetime) -> list[float]:
    """Do a sweep, and return its note: when it was, and how many seconds it holds for."""
    with db.reading as sql:
        is_limited, age = _shortest_age(sql)
        swept = [now.timestamp(), _interval(age)]
        expired = _expired(sql, now, swept[1])

    def batch(sql: sqlite3.Connection) -> bool:
        deadline = time.monotonic() + _BATCH_SECONDS
        while expired and time.monotonic() < deadline:
            for session in sessions.select(sql, "id = ?", expired.pop()):
                erase.enforce_and_save(sql, session, now)
        return bool(expired)

    if expired:
        db.in_batches(batch)
    if is_erasing(db):
        _tidy(db)
    with db.writing as sql:
        if _interval(_shortest_age(sql)[1]) == swept[1]:  # Or a limit was set meanwhile.
            _save(sql, settings.SWEEP, swept if is_limited else None)
        # A wipe that is under way has passed some rows already, so this one waits its turn.
        if settings.get(sql, settings.WIPE) and not _load(sql, settings.WIPE_POSITION):
            settings.delete(sql, settings.WIPE)
            _save(sql, settings.WIPE_POSITION, list(pages.WipePosition()))
    return swept


def _expired(sql: sqlite3.Connection, now: datetime, quiet: float) -> list[int]:
    """Return the ids of the sessions that have steps to lose, and no write for `quiet` seconds."""
    old = f"""history_age AND newest <= (?1 - ?2) * 1e6 AND EXISTS (SELECT 1 FROM steps
        WHERE key BETWEEN id * {NUMBERS} AND (id + 1) * {NUMBERS} - 1
        AND time < (?1 - history_age) * 1e6)"""
    found = []
    for session in sessions.select(sql, old, now.timestamp(), quiet):
        with suppress(StoreError):  # One corrupt step must not keep every session's text.
            if erase.past_limits(Reader(sql, session, now), exactly=True):
                found.append(session.id)
    return found


def _wipe_a_little(db: Database) -> bool:
    """Go on for a moment with the wipe that a sweep began, and return whether it is finished."""
    deadline = time.monotonic() + _WIPE_SECONDS

    def batch(sql: sqlite3.Connection) -> bool:
        if not (stored := _load(sql, settings.WIPE_POSITION)):
            return False
        position = pages.wipe_some(sql, pages.WipePosition(*map(int, stored)))
        _save(sql, settings.WIPE_POSITION, position and list(position))
        return time.monotonic() < deadline

    def is_finished() -> bool:
        with db.reading as sql:
            return not _load(sql, settings.WIPE_POSITION)

    if not is_finished():
        db.in_batches(batch)
        db.clear_wal(0)  # The old pages stay in the file until the log is copied over them.
    return is_finished()


def _shortest_age(sql: sqlite3.Connection) -> tuple[bool, float | None]:
    """Return whether any session has a history limit, and the shortest age limit."""
    limits = "SELECT count(*), min(history_age) FROM sessions WHERE history_age OR history_size"
    count, age = sql.execute(limits).fetchone()
    return bool(count), age


def _interval(age: float | None) -> float:
    return min(age / 10, _SWEEP_SECONDS) if age else _SWEEP_SECONDS


def _ask_to_sweep(sql: sqlite3.Connection, db: Database) -> None:
    _save(sql, settings.SWEEP, [0, 0])
    db.next_sweep = 0


def _load(sql: sqlite3.Connection, key: str) -> list[float] | None:
    stored = settings.get(sql, key)
    return json.loads(stored) if stored else None


def _save(sql: sqlite3.Connection, key: str, numbers: list[float] | None) -> None:
    settings.put(sql, key, json.dumps(numbers) if numbers else None)
