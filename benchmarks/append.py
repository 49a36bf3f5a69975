"""A synced 2 KB append, against the OpenAI Agents SDK's `SQLiteSession`."""

from __future__ import annotations

import asyncio
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from agents import SQLiteSession

from benchmarks.harness import Result, compare
from memcli import ActionStep, Memory

APPENDS = 100
OUTPUT = ('deploy: step "build" finished without errors\n' * 50)[:2048]


def require_synced(sql: sqlite3.Connection) -> None:
    settings = sql.execute("SELECT * FROM pragma_journal_mode, pragma_synchronous").fetchone()
    if settings != ("wal", 2):
        raise SystemExit(f"Both sides must use WAL with synchronous=FULL, but one has {settings}.")


def run(folder: Path) -> Iterator[Result]:
    with (
        Memory(folder / "ours.db") as memory,
        closing(SQLiteSession("bench", folder / "peer.db")) as peer,
        asyncio.Runner() as loop,
    ):

        def append() -> None:
            for _ in range(APPENDS):
                memory.add(ActionStep("run", {"command": "make"}, observation=OUTPUT))

        async def append_to_peer() -> None:
            for _ in range(APPENDS):
                await peer.add_items(
                    [{"type": "function_call_output", "call_id": "call_1", "output": OUTPUT}]
                )

        append()  # Fills the rolling memory, so that every measured append also prunes.
        with memory._log.db.reading as sql:
            require_synced(sql)
        require_synced(peer._get_connection())
        yield compare(
            "Synced 2 KB append / `SQLiteSession`",
            append,
            lambda: loop.run(append_to_peer()),
            target=0.75,
            rounds=31,
            operations=APPENDS,
        ).held_to(0.85)
