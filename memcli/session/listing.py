"""Finding sessions: filters, sub-agents under their parents, and the figures of each."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from itertools import pairwise, takewhile
from operator import eq
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, NamedTuple

from memcli.session.catalog import Catalog, SessionInfo
from memcli.store import sessions as store
from memcli.store.derived import Derived
from memcli.system import shells
from memcli.system.projects import exists, is_shared, project_of, repository_of
from memcli.text.masking import Masker, masked_title, redact
from memcli.values import local

if TYPE_CHECKING:
    from memcli.session.session import Session

_RESUME = {"claude_code": "claude --resume", "codex": "codex resume"}
_PLAIN_ID = re.compile(r"\w[\w-]*", re.ASCII)
_DAY = re.compile(r"\d{4}-\d\d(?:-\d\d)?")
_SHORT_ID = 8
_SHORT_NAME = 24


@dataclass(frozen=True)
class Filter:
    """Conditions on sessions, all of which must hold. Case does not count."""

    text: str = ""
    """Words of the id, title, agent, project, folder or branch; or its last local day or month."""
    project: str = ""
    branch: str = ""
    agent: str = ""
    folder: str = ""
    """A whole path: only the sessions of the project that this folder is in."""
    since: datetime | None = None

    def __call__(self, session: SessionInfo) -> bool:
        time = session.newest_time
        return (
            all(_has_word(session, word) for word in self.text.casefold().split())
            and any(self.project.casefold() in each.casefold() for each in _places(session))
            and self.branch.casefold() in (session.branch or "").casefold()
            and _letters(self.agent) in _letters(agent_of(session))
            and (not self.folder or self._is_here(session))
            and (not self.since or (time is not None and time >= self.since))
        )

    @cached_property
    def _projects_here(self) -> set[str]:
        """The folder's project. Outside a repository, any folder above it may be that."""
        if repository := repository_of(self.folder):
            return {repository}
        above = map(str, Path(self.folder).parents)
        return {project_of(self.folder), *takewhile(lambda each: not is_shared(each), above)}

    def _is_here(self, session: SessionInfo) -> bool:
        return session.project in self._projects_here or session.folder == self.folder


class SessionFigures(NamedTuple):
    """A session's cost, largest context and compactions. None where it has no counts."""

    cost: float | None
    peak_context: int | None
    compactions: int


def agent_of(session: SessionInfo) -> str:
    """Return what wrote the session: the format of its file, or `live`."""
    return session.format or "live"


def project_name(session: SessionInfo) -> str:
    return PureWindowsPath(session.project or "").name  # It knows both kinds of slash.


def short_ids(every: Iterable[SessionInfo]) -> dict[str, str]:
    """Return a short id for each session, by name. Give it all sessions of the database.

    It is a short name whole, or else the shortest start of the session's own id, or of its
    name, that no other session's id or name has. A sub-agent's is `PARENT/ITS-NAME`.
    """
    own_ids = {each.name: each.trace_id for each in every}
    tops = {name: id for name, id in own_ids.items() if _head(name, own_ids) == name}
    keys = sorted({(key, name) for name, id in tops.items() for key in (name, id) if key})
    shared: defaultdict[str, int] = defaultdict(int)
    for ordered in (keys, keys[::-1]):
        rival = ""  # The nearest key that is another session's.
        for (before, owner), (key, name) in pairwise(ordered):
            rival = rival if owner == name else before
            shared[key] = max(shared[key], len(list(takewhile(bool, map(eq, rival, key)))))

    def short(name: str) -> str:
        starts = [(tops[name], _SHORT_ID), (name, _SHORT_NAME)] if len(name) > _SHORT_NAME else []
        for key, least in starts:
            if key and shared[key] < min(len(key), _SHORT_NAME):
                return key[: max(shared[key] + 1, least)]
        return name

    heads = {name: _head(name, own_ids) for name in own_ids}
    return {name: short(head) + name[len(head) :] for name, head in heads.items()}


def _head(name: str, names: Container[str]) -> str:
    """Return the session that a name such as `PARENT/agent-1` starts with, or else the name."""
    head = name.partition("/")[0]
    return head if head in names else name


