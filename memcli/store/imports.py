"""Storing a run of a trace file as a session, or adding what is new to its session.

`store_run` decides which session takes the run, and `_append` writes its steps and events as rows.
A file that was edited is first merged with what is stored, by `edited_files`.

A step's *position* is its place in the file, and its *number* is its place in the session. *Facts*
are the requests and marks that a later import may correct (`is_fact`). `session.consumed` counts
the run's other entries that have been taken in.
"""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from memcli.errors import ErasedError
from memcli.log.events import Event, Mark, Request, is_fact, renumbered, steps_in
from memcli.log.runs import NeedsWholeFile, Run
from memcli.steps import Step
from memcli.store import erased_copies, files, projects, sessions, upgrade
from memcli.store.codec import bindable, encode, to_micros
from memcli.store.database import Database
from memcli.store.edited_files import StepAlignment, amendments_for, can_merge, entries_taken
from memcli.store.log import Log
from memcli.store.sessions import READERS, SessionInfo
from memcli.store.writer import Writer

# A long import gives way to live writers: it holds the lock briefly, then rests for longer than
# they sleep between tries. Inserting a batch's rows comes on top of this time.
_BATCH_SECONDS = 0.03
_REST_SECONDS = 0.03


class Merge(NamedTuple):
    """How a file differed from its session, other than by growing."""

    edited: int = 0
    kept: int = 0
    """How many stored steps it no longer has."""
    run: Run | None = None
    """What the session was made of, if it has more than the file."""


class StoreResult(NamedTuple):
    """What became of a run: the name of its session, and what the user should hear of."""

    name: str
    superseded: SessionInfo | None = None
    """The session that had the run, if the two no longer match. It stays as it was."""
    left_out: int = 0
    """How many steps stayed out, because they were erased from a copy of the run."""
    merge: Merge = Merge()


def store_run(
    db: Database,
    run: Run,
    wanted: SessionInfo,
    *,
    restore: bool = False,
    is_last: bool = True,
    other_form: Run | None = None,
) -> StoreResult:
    """Store a run as the session `wanted`, or add what is new to the session that has it.

    If that takes several commits, or the run is not the last of its file, the file's sessions are
    left `partial` until `files.finish`. Raises `NeedsWholeFile` if a run that was read from a
    bookmark does not go on from what is stored. `other_form` is the same run with its secrets
    masked or unmasked, in which its steps may have been erased.
    """
    known = _up_to_date(db, run, wanted)
    if known and run.start.is_all:
        return StoreResult(known.name)
    amendments = amendments_for(Log(db, known.name), run) if known else None
    merge = _merge(db, known, run, goes_on=bool(amendments)) if known else None
    if known and merge:
        log = Log(db, known.name)
        run, other_form, known = merge.run or run, None if merge.run else other_form, log.info()
        amendments = amendments_for(log, run)
    continued, points = known if amendments else None, _resume_points(run)
    with db.reading as sql:
        elsewhere = erased_copies.erasures_of(
            sql, run, continued.id if continued else None, other_form
        )
    with db.writing as sql:
        has_gaps = _check_erasures(sql, run, wanted, goes_on=bool(continued))
        if restore:
            erased_copies.allow_again(sql, elsewhere)
        left_out = set() if restore else _to_leave_out(run, continued, elsewhere)
        if known and not continued:
            files.detach(db, known)
        session = _session_of(sql, wanted) or _create(db, sql, run, wanted)
        log = Log(db, session.name)
        with log.write() as writer:
            _update_description(writer, run, titled=not (has_gaps or left_out))
            writer.session.format = wanted.format
            if amendments and known and known.consumed == session.consumed:
                amendments.apply(writer)
            if has_gaps:
                upgrade.remember_gaps(writer, run)
            if left_out:
                files.note_erasure(sql, session, whole=False)
            _match_facts(writer, run)
            _append(writer, run, points, left_out)
        now = writer.session
        if now.behind or (not is_last and (now.size, now.epoch) != (session.size, session.epoch)):
            files.mark_partial(sql, now)
    while writer.session.behind and writer.session.consumed in points:
        time.sleep(_REST_SECONDS)
        with log.write() as writer:
            if writer.session.id != session.id:
                raise ErasedError("it was erased while it was being imported")
            _append(writer, run, points, left_out)
    return StoreResult(session.name, None if continued else known, len(left_out), merge or Merge())


