"""`memcli compare` on a session of 1,000 calls, against only writing out its requests."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.context import TASK, call, count
from benchmarks.harness import Result, compare, launch
from memcli import ActionStep, Memory, TaskStep

CALLS, BUDGETS = 1_000, (8_000, 16_000, 32_000)
RELEASED = 74.6
"""The ratio of version 0.1.0, which compared only `trim`, `mask` and `adaptive`."""


def write_requests(steps: list[ActionStep]) -> None:
    """For each budget and call, the JSON of the newest steps that fit."""
    turns = [{"args": step.tool_args, "result": step.result} for step in steps]
    sizes = [count(step.result) for step in steps]
    for budget in BUDGETS:
        start = held = 0
        for end, size in enumerate(sizes, 1):
            held += size
            while held > budget:
                held -= sizes[start]
                start += 1
            json.dumps(turns[start:end])


def run(folder: Path) -> Iterator[Result]:
    steps, db = [call(number) for number in range(CALLS)], folder / "compare.db"
    with Memory(db) as memory:
        memory.add_all([TaskStep(TASK), *steps])
    yield compare(
        f"`compare` on {CALLS:,} calls / writing their requests as JSON",
        partial(launch, folder, b"Forced repeats", "-m", "memcli", "compare", "--db", db),
        partial(write_requests, steps),
        target=RELEASED / 4,
        rounds=3,
    ).held_to(60)
