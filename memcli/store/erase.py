"""Erasing steps and sessions for good, on request or when they pass a history limit.

The commit that begins an erase notes in `settings` what is left to do: the rows to delete, and the
parts of the files to scrub. `upkeep` works those notes off, so an interrupted erase can be
finished. What a history limit erased is wiped from the file's pages later, a little at a time.
"""

from __future__ import annotations

import json
import os
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import datetime, timedelta
from types import EllipsisType
from typing import Literal, NamedTuple, TypeVar

from memcli.errors import ErasedError, InvalidError, StoreError
from memcli.log.matching import Expired, StoredMessage, hashes_of, identity
from memcli.log.window import Limits
from memcli.store import derived, erased_copies, files, pages, search, sessions, settings
from memcli.store.codec import NUMBERS, to_micros
from memcli.store.reader import Reader
from memcli.store.sessions import SessionInfo
from memcli.store.writer import Writer
from memcli.values import fingerprint, wall_clock

N = TypeVar("N", int, float)

# Each erasure makes contexts start afresh, so history limits erase a tenth at a time.
_SLACK = 0.1
_AWAITED_STEPS = 100
_BATCH_STEPS, _BATCH_CHARACTERS = 500, 400_000


class _Span(NamedTuple):
    """A range of steps that are yet to be erased, by number."""

    first: int
    last: int
    remember_ids: bool


class HistoryLimits(NamedTuple):
    """A change to a session's history limits. `...` keeps one as it is, and None lifts it."""

    age: timedelta | EllipsisType | None = ...
    size: int | EllipsisType | None = ...


def begin_erasing_steps(log: Writer, numbers: Iterable[int], *, remember_ids: bool = True) -> None:
    """Note that these steps are to go. `erase_next_batch` erases them."""
    spans: list[_Span] = []
    for number in sorted(numbers):
        first = spans.pop().first if spans and spans[-1].last == number - 1 else number
        spans.append(_Span(first, number, remember_ids))
    files.note_erasure(log.sql, log.session, whole=False)
    _set_pending(log.sql, log.session.id, _pending(log.sql, log.session.id) + spans)


def begin_erasing_session(sql: sqlite3.Connection, session: SessionInfo) -> None:
    """Remove a session with this commit. Its rows are left to `erase_next_batch`."""
    _set_pending(sql, session.id, [_Span(0, NUMBERS - 1, remember_ids=False)])
    files.note_erasure(sql, session, whole=True)
    sql.execute("DELETE FROM sessions WHERE id = ?", (session.id,))
    derived.delete(sql, session.id)
    settings.delete(sql, settings.CURRENT_SESSION, if_value=session.name)
    settings.delete_of_session(sql, session.id)


def erase_next_batch(sql: sqlite3.Connection, *, limited: bool = False) -> bool:
    """Erase one more batch of what was begun, and return False if nothing was left.

    With `limited`, it works only on sessions that have a history limit.
    """
    begun = [int(key.split()[1]) for key in settings.starting_with(sql, settings.ERASE)]
    if limited:
        has_limit = "id = ? AND (history_age OR history_size)"
        id = next((each for each in begun if sessions.select(sql, has_limit, each)), None)
    else:
        id = next(iter(begun), None)
    if id is None:
        return False
    if search.merge_some(sql):  # Removing words from the index adds to it.
        return True
    if found := sessions.select(sql, "id = ?", id):
        log = Writer(sql, found[0], wall_clock(), None)
        _erase_batch(log)
        log.finish()
    elif not _delete_remains(sql, id):
        _set_pending(sql, id, [])
    return True


def is_unfinished(sql: sqlite3.Connection) -> bool:
    """Return whether any erase has rows left to delete, or files left to scrub."""
    return any(settings.starting_with(sql, start) for start in (settings.ERASE, settings.SCRUB))


