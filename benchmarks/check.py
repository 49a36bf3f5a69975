"""`Memory.check` in a session of 100,000 calls, against one of 1,000."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import Result, compare
from memcli import ActionStep, Memory

LARGE, SMALL = 100_000, 1_000
OPERATIONS, ROUNDS = 10, 41


def call(number: int) -> ActionStep:
    """Reads of ever new files, of ever new lines of one file, and writes."""
    kinds = [
        ("read_file", {"path": f"src/{number}.py"}),
        ("bash", {"command": f"sed -n '{number},{number + 40}p' big.py"}),
        ("write_file", {"path": f"out/{number}.txt", "content": "done"}),
    ]
    tool, args = kinds[number % len(kinds)]
    return ActionStep(tool, dict(args), observation="line\n" * 40)


def check_and_add(memory: Memory) -> None:
    """As in an agent's loop, so that each check has a new step to take in."""
    for step in map(call, range(OPERATIONS)):
        memory.check(step.tool_name, step.tool_args)
        memory.add(step)


def check(memory: Memory) -> None:
    for step in map(call, range(OPERATIONS)):
        memory.check(step.tool_name, step.tool_args)


def run(folder: Path) -> Iterator[Result]:
    with Memory(folder / "many.db") as large, Memory(folder / "few.db") as small:
        large.add_all(map(call, range(LARGE)))
        small.add_all(map(call, range(SMALL)))
    with Memory(folder / "many.db") as large, Memory(folder / "few.db") as small:
        for name, work in (("Check", check), ("Check and append", check_and_add)):
            yield compare(
                f"{name} at {LARGE:,} calls / at {SMALL:,}",
                partial(work, large),
                partial(work, small),
                target=1.25,
                rounds=ROUNDS,
                operations=OPERATIONS,
            )