def _merge(db: Database, known: SessionInfo, run: Run, *, goes_on: bool) -> Merge | None:
    """Merge an edited or shortened run into its session. None if it only grew or is unrelated."""
    log, steps = Log(db, known.name), steps_in(run.entries)
    has_id = run.is_key_unique or (bool(run.trace_id) and bindable(run.trace_id) == known.trace_id)
    if run.start.steps or known.is_stale or not can_merge(run, known.format):
        return None
    if not (has_id or any(map(erased_copies.is_unique, steps))):
        return None
    with log.read() as reader:
        aligned = StepAlignment(reader, steps)
    if not (aligned.is_same_session if has_id else aligned.is_same_run):
        return None
    if goes_on and not aligned.edited and aligned.merged(run) is run:
        return None
    with log.write() as writer:
        if writer.session.id != known.id:
            raise ErasedError("it was erased while it was being imported")
        if writer.session.revision != aligned.session.revision:
            aligned = StepAlignment(writer, steps)
        merged = aligned.merged(run)
        aligned.apply(writer)
        _match_facts(writer, merged)
        if writer.session.title is None:  # The old one may have had the text that was replaced.
            writer.retitle()
    return Merge(len(aligned.edited), len(aligned.kept), None if merged is run else merged)


def _check_erasures(
    sql: sqlite3.Connection, run: Run, wanted: SessionInfo, *, goes_on: bool
) -> bool:
    """Return whether the run's own session lost steps. Raise if they could come back."""
    erased = "SELECT whole FROM erased_runs WHERE source = ? AND run = ?"
    erasure = sql.execute(erased, (wanted.source, bindable(wanted.run))).fetchone()
    if run.start.steps and (erasure or not goes_on):
        raise NeedsWholeFile
    if erasure and (erasure[0] or not goes_on):
        what = "it was erased" if erasure[0] else "it has changed since steps were erased"
        raise ErasedError(f"{what}; --restore imports it again")
    return bool(erasure)


def _to_leave_out(
    run: Run, continued: SessionInfo | None, elsewhere: erased_copies.Erasures
) -> set[int]:
    """Return the positions of new steps that were erased elsewhere. Raise if that is all."""
    if not elsewhere.origins:
        return set()
    if continued:
        stored = len(steps_in(run.entries[: entries_taken(run, continued.consumed)]))
        return {position for position in elsewhere.origins if position > stored}
    if elsewhere.whole or len(elsewhere.origins) == len(steps_in(run.entries)):
        raise ErasedError("it is a copy of what was erased; --restore imports it again")
    return set(elsewhere.origins)


def _up_to_date(db: Database, run: Run, wanted: SessionInfo) -> SessionInfo | None:
    """Return the session that has the run, upgraded if older readers imported it."""
    with db.reading as sql:
        known = _session_of(sql, wanted)
    if run.start.steps and (not known or known.is_stale or known.consumed < run.start.steps):
        raise NeedsWholeFile
    return upgrade.read_again(db, known, run) if known and known.is_stale else known


def _session_of(sql: sqlite3.Connection, wanted: SessionInfo) -> SessionInfo | None:
    found = sessions.select(sql, "source = ? AND run = ?", wanted.source, bindable(wanted.run))
    return found[0] if found else None


def _create(db: Database, sql: sqlite3.Connection, run: Run, wanted: SessionInfo) -> SessionInfo:
    session = replace(wanted, trace_id=run.trace_id, parent_trace_id=run.parent_trace_id)
    session.readers = READERS
    if sessions.find(sql, session.name):
        session.name = files.free_name(db, session.name)
    if run.limits:
        session.set_limits(run.limits)
    # A sub-agent's file may be imported before its parent's, or after.
    if session.parent is None and run.parent_trace_id:
        parents = sessions.select(sql, "trace_id = ? ORDER BY id", bindable(run.parent_trace_id))
        session.parent = parents[-1].name if parents else None
    if run.trace_id:
        sql.execute(
            "UPDATE sessions SET parent = ? WHERE parent IS NULL AND parent_trace_id = ?",
            (session.name, bindable(run.trace_id)),
        )
    return sessions.insert(sql, session)