def ask_to_scrub(sql: sqlite3.Connection, *parts: Literal["index", "pages", "log"]) -> None:
    """Note that these parts of the files hold erased text, for `upkeep.finish_erasing`."""
    for part in parts:
        # The value is new each time, so that a scrub that began earlier does not count for it.
        settings.put(sql, f"{settings.SCRUB}{part}", os.urandom(8).hex())


def delete_contents(log: Writer) -> None:
    """Delete a session's steps and events, to write it again. This scrubs nothing."""
    sql, session = log.sql, log.session
    if _pending(sql, session.id):  # The steps that are yet to go would get other numbers.
        raise ErasedError("an erase of its steps was interrupted; `doctor --repair` finishes it")
    indexed = sql.execute("SELECT key FROM search_rows WHERE key BETWEEN ? AND ?", session.keys)
    search.remove(sql, [key for (key,) in indexed])
    for table in ("steps", "bodies", "token_counts"):
        sql.execute(f"DELETE FROM {table} WHERE key BETWEEN ? AND ?", session.keys)
    sql.execute("DELETE FROM events WHERE session = ?", (session.id,))
    derived.delete(sql, session.id)
    log.rolling_set.clear()
    session.steps = session.calls = session.erased_calls = session.size = 0
    session.epoch += 1


def _pending(sql: sqlite3.Connection, session: int) -> list[_Span]:
    stored = settings.get(sql, f"{settings.ERASE}{session}")
    return [_Span(*span) for span in json.loads(stored or "[]")]


def _set_pending(sql: sqlite3.Connection, session: int, spans: list[_Span]) -> None:
    settings.put(sql, f"{settings.ERASE}{session}", json.dumps(spans) if spans else None)
    ask_to_scrub(sql, "log")


def _next_batch(
    sql: sqlite3.Connection, session: int, spans: list[_Span]
) -> tuple[list[int], list[_Span]]:
    """Return the numbers of the steps to erase now, and the spans that are left after them."""
    sizes = """SELECT key, ifnull((SELECT length(json) FROM bodies WHERE key = steps.key), 0)
            + (SELECT total(length(json)) FROM events WHERE target = steps.key)
        FROM steps WHERE key BETWEEN ?1 + ?2 AND ?1 + ?3 ORDER BY key"""
    numbers, total = list[int](), 0
    for at, span in enumerate(spans):
        if span.remember_ids != spans[0].remember_ids:
            return numbers, spans[at:]
        with closing(sql.execute(sizes, (session * NUMBERS, span.first, span.last))) as rows:
            for key, size in rows:
                if total >= _BATCH_CHARACTERS or len(numbers) >= _BATCH_STEPS:
                    return numbers, [span._replace(first=key % NUMBERS), *spans[at + 1 :]]
                numbers.append(key % NUMBERS)
                total += size
    return numbers, []


def _erase_batch(log: Writer) -> None:
    spans = _pending(log.sql, log.session.id)
    numbers, rest = _next_batch(log.sql, log.session.id, spans)
    if numbers:
        with _without_copies(log, numbers):
            _delete_steps(log, numbers, spans[0].remember_ids)
    if not rest:
        _delete_orphaned_marks(log)
    derived.delete(log.sql, log.session.id)
    _set_pending(log.sql, log.session.id, rest)
    log.session.size = max(log.session.size, 0)
    log.session.epoch += 1


@contextmanager
def _without_copies(log: Writer, numbers: list[int]) -> Iterator[None]:
    """Erase steps within this, and also the requests' messages and digests that quote them."""
    if not log.has_sent():
        yield
        return
    from memcli.store import sent  # It loads zstd.

    with sent.erasing(log.sql, log.session.id, numbers):
        yield


