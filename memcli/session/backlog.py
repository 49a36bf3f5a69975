"""Recording for a running agent, which must go on when the database is locked, full or broken."""

from __future__ import annotations

import atexit
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext
from contextvars import copy_context
from functools import partial
from typing import TypeVar
from weakref import WeakSet, WeakValueDictionary

from memcli.errors import StoreError
from memcli.store.database import Database
from memcli.store.log import Log

T = TypeVar("T")
U = TypeVar("U")

RETRY_SECONDS = 1.0
MOST_WRITES = 10_000
"""The most writes that wait for one session. Past that, the oldest are dropped."""

_logger = logging.getLogger("memcli")
_lock = threading.RLock()
_backlogs: WeakValueDictionary[tuple[Database, str], Backlog] = WeakValueDictionary()
_waiting: set[Backlog] = set()
_failing: WeakSet[Database] = WeakSet()
"""The databases whose failure has been logged. Writes to them do not wait for the lock."""
_retrying: threading.Thread | None = None


class Backlog:
    """The writes to one session that the database could not take yet, in order.

    They are tried again at the next write, about once a second, and when the database is closed
    or the program ends. Whoever holds `lock` knows that none is running.
    """

    def __init__(self, log: Log) -> None:
        self.lock = threading.RLock()
        self._log = log
        self._writes: deque[Callable[[], object]] = deque(maxlen=MOST_WRITES)
        self._session_id = 0
        """The session that the writes are for, if it was stored when they began to wait."""

    @property
    def is_empty(self) -> bool:
        return not self._writes

    def write(self, write: Callable[[], T]) -> T | None:
        """Run `write` and return its result, or keep it for later and return None.

        It must store all or nothing, since it may run again.
        """
        with self.lock:
            try:
                self._drain()
                result = self._run(write)
            except StoreError as error:
                self._keep(write, error)
                return None
        if _waiting or _failing:
            catch_up(self._log.db)
        return result

    def read(self, read: Callable[[], T], otherwise: U) -> T | U:
        """Return what `read` does, or `otherwise` if the database cannot be read."""
        try:
            return read()
        except StoreError as error:
            _report(self._log.db, error)
            return otherwise

    def clear(self) -> None:
        with self.lock:
            self._writes.clear()

    def _run(self, write: Callable[[], T]) -> T:
        db = self._log.db
        with db.impatient() if db in _failing else nullcontext():
            return write()

    def _drain(self) -> None:
        if self._writes and self._session_id and self._session_id != self._log.info().id:
            self._writes.clear()  # The session has been erased, and must not come back.
        while self._writes:
            try:
                self._run(self._writes[0])
            except StoreError:
                raise
            except Exception as error:  # Its caller has gone on, and so must the other writes.
                _logger.warning("memcli could not store a step that had waited: %s", error)
            self._writes.popleft()

    def _keep(self, write: Callable[[], object], error: StoreError) -> None:
        global _retrying
        _report(self._log.db, error)
        if self._log.db.closed:
            return
        if not self._writes:
            self._session_id = self.read(lambda: self._log.info().id, 0)
        if len(self._writes) == MOST_WRITES - 1:
            _logger.warning("Too many steps wait for the database. memcli drops the oldest.")
        self._writes.append(partial(copy_context().run, write))
        with _lock:
            _waiting.add(self)
            if _retrying is None or not _retrying.is_alive():
                _retrying = threading.Thread(target=_retry, name="memcli backlog", daemon=True)
                _retrying.start()

    def _catch_up(self, wait: bool) -> None:
        if self.lock.acquire(blocking=wait):
            try:
                self.read(self._drain, None)
                if wait and self._writes:
                    _logger.warning("memcli could not store %d last writes.", len(self._writes))
                if self.is_empty or self._log.db.closed:
                    with _lock:
                        _waiting.discard(self)
            finally:
                self.lock.release()


def backlog_of(log: Log) -> Backlog:
    """The session's backlog. All objects for one session of an open database share it."""
    with _lock:
        return _backlogs.setdefault((log.db, log.name), Backlog(log))


def catch_up(db: Database | None = None, *, wait: bool = False) -> None:
    """Store what waits for one database, or for all.

    `wait` is for the last try, which waits for sessions that are in use, and says what is lost.
    """
    with _lock:
        backlogs = [each for each in _waiting if db in (None, each._log.db)]
    for backlog in backlogs:
        backlog._catch_up(wait)
    with _lock:
        tried = {each._log.db for each in backlogs} | ({db} if db else set())
        _failing.difference_update(tried - {each._log.db for each in _waiting})


def _report(db: Database, error: StoreError) -> None:
    with _lock:
        is_news = db not in _failing
        _failing.add(db)
    if is_news:
        _logger.warning("%s The agent goes on, and memcli stores its steps when it can.", error)


def _retry() -> None:
    global _retrying
    while True:
        time.sleep(RETRY_SECONDS)
        catch_up()
        with _lock:
            if not _waiting:
                _retrying = None
                return


atexit.register(catch_up, wait=True)
