"""A database as the sessions that it holds."""

from __future__ import annotations

import os
from pathlib import Path

from memcli.session.session import Session
from memcli.store import sessions
from memcli.store.database import Database
from memcli.store.log import Log
from memcli.store.sessions import DEFAULT_SESSION, SessionInfo
from memcli.text.tokens import Counter

__all__ = ["DEFAULT_SESSION", "Catalog", "SessionInfo"]


class Catalog:
    def __init__(self, path: str | os.PathLike[str], counter: Counter | None = None) -> None:
        self.db, self._counter = Database(path), counter or Counter()

    @property
    def file(self) -> Path | None:
        """The database's file, once the first write has made it."""
        return self.db.path if self.db.exists else None

    def close(self) -> None:
        self.db.close()

    def open(self, name: str) -> Session:
        """The session of this name, which the first write creates."""
        return Session(Log(self.db, name), self._counter)

    def find(self, name: str) -> SessionInfo | None:
        return sessions.named(self.db, sessions.check_name(name))

    def every(self) -> list[SessionInfo]:
        """All sessions, the most recently active first."""
        return sessions.every(self.db)

    def current(self) -> str:
        return sessions.current(self.db)

    def make_current(self, name: str) -> None:
        sessions.make_current(self.db, name)
