"""`memcli memory`, against the least that Typer, sqlite-utils and Rich need for the same table."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import sqlite_utils

from benchmarks.harness import Result, compare, launch
from memcli import DelegationStep, Memory

MINIMAL_APP = """
import sqlite_utils
import typer
from rich.console import Console
from rich.table import Table

def main(path: str):
    table = Table("id", "peer", "status", "request", "age")
    for row in sqlite_utils.Database(path)["tasks"].rows:
        table.add_row(*row.values())
    Console().print(table)

typer.run(main)
"""
ROWS = [
    {"id": f"task-{n}", "peer": "weather", "status": "working", "request": "In Oslo?", "age": "1s"}
    for n in range(50)
]


def run(folder: Path) -> Iterator[Result]:
    ours, theirs, app = folder / "ours.db", folder / "minimal.db", folder / "minimal.py"
    with Memory(ours) as memory:
        memory.add_all(
            DelegationStep(row["request"], row["peer"], row["id"], state="working") for row in ROWS
        )
    minimal = sqlite_utils.Database(theirs)
    minimal.table("tasks").insert_all(ROWS)
    minimal.close()
    app.write_text(MINIMAL_APP)
    yield compare(
        "`memcli memory` / a minimal Typer app",
        partial(
            launch,
            folder,
            b"task-49",
            "-m",
            "memcli",
            "memory",
            "--db",
            ours,
            "--session",
            "default",
        ),
        partial(launch, folder, b"task-49", app, theirs),
        target=1.2,
        rounds=15,
    )