def _delete_steps(log: Writer, numbers: list[int], remember_ids: bool) -> None:
    sql, session = log.sql, log.session
    keys = [session.id * NUMBERS + number for number in numbers]
    among = "IN (SELECT value FROM json_each(?))"
    listed = (json.dumps(keys),)
    if not session.imported:
        _remember_messages(log, numbers, expired=not remember_ids)
    erased_copies.remember(sql, session.id, numbers)
    rows = sql.execute(f"SELECT key, kind, ref, task_id FROM steps WHERE key {among}", listed)
    for key, kind, ref, task_id in rows.fetchall():
        log.rolling_set.leave(key % NUMBERS)
        session.erased_calls += ref is not None
        if kind == "task":
            session.title = None  # It may be this task's words.
        if task_id and remember_ids:
            sql.execute(
                "INSERT OR IGNORE INTO erased_ids VALUES (?, ?)", (session.id, fingerprint(task_id))
            )
    if search.remove(sql, keys):
        ask_to_scrub(sql, "index")
    for table, column in (("bodies", "key"), ("events", "target")):
        sizes = f"SELECT total(length(json)) FROM {table} WHERE {column} {among}"
        session.size -= int(sql.execute(sizes, listed).fetchone()[0])
        sql.execute(f"DELETE FROM {table} WHERE {column} {among}", listed)
    for table in ("steps", "token_counts"):
        sql.execute(f"DELETE FROM {table} WHERE key {among}", listed)
    settings.delete(sql, settings.session_key(session.id, settings.CHECKPOINTS))


def _delete_remains(sql: sqlite3.Connection, session: int) -> bool:
    """Delete a batch of the rows of a session that is gone. False if it has none."""
    if pages.delete_some(sql, "events", f"session = {session}"):
        return True
    if pages.delete_some(
        sql, "sent", f"key BETWEEN {session * NUMBERS} AND {(session + 1) * NUMBERS - 1}"
    ):
        return True
    numbers, _ = _next_batch(sql, session, _pending(sql, session))
    if not numbers:
        return pages.delete_some(sql, "erased_ids", f"session = {session}")
    erased_copies.remember(sql, session, numbers)
    keys = [session * NUMBERS + number for number in numbers]
    if search.remove(sql, keys):
        ask_to_scrub(sql, "index")
    for table in ("steps", "bodies", "token_counts"):
        sql.execute(f"DELETE FROM {table} WHERE key BETWEEN ? AND ?", (keys[0], keys[-1]))
    return True


def _delete_orphaned_marks(log: Writer) -> None:
    """Delete the marks whose steps are all gone, since a summary holds words of its step."""
    idle = f"""session = :id AND target IS NULL AND kind IS NOT 'request'
        AND json_extract(events.json, '$.name') != 'reset'
        AND NOT EXISTS (SELECT 1 FROM json_each(events.json, '$.targets') AS each
            JOIN steps ON steps.key = :id * {NUMBERS} + each.value)"""
    given = {"id": log.session.id}
    sizes = log.sql.execute(f"SELECT total(length(json)) FROM events WHERE {idle}", given)
    log.session.size -= int(sizes.fetchone()[0])
    log.sql.execute(f"DELETE FROM events WHERE {idle}", given)


def _remember_messages(log: Writer, numbers: Collection[int], expired: bool) -> None:
    """Keep hashes of steps that were made of messages, so that `fit` does not store them again.

    A mark reads `IDENTITY:AFTER:NUMBER`. A step that a history limit erased is still sent while
    the caller has it, so its mark goes on with `:KIND:ID:BORN`, which a request needs.
    """
    removed = None
    for number in numbers:
        try:
            step = log.step(number)
        except StoreError:  # Erasing is how a corrupt step is got rid of.
            continue
        if not step.extra or step.kind == "note":
            continue
        removed = log.marks().removed if removed is None else removed
        why, hashes = removed.get(number), hashes_of(step)
        if expired and why == "undo":
            continue
        # Of equal messages, one that was undone is the last to be taken for a caller's.
        rank = number + NUMBERS if why == "undo" else number
        mark = f"{identity(step)}:{hashes.get('after', '')}:{rank}"
        if expired and why is None:
            mark += f":{step.kind}:{step.id or ''}:{hashes.get('born', '')}"
        log.sql.execute("INSERT OR IGNORE INTO erased_ids VALUES (?, ?)", (log.session.id, mark))


