import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memcli import ActionStep, Memory, TaskStep
from memcli.integrations.tools import NAMES, MemoryTools

BUDGET = 2400
LOG = "".join(f"request {n} went to shard_{n % 7}\n" for n in range(300))


@pytest.fixture
def memory():
    with Memory(":memory:") as memory:
        memory.add(TaskStep("Find the slow shard"))
        memory.add(ActionStep("read_file", {"path": "a.txt"}, observation=LOG))
        yield memory


@given(st.text(min_size=1, max_size=600))
def test_the_pages_add_up_to_the_original(text):
    with Memory(":memory:") as memory:
        memory.add(ActionStep("read", observation=text))
        tools, pages = MemoryTools(memory, budget=200), []
        while not (page := tools.get_tool_result("TR-1", len(pages) + 1)).startswith("Error"):
            pages.append(page.partition("\n")[2])
        assert "".join(pages) == text


def test_what_was_retrieved_is_not_compressed_straight_back(memory):
    tools = MemoryTools(memory, BUDGET)
    assert tools.call("compress_tool_results", '{"tool_ids": ["TR-1"]}') == "Compressed TR-1."
    page = tools.call("get_tool_result", {"tool_id": "TR-1", "page": 2})
    memory.add(ActionStep("get_tool_result", {"tool_id": "TR-1", "page": 2}, observation=page))
    memory.add(ActionStep("run", {"command": "date"}, observation="Monday"))
    assert page in [message["content"] for message in memory.context(BUDGET).to_messages()]


def test_searching_and_checking_hand_back_content(memory):
    tools = MemoryTools(memory, BUDGET)
    assert "TR-1" in tools.search_memory("shard_3")
    answer = tools.check_call("read_file", {"path": "a.txt"})
    assert answer.startswith("Fresh")
    assert "request 1 went to shard_1" in answer
    assert tools.check_call("read_file", {"path": "b.log"}) == "You have not made this call."


def test_an_agent_cannot_pin_its_own_context_full(memory):
    tools = MemoryTools(memory, BUDGET)
    answers = [tools.note(f"Fact {n}: " + "word " * 100, pin=True) for n in range(40)]
    assert "no room" not in answers[0]
    assert "no room" in answers[-1]
    assert "Fact 0" in json.dumps(memory.context(BUDGET).to_messages())


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("get_tool_result", {"tool_id": "TR-9"}),
        ("get_tool_result", {"tool_id": "TR-1", "page": "last"}),
        ("get_tool_result", '{"tool_id": '),
        ("compress_tool_results", {"tool_ids": []}),
        ("functions", {}),
    ],
)
def test_a_models_mistake_is_answered(memory, name, arguments):
    assert MemoryTools(memory).call(name, arguments).startswith("Error: ")


def test_schemas_describe_every_tool(memory):
    schemas = MemoryTools(memory).schemas("anthropic")
    assert tuple(schema["name"] for schema in schemas) == NAMES
    assert schemas[0]["input_schema"]["required"] == ["tool_id"]
    first = MemoryTools(memory).schemas()[0]["function"]
    assert first["parameters"] == schemas[0]["input_schema"]
