"""An open database, as the sessions that it holds.

What a list of sessions does not need is imported where it is used, as every command loads this.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from memcli.errors import StoreError
from memcli.session import project_notes
from memcli.steps import DelegationStep
from memcli.store import engine, files, sessions
from memcli.store.database import Database
from memcli.store.sessions import DEFAULT_SESSION, SessionInfo
from memcli.system import shells
from memcli.text.tokens import TokenCounter
from memcli.values import wall_clock

if TYPE_CHECKING:
    from memcli.session.session import Session
    from memcli.store.upkeep import Health

__all__ = ["DEFAULT_SESSION", "Catalog", "SessionInfo", "engine"]


class Catalog:
    """An open database: it lists and opens sessions, and looks after the file."""

    def __init__(
        self, path: str | os.PathLike[str] | Database, counter: TokenCounter | None = None
    ) -> None:
        self._counter = counter or TokenCounter()
        if isinstance(path, Database):  # Whoever opened it looks after it.
            self.db = path
            return
        self.db = Database(path)
        with suppress(StoreError):  # The first command to read will say what is wrong.
            if sessions.need_sweeping(self.db):
                from memcli.store.upkeep import sweep

                sweep(self.db, wall_clock)

    @classmethod
    def holding(cls, session: Session) -> Catalog:
        """Return the catalog of an open session's database. It is not to be closed."""
        return cls(session.log.db, session.counter)

    @property
    def has_erased_steps(self) -> bool:
        """Whether any step of an imported file was ever erased."""
        from memcli.store.erased_copies import any_erased

        return any_erased(self.db)

    @property
    def file(self) -> Path | None:
        """The database's file, once the first write has made it."""
        return self.db.path if self.db.exists else None

    @property
    def counter(self) -> TokenCounter:
        return self._counter

    def close(self) -> None:
        self.db.close()

    def open(self, name: str, *, redact: bool = False) -> Session:
        """Return the session of this name, which the first write creates."""
        from memcli.session.session import Session
        from memcli.store.log import Log

        return Session(Log(self.db, name), self._counter, redact=redact)

    def find(self, name: str) -> SessionInfo | None:
        return sessions.named(self.db, sessions.check_name(name))

    def every(self) -> list[SessionInfo]:
        """Return all sessions, the most recently active first."""
        return sessions.every(self.db)

    def sub_agents(self, name: str) -> list[SessionInfo]:
        return sub_agents(self.db, name)

    def answering(self, name: str, task: DelegationStep) -> SessionInfo | None:
        """Return the session of the sub-agent that a delegation of this session started."""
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
        """Return the path of each file that was imported, by a session's `source`."""
        return files.paths(self.db)

    def chosen(self) -> str | None:
        """Return the session that the user chose, if any."""
        return sessions.chosen(self.db)

    def choose(self, name: str | None) -> None:
        sessions.choose(self.db, name)

    def unnamed(self) -> str:
        """Return where programs that name no session write: `default`, or its latest thread."""
        return sessions.unnamed(self.db)

    def notes_of(self, project: str) -> list[project_notes.ProjectNote]:
        """Return the notes that are pinned for a project."""
        return project_notes.of_project(self.db, project)

    def pin_note(self, project: str, text: str, *, masked: bool) -> project_notes.ProjectNote:
        return project_notes.add(self.db, project, text, masked=masked)

    def outdated_notice(self, session: SessionInfo, typed: Callable[[str], str]) -> str:
        """Return how to bring an outdated session up to date. `typed` formats a command."""
        from memcli.store.upgrade import outdated_notice

        file = shells.quote(self.files().get(session.source, "FILE"))
        return outdated_notice(session.name, typed(f"import {file}"))

    def is_erasing(self) -> bool:
        """Return whether an erase is unfinished, so that the files may still hold its text."""
        from memcli.store import upkeep

        return upkeep.is_erasing(self.db)

    def health(self) -> Health:
        from memcli.store import upkeep

        return upkeep.health(self.db)

    def repair(self) -> None:
        """Finish any erase, rebuild the search index, and shrink the file."""
        from memcli.store import upkeep

        if not upkeep.repair(self.db):
            raise StoreError("Another program is reading the database. Close it, and try again.")

    def back_up(self, target: Path) -> None:
        from memcli.store import upkeep

        upkeep.back_up(self.db, target)


def sub_agents(db: Database, name: str) -> list[SessionInfo]:
    """Return the sessions of a session's sub-agents, and of theirs."""
    from memcli.store.upgrade import parent_by_name

    every = sessions.every(db)
    names = {name, *(each.name for each in every)}
    children: defaultdict[str | None, list[SessionInfo]] = defaultdict(list)
    for each in every:
        children[each.parent or parent_by_name(each.name, names)].append(each)
    found = children.pop(name, [])
    for each in found:
        found += children.pop(each.name, [])
    return [each for each in found if each.name != name]
