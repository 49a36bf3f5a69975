"""What a live writer notices of upkeep on a database of 200 MB, against a `VACUUM` of that file."""

from __future__ import annotations

import shutil
import sqlite3
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from benchmarks.harness import Result, beside_a_writer
from benchmarks.importing import import_folder, write_session

DATABASE_BYTES, LARGE_FILE, USUAL_FILE = 200_000_000, 120_000_000, 10_000_000


def fill(folder: Path, database: Path) -> None:
    """One very large session, named `large`, and as many others as the size takes."""
    name, size, seed = "large", LARGE_FILE, 0
    while not database.exists() or database.stat().st_size < DATABASE_BYTES:
        (traces := folder / name).mkdir()
        write_session(traces / f"{name}.jsonl", seed, size)
        import_folder(traces, database)
        shutil.rmtree(traces)
        name, size, seed = f"usual-{seed}", USUAL_FILE, seed + 1


def vacuum_seconds(database: Path) -> float:
    with closing(sqlite3.connect(database)) as sql:
        start = time.monotonic()
        sql.execute("VACUUM")
        return time.monotonic() - start


def run(folder: Path) -> Iterator[Result]:
    database, trace = folder / "memory.db", folder / "new.jsonl"
    fill(folder, database)
    write_session(trace, 1000, 3 * USUAL_FILE)
    vacuum = sorted(vacuum_seconds(database) for _ in range(3))[1]
    for name, *arguments in [
        ("a first search", "search", "load", "--all"),
        ("`import`", "import", str(trace)),
        ("`doctor --repair`", "doctor", "--repair"),
        ("`forget` of a step", "forget", "TR-5", "--session", "large", "--yes"),
        ("`forget` of a 120 MB trace", "forget", "--session", "large", "--yes"),
    ]:
        command = [sys.executable, "-m", "memcli", *arguments, "--db", str(database)]
        start = time.monotonic()
        longest, _ = beside_a_writer(command, database)
        took = f"the command took {time.monotonic() - start:.0f} s"
        detail = f"{longest * 1000:.0f} ms against {vacuum * 1000:.0f} ms; {took}"
        yield Result(
            f"A writer's longest wait beside {name} / `VACUUM`", longest / vacuum, 0.2, detail
        )
