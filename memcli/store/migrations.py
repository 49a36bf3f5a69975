"""The schema and its migrations. Append migrations; never edit one that has been released.

A new database is made from `TABLES` instead, as loading sqlite-utils takes a quarter of a second.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sqlite_utils import Database

VERSION = 6
TABLES = """
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE sources (
    id INTEGER PRIMARY KEY, path TEXT, name TEXT, stamp TEXT, digest TEXT, skipped TEXT
);
CREATE INDEX idx_sources_path ON sources (path);
CREATE INDEX idx_sources_digest ON sources (digest);
CREATE TABLE sessions (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE, title TEXT,
    max_size INTEGER, max_age REAL, steps INTEGER, calls INTEGER, size INTEGER, newest INTEGER,
    revision INTEGER, epoch INTEGER, format TEXT, source INTEGER REFERENCES sources, run TEXT,
    consumed INTEGER, parent TEXT, trace_id TEXT, parent_trace_id TEXT,
    erased_calls INTEGER NOT NULL DEFAULT 0, history_age REAL, history_size INTEGER,
    project TEXT, branch TEXT, model TEXT, task_id TEXT, partial INTEGER NOT NULL DEFAULT 0,
    readers INTEGER NOT NULL DEFAULT 0, behind INTEGER NOT NULL DEFAULT 0, folder TEXT,
    remote TEXT
);
CREATE INDEX idx_sessions_source_run ON sessions (source, run);
CREATE INDEX idx_sessions_trace_id ON sessions (trace_id);
CREATE INDEX idx_sessions_folder ON sessions (folder);
CREATE INDEX idx_sessions_remote ON sessions (remote);
CREATE TABLE steps (
    key INTEGER PRIMARY KEY, session INTEGER, kind TEXT, ref INTEGER, task_id TEXT, state TEXT,
    time INTEGER, pruned TEXT, position INTEGER
);
CREATE INDEX steps_by_ref ON steps (session, ref) WHERE ref IS NOT NULL;
CREATE INDEX steps_by_task ON steps (session, task_id) WHERE task_id IS NOT NULL;
CREATE INDEX steps_held ON steps (session) WHERE ref NOT NULL AND pruned IS NULL;
CREATE TABLE bodies (key INTEGER PRIMARY KEY, json TEXT);
CREATE TABLE events (
    id INTEGER PRIMARY KEY AUTOINCREMENT, session INTEGER NOT NULL, after INTEGER NOT NULL,
    target INTEGER, time INTEGER, json TEXT NOT NULL, kind TEXT
);
CREATE INDEX idx_events_session ON events (session);
CREATE INDEX events_by_target ON events (target) WHERE target IS NOT NULL;
CREATE TABLE token_counts (
    key INTEGER, encoding TEXT, checksum INTEGER, count INTEGER, PRIMARY KEY (key, encoding)
) WITHOUT ROWID;
CREATE VIRTUAL TABLE search USING fts5(
    party, text, wholes, content='', tokenize='porter unicode61 remove_diacritics 2'
);
CREATE TABLE search_rows (key INTEGER PRIMARY KEY, party TEXT, words BLOB);
CREATE TABLE search_stale (key INTEGER PRIMARY KEY);
CREATE TABLE search_vectors (key INTEGER, model TEXT, vector BLOB, PRIMARY KEY (key, model));
CREATE TABLE erased_ids (session INTEGER, hash TEXT, PRIMARY KEY (session, hash));
CREATE TABLE erased_runs (source INTEGER, run TEXT, whole INTEGER, PRIMARY KEY (source, run));
CREATE TABLE erased_steps (
    session INTEGER, position INTEGER, request TEXT, result TEXT, opening TEXT,
    PRIMARY KEY (session, position)
) WITHOUT ROWID;
CREATE INDEX erased_by_request ON erased_steps (request);
CREATE INDEX erased_by_opening ON erased_steps (opening) WHERE opening NOT NULL;
CREATE TABLE erased_traces (session INTEGER PRIMARY KEY, hash TEXT);
CREATE TABLE sent (
    key INTEGER PRIMARY KEY, kept INTEGER, since_step INTEGER, since_event INTEGER, step INTEGER,
    event INTEGER, body BLOB
);
CREATE TABLE derived (
    session INTEGER, name TEXT, revision INTEGER, code INTEGER, json TEXT,
    PRIMARY KEY (session, name)
);
"""


APPLICATION_ID = int.from_bytes(b"memc")


def migrate(connection: sqlite3.Connection) -> None:
    """Apply what is missing. The caller's transaction makes that and its record one commit."""
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version == 0:
        for statement in TABLES.split(";"):  # `executescript` would commit.
            connection.execute(statement)
        version = VERSION
    for migration in MIGRATIONS[version:]:
        from sqlite_utils import Database

        migration(Database(connection, execute_plugins=False))
    connection.execute(f"PRAGMA user_version = {max(version, len(MIGRATIONS))}")
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")


