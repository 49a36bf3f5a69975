"""One connection to a memcli database: opening it, transactions, and what its failures mean."""

from __future__ import annotations

import os
import random
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from memcli.errors import StoreError
from memcli.store import engine
from memcli.store.migrations import APPLICATION_ID, MIGRATIONS, migrate
from memcli.system.locations import create_private, expanded, sqlite_uri

LOCK_WAIT_SECONDS = 10.0
"""A write gives up when the lock has been held for this long, and no one has committed."""
_POLL_SECONDS = 0.002
_REST_SECONDS = 2 * _POLL_SECONDS  # Long enough for every waiting writer to try the lock.
_CROWDED_SECONDS = 1.0

_CAUSES = {
    sqlite3.SQLITE_BUSY: "is locked by another program. Let that finish, and try again",
    sqlite3.SQLITE_READONLY: "is read-only. Make it and its folder writable, or use another --db",
    sqlite3.SQLITE_FULL: "cannot grow: the disk is full. What was stored before is safe",
    sqlite3.SQLITE_IOERR: "met a disk error; the disk may be full. What was stored before is safe",
    sqlite3.SQLITE_CORRUPT: "is corrupt, and was left as it is. Restore it from a backup",
    sqlite3.SQLITE_NOTADB: "is not a SQLite database, or is corrupt. It was left as it is",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened. Check the path and its permissions",
}
_creating = threading.Lock()
_jitter = random.SystemRandom()  # It leaves alone the sequence of a program that seeds `random`.