def erased_messages(log: Reader) -> list[StoredMessage]:
    """Return the hashes of erased steps that a caller may still have among its messages."""
    marks = "SELECT hash FROM erased_ids WHERE session = ? AND hash LIKE '%:%'"
    rows = [row.split(":") for (row,) in log.sql.execute(marks, (log.session.id,))]
    resets = "SELECT ifnull(max(after), 0) FROM events WHERE session = ? AND kind = 'reset'"
    reset = log.sql.execute(resets, (log.session.id,)).fetchone()[0] if rows else 0
    found = []
    for content, after, number, *expired in rows:
        known = StoredMessage(content, after, int(number), "erased")
        if expired and (expired[0] == "system" or known.number > reset):
            known = known._replace(expired=Expired(expired[1] or None, expired[2] or None))
        found.append(known)
    return found


def has_expired_messages(log: Reader) -> bool:
    """Return whether a history limit has erased any step made from a caller's message."""
    marks = "SELECT 1 FROM erased_ids WHERE session = ? AND hash LIKE '%:%:%:%'"
    return bool(log.sql.execute(marks, (log.session.id,)).fetchone())


def with_limits(log: Reader, change: HistoryLimits) -> list[SessionInfo]:
    """Return the session as it is after this change, and then the live ones named `NAME/…`.

    Adapters keep their conversations in those. One with a stricter limit of its own keeps that.
    """
    old, new = log.session, replace(log.session)
    if old.imported:
        raise InvalidError("History limits are for live sessions. `forget` erases from any.")
    if change.age is not ...:
        age = Limits(max_age=change.age).max_age
        new.history_age = age.total_seconds() if age else None
    if change.size is not ...:
        new.history_size = Limits(max_size=change.size).max_size
    # "0" is the character after "/".
    under = "name > ?1 || '/' AND name < ?1 || '0' AND format IS NULL ORDER BY name"
    others = sessions.select(log.sql, under, old.name)
    for each in others:
        if change.age is not ...:
            each.history_age = _inherited(each.history_age, old.history_age, new.history_age)
        if change.size is not ...:
            each.history_size = _inherited(each.history_size, old.history_size, new.history_size)
    return [new, *others]


def _inherited(own: N | None, old: N | None, new: N | None) -> N | None:
    return new if own == old else min(filter(None, (own, new)), default=None)


def set_history_limits(log: Writer, change: HistoryLimits) -> bool:
    """Set the limits of `with_limits`, erase what is past them, and return whether any was."""
    own, *others = with_limits(log, change)
    log.session.history_age, log.session.history_size = own.history_age, own.history_size
    erased = [enforce_history_limits(log, exactly=True)]
    erased += (enforce_and_save(log.sql, each, log.wall_clock) for each in others)
    return any(erased)


def enforce_and_save(sql: sqlite3.Connection, session: SessionInfo, now: datetime) -> bool:
    """Erase all that is past the limits of a session that no one is writing to, and save it."""
    log = Writer(sql, session, now, None)
    erased = enforce_history_limits(log, exactly=True)
    log.finish()
    return erased


def enforce_history_limits(log: Writer, *, exactly: bool = False) -> bool:
    """Begin to erase the steps that `past_limits` names, and return whether there were any."""
    expired = past_limits(log, exactly=exactly)
    if not expired:
        return False
    begin_erasing_steps(log, expired, remember_ids=False)
    _erase_batch(log)
    # Requests hold no text, but they would fill a limited history in the end.
    old = "SELECT id FROM events WHERE session = ? AND kind = 'request' AND after < ?"
    log.drop_events(id for (id,) in log.sql.execute(old, (log.session.id, max(expired))).fetchall())
    if log.has_sent():
        from memcli.store import sent

        sent.forget_before(log.sql, log.session.id, max(expired))
    settings.put(log.sql, settings.WIPE, os.urandom(8).hex())
    return True