def _log(db: Database) -> None:
    db.create_table("settings", {"name": str, "value": str}, pk="name")
    db.create_table(
        "sources",
        {"id": int, "path": str, "name": str, "stamp": str, "digest": str, "skipped": str},
        pk="id",
    ).create_index(["path"])
    db.table("sources").create_index(["digest"])
    # AUTOINCREMENT, which `create_table` cannot ask for, keeps an id from being given out twice.
    db.execute("""
        CREATE TABLE sessions (
            id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE, title TEXT,
            max_size INTEGER, max_age REAL, steps INTEGER, calls INTEGER, size INTEGER,
            newest INTEGER, revision INTEGER, epoch INTEGER,
            format TEXT, source INTEGER REFERENCES sources, run TEXT, consumed INTEGER,
            parent TEXT, trace_id TEXT, parent_trace_id TEXT
        )""")
    db.table("sessions").create_index(["source", "run"])
    db.table("sessions").create_index(["trace_id"])
    # A step's key is its session's id and its number in one integer, so that a session is a
    # range of the primary key, here and in every table that shares the key.
    db.create_table(
        "steps",
        {
            "key": int,
            "session": int,
            "kind": str,
            "ref": int,
            "task_id": str,
            "state": str,
            "time": int,
            "pruned": str,
            "position": int,
        },
        pk="key",
    )
    db.execute("CREATE INDEX steps_by_ref ON steps (session, ref) WHERE ref IS NOT NULL")
    db.execute("CREATE INDEX steps_by_task ON steps (session, task_id) WHERE task_id IS NOT NULL")
    db.execute("CREATE INDEX steps_held ON steps (session) WHERE ref NOT NULL AND pruned IS NULL")
    # Bodies are large and never change, while `steps` is scanned and updated.
    db.create_table("bodies", {"key": int, "json": str}, pk="key")
    db.execute("""
        CREATE TABLE events (
            id INTEGER PRIMARY KEY AUTOINCREMENT, session INTEGER NOT NULL,
            after INTEGER NOT NULL, target INTEGER, time INTEGER, json TEXT NOT NULL
        )""")
    db.table("events").create_index(["session"])
    db.execute("CREATE INDEX events_by_target ON events (target) WHERE target IS NOT NULL")
    db.execute("""
        CREATE TABLE token_counts (
            key INTEGER, encoding TEXT, checksum INTEGER, count INTEGER,
            PRIMARY KEY (key, encoding)
        ) WITHOUT ROWID""")


def _search(db: Database) -> None:
    # It has no content of its own, and its rowid is the step's key.
    db.execute("""
        CREATE VIRTUAL TABLE search USING fts5(
            party, text, wholes, content='', tokenize='porter unicode61 remove_diacritics 2'
        )""")
    # FTS5 deletes a row only when told its words, so they are kept, compressed, as indexed.
    db.execute("CREATE TABLE search_rows (key INTEGER PRIMARY KEY, party TEXT, words BLOB)")
    db.execute("CREATE TABLE search_stale (key INTEGER PRIMARY KEY)")
    db.execute("""
        CREATE TABLE search_vectors (
            key INTEGER, model TEXT, vector BLOB, PRIMARY KEY (key, model)
        )""")


def _erasing(db: Database) -> None:
    db.execute("ALTER TABLE sessions ADD COLUMN erased_calls INTEGER NOT NULL DEFAULT 0")
    db.table("sessions").add_column("history_age", float).add_column("history_size", int)
    # What is remembered of the erased: a hash of each task id, and which runs lost steps.
    db.create_table("erased_ids", {"session": int, "hash": str}, pk=("session", "hash"))
    db.create_table("erased_runs", {"source": int, "run": str, "whole": int}, pk=("source", "run"))


def _facts(db: Database) -> None:
    for column in ("project", "branch", "model", "task_id"):
        db.table("sessions").add_column(column, str)
    for column in ("partial", "readers", "behind"):
        db.execute(f"ALTER TABLE sessions ADD COLUMN {column} INTEGER NOT NULL DEFAULT 0")
    # `request`, or a mark's name. Updates have none, and marks stored before this have none.
    db.table("events").add_column("kind", str)
    # Hashes of erased steps, to know them in a copy of their file. They outlast the session.
    db.execute("""
        CREATE TABLE erased_steps (
            session INTEGER, position INTEGER, request TEXT, result TEXT, opening TEXT,
            PRIMARY KEY (session, position)
        ) WITHOUT ROWID""")
    db.execute("CREATE INDEX erased_by_request ON erased_steps (request)")
    db.execute("CREATE INDEX erased_by_opening ON erased_steps (opening) WHERE opening NOT NULL")
    db.execute("CREATE TABLE erased_traces (session INTEGER PRIMARY KEY, hash TEXT)")
    # Every file is read once more, for what the readers used to pass over.
    db.execute("UPDATE sources SET stamp = NULL")


def _sent(db: Database) -> None:
    # The requests of `fit`, by session and number. `store/sent.py` explains the columns.
    db.execute("""
        CREATE TABLE sent (
            key INTEGER PRIMARY KEY, kept INTEGER, since_step INTEGER, since_event INTEGER,
            step INTEGER, event INTEGER, body BLOB
        )""")


def _projects(db: Database) -> None:
    # `project` was the folder that a session ran in, and is now its repository.
    from memcli.system.projects import project_of

    for column in ("folder", "remote"):
        db.table("sessions").add_column(column, str).create_index([column])
    db.execute("UPDATE sessions SET folder = project")
    folders = db.execute("SELECT DISTINCT folder FROM sessions WHERE folder NOT NULL").fetchall()
    for (folder,) in folders:
        db.execute("UPDATE sessions SET project = ? WHERE folder = ?", (project_of(folder), folder))
    # A cache of what is worked out from sessions. `store/derived.py` says when a row is current.
    db.execute("""
        CREATE TABLE derived (
            session INTEGER, name TEXT, revision INTEGER, code INTEGER, json TEXT,
            PRIMARY KEY (session, name)
        )""")


MIGRATIONS: list[Callable[[Database], None]] = [_log, _search, _erasing, _facts, _sent, _projects]
