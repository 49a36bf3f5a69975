"""A database as the sessions that it holds."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from memcli.log.events import Request
from memcli.session.session import Session
from memcli.steps import DelegationStep
from memcli.store import files, sessions, upkeep
from memcli.store.database import Database
from memcli.store.log import Log
from memcli.store.sessions import DEFAULT_SESSION, SessionInfo
from memcli.text.tokens import TokenCounter
from memcli.values import wall_clock

__all__ = ["DEFAULT_SESSION", "Catalog", "SessionInfo"]

_IN_A_CALL = re.compile(r"(.+)/calls/TR-\d+\+*")


class Catalog:
    def __init__(self, path: str | os.PathLike[str], counter: TokenCounter | None = None) -> None:
        self.db, self._counter = Database(path), counter or TokenCounter()
        upkeep.sweep(self.db, wall_clock)

    @property
    def file(self) -> Path | None:
        """The database's file, once the first write has made it."""
        return self.db.path if self.db.exists else None

    def close(self) -> None:
        self.db.close()

    def open(self, name: str, *, redact: bool = False) -> Session:
        """The session of this name, which the first write creates."""
        return Session(Log(self.db, name), self._counter, redact=redact)

    def find(self, name: str) -> SessionInfo | None:
        return sessions.named(self.db, sessions.check_name(name))

    def every(self) -> list[SessionInfo]:
        """All sessions, the most recently active first."""
        return sessions.every(self.db)

    def sub_agents(self, name: str) -> list[SessionInfo]:
        return sub_agents(self.db, name)

    def answering(self, name: str, task: DelegationStep) -> SessionInfo | None:
        """The session of the sub-agent that a delegation of this session started."""
        children = [each for each in self.every() if each.parent == name]
        by_id = (each for each in children if task.task_id and each.task_id == task.task_id)
        # Older formats give a sub-agent no id, but its first task is the delegation's request.
        by_words = (
            each
            for each in children
            for first in self.open(each.name).steps("task", first=1)
            if first.text.strip() == task.request.strip()
        )
        return next(by_id, None) or next(by_words, None)

    def files(self) -> dict[int | None, str]:
        """The path of each file that was imported, by a session's `source`."""
        return files.paths(self.db)

    def requests(self, chosen: Iterable[SessionInfo]) -> dict[str, list[Request]]:
        """By session, with the likeliest original of a copied request first.

        That is a parent before its sub-agents, and else the session that ended first.
        """
        ordered = sorted(chosen, key=lambda each: (bool(each.parent), each.newest or 0, each.id))
        found = sessions.requests(self.db, (each.id for each in ordered))
        return {each.name: found[each.id] for each in ordered}

    def current(self) -> str:
        return sessions.current(self.db)

    def make_current(self, name: str) -> None:
        sessions.make_current(self.db, name)


def sub_agents(db: Database, name: str) -> list[SessionInfo]:
    """Return the sessions of a session's sub-agents, and of theirs."""
    every = sessions.every(db)
    names = {name, *(each.name for each in every)}
    children: defaultdict[str | None, list[SessionInfo]] = defaultdict(list)
    for each in every:
        children[each.parent or _caller(each.name, names)].append(each)
    found = children.pop(name, [])
    for each in found:
        found += children.pop(each.name, [])
    return [each for each in found if each.name != name]


def _caller(name: str, names: set[str]) -> str | None:
    """Return the nearest of `names` in whose tool call this session's agent ran.

    Older databases record that only in the name, as in `default/calls/TR-4`.
    """
    while call := _IN_A_CALL.fullmatch(name):
        if (name := call[1]) in names:
            return name
    return None
