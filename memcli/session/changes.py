"""Who changed a file, and why: the calls that wrote it, with the requests that led to them."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from memcli.calls.effects import ParsedCall
from memcli.session.catalog import Catalog, SessionInfo
from memcli.steps import ActionStep, Step
from memcli.store.derived import Derived
from memcli.system.projects import exists, is_spare, project_of, worktree_of
from memcli.values import iso

_FEWEST_WORDS = 4
"""A shorter request, such as "yes, do it", says little without the one before it."""


class FileChange(NamedTuple):
    """A call that edited or wrote a file."""

    path: str
    id: str
    step: int
    time: str | None
    requests: list[int]
    """The step of the request that it followed, after the one before if that says too little."""


def changes_to(
    catalog: Catalog, sessions: Sequence[SessionInfo], typed: str
) -> dict[str, list[FileChange]]:
    """Return the changes to a file, by the names of the sessions that made any.

    A file of a repository is the same file in each of its worktrees. A relative path that names no
    file here is taken for the end of one.
    """
    known = Derived(
        "file changes",
        lambda session: list(_changes_in(catalog.open(session.name).steps("task", "call"))),
        lambda rows: list(map(FileChange._make, rows)),
    ).of(catalog.db, sessions)
    is_meant = _test_for(os.path.expanduser(typed))  # noqa: PTH111  It never raises.
    found = {s.name: [c for c in known[s.name] if is_meant(c.path, s)] for s in sessions}
    return {name: changes for name, changes in found.items() if changes}


def _changes_in(steps: Iterable[Step]) -> Iterator[FileChange]:
    requests: list[int] = []
    for step in steps:
        if step.kind == "task":
            is_short = len(step.text.split(maxsplit=_FEWEST_WORDS)) < _FEWEST_WORDS
            requests = [*(requests[:1] if is_short else []), step.step_number]
        elif isinstance(step, ActionStep) and step.state == "completed":
            for path in dict.fromkeys(ParsedCall(step).likely.written):
                yield FileChange(path, step.handle, step.step_number, iso(step.timestamp), requests)


def _test_for(typed: str) -> Callable[[str, SessionInfo], bool]:
    """Return a test of whether a path in a session is the file that the user typed."""
    if not (PureWindowsPath(typed).anchor or exists(str(Path(typed).absolute()))):
        end = f"/{_plain(typed)}"
        return lambda path, session: f"/{_whole(path, session)}".endswith(end)
    real = _plain(typed if PureWindowsPath(typed).drive else os.path.realpath(typed))
    top = worktree_of(real)
    project, name = top and project_of(top), posixpath.basename(real)

    def is_meant(path: str, session: SessionInfo) -> bool:
        if not (whole := _whole(path, session)).endswith(name):
            return False
        own = top if session.project == project else _plain(session.project or "")
        inside = own and _below(real, _plain(own))
        return whole == real or bool(inside and inside == _in_worktree(whole, session))

    return is_meant


def _in_worktree(whole: str, session: SessionInfo) -> str | None:
    """Return a path from the top of the worktree that it was in, which may be gone by now."""
    folder, project = _plain(session.folder or ""), _plain(session.project or "")
    was_top = not exists(folder) and (is_spare(folder) or not _below(folder, project))
    if was_top and (inside := _below(whole, folder)):
        return inside
    top = worktree_of(whole)
    return _below(whole, _plain(top) if top and project_of(top) == session.project else project)


def _whole(path: str, session: SessionInfo) -> str:
    return _plain(path if PureWindowsPath(path).anchor else f"{session.folder or '.'}/{path}")


def _below(path: str, folder: str) -> str | None:
    return path[len(folder) + 1 :] if path.startswith(f"{folder}/") else None


def _plain(path: str) -> str:
    """Return a path of any system with forward slashes, and without `.` and `..`."""
    return posixpath.normpath(path.replace("\\", "/"))
