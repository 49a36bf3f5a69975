"""Knowing a session by its own id, in whichever file it is found.

An id alone proves little: invented traces share them, and some forks keep their parent's. So the
steps must agree too. Of several files with the same session, one is its source and the rest are
copies, which change nothing.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from memcli.errors import StoreError
from memcli.log.events import Mark, is_fact, renumbered, steps_in
from memcli.log.runs import Run
from memcli.steps import Step
from memcli.store import erase, masking, sessions
from memcli.store.codec import bindable
from memcli.store.database import Database
from memcli.store.edited_files import StepAlignment, can_merge
from memcli.store.files import ImportedFile, forget_reading, paths, sessions_of, source_of
from memcli.store.log import Log
from memcli.store.sessions import SessionInfo

_LONG_ID = 16
"""No one makes up an id of so many characters twice, along with the same fractions of seconds."""
_JOINED = "twins joined"


class Home(NamedTuple):
    """The source that has a file's session already."""

    source: ImportedFile
    is_copy: bool
    """Whether the file has nothing newer than that source gave."""


def home_of(
    db: Database,
    path: str | None,
    format: str,
    trace_id: str,
    runs_for: Callable[[ImportedFile], Sequence[Run]],
) -> Home | None:
    """Where a file's session is stored. `runs_for` gives its runs as a source would have them."""
    with db.reading as sql:
        same = "trace_id = ? AND format = ? AND run NOT NULL ORDER BY id"
        found = sessions.select(sql, same, bindable(trace_id), format)
    sources = filter(None, (source_of(db, each) for each in found))
    for source in sorted(sources, key=lambda each: not _are_namesakes(path, each.path)):
        runs = runs_for(source)
        stored = {each.run: each for each in sessions_of(db, source)}
        lead, *others = sorted(runs, key=lambda run: run.parent_key is not None)
        session = stored.get(bindable(lead.key))
        if not session or session.trace_id != bindable(trace_id) or not can_merge(lead, format):
            continue
        is_namesake = _are_namesakes(path, source.path)
        # A file that holds more than one session is not just another place for the first.
        if not is_namesake and any(run.parent_key is None for run in others):
            continue
        if session.parent in {each.name for each in stored.values()}:
            continue  # A sub-agent that its parent's file quotes may have a file of its own too.
        with Log(db, session.name).read() as log:
            both = StepAlignment(log, steps_in(lead.entries))
            brings_back = both.brings_back(log)
        is_gone = not (source.path and Path(source.path).exists())
        if not _agree(both, is_namesake) or (both.is_fork and not (is_gone and is_namesake)):
            continue
        is_longer = max(both.added, default=0) > max(both.pairs.values(), default=0) or any(
            _has_more(stored.get(bindable(run.key)), run) for run in others
        )
        if is_gone and path:
            is_copy = brings_back and both.is_shorter
        elif brings_back and not is_longer:
            is_copy = True
        else:
            is_later = _modified(path) > _modified(source.path) and both.changed
            is_copy = not (is_longer or (is_later and not both.is_shorter))
        return Home(source, is_copy)
    return None


def _agree(both: StepAlignment, is_namesake: bool) -> bool:
    """Whether two files with one id hold one session. To differ in words takes more evidence."""
    is_certain = len(both.session.trace_id or "") >= _LONG_ID and any(
        old.timestamp and old.timestamp.microsecond and old.timestamp == new.timestamp
        for old, new in both.shared
    )
    return is_certain or (both.is_alike and (is_namesake or not both.edited))


def _are_namesakes(one: str | None, other: str | None) -> bool:
    """Whether two files have the same name, but for endings such as `.gz` and `.bak`."""
    names = {Path(path).name.partition(".")[0] if path else None for path in (one, other)}
    return len(names) == 1 and None not in names


def _has_more(session: SessionInfo | None, run: Run) -> bool:
    return session is None or len(steps_in(run.entries)) > session.consumed


def _modified(path: str | None) -> int:
    with suppress(OSError):
        return Path(path).stat().st_mtime_ns if path else 0
    return 0


def join_stored(db: Database) -> list[tuple[str, str]]:
    """Join the sessions that an older memcli made of one. It looks once in each database.

    Returns the name of each session that went, and that of the session that has its steps.
    """
    with db.reading as sql:
        done = sql.execute("SELECT 1 FROM settings WHERE name = ?", (_JOINED,)).fetchone()
        if done or not db.exists:
            return []
        shared = """SELECT format, trace_id FROM sessions WHERE trace_id NOT NULL
            GROUP BY format, trace_id HAVING count(*) > 1"""
        groups = sql.execute(shared).fetchall()
    joined: list[tuple[str, str]] = []
    with suppress(StoreError):  # One that is read-only, or busy, is left for the next import.
        for group in groups:
            while names := _join_two(db, *group):
                joined += names
        with db.writing as sql:
            sql.execute("INSERT OR REPLACE INTO settings VALUES (?, 'yes')", (_JOINED,))
    return joined


