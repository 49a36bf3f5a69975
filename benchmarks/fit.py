"""`fit` in an agent's loop: against LangChain, and against a shorter history."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.context import BUDGET, SHORT, TASK, Turn, call, mean_seconds, result, with_langchain
from benchmarks.harness import Result
from memcli import ActionStep, Memory

LONG = 4 * SHORT


def with_fit(memory: Memory, calls: int) -> Turn:
    messages: list[dict[str, Any]] = [{"role": "user", "content": TASK}]

    def add(step: ActionStep) -> None:
        id, function = f"call_{len(messages)}", {"name": step.tool_name, "arguments": step.text}
        asked = [{"id": id, "type": "function", "function": function}]
        messages.append({"role": "assistant", "content": step.thought, "tool_calls": asked})
        messages.append({"role": "tool", "tool_call_id": id, "content": step.result})

    def turn(step: ActionStep) -> object:
        add(step)
        return memory.fit(messages, BUDGET)

    for number in range(calls - 1):
        add(call(number))
    turn(call(calls - 1))
    return turn


def run(folder: Path) -> Iterator[Result]:
    with Memory(folder / "short.db") as first, Memory(folder / "long.db") as second:
        short, long, langchain = mean_seconds(
            (with_fit(first, SHORT), SHORT),
            (with_fit(second, LONG), LONG),
            (with_langchain(SHORT), SHORT),
        )
    yield result(f"`fit` at {SHORT} calls / `trim_messages`", short, langchain, 1 / 20)
    yield result(f"`fit` at {LONG:,} calls / at {SHORT}", long, short, LONG // SHORT)