def past_limits(log: Reader, *, exactly: bool) -> set[int]:
    """Return the numbers of the oldest steps that are over the session's history limits.

    Unless `exactly`, it looks only as closely as every write can afford to. What contexts need is
    spared, until the whole session has been idle for longer than its age limit.
    """
    session, expired = log.session, set[int]()
    if (age := session.history_age) and (exactly or _has_older(log, age)):
        expired.update(_steps_before(log, _cutoff(log, age)))
    if exactly and is_idle(log):
        # Only the log has a system prompt that was not made from a caller's messages.
        prompts = log.steps("system", last=1)
        return expired - {step.step_number for step in prompts if not step.extra}
    over = session.history_size and session.size > session.history_size
    if (not expired and not over) or (not exactly and _pending(log.sql, session.id)):
        return set()
    needed = _needed(log)
    if over and session.history_size:
        excess = session.size - session.history_size * (1 - _SLACK)
        sizes = """SELECT key,
                length(json) + (SELECT total(length(json)) FROM events WHERE target = key)
            FROM bodies WHERE key BETWEEN ? AND ? ORDER BY key"""
        with closing(log.sql.execute(sizes, session.keys)) as rows:
            for key, size in rows:
                if excess <= 0:
                    break
                if key % NUMBERS not in needed:
                    expired.add(key % NUMBERS)
                    excess -= size
    return expired - needed


def is_idle(log: Reader) -> bool:
    """Return whether the session's newest step or event is past its age limit."""
    age, newest = log.session.history_age, log.session.newest
    return bool(age and newest is not None and newest < _cutoff(log, age))


def older_than(log: Reader, age: timedelta) -> list[int]:
    """Return the numbers of the steps that are past an age by the wall clock."""
    return _steps_before(log, _cutoff(log, age.total_seconds()))


def _steps_before(log: Reader, cutoff: float) -> list[int]:
    old = "SELECT key FROM steps WHERE key BETWEEN ? AND ? AND time < ?"
    return [key % NUMBERS for (key,) in log.sql.execute(old, (*log.session.keys, cutoff))]


def _cutoff(log: Reader, seconds: float) -> float:
    return (to_micros(log.wall_clock) or 0) - seconds * 1e6


def _has_older(log: Reader, seconds: float) -> bool:
    """Return whether the first steps are past an age, apart from those that may be kept.

    System prompts, notes and two tasks may be kept for good.
    """
    first = """SELECT kind, time FROM steps WHERE key BETWEEN ? AND ?
        AND kind NOT IN ('system', 'note') ORDER BY key LIMIT 20"""
    cutoff = _cutoff(log, seconds * (1 + _SLACK))
    rows = log.sql.execute(first, log.session.keys).fetchall()
    old = [kind for kind, time in rows if time is not None and time < cutoff]
    return len(old) > min(old.count("task"), 2)


def _needed(log: Reader) -> set[int]:
    """Return the steps that a history limit spares, because contexts need them.

    They are the latest system prompt, the first and latest task, pins, and calls under way.
    """
    ends = [
        *log.steps("system", last=1),
        *log.steps("task", first=1),
        *log.steps("task", last=1),
    ]
    last = log.session.id * NUMBERS + log.session.steps
    awaited = log.sql.execute(
        "SELECT key FROM steps WHERE key BETWEEN ? AND ?"
        " AND state IN ('submitted', 'working', 'unknown') AND ref NOT NULL",
        (max(last - _AWAITED_STEPS, log.session.keys[0]), last),
    )
    marked = log.state("note")
    under_way = {key % NUMBERS for (key,) in awaited}
    return {step.step_number for step in ends} | marked.pinned | under_way | {log.session.steps}