def _update_description(writer: Writer, run: Run, *, titled: bool) -> None:
    session = writer.session
    if (id := bindable(run.trace_id)) and id != session.trace_id:  # It was resumed under a new id.
        writer.sql.execute("UPDATE sessions SET trace_id = ? WHERE id = ?", (id, session.id))
    if title := run.title or _first_own_task(run):
        before = session.title
        writer.set_title(title)
        if not titled and session.title != before:  # The file's may tell of an erased step.
            session.title = None
            if before:
                writer.retitle()
    # What a file said before its bookmark is known only here: the first folder, the last branch.
    folder, branch = (session.folder, session.branch) if run.start.steps else (None, None)
    if folder := folder or bindable(run.project):
        projects.place(writer.sql, session, folder, run.remote)
    session.branch = bindable(run.branch) or branch
    if not (session.model and writer.has_requests()):
        session.model = bindable(run.model) or session.model
    session.task_id = bindable(run.task_id or (run.trace_id if _is_child(run) else None))


def _first_own_task(run: Run) -> str | None:
    """Return a fork's first task of its own. Its parent's would give both the same title."""
    marks = (e for e in run.entries if isinstance(e, Mark) and e.name == "inherit")
    copied = max((max(mark.targets) for mark in marks), default=0)
    steps = steps_in(run.entries) if copied else []
    return next((step.text for step in steps[copied:] + steps if step.kind == "task"), None)


def _is_child(run: Run) -> bool:
    return bool(run.parent_key or run.parent_trace_id)


def _resume_points(run: Run) -> dict[int, tuple[int, int]]:
    """Return the next entry's index and the steps before it, for each value of `consumed`.

    It is worked out once, since a batch has no time to search.
    """
    points: list[tuple[int, int]] = []
    position = run.start.steps
    for index, entry in enumerate(run.entries):
        if not is_fact(entry):
            points.append((index, position))
            position += isinstance(entry, Step)
    return dict(enumerate([*points, (len(run.entries), position)], run.start.steps))


def _append(
    writer: Writer, run: Run, points: dict[int, tuple[int, int]], left_out: Collection[int]
) -> None:
    """Store one batch of the run's remaining entries. The session is `behind` if more remain."""
    session, deadline = writer.session, time.monotonic() + _BATCH_SECONDS
    if session.consumed not in points:
        return
    start, position = points[session.consumed]
    session.behind = False
    if start == len(run.entries):
        return
    numbers: dict[int, int] = {}  # Few batches have an event that needs them looked up.
    for entry in run.entries[start:]:
        if not is_fact(entry):
            if session.behind:
                session.partial = True
                break
            session.consumed += 1
            session.behind = time.monotonic() > deadline
        if isinstance(entry, Step):
            position += 1
            if entry.id:  # An exported id stays, even after a gap.
                writer.skip_ids(int(entry.id.removeprefix("TR-")) - 1 - session.calls)
            if position in left_out:
                writer.skip_step(entry)
                continue
            writer.queue_step(entry, entry.timestamp, position)
            if numbers:
                numbers[position] = session.steps
            continue
        if not (numbers or isinstance(entry, Request)):
            writer.flush()
            numbers = writer.numbers_by_position()
        if event := renumbered(entry, numbers):
            writer.queue_event(event)
    else:
        session.behind = False
    writer.flush()
    if not session.behind:
        restore_pruning(writer, run)


def _match_facts(writer: Writer, run: Run) -> None:
    """Make the stored requests and marks equal the run's. A file may add or correct some."""
    taken = entries_taken(run, writer.session.consumed)
    if taken is None:
        return
    numbers = writer.numbers_by_position()
    wanted = _placed_facts(run, taken, numbers)
    stored = writer.facts(numbers.get(run.start.steps, 0))[run.start.facts :]
    same = 0
    for (_, *old), (_, fact) in zip(stored, wanted, strict=False):
        if old != [to_micros(fact.timestamp), encode(fact)]:
            break
        same += 1
    writer.drop_events([id for id, *_ in stored[same:]])
    for after, fact in wanted[same:]:
        writer.add_event(fact, after)


def _placed_facts(run: Run, taken: int, numbers: dict[int, int]) -> list[tuple[int, Event]]:
    """Return the facts among the first `taken` entries, each with the step that it follows."""
    placed, position, after = [], run.start.steps, numbers.get(run.start.steps, 0)
    for entry in run.entries[:taken]:
        if isinstance(entry, Step):
            position += 1
            after = numbers.get(position, after)
        elif is_fact(entry) and (fact := renumbered(entry, numbers)):
            placed.append((after, fact))
    return placed


def restore_pruning(writer: Writer, run: Run) -> None:
    """Give the session the rolling memory that its export recorded, if it recorded one."""
    if run.pruned is not None:
        numbers = writer.numbers_by_position()
        writer.set_pruned({numbers[at]: why for at, why in run.pruned.items() if at in numbers})
