"""Appending and listing in a session of 500,000 steps, against one of 1,000."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import Result, compare
from memcli import ActionStep, DelegationStep, Memory, Step

LARGE, SMALL = 500_000, 1_000
# Few enough that measuring adds only some 400 steps to the small session.
OPERATIONS, ROUNDS = 10, 41


def step(number: int) -> Step:
    if number % 10 == 0:
        return DelegationStep("Review the plan", peer="reviewer", task_id=f"task-{number}")
    return ActionStep("read_file", {"path": f"{number}.tf"}, observation="resource " * 20)


def fill(memory: Memory, steps: int) -> None:
    for start in range(0, steps, SMALL):
        memory.add_all(map(step, range(start, start + SMALL)))


def append(memory: Memory) -> None:
    for _ in range(OPERATIONS):
        memory.add(ActionStep("run", {"command": "make"}, observation="x" * 2048))


def list_tasks(memory: Memory) -> None:
    for _ in range(OPERATIONS):
        memory.rolling.tasks()


def run(folder: Path) -> Iterator[Result]:
    with Memory(folder / "large.db") as large, Memory(folder / "small.db") as small:
        fill(large, LARGE)
        fill(small, SMALL)
    # Opened afresh, so that neither starts with a warmer cache or a longer write-ahead log.
    with Memory(folder / "large.db") as large, Memory(folder / "small.db") as small:
        for name, work in (("List", list_tasks), ("Append", append)):
            yield compare(
                f"{name} at {LARGE:,} steps / at {SMALL:,}",
                partial(work, large),
                partial(work, small),
                target=1.25,
                rounds=ROUNDS,
                operations=OPERATIONS,
            )
