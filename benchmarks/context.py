"""Adding a call and asking for the context: against LangChain, and against a shorter history."""

from __future__ import annotations

import json
import random
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage, trim_messages

from benchmarks.harness import Result, compare, launch
from memcli import ActionStep, Memory, TaskStep
from memcli.text.tokens import TokenCounter

BUDGET, SHORT, LONG = 16_000, 500, 5_000
# Most turns only append and a few compact, so the figure is a mean over many of both.
ROUNDS, TURNS = 6, 20
TASK = "Move the billing service to the new client."
NOUNS = ("invoice", "ledger", "account", "refund", "payment", "customer", "quota", "receipt")
count = TokenCounter()


def call(number: int) -> ActionStep:
    """An invented read, search or test run, of about 500 tokens on average."""
    draw = random.Random(number)

    def name() -> str:
        return f"{draw.choice(NOUNS)}_{draw.choice(NOUNS)}_{draw.randrange(number // 10 + 5)}"

    path = f"src/billing/{name()}.py"
    tool, args, line = draw.choice(
        (
            ("read_file", {"path": path}, "    {0} = client.{1}(timeout={2})"),
            ("grep", {"pattern": name()}, "src/billing/{0}.py:{2}: return {1}()"),
            ("run", {"command": f"pytest {path}"}, "tests/test_{0}.py::test_{1} PASSED [{2}%]"),
        )
    )
    lines = (line.format(name(), name(), at) for at in range(draw.randint(5, 50)))
    return ActionStep(tool, args, thought="Check this next.", observation="\n".join(lines))


def exact_tokens(messages: Sequence[BaseMessage]) -> int:
    calls = [each for message in messages for each in getattr(message, "tool_calls", ())]
    asked = sum(count(each["name"]) + count(json.dumps(each["args"])) for each in calls)
    return asked + sum(4 + count(message.text) for message in messages)


Turn = Callable[[ActionStep], object]


def with_memcli(memory: Memory, calls: int) -> Turn:
    def turn(step: ActionStep) -> object:
        memory.add(step)
        return memory.context(BUDGET).to_messages("openai")

    memory.add_all([TaskStep(TASK), *map(call, range(calls - 1))])
    turn(call(calls - 1))
    return turn


def with_langchain(calls: int) -> Turn:
    history: list[BaseMessage] = [HumanMessage(TASK)]

    def add(step: ActionStep) -> None:
        asked = {"id": f"call_{len(history)}", "name": step.tool_name, "args": step.tool_args}
        history.append(AIMessage(step.thought, tool_calls=[asked]))
        history.append(ToolMessage(step.result, tool_call_id=asked["id"]))

    def turn(step: ActionStep) -> object:
        add(step)
        return trim_messages(history, max_tokens=BUDGET, token_counter=exact_tokens, start_on="ai")

    for number in range(calls):
        add(call(number))
    return turn


def mean_seconds(*contenders: tuple[Turn, int]) -> list[float]:
    """Each one's mean CPU time for a turn, given its history's length. They take turns."""
    totals = [0.0] * len(contenders)
    for done in range(0, ROUNDS * TURNS, TURNS):
        for index, (turn, calls) in enumerate(contenders):
            steps = [call(calls + done + at) for at in range(TURNS)]
            start = time.process_time()
            for step in steps:
                turn(step)
            totals[index] += time.process_time() - start
    return [total / (ROUNDS * TURNS) for total in totals]


def result(name: str, ours: float, theirs: float, target: float) -> Result:
    return Result(name, ours / theirs, target, f"{ours * 1e3:.3g} ms against {theirs * 1e3:.3g} ms")


def run(folder: Path) -> Iterator[Result]:
    if not count.exact:
        raise SystemExit("This benchmark needs tiktoken's vocabulary. Set TIKTOKEN_CACHE_DIR.")
    with Memory(folder / "short.db") as first, Memory(folder / "long.db") as second:
        short, long, langchain = mean_seconds(
            (with_memcli(first, SHORT), SHORT),
            (with_memcli(second, LONG), LONG),
            (with_langchain(SHORT), SHORT),
        )
    name = f"Add and context at {SHORT} calls / `trim_messages`"
    yield result(name, short, langchain, 1 / 40).held_to(0.06)
    yield result(f"Add and context at {LONG:,} calls / at {SHORT}", long, short, 2)
    command = "-m", "memcli", "context", "--session", "default", "--db"
    yield compare(
        f"A new process's context at {LONG:,} calls / at {SHORT}",
        partial(launch, folder, b"Token Usage", *command, folder / "long.db"),
        partial(launch, folder, b"Token Usage", *command, folder / "short.db"),
        target=1.5,
        rounds=7,
    )
