"""Recognising a session by its own id, in whichever file it is found.

An id alone proves little: invented traces share them, and some forks keep their parent's. So the
steps must agree too. Of several files with the same session, one is its source and the rest are
copies, which change nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from memcli.log.events import steps_in
from memcli.log.runs import Run
from memcli.store import sessions
from memcli.store.codec import bindable
from memcli.store.database import Database
from memcli.store.edited_files import StepAlignment, can_merge
from memcli.store.files import ImportedFile, sessions_of, source_with_id
from memcli.store.log import Log
from memcli.store.sessions import SessionInfo

_LONG_ID = 16
"""No one makes up an id of so many characters twice, along with the same fractions of seconds."""


class KnownFile(NamedTuple):
    """The imported file that already has the session of a newly found file."""

    source: ImportedFile
    is_copy: bool
    """Whether the file has nothing newer than that source gave."""


def find_known(
    db: Database,
    path: str | None,
    format: str,
    trace_id: str,
    runs_for: Callable[[ImportedFile], Sequence[Run]],
) -> KnownFile | None:
    """Find the imported file that has a new file's session.

    `runs_for` gives the new file's runs in the form that an imported file's are stored: masked, or
    not.
    """
    with db.reading as sql:
        same = "trace_id = ? AND format = ? AND run NOT NULL ORDER BY id"
        found = sessions.select(sql, same, bindable(trace_id), format)
    sources = filter(None, (source_with_id(db, each.source) for each in found))
    for source in sorted(sources, key=lambda each: not have_same_name(path, each.path)):
        runs = runs_for(source)
        stored = {each.run: each for each in sessions_of(db, source)}
        lead, *others = sorted(runs, key=lambda run: run.parent_key is not None)
        session = stored.get(bindable(lead.key))
        if not session or session.trace_id != bindable(trace_id) or not can_merge(lead, format):
            continue
        has_same_name = have_same_name(path, source.path)
        # A file that holds more than one session is not just another place for the first.
        if not has_same_name and any(run.parent_key is None for run in others):
            continue
        if session.parent in {each.name for each in stored.values()}:
            continue  # A sub-agent that its parent's file quotes may have a file of its own too.
        with Log(db, session.name).read() as log:
            aligned = StepAlignment(log, steps_in(lead.entries))
            brings_back = aligned.brings_back(log)
        is_gone = not (source.path and Path(source.path).exists())
        if not are_one_session(aligned, has_same_name) or (
            aligned.is_fork and not (is_gone and has_same_name)
        ):
            continue
        is_longer = max(aligned.added, default=0) > max(aligned.pairs.values(), default=0) or any(
            _has_more(stored.get(bindable(run.key)), run) for run in others
        )
        if is_gone and path:
            is_copy = brings_back and aligned.is_shorter
        elif brings_back and not is_longer:
            is_copy = True
        else:
            is_later = _modified(path) > _modified(source.path) and aligned.changed
            is_copy = not (is_longer or (is_later and not aligned.is_shorter))
        return KnownFile(source, is_copy)
    return None


def are_one_session(aligned: StepAlignment, has_same_name: bool) -> bool:
    """Return whether two files with one id hold one session. Edits need more evidence."""
    is_certain = len(aligned.session.trace_id or "") >= _LONG_ID and any(
        old.timestamp and old.timestamp.microsecond and old.timestamp == new.timestamp
        for old, new in aligned.shared
    )
    return is_certain or (aligned.is_alike and (has_same_name or not aligned.edited))


def have_same_name(one: str | None, other: str | None) -> bool:
    """Return whether two files have the same name, but for endings such as `.gz` and `.bak`."""
    names = {Path(path).name.partition(".")[0] if path else None for path in (one, other)}
    return len(names) == 1 and None not in names


def _has_more(session: SessionInfo | None, run: Run) -> bool:
    return session is None or len(steps_in(run.entries)) > session.consumed


def _modified(path: str | None) -> int:
    with suppress(OSError):
        return Path(path).stat().st_mtime_ns if path else 0
    return 0
