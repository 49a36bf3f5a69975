"""Invented Responses items, each recorded by a `MemorySession` and read from a file."""

import asyncio

import pytest

from memcli import ActionStep
from memcli.integrations.openai_agents import MemorySession
from memcli.traces.builder import RunBuilder
from memcli.traces.providers import read_item
from tests.traces.helpers import calls

RAISED = "An error occurred while running the tool. Please try again. Error: no disk"
EXITED = "Exit code: 2\nWall time: 1 seconds\nOutput:\nno rule"
IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}
TASK = {"role": "user", "content": "Go"}
MCP = {"type": "mcp_call", "id": "m", "name": "find", "arguments": "{}", "server_label": "s"}


def pair(kind, asked, **answered):
    call = {"type": f"{kind}_call", "call_id": "c", **asked}
    return [call, {"type": f"{kind}_call_output", "call_id": "c", **answered}]


def function(**answered):
    return pair("function", {"name": "run", "arguments": '{"n": 1}'}, **answered)


def session_of(items):
    session = MemorySession(":memory:")
    asyncio.run(session.add_items(items))
    return session


def live(items):
    session = session_of(items)
    assert asyncio.run(session.get_items()) == items
    return session.memory.steps(ActionStep)


def imported(items):
    return calls(items, format="openai_responses", strict=True)


both_ways = pytest.mark.parametrize("read", [live, imported])


@both_ways
@pytest.mark.parametrize(
    ("items", "outcome"),
    [
        (function(output="ok"), ("completed", "ok", None)),
        (function(output=RAISED), ("failed", None, RAISED)),
        (function(output="no disk", status="failed"), ("failed", None, "no disk")),
        (function(output="", status="failed"), ("failed", None, None)),
        (function(output=EXITED), ("failed", EXITED, "exit code 2")),
        (function(output=[{"type": "input_text", "text": "A"}, IMAGE]), ("completed", "A", None)),
        (function()[:1], ("working", None, None)),
        ([MCP | {"output": "found"}], ("completed", "found", None)),
        ([MCP | {"error": "down"}], ("failed", None, "down")),
    ],
)
def test_an_output_decides_the_state(read, items, outcome):
    (call,) = read(items)
    assert (call.state, call.observation, call.error) == outcome


@both_ways
@pytest.mark.parametrize(
    ("kind", "asked", "name", "arguments"),
    [
        ("function", {"name": "run", "arguments": '{"n": 1}'}, "run", {"n": 1}),
        ("custom_tool", {"name": "patch", "input": "{}"}, "patch", {"input": "{}"}),
        ("shell", {"action": {"commands": ["ls"]}}, "shell", {"commands": ["ls"]}),
        ("local_shell", {"action": {"command": ["ls"]}}, "local_shell", {"command": ["ls"]}),
        ("apply_patch", {"operation": {"path": "a"}}, "apply_patch", {"path": "a"}),
        ("computer", {"actions": [{"type": "wait"}]}, "computer", {"input": '[{"type": "wait"}]'}),
    ],
)
def test_each_kind_of_call_has_its_name_and_arguments(read, kind, asked, name, arguments):
    (call,) = read(pair(kind, asked, output="ok"))
    assert (call.tool_name, call.tool_args, call.result) == (name, arguments, "ok")


@pytest.mark.parametrize(
    "items", [function(output=EXITED), function(output=RAISED), [MCP | {"output": "found"}]]
)
def test_a_call_is_popped_as_it_was_added(items):
    session = session_of([TASK, *items])
    assert [asyncio.run(session.pop_item()) for _ in items] == items[::-1]
    assert session.memory.context().to_messages() == [TASK]


def test_a_run_is_built_without_a_file_and_keeps_what_it_could_not_place():
    run = RunBuilder()
    for item in [TASK, {"type": "hologram"}, function(output="ok")[1]]:
        read_item(run, item)
    assert [step.text for step in run.build().entries] == ["Go"]
    assert run.reading.unknown == {"hologram": 1}
    assert [stray.call_id for stray in run.reading.strays] == ["c"]
