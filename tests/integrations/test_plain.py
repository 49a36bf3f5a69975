import asyncio
import runpy

import pytest

from memcli import Memory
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
        ({"a": 6, "b": 3, "why": "{1j}"}, "completed", "2.0"),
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


def test_the_example_shows_each_kind_of_pruning(capsys):
    runpy.run_path(str(ROOT / "docs" / "examples" / "plain_loop.py"))
    shown = capsys.readouterr().out
    assert shown.count("reading reports/web12.txt") == 1
    assert all(row in shown for row in ("W..........WWW", "WWW........WWW", "WccccccWWWWWWW"))