def _join_two(db: Database, format: str, trace_id: str) -> list[tuple[str, str]]:
    """Join the first two sessions with this id that are one, each with its file's sub-agents."""
    db.in_batches(erase.go_on)  # An erased step is a gap only once its erasing is done.
    with db.writing as sql:
        same = "trace_id = ? AND format = ? ORDER BY id"
        for older, newer in combinations(sessions.select(sql, same, trace_id, format), 2):
            for stays, goes in ((newer, older), (older, newer)):
                pairs = _counterparts(db, stays, goes)
                if pairs and all(_holds(db, *pair) for pair in pairs):
                    return [_absorb(db, *pair) for pair in pairs]
    return []


def _counterparts(
    db: Database, stays: SessionInfo, goes: SessionInfo
) -> list[tuple[SessionInfo, SessionInfo]]:
    """The sessions that would have to be joined for these two to be. None if they may not be."""
    ours, theirs = source_of(db, stays), source_of(db, goes)
    if not (ours and theirs) or stays.outdated or goes.outdated:
        return []
    if ours == theirs:
        # Of a rewritten file. One that was set aside with gaps was left by --restore, on purpose.
        aside = [each for each in (stays, goes) if each.run is None]
        has_gaps = any(len(_numbers(db, each)) < each.consumed for each in aside)
        return [(stays, goes)] if aside and not has_gaps else []
    if bool(masking.progress(db, ours)) != bool(masking.progress(db, theirs)):
        return []
    if not (_is_named_after_file(ours) and _is_named_after_file(theirs)):
        return []
    if goes.run is None:
        return [(stays, goes)]
    by_run = {each.run: each for each in sessions_of(db, ours)}
    going = sessions_of(db, theirs)
    if stays.run != goes.run or any(each.run not in by_run for each in going):
        return []
    return [(by_run[each.run], each) for each in going]


def _is_named_after_file(source: ImportedFile) -> bool:
    """Whether memcli chose the name. A session that the user named was meant to stand apart."""
    return re.sub(r"-\d+$", "", source.name) in (source.path or "stdin")


def _numbers(db: Database, session: SessionInfo) -> dict[int, int]:
    with Log(db, session.name).read() as log:
        return log.numbers()


def _compared(db: Database, one: SessionInfo, other: SessionInfo) -> StepAlignment:
    """The first as the session, and the other's imported steps as if they were a file."""
    with Log(db, other.name).read() as log:
        imported = set(log.numbers().values())
        steps = [step for step in steps_in(log.entries()[0]) if step.step_number in imported]
    with Log(db, one.name).read() as log:
        return StepAlignment(log, steps)


def _holds(db: Database, stays: SessionInfo, goes: SessionInfo) -> bool:
    """Whether they are one session, and the first has every step that the second has."""
    both, files = _compared(db, stays, goes), paths(db)
    is_namesake = _are_namesakes(files.get(stays.source), files.get(goes.source))
    has_all = not both.added or not _compared(db, goes, stays).kept
    return has_all and _agree(both, is_namesake)


def _absorb(db: Database, stays: SessionInfo, goes: SessionInfo) -> tuple[str, str]:
    """Move one session's notes, marks and erasures to its twin, which takes the older name."""
    both = _compared(db, goes, stays)
    now = {both.old[at].step_number: both.new[to].step_number for at, to in both.pairs.items()}
    edited = {both.old[at].step_number for at in both.edited}
    imported = {step.step_number for step in both.old.values()}
    name, other = (each.name for each in sorted((stays, goes), key=lambda each: each.id))
    with Log(db, stays.name).write() as log:
        for entry in both.entries:
            if isinstance(entry, Step):
                if entry.step_number not in imported:
                    now[entry.step_number] = log.add_step(entry, entry.timestamp).step_number
            elif isinstance(entry, Mark) and entry.text and edited.intersection(entry.targets):
                continue  # A summary of text that was replaced.
            elif not is_fact(entry) and (event := renumbered(entry, now)):
                log.add_event(event)
        if erased := [both.new[at].step_number for at in both.erased]:
            erase.erase_steps(log, erased)
    with Log(db, goes.name).write() as log:
        sql = log.sql
        erase.empty(log)
        erase.ask_to_scrub(sql, "index", "pages", "log")
        sql.execute("DELETE FROM sessions WHERE id = ?", (goes.id,))
        sql.execute("DELETE FROM settings WHERE name GLOB ?", (f"{goes.id} *",))
        sql.execute("UPDATE sessions SET name = ? WHERE id = ?", (name, stays.id))
        sql.execute("UPDATE sessions SET parent = ? WHERE parent = ?", (name, other))
        current = "UPDATE settings SET value = ? WHERE name = 'session' AND value = ?"
        sql.execute(current, (name, other))
        sql.execute("UPDATE sources SET name = ? WHERE name = ?", (name, other))
        if stays.source == goes.source and goes.run:
            sql.execute("UPDATE sessions SET run = ? WHERE id = ?", (goes.run, stays.id))
        forget_reading(db, goes.source)
    return other, name
