"""opencode's database, as the exports of its sessions.

It also holds credentials, so only the tables of sessions and messages are read. Nothing is written
to it, and opencode never has to wait.
"""

from __future__ import annotations

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from memcli.messages.fields import Json
from memcli.system.locations import sqlite_uri
from memcli.traces.format import Reading

_SESSIONS = """
    SELECT id, parent_id, title, directory, revert, time_created, {} FROM {}
    ORDER BY time_created, id
"""


def exports(path: Path, reading: Reading) -> Iterator[str]:
    """Each session as a line of JSON, the oldest first."""
    path = path.resolve()
    # With no write-ahead log, no one has it open, and a plain reader would leave one behind.
    is_closed, modified = not Path(f"{path}-wal").exists(), path.stat().st_mtime_ns
    uri = f"{sqlite_uri(path)}?{'immutable=1' if is_closed else 'mode=ro'}"
    try:
        with closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as sql:
            sql.execute("BEGIN")
            yield from (json.dumps(each) + "\n" for each in _sessions(sql, reading))
    except (sqlite3.Error, TypeError) as error:
        raise reading.refusal(f"the database cannot be read: {error}.") from None
    if is_closed and path.stat().st_mtime_ns != modified:
        raise reading.refusal("the database changed while it was read. Import it again.")


def _sessions(sql: sqlite3.Connection, reading: Reading) -> Iterator[Json]:
    tables = {name for (name,) in sql.execute("SELECT name FROM sqlite_master")}
    if "session_v2" in tables:
        rows = sql.execute(_SESSIONS.format("fork_session_id", "session_v2"))
        messages_of = partial(_messages, has_parts="session_part" in tables)
    elif {"session", "message", "part"} <= tables:
        rows = sql.execute(_SESSIONS.format("NULL", "session"))
        messages_of = partial(_messages_v1)
    else:
        raise reading.refusal(
            "this is a binary file, not a trace or opencode's database."
            " Open a memcli database with --db."
        )
    for line, (id, parent, title, folder, revert, created, fork) in enumerate(rows, 1):
        info = {"id": id, "parentID": parent, "title": title, "directory": folder, "fork": fork}
        try:
            info |= {"time": {"created": created}, "revert": json.loads(revert or "null")}
            yield {"name": id, "info": info, "messages": messages_of(sql, id)}
        except (TypeError, ValueError, RecursionError):
            reading.skip(line, f"session {id!r:.60} holds broken JSON")


def _messages(sql: sqlite3.Connection, session: str, *, has_parts: bool) -> list[Json]:
    rows = "SELECT id, type, data FROM session_message WHERE session_id = ? ORDER BY seq"
    parts = "SELECT message_id, data FROM session_part WHERE session_id = ? ORDER BY ordinal"
    unfinished = defaultdict(list)  # A reply's content is kept apart while it is being written.
    for message, data in sql.execute(parts, (session,)) if has_parts else ():
        unfinished[message].append(json.loads(data))
    return [
        json.loads(data)
        | {"id": id, "type": kind}
        | ({"content": unfinished[id]} if id in unfinished else {})
        for id, kind, data in sql.execute(rows, (session,))
    ]


def _messages_v1(sql: sqlite3.Connection, session: str) -> list[Json]:
    rows = "SELECT id, data FROM message WHERE session_id = ? ORDER BY time_created, id"
    parts = "SELECT id, data FROM part WHERE message_id = ? ORDER BY id"

    def select(query: str, owner: str) -> list[Json]:
        return [json.loads(data) | {"id": id} for id, data in sql.execute(query, (owner,))]

    return [{"info": info, "parts": select(parts, info["id"])} for info in select(rows, session)]
