"""Finding sessions: filters, sub-agents under their parents, and the figures of each."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import PureWindowsPath
from typing import NamedTuple

from memcli.session.catalog import Catalog, SessionInfo
from memcli.session.session import Session
from memcli.store import sessions as store
from memcli.text.masking import Masker, masked_title, redact

_DAY = re.compile(r"\d{4}-\d\d(?:-\d\d)?")


@dataclass(frozen=True)
class Filter:
    """Conditions on sessions, all of which must hold. Case does not count."""

    text: str = ""
    """Words of the name, title, agent, project or branch; or the day or month of its last step."""
    project: str = ""
    branch: str = ""
    agent: str = ""
    folder: str = ""
    """A whole path. The project is this folder, one inside it, or one that it lies in."""
    since: datetime | None = None

    def __call__(self, session: SessionInfo) -> bool:
        time = session.newest_time
        return (
            all(_has_word(session, word) for word in self.text.casefold().split())
            and self.project.casefold() in (session.project or "").casefold()
            and self.branch.casefold() in (session.branch or "").casefold()
            and _letters(self.agent) in _letters(agent_of(session))
            and (not self.folder or _are_nested(self.folder, session.project))
            and (not self.since or (time is not None and time >= self.since))
        )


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


def shown_title(session: Session, mask: Masker = redact) -> str | None:
    """Return a session's title with its secrets masked. The stored one is as it was given."""
    with session.log.read() as log:
        title = log.session.title
        tasks = log.steps("task", first=1) if title else []
    return title and masked_title(title, "".join(task.text for task in tasks), mask)


def with_shown_titles(catalog: Catalog, sessions: Iterable[SessionInfo]) -> list[SessionInfo]:
    """Return these sessions with their titles masked, for a list."""
    with catalog.db.reading:
        return [replace(each, title=shown_title(catalog.open(each.name))) for each in sessions]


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
    if _DAY.fullmatch(word) and str(session.newest_time).startswith(word):
        return True
    texts = session.name, session.title, agent_of(session), session.project, session.branch
    return any(word in text.casefold() for text in texts if text)


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def _are_nested(folder: str, project: str | None) -> bool:
    one, other = PureWindowsPath(folder), PureWindowsPath(project or "")
    return bool(project) and (one.is_relative_to(other) or other.is_relative_to(one))
