"""What the first `VERSION` migrations make, as plain SQL. Later ones need no change here.

A new database starts from this, as loading sqlite-utils takes a quarter of a second.
"""

VERSION = 4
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
    readers INTEGER NOT NULL DEFAULT 0, behind INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX idx_sessions_source_run ON sessions (source, run);
CREATE INDEX idx_sessions_trace_id ON sessions (trace_id);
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
"""