class Database:
    """A connection to one database, which threads may share.

    The file is created by the first write, never by a read. `with db.reading as sql` is one
    snapshot, and `with db.writing as sql` one synced commit. Either may stand inside a `writing`,
    and then belongs to it.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = None if path == ":memory:" else expanded(path).absolute()
        self.lock = threading.RLock()
        self.reading = _Transaction(self, writes=False)
        self.writing = _Transaction(self, writes=True)
        self.rollbacks = 0
        """Grows when a write is undone, so that whoever cached its effects can tell."""
        self.after_commit: Callable[[Database], None] | None = None
        """Set within a write, for work that has to wait until that is committed."""
        self.next_sweep = 0.0
        """The timestamp from which a write looks whether `upkeep.sweep` has work to do."""
        self._patient = True
        self._has_journal = False
        self._timeout: tuple[sqlite3.Connection, float] | None = None
        self._crowded_until = 0.0
        self._connection: sqlite3.Connection | None = None
        self._blank: sqlite3.Connection | None = None
        self._closed = self._frozen = False
        self._depth = 0
        self._active: sqlite3.Connection
        engine.require()
        try:
            self._connection = self._open(create=False)
        except (sqlite3.Error, OSError) as error:
            raise self._explained(error) from error

    @property
    def exists(self) -> bool:
        return self.path is None or self.path.exists()

    @property
    def closed(self) -> bool:
        return self._closed

    def close(self) -> None:
        with self.lock:
            for connection in filter(None, (self._connection, self._blank)):
                connection.close()
            self._connection = self._blank = None
            self._closed = True

    @contextmanager
    def impatient(self) -> Iterator[None]:
        """Within this, make a write fail at once if it would have to wait for another."""
        with self.lock:
            self._patient = False
            try:
                yield
            finally:
                self._patient = True

    def in_batches(self, batch: Callable[[sqlite3.Connection], bool]) -> None:
        """Commit one batch after another while it returns True, and let others write between."""
        more = True
        while more:
            time.sleep(_REST_SECONDS)
            with self.writing as sql:
                more = batch(sql)

    def clear_wal(self, seconds: float) -> bool:
        """Empty the write-ahead log. False if a reader still needed it after so many seconds."""
        deadline = time.monotonic() + seconds
        pages = copied = 0
        while True:
            with self.outside_transaction() as sql:
                # Only truncating keeps writers out, so copy first, and it hardly waits. But one
                # checkpoint straight after another is just what sets off the WAL-reset bug.
                if not engine.has_wal_reset_bug():
                    _, pages, copied = sql.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
                self._wait_for_locks(sql, 5 * _POLL_SECONDS if copied == pages else 0)
                busy, pages, copied = sql.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
                if not busy:
                    return True
            if time.monotonic() > deadline:
                return False
            time.sleep(_REST_SECONDS)

    @contextmanager
    def outside_transaction(self) -> Iterator[sqlite3.Connection]:
        """Yield the connection for a backup or a checkpoint, which no transaction may hold."""
        with self.lock:
            try:
                yield self._connect(writes=False)
            except sqlite3.Error as error:
                raise self._explained(error) from error

    def _begin_writing(self, sql: sqlite3.Connection) -> None:
        """Take the write lock, with the same chance as everyone else who wants it.

        SQLite's own wait sleeps longer and longer, so whoever has just written would win again.
        Here all try at one pace, and one who lately had to wait pauses before its first try too.
        """
        if self._patient and time.monotonic() < self._crowded_until:
            _pause()
        seen, deadline = None, time.monotonic() + LOCK_WAIT_SECONDS
        try:
            self._wait_for_locks(sql, 0)
            while True:
                try:
                    # A deferred transaction that turns into a write fails without waiting.
                    sql.execute("BEGIN IMMEDIATE")
                    return
                except sqlite3.OperationalError as error:
                    if _code(error) != sqlite3.SQLITE_BUSY or not self._patient:
                        raise
                    now = time.monotonic()
                    if (commits := _commits(sql) or seen) != seen:
                        seen, deadline = commits, now + LOCK_WAIT_SECONDS
                    elif now > deadline:
                        raise
                self._crowded_until = now + _CROWDED_SECONDS
                _pause()
        finally:
            if self._has_journal:  # Outside WAL mode, a commit has to wait for readers.
                self._wait_for_locks(sql, LOCK_WAIT_SECONDS)

    def _wait_for_locks(self, sql: sqlite3.Connection, seconds: float) -> None:
        """Set the busy timeout, but only if it changes, so that appends do not pay for it."""
        if self._timeout != (sql, seconds):
            self._timeout = None
            sql.execute(f"PRAGMA busy_timeout = {seconds * 1000:.0f}")
            self._timeout = sql, seconds

    def _connect(self, writes: bool) -> sqlite3.Connection:
        if self._frozen and self._connection and self._depth == 0:
            self._connection.close()  # It would never notice a change to the file.
            self._connection = None
        if self._connection is None:
            if self._closed:
                raise StoreError(f"{self.path or 'The memory'} has been closed.")
            self._connection = self._open(create=writes)
        if self._connection is None and self._blank is None:
            self._blank = _in_memory()  # Stands in for a file that is not there yet.
        connection = self._connection or self._blank
        assert connection is not None
        if not writes:
            self._wait_for_locks(connection, LOCK_WAIT_SECONDS)
        return connection

    def _open(self, create: bool) -> sqlite3.Connection | None:
        if self.path is None:
            return _in_memory()
        with _creating:
            if create:
                create_private(self.path)
            elif not self.path.exists():
                return None
        if not self.path.is_file():  # A device would have its mode changed, and a pipe would hang.
            raise StoreError(f"{self.path} is not a file. Give --db the path of one.")
        self._frozen = _is_frozen(self.path.resolve())
        connection = _connect_to(self.path, self._frozen)
        try:
            version = self._version(connection)
            if version == 0 and not create:
                connection.close()
                return None
            if version == 0:
                self.path.chmod(0o600)
                _enable_wal(connection)
            self._has_journal = connection.execute("PRAGMA journal_mode").fetchone() != ("wal",)
            connection.execute("PRAGMA synchronous = FULL")
            # On macOS only a full sync empties the drive's cache. It is too slow for each commit,
            # but at checkpoints it keeps a power cut from corrupting the file.
            connection.execute("PRAGMA checkpoint_fullfsync = ON")
            connection.execute("PRAGMA secure_delete = ON")
            if version < len(MIGRATIONS) and self._frozen:
                self._frozen = False  # Or it would be copied again for every transaction.
                return _migrated_copy(connection)
            if version < len(MIGRATIONS):
                self._begin_writing(connection)
                migrate(connection)
                connection.execute("COMMIT")
        except BaseException:
            connection.close()
            raise
        return connection

    def _version(self, connection: sqlite3.Connection) -> int:
        application, version, tables = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application != APPLICATION_ID and (application or version or tables):
            raise StoreError(
                f"{self.path} is another program's database, not memcli's, and was left as it is."
                " Use another --db."
            )
        if version > len(MIGRATIONS):
            raise StoreError(
                f"{self.path} was written by a newer memcli (schema {version}; this one knows"
                f" {len(MIGRATIONS)}). Upgrade memcli to open it."
            )
        return int(version)

    def _explained(self, error: BaseException) -> StoreError:
        detail = getattr(error, "strerror", None) or error
        cause = _CAUSES.get(_code(error), f"cannot be used: {detail}")
        return StoreError(f"{self.path or 'The database'} {cause}.")


class _Transaction:
    """A read or a write. It is a class because `contextmanager` would slow every append."""

    def __init__(self, db: Database, writes: bool) -> None:
        self._db, self._writes = db, writes

    def __enter__(self) -> sqlite3.Connection:
        db = self._db
        db.lock.acquire()
        try:
            if db._depth == 0:
                db._active = db._connect(self._writes)
                if self._writes:
                    db._begin_writing(db._active)
                else:
                    db._active.execute("BEGIN")
        except BaseException as error:
            if db._depth == 0 and db._connection and db._connection.in_transaction:
                db._connection.rollback()  # Ctrl-C arrived while we waited for the lock.
            db.lock.release()
            if isinstance(error, sqlite3.Error | OSError):
                raise db._explained(error) from error
            raise
        db._depth += 1
        return db._active

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        db = self._db
        db._depth -= 1
        then = None
        try:
            if db._depth == 0:
                then, db.after_commit = db.after_commit, None
            if db._depth == 0 and error is None:
                db._active.commit()
        except sqlite3.Error as failure:
            error = failure
        finally:
            # When the disk is full, SQLite has rolled back already.
            unfinished = db._depth == 0 and db._active.in_transaction
            if self._writes and (unfinished or error is not None):
                db.rollbacks += 1
            if unfinished:
                db._active.rollback()
            db.lock.release()
        if isinstance(error, sqlite3.Error):
            raise db._explained(error) from error
        if then and error is None:
            then(db)


def _code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _pause() -> None:
    time.sleep(_jitter.uniform(0, _POLL_SECONDS))


def _commits(sql: sqlite3.Connection) -> int | None:
    """Return a number that changes when another connection commits, if it can be read."""
    with suppress(sqlite3.OperationalError):
        return int(sql.execute("PRAGMA data_version").fetchone()[0])
    return None


def _in_memory() -> sqlite3.Connection:
    connection = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
    migrate(connection)
    return connection


def _migrated_copy(original: sqlite3.Connection) -> sqlite3.Connection:
    """Return a temporary, migrated copy of an older database that we may not write."""
    copy = sqlite3.connect("", isolation_level=None, check_same_thread=False)
    with closing(original):
        original.backup(copy)
    migrate(copy)
    copy.execute("PRAGMA query_only = ON")
    return copy


def _is_frozen(path: Path) -> bool:
    """Return whether the file is immutable: we may not write it, and no one else is.

    Reading in WAL mode makes files beside the database. Those of a read-only one would stay behind,
    read-only too, and bar later writers.
    """
    writable = os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)
    return not writable and not Path(f"{path}-wal").exists()


def _connect_to(path: Path, frozen: bool) -> sqlite3.Connection:
    return sqlite3.connect(
        f"{sqlite_uri(path)}?{'immutable=1' if frozen else 'mode=rw'}",
        uri=True,
        timeout=LOCK_WAIT_SECONDS,
        isolation_level=None,
        check_same_thread=False,
    )


def _enable_wal(connection: sqlite3.Connection) -> None:
    """Switch to WAL mode. That ignores the busy timeout, so racing first opens retry."""
    deadline = time.monotonic() + LOCK_WAIT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(_jitter.uniform(0.002, 0.02))
