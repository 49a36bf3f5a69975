"""`memcli memory`, against the least that Typer, sqlite-utils and Rich need for the same table."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import sqlite_utils

from benchmarks.harness import Result, compare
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


def launch(folder: Path, *arguments: object) -> None:
    # Both sides get compiled bytecode, as an installed program has.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    env |= {"PYTHONPYCACHEPREFIX": str(folder / "bytecode"), "COLUMNS": "80"}
    command = [sys.executable, *map(str, arguments)]
    shown = subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE).stdout
    if b"task-49" not in shown:
        raise SystemExit(f"{command} did not print the table.")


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
        partial(launch, folder, "-m", "memcli", "memory", "--db", ours, "--session", "default"),
        partial(launch, folder, app, theirs),
        target=1.2,
        rounds=15,
    )
