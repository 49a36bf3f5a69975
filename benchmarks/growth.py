"""Each command on one session of 5,000 calls, against one of 500."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from benchmarks.context import NOUNS, call
from benchmarks.harness import Result, compare, launch
from memcli import ActionStep, MessageStep, TaskStep
from memcli.log.events import Request
from memcli.session.catalog import Catalog
from memcli.steps import CompactionStep

LARGE, SMALL = 5_000, 500
CALLS_PER_TASK, CALLS_PER_COMPACTION = 25, 200
COMMANDS = (
    "show",
    "log",
    "search timeout",
    "report --output -",
    "export",
    "usage",
    "usage --by tool",
    "compactions",
    "repeats",
    "repeats --budget 16k",
    "links TR-400",
    "statements",
    "brief",
    "memory",
    "task TR-400",
    "history",
    "context",
    "diff 100",
    "compare",
)


def fill(path: Path, calls: int) -> None:
    """An invented coding session, with requests, edits, the user's messages and compactions."""
    with closing(Catalog(path)) as catalog, (session := catalog.open("default")).atomic():
        for n in range(calls):
            noun, held = NOUNS[n % len(NOUNS)], n % CALLS_PER_COMPACTION
            if n and not held:
                session.add(CompactionStep(f"The {noun} code is being moved to the new client."))
            if n % CALLS_PER_TASK == 0:
                session.add(MessageStep(f"Part {n} of the {noun} code is ready to be moved."))
                session.add(TaskStep(f"Move part {n} now. Never rename {noun}_{n}.", "user"))
            session.add_request(Request("claude-sonnet-4-5", 9_000 + held * 550))
            edit = {"path": f"src/billing/{noun}_{n}.py", "content": f"import client_{n}"}
            session.add(call(n) if n % 10 else ActionStep("write_file", edit, observation="Done"))


def run(folder: Path) -> Iterator[Result]:
    for calls in (LARGE, SMALL):
        fill(folder / f"{calls}.db", calls)
    for command in COMMANDS:
        memcli = partial(launch, folder, b"", "-m", "memcli", *shlex.split(command), "--db")
        found = compare(
            f"`{command}` at {LARGE:,} calls / at {SMALL}",
            partial(memcli, folder / f"{LARGE}.db"),
            partial(memcli, folder / f"{SMALL}.db"),
            target=12,
            rounds=1 if command == "compare" else 3,  # It takes minutes.
        )
        yield found.held_to(18) if command == "compare" else found
