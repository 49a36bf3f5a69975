"""Keeping a view of a stored log up to date, by reading only what is new."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, Protocol, TypeVar

from memcli.log.events import Entry
from memcli.store.log import Log


class View(Protocol):
    def feed(self, entry: Entry) -> object: ...


V = TypeVar("V", bound=View)


class Cursor(Generic[V]):
    """Feeds a view each entry once. When stored steps have been rewritten, it makes a new view."""

    def __init__(self, log: Log, new_view: Callable[[], V]) -> None:
        self._log, self._new_view = log, new_view
        self._lock = threading.RLock()
        self._view: V
        self._version: tuple[int, int] | None = None
        self._step = self._event = 0

    @property
    def session_id(self) -> int:
        """The id of the session that the view is of; 0 if that is not stored yet."""
        return self._version[0] if self._version else 0

    @contextmanager
    def caught_up(self) -> Iterator[V]:
        """The view, for this thread alone."""
        with self._lock:
            # Unset meanwhile, so that an interruption leaves no half-fed view in use.
            known, self._version = self._version, None
            with self._log.read() as log:
                version = log.session.id, log.session.epoch
                if version != known:
                    self._view, self._step, self._event = self._new_view(), 0, 0
                entries, self._event = log.entries(self._step, self._event)
            self._step = log.session.steps
            for entry in entries:
                self._view.feed(entry)
            yield self._view
            self._version = version
