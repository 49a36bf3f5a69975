"""Ways to break the database of a `Memory` for a while."""

import sqlite3
from contextlib import closing, contextmanager

from memcli.memory import session_of


@contextmanager
def locked(memory):
    """Hold the database's write lock from another connection."""
    path = session_of(memory).log.db.path
    with closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def full(memory):
    """Keep the file from growing, so that a write fails unless it fits the pages that are there."""

    def allow(pages):
        with session_of(memory).log.db.outside_transaction() as sql:
            sql.execute(f"PRAGMA max_page_count = {pages}")

    allow(1)  # SQLite takes this for the present size.
    yield
    allow(10**9)
