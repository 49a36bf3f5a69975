"""Invented LangChain messages, each recorded by the adapter and read from a file."""

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, messages_to_dict

from memcli import Memory
from memcli.integrations.langchain import MemoryMiddleware
from tests.integrations.test_langchain import agent_of, run, scripted
from tests.traces.helpers import steps

TEXT = {"type": "text", "text": "A chart"}
IMAGE = {"type": "image", "base64": "aGk=", "mime_type": "image/png"}
VIDEO = {"type": "video", "base64": "aGk=", "mime_type": "video/mp4"}


def live(messages):
    memory = Memory(":memory:")
    run(agent_of(scripted("Seen."), MemoryMiddleware(memory), prompt=None), *messages)
    return memory.steps()[:-1]


def imported(messages):
    return steps(messages_to_dict(messages), strict=True)


@pytest.mark.parametrize("read", [live, imported])
@pytest.mark.parametrize(
    ("content", "status", "outcome"),
    [
        ("ok", "success", ("completed", "ok", None)),
        ("no disk", "error", ("failed", None, "no disk")),
        ([TEXT, IMAGE], "success", ("completed", "A chart", None)),
        ([VIDEO, TEXT], "success", ("completed", "A chart", None)),
        ([{"rows": 2}], "success", ("completed", '[{"rows": 2}]', None)),
    ],
)
def test_a_conversation_gives_the_same_steps(read, content, status, outcome):
    asking = AIMessage("", tool_calls=[{"name": "look", "args": {"n": 1}, "id": "c"}])
    answer = ToolMessage(content, tool_call_id="c", status=status)
    task, call = read([HumanMessage(["Compare", TEXT, IMAGE]), asking, answer])
    assert (task.text, call.tool_name, call.tool_args) == ("Compare\nA chart", "look", {"n": 1})
    assert (call.state, call.observation, call.error) == outcome


@pytest.mark.parametrize("read", [live, imported])
def test_a_malformed_call_keeps_what_the_model_wrote(read):
    broken = {"name": None, "args": "{oops", "id": "c", "error": None}
    (call,) = read([AIMessage("", invalid_tool_calls=[broken])])
    assert (call.tool_name, call.tool_args) == ("", {"input": "{oops"})
