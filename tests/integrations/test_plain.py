import asyncio
import contextvars
import runpy
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from threading import Barrier

import pytest

from memcli import ActionStep, Memory
from memcli.integrations.plain import record_tool
from tests.paths import ROOT


@pytest.fixture
def memory():
    with Memory(":memory:") as memory:
        yield memory


def test_calls_results_and_exceptions_are_recorded(memory):
    @record_tool(memory)
    def divide(a, b=1, **notes):
        assert memory.history()[-1].state == "working"
        return a / b

    assert divide(6, b=3, why={1j}) == 2
    with pytest.raises(ZeroDivisionError):
        divide(1, 0)
    assert [(step.tool_args, step.state, step.result) for step in memory.history()] == [
        ({"a": 6, "b": 3, "why": ["1j"]}, "completed", "2.0"),
        ({"a": 1, "b": 0}, "failed", "ZeroDivisionError: division by zero"),
    ]


def test_an_async_tool_is_recorded(memory):
    @record_tool(memory, name="fetch")
    async def get(url):
        return {"status": 200}

    assert asyncio.run(get("a")) == {"status": 200}
    assert (memory.get(1).tool_name, memory.get(1).result) == ("fetch", '{"status": 200}')


@pytest.mark.parametrize(("content", "real_reads"), [("text", 2), ({"a": [1]}, 2), ((1, 2), 3)])
def test_only_a_fresh_repeat_is_answered_from_memory(memory, content, real_reads):
    reads = []

    @record_tool(memory, reuse=True)
    def read_file(path):
        reads.append(path)
        return content

    @record_tool(memory)
    def write_file(path, content):
        pass

    assert read_file("a.txt") == read_file("a.txt") == content
    write_file("a.txt", "new")
    read_file("a.txt")
    assert (len(reads), memory.action_count) == (real_reads, 4)


def asked_for(memory, tool, args, call_id="c1", batch=None):
    return memory.add(ActionStep(tool, args, call_id=call_id, batch=batch))


@pytest.mark.parametrize(
    ("tool", "sent", "call_id", "given", "steps"),
    [
        ("grep", {"word": "a"}, "c1", {"word": "a"}, 1),
        ("grep", {"word": "a"}, "c1", {"word": "a", "limit": 5}, 1),
        ("grep", {"word": "a", "limit": 5}, "c1", {"word": "a"}, 1),
        ("grep", {"word": "a", "limit": 6}, "c1", {"word": "a"}, 2),
        ("grep", {"word": "a"}, "c1", {"word": "a", "limit": 6}, 2),
        ("grep", {"word": "b"}, "c1", {"word": "a"}, 2),
        ("grep", {"word": "a"}, None, {"word": "a"}, 2),
        ("find", {"word": "a"}, "c1", {"word": "a"}, 2),
    ],
)
def test_only_the_same_call_completes_a_stored_one(memory, tool, sent, call_id, given, steps):
    @record_tool(memory)
    def grep(word, limit=5):
        return "found"

    asked_for(memory, tool, sent, call_id)
    grep(**given)
    assert [step.result for step in memory.history()] == [""] * (steps - 1) + ["found"]


def test_parallel_runs_each_take_their_own_step(memory):
    together = Barrier(4, timeout=20)

    @record_tool(memory)
    def roll():
        return f"rolled {together.wait()}"

    for number in range(3):
        asked_for(memory, "roll", {}, f"c{number}", "b1")
    with ThreadPoolExecutor(4) as pool:
        results = [run.result() for run in [pool.submit(roll) for _ in range(4)]]
    assert sorted(step.result for step in memory.history()) == sorted(results)
    assert [step.call_id for step in memory.history()] == ["c0", "c1", "c2", None]


def test_the_latest_replys_calls_end_in_their_order(memory):
    cards = ["ace"]

    @record_tool(memory)
    def draw():
        return cards.pop()

    for call_id, batch in [("abandoned", None), ("c1", "b1"), ("c2", "b1")]:
        asked_for(memory, "draw", {}, call_id, batch)
    draw()
    with pytest.raises(IndexError):
        draw()
    assert [step.state for step in memory.history()] == ["working", "completed", "failed"]


@pytest.mark.parametrize("stored_first", [True, False])
def test_reuse_does_not_stretch_a_time_to_live(stored_first):
    now, runs = [datetime(2030, 1, 1, tzinfo=UTC)], []
    with Memory(":memory:", clock=lambda: now[0]) as memory:
        memory.declare("price", read_only=True, ttl=timedelta(seconds=25))

        @record_tool(memory, reuse=True)
        def price(item, currency="EUR"):
            runs.append(item)
            return len(runs)

        for number, expected in enumerate([1, 1, 1, 2]):
            if stored_first:
                asked_for(memory, "price", {"item": "tea"}, f"c{number}")
            assert price("tea", "EUR") == expected
            now[0] += timedelta(seconds=10)
        assert [step.result for step in memory.history()] == ["1", "1", "1", "2"]


def test_the_example_shows_each_kind_of_pruning(capsys):
    runpy.run_path(str(ROOT / "docs" / "examples" / "plain_loop.py"))
    shown = capsys.readouterr().out
    assert shown.count("reading reports/web12.txt") == 1
    assert all(row in shown for row in ("W..........WWW", "WWW........WWW", "WccccccWWWWWWW"))


def test_a_result_never_goes_to_another_users_equal_call(db):
    with Memory(db) as memory:
        users = {name: contextvars.Context() for name in ("Ann", "Bob")}
        for name, user in users.items():
            call = {"id": name, "function": {"name": "balance", "arguments": "{}"}}
            user.run(memory.fit, [{"role": "user", "content": f"I am {name}. What do I have?"}])
            user.run(memory.record_reply, {"role": "assistant", "tool_calls": [call]})
        users["Ann"].run(record_tool(memory, name="balance")(lambda: "Ann has 42 euros"))
        results = {step.call_id: step.result for step in memory.steps(ActionStep)}
        assert results == {"Ann": "Ann has 42 euros", "Bob": ""}
