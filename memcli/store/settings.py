"""The `settings` table, which holds small values that belong to no log. These are all its keys.

Keys are stored data, so none may be renamed. Those of the whole database and of a file are the
constants and functions below. A session's own are `ID NAME`, and go when the session is erased:

| NAME | Value |
| --- | --- |
| `masked` | `yes`, if secrets are masked before they are stored |
| `replaced` | A hash of each step that an edit of its file replaced |
| `note NUMBER` | The newest step of the conversation in which that note was added |
| `cut` | Where `fit` last shortened the conversation |
| `dropped media` | Which images and files `fit` has left out for good |
| `checkpoints` | Where policies last compacted. It is a cache |
| `langchain thread`, `pydantic-ai conversation` | Which of an adapter's threads it holds |
"""

from __future__ import annotations

import sqlite3

from memcli.store.codec import bindable

CURRENT_SESSION = "session"
"""The name of the session that the user chose."""
WATCHED = "watched"
"""The agents' folders that commands keep reading, as JSON: see `session/watch.py`."""
DUPLICATES_JOINED = "twins joined"
"""Set once `upgrade.join_duplicates` has looked through this database."""
SWEEP = "sweep"
"""The time of the last sweep for age limits, and the seconds until the next, as JSON."""
WIPE = "wipe"
"""Set when a history limit has erased steps, until a sweep begins to wipe the file's pages."""
WIPE_POSITION = "wipe place"
"""How far that wipe has come, as JSON."""

SCRUB = "scrub "
"""The start of the next three, each set while that part of the files may hold erased text."""
SCRUB_INDEX, SCRUB_PAGES, SCRUB_LOG = f"{SCRUB}index", f"{SCRUB}pages", f"{SCRUB}log"
ERASE = "erase "
"""With a session's id: the ranges of its steps that are yet to be erased, as JSON."""
COPY = "copy "
"""With a file's path: which imported file it is a copy of, and as of what stamp."""
MASKED_FILE = "masked "
"""With an imported file's id: how far the masking of its sessions has come."""
SUMMARY = "summary "
"""With a client's ids: a summary that waits for the hook. See `session/summaries.py`."""

MASKED, REPLACED, CUT, CHECKPOINTS = "masked", "replaced", "cut", "checkpoints"
DROPPED_MEDIA = "dropped media"


def bookmark_key(file_id: int | None) -> str:
    """Return the key of the place from which an imported file can be read on."""
    return f"bookmark {file_id}"


def copy_key(path: str) -> str:
    return f"{COPY}{bindable(path)}"


def project_notes_key(project: str) -> str:
    """Return the key of a project's pinned notes. See `session/project_notes.py`."""
    return f"project notes {bindable(project)}"


def session_key(session_id: int, name: str) -> str:
    """Return the key of one of a session's own settings."""
    return f"{session_id} {name}"


def get(sql: sqlite3.Connection, key: str) -> str | None:
    row = sql.execute("SELECT value FROM settings WHERE name = ?", (key,)).fetchone()
    return str(row[0]) if row else None


def starting_with(sql: sqlite3.Connection, start: str) -> dict[str, str]:
    """Return the settings whose keys start with this text, in the order of their keys."""
    found = "SELECT * FROM settings WHERE name BETWEEN ?1 AND ?1 || char(0x10ffff) ORDER BY name"
    return dict(sql.execute(found, (start,)))


def put(sql: sqlite3.Connection, key: str, value: str | None) -> None:
    """Set a value. None deletes it."""
    if value is None:
        delete(sql, key)
    else:
        sql.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", (key, value))


def delete(sql: sqlite3.Connection, key: str, *, if_value: str | None = None) -> None:
    """Delete a setting, or with `if_value`, only if it still has that value."""
    sql.execute("DELETE FROM settings WHERE name = ? AND value = ifnull(?, value)", (key, if_value))


def delete_summaries(sql: sqlite3.Connection) -> None:
    sql.execute("DELETE FROM settings WHERE name GLOB ?", (f"{SUMMARY}*",))


def delete_of_session(sql: sqlite3.Connection, session_id: int) -> None:
    sql.execute("DELETE FROM settings WHERE name GLOB ?", (session_key(session_id, "*"),))
