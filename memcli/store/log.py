"""A session's log in the database, which hands out a `Reader` or a `Writer`."""

from __future__ import annotations

import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from typing import Generic, NamedTuple, NoReturn, Protocol, TypeVar

from memcli.errors import InvalidError, StoreError
from memcli.log.events import Entry
from memcli.log.window import RollingSet
from memcli.steps import Step
from memcli.store import sessions, upkeep
from memcli.store.codec import NUMBERS
from memcli.store.database import Database
from memcli.store.reader import PastReader, Reader
from memcli.store.sessions import SessionInfo
from memcli.store.writer import Writer
from memcli.text.tokens import TokenCounter
from memcli.values import wall_clock

Clock = Callable[[], datetime]


class TokenCounts(NamedTuple):
    """The number of tokens in each of some steps, and whether any is an estimate."""

    counts: list[int]
    estimated: bool


class Log:
    """The log of the session with this name, which need not be stored yet."""

    at: int | None = None
    """The step that it ends at, if it is seen as it once was."""

    def __init__(self, db: Database, name: str, clock: Clock = wall_clock) -> None:
        self.db, self.name, self.clock = db, sessions.check_name(name), clock
        self._blank = SessionInfo(self.name)
        self._rolling_set: RollingSet | None = None
        self._rolling_set_version: tuple[int, int, int] | None = None

    @contextmanager
    def read(self) -> Iterator[Reader]:
        """Yield a reader of one snapshot."""
        with self.db.reading as sql:
            yield Reader(sql, sessions.find(sql, self.name) or replace(self._blank), self.clock())

    @contextmanager
    def write(self) -> Iterator[Writer]:
        """Yield a writer for one transaction, and create the session if need be."""
        with self.db.writing as sql:
            session = sessions.find(sql, self.name) or sessions.insert(sql, replace(self._blank))
            # The rolling set of our last write still holds, unless someone has written since.
            unchanged = self._rolling_set_version == self._version(session)
            self._rolling_set_version = None
            writer = Writer(sql, session, self.clock(), self._rolling_set if unchanged else None)
            yield writer
            upkeep.keep_to_limits(writer, self.db)
            writer.finish()
            self._rolling_set, self._rolling_set_version = (
                writer.rolling_set,
                self._version(session),
            )

    def info(self) -> SessionInfo:
        with self.read() as reader:
            return reader.session

    def count_tokens(self, steps: Sequence[Step], counter: TokenCounter) -> TokenCounts:
        """Count the tokens of each step's text. Exact counts are stored for the next time."""
        with self.read() as reader:
            keys = [reader.session.id * NUMBERS + step.step_number for step in steps]
            # A count is of a text, known by its checksum, so an update never leaves a stale one.
            stored = {
                (key, checksum): count
                for key, checksum, count in reader.sql.execute(
                    "SELECT key, checksum, count FROM token_counts"
                    " WHERE key BETWEEN ? AND ? AND encoding = ?",
                    (min(keys, default=0), max(keys, default=0), counter.encoding),
                )
            }
        counts, new = [], []
        for key, step in zip(keys, steps, strict=True):
            checksum = zlib.crc32("\0".join(step.parts).encode(errors="surrogatepass"))
            if (count := stored.get((key, checksum))) is None:
                count = sum(map(counter, step.parts))
                new.append((key, counter.encoding, checksum, count))
            counts.append(count)
        if new and counter.exact:
            # Storing only saves time later: a read-only or busy database is no reason to fail.
            with suppress(StoreError), self.db.impatient(), self.db.writing as sql:
                sql.executemany("INSERT OR REPLACE INTO token_counts VALUES (?, ?, ?, ?)", new)
        return TokenCounts(counts, estimated=bool(new) and not counter.exact)

    def remember_limits(self) -> None:
        """Keep the session's limits, for the one that a write creates after it is erased."""
        old = self.info()
        self._blank.set_limits(old.limits)
        self._blank.history_age, self._blank.history_size = old.history_age, old.history_size

    def _version(self, session: SessionInfo) -> tuple[int, int, int]:
        return session.id, session.revision, self.db.rollbacks


class PastLog(Log):
    """A log as it was after a step: read like any other, and never written."""

    at: int

    def __init__(self, log: Log, at: int) -> None:
        super().__init__(log.db, log.name, log.clock)
        self.at = at
        self._reader: tuple[tuple[int, int, int], PastReader] | None = None

    @contextmanager
    def read(self) -> Iterator[Reader]:
        with super().read() as present:
            # Playing the log takes time, so a reader serves until the session is written to.
            version, known = self._version(present.session), self._reader
            if not known or known[0] != version or known[1].sql is not present.sql:
                known = self._reader = version, PastReader(present, self.at)
            yield known[1]

    def write(self) -> NoReturn:
        raise InvalidError(f"Session {self.name!r} cannot be changed as it was at step {self.at}.")


class LogView(Protocol):
    """Something that is worked out from a log, one entry at a time."""

    def feed(self, entry: Entry) -> object: ...


V = TypeVar("V", bound=LogView)


class LogFollower(Generic[V]):
    """Keeps a view up to date by feeding it each entry once.

    When stored steps have been rewritten, it makes a new view.
    """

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
        """Feed the view what is new, and yield it for this thread alone."""
        with self._lock:
            # Unset meanwhile, so that an interruption leaves no half-fed view in use.
            known, self._version = self._version, None
            with self._log.read() as log:
                version = log.session.id, log.session.epoch
                if version != known:
                    self._view, self._step, self._event = self._new_view(), 0, 0
                entries, self._event = log.entries_after(self._step, self._event)
            self._step = log.session.steps
            for entry in entries:
                self._view.feed(entry)
            yield self._view
            self._version = version