def shown_title(session: Session, mask: Masker = redact) -> str | None:
    """Return a session's title with its secrets masked. The stored one is as it was given."""
    with session.log.read() as log:
        title = log.session.title
        tasks = log.steps("task", first=1) if title else []
    return title and masked_title(title, "".join(task.text for task in tasks), mask)


def with_shown_titles(catalog: Catalog, sessions: Iterable[SessionInfo]) -> list[SessionInfo]:
    """Return these sessions with their titles masked, for a list."""

    def work_out(session: SessionInfo) -> str | None:
        with catalog.db.reading as sql:
            return session.title and masked_title(session.title, store.first_task(sql, session))

    listed = list(sessions)
    titles = Derived("title", work_out, lambda title: title).of(catalog.db, listed)
    return [replace(each, title=titles[each.name]) for each in listed]


def resume_arguments(session: SessionInfo, file: str | None) -> list[str] | None:
    """Return the program and arguments that reopen a session, if its file is still there."""
    client, id = _RESUME.get(session.format or ""), session.trace_id or ""
    is_sub_agent = session.parent or session.parent_trace_id
    if not (client and _PLAIN_ID.fullmatch(id) and file and exists(file)) or is_sub_agent:
        return None
    return [*client.split(), id]


def resume_command(session: SessionInfo, file: str | None) -> str | None:
    """Return `resume_arguments` as a shell command, which first goes to the session's folder."""
    if not (arguments := resume_arguments(session, file)):
        return None
    command, folder = shells.join(arguments), folder_to_work_in(session)
    return shells.in_folder(folder, command) if folder else command


def folder_to_work_in(session: SessionInfo) -> str | None:
    """Return the session's folder, or its project if that is gone. None if both are."""
    places = filter(None, (session.folder, session.project))
    return next((each for each in places if each.isprintable() and exists(each)), None)


def nested(sessions: Iterable[SessionInfo]) -> Iterator[tuple[SessionInfo, int]]:
    """Yield each session with its depth. Sub-agents follow their parent, oldest first."""
    left = {each.name: each for each in sessions}
    children: defaultdict[str | None, list[SessionInfo]] = defaultdict(list)
    for each in left.values():
        children[each.parent].append(each)
    # Sessions that name each other as parents come last, and still once each.
    tops = sorted(left.values(), key=lambda each: each.parent in left)
    waiting = [(each, 0) for each in reversed(tops)]
    while waiting:
        session, depth = waiting.pop()
        if left.pop(session.name, None):
            yield session, depth
            waiting += ((child, depth + 1) for child in children[session.name])


def top_sessions(sessions: Iterable[SessionInfo]) -> dict[str, SessionInfo]:
    """Return, by each session's name, the session that the user started: itself or an ancestor."""
    tops: dict[str, SessionInfo] = {}
    for each, depth in nested(sessions):
        tops[each.name] = tops[each.parent] if depth and each.parent else each
    return tops


def compacted(catalog: Catalog, sessions: Iterable[SessionInfo]) -> list[SessionInfo]:
    """Return those of these sessions that have a compaction, or a cut of `fit`."""
    counts = store.compactions(catalog.db)
    return [each for each in sessions if each.id in counts]


def figures(catalog: Catalog, sessions: Iterable[SessionInfo]) -> dict[str, SessionFigures]:
    """Return each session's figures, by name. It prices every request, so it is slow."""
    from memcli.session.usage import Usage

    chosen = list(sessions)
    totals, compactions = Usage(catalog, chosen).rows("session"), store.compactions(catalog.db)
    return {
        each.name: SessionFigures(
            *((own.cost, own.peak_context) if (own := totals.get((each.name,))) else (None, None)),
            compactions.get(each.id, 0),
        )
        for each in chosen
    }


def _has_word(session: SessionInfo, word: str) -> bool:
    time = session.newest_time
    if time and _DAY.fullmatch(word) and str(local(time)).startswith(word):
        return True
    if len(word) >= _SHORT_ID and (session.trace_id or "").casefold().startswith(word):
        return True
    texts = session.name, session.title, agent_of(session), *_places(session), session.branch
    return any(word in text.casefold() for text in texts if text)


def _places(session: SessionInfo) -> tuple[str, str]:
    return session.project or "", session.folder or ""


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))
