"""`fit` in an agent's loop, and on a `Memory` that was just opened: its time and its size."""

from __future__ import annotations

import gc
import json
import tracemalloc
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.context import BUDGET, SHORT, TASK, Turn, call, mean_seconds, result, with_langchain
from benchmarks.harness import Result, compare
from memcli import ActionStep, Memory

LONG, REOPENED = 4 * SHORT, 260
Messages = list[dict[str, Any]]


def add(messages: Messages, step: ActionStep) -> None:
    id, function = f"call_{len(messages)}", {"name": step.tool_name, "arguments": step.text}
    asked = [{"id": id, "type": "function", "function": function}]
    messages.append({"role": "assistant", "content": step.thought, "tool_calls": asked})
    messages.append({"role": "tool", "tool_call_id": id, "content": step.result})


def conversation(calls: int) -> Messages:
    messages: Messages = [{"role": "user", "content": TASK}]
    for number in range(calls):
        add(messages, call(number))
    return messages


def with_fit(memory: Memory, calls: int) -> Turn:
    messages = conversation(calls - 1)

    def turn(step: ActionStep) -> object:
        add(messages, step)
        return memory.fit(messages, BUDGET)

    turn(call(calls - 1))
    return turn


def reopening(folder: Path) -> Result:
    messages = conversation(REOPENED)

    def fit(path: Path | str) -> None:
        with Memory(path) as memory:
            memory.fit(messages, BUDGET)

    fit(folder / "reopened.db")
    return compare(
        f"Open a `Memory` and fit {REOPENED} calls / the same with nothing stored",
        lambda: fit(folder / "reopened.db"),
        lambda: fit(":memory:"),
        target=1 / 3,
        rounds=7,
    )


def held(name: str, path: Path, requests: range) -> Result:
    """What a `Memory` holds after these requests, each with so many calls."""
    messages = conversation(requests[-1])
    tracemalloc.start()
    with Memory(path) as memory:
        for calls in requests:
            memory.fit(messages[: 1 + 2 * calls], BUDGET)
        gc.collect()
        size, own = tracemalloc.get_traced_memory()[0], len(json.dumps(messages))
    tracemalloc.stop()
    return Result(name, size / own, 10, f"{size / 1e6:.3g} MB against {own / 1e6:.3g} MB")


def run(folder: Path) -> Iterator[Result]:
    with Memory(folder / "short.db") as first, Memory(folder / "long.db") as second:
        short, long, langchain = mean_seconds(
            (with_fit(first, SHORT), SHORT),
            (with_fit(second, LONG), LONG),
            (with_langchain(SHORT), SHORT),
        )
    yield result(f"`fit` at {SHORT} calls / `trim_messages`", short, langchain, 0.06).held_to(0.08)
    yield result(f"`fit` at {LONG:,} calls / at {SHORT}", long, short, LONG // SHORT)
    yield reopening(folder)
    path = folder / "held.db"
    name = f"A `Memory` that fitted {REOPENED} calls / their JSON"
    yield held(name, path, range(REOPENED + 1)).held_to(45)
    yield held("The same, opened again / their JSON", path, range(REOPENED, REOPENED + 1))
