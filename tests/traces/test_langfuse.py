"""Langfuse traces, whose payloads differ with the framework. All of these are invented."""

import json

import pytest

from memcli.log.events import steps_in
from tests.traces.facts import requests, totals
from tests.traces.helpers import SAMPLES, calls, outline, read, values_of

USER = {"role": "user", "content": "Any rain?"}
ARGUMENTS = {"city": "Oslo"}
CHAT_CALL = {"id": "c1", "function": {"name": "weather", "arguments": json.dumps(ARGUMENTS)}}
CHAT = {"role": "assistant", "content": None, "tool_calls": [CHAT_CALL]}
ITEM = {"type": "function_call", "call_id": "c1", **CHAT_CALL["function"]}
USE = {"type": "tool_use", "id": "c1", "name": "weather", "input": ARGUMENTS}
SDK = {"toolCallId": "c1", "toolName": "weather", "input": ARGUMENTS}
SDK_RESULT = {"type": "tool-result", "toolCallId": "c1", "output": {"value": "Dry"}}
GENAI = {"type": "tool_call", "id": "c1", "name": "weather", "arguments": ARGUMENTS}
GEMINI = {"role": "model", "parts": [{"function_call": {"name": "weather", "args": ARGUMENTS}}]}
GEMINI_RESULT = {"function_response": {"name": "weather", "response": {"result": "Dry"}}}
HANDLER = {"role": "assistant", "content": "", "additional_kwargs": {"tool_calls": [CHAT_CALL]}}
SCHEMA = {"role": "tool", "content": {"type": "function", "function": {"name": "weather"}}}

# The first reply, and what the next prompt adds.
FRAMEWORKS = {
    "chat": (
        {"choices": [{"message": CHAT}]},
        [CHAT, {"role": "tool", "tool_call_id": "c1", "content": "Dry"}],
    ),
    "responses": (
        {"object": "response", "output": [ITEM]},
        [ITEM, {"type": "function_call_output", "call_id": "c1", "output": "Dry"}],
    ),
    "anthropic": (
        [USE],
        [
            {"role": "assistant", "content": [USE]},
            {"role": "user", "content": [{"type": "tool_result", "content": "Dry"}]},
        ],
    ),
    "ai sdk": (
        [SDK],
        [{"role": "assistant", "content": [SDK]}, {"role": "tool", "content": [SDK_RESULT]}],
    ),
    "genai": (
        [{"role": "assistant", "parts": [GENAI]}],
        [
            {"role": "assistant", "parts": [GENAI]},
            {"role": "user", "parts": [{"type": "tool_call_response", "result": "Dry"}]},
        ],
    ),
    "gemini": ({"content": GEMINI}, [GEMINI, {"role": "user", "parts": [GEMINI_RESULT]}]),
    "langchain": (HANDLER, [HANDLER, {"role": "weather", "content": "Dry"}, SCHEMA]),
}


def observation(second, kind, name="chat", **fields):
    start = f"2026-01-05T10:00:{second:02}Z"
    own = {"id": f"o{second}", "traceId": "t", "type": kind, "name": name, "startTime": start}
    return own | {"level": "DEFAULT"} | fields


def generations(framework):
    reply, added = FRAMEWORKS[framework]
    return [
        observation(1, "GENERATION", input=json.dumps([USER]), output=json.dumps(reply)),
        observation(5, "GENERATION", input={"messages": [USER, *added]}, output="None today."),
    ]


@pytest.mark.parametrize("kind", ["TOOL", "SPAN", None])
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_call_is_there_once_however_it_was_recorded(framework, kind):
    ran = [observation(2, kind, "weather", input=ARGUMENTS, output="Dry")] if kind else []
    trace = read([*generations(framework), *ran, observation(3, "SPAN", "tidy")], strict=True)
    task, call, answer = steps_in(trace.runs[0].entries)
    assert (task.text, answer.text, trace.unknown) == ("Any rain?", "None today.", {})
    assert (call.tool_name, call.tool_args, call.result) == ("weather", ARGUMENTS, "Dry")


def test_a_node_with_its_tools_name_is_no_second_call():
    message = {"type": "tool", "tool_call_id": "c1", "content": "No city", "status": "error"}
    message["name"] = "weather"
    inner = observation(3, "SPAN", "StructuredTool", parentObservationId="o2", output=message)
    (call,) = calls([*generations("langchain"), observation(2, "SPAN", "weather"), inner])
    assert (call.call_id, call.state, call.error) == ("c1", "failed", "No city")


@pytest.mark.parametrize("wrapped", [{"args": [], "kwargs": ARGUMENTS}, {"input": ARGUMENTS}])
def test_arguments_and_results_are_unwrapped(wrapped):
    output = {"content": [{"type": "text", "text": "No city"}], "isError": True}
    (call,) = calls([observation(1, "TOOL", input=wrapped, output=output)])
    assert (call.tool_args, call.state, call.error) == (ARGUMENTS, "failed", "No city")


def test_a_prompt_without_a_role_is_no_task():
    (run,) = read([observation(1, "GENERATION", input={"content": "role"}, output="Hi")]).runs
    assert outline(run.entries) == [("message", "Hi")]


def test_the_download_the_api_and_an_export_agree():
    (document,) = values_of("langfuse")
    trace, whole = document["trace"], document["observations"]
    hollow = trace | {"observations": [each | {"input": None, "output": None} for each in whole]}
    (run,) = read(SAMPLES["langfuse"].read_bytes()).runs
    assert (run.title, run.model, totals(run)) == ("builder", "scripted", (2, 300, 100, 38))
    assert [request.cost for request in requests(run)] == [0.003, 0.002]
    layouts = ([document | {"trace": hollow}], [trace | {"observations": whole}], [{"data": whole}])
    for layout in (*layouts, [whole], whole):
        assert read(layout, strict=True).runs[0].entries == run.entries


@pytest.mark.parametrize(
    "usage",
    [
        {"input": 40, "input_cache_read": 60, "output": 3, "output_reasoning": 7, "total": 110},
        {"input": 40, "cache_read_input_tokens": 60, "output": 10},
        {"input": 100, "input_cached_tokens": 60, "output": 10, "total": 110},
        {"input": 100, "prompt_details.cache_read": 60, "output": 10, "total": 170},
    ],
)
def test_cached_tokens_are_in_the_input_once(usage):
    (run,) = read([observation(1, "GENERATION", output="Hi", usageDetails=usage)]).runs
    assert totals(run) == (1, 100, 60, 10)


def test_plain_text_is_a_task_and_an_answer_and_an_embedding_neither():
    counted = {"usage": {"input": 4, "output": 1, "unit": "TOKENS"}, "input": "Hi"}
    asked = observation(2, "GENERATION", output='{"mood": "good"}', **counted)
    (run,) = read([observation(1, "EMBEDDING", **counted), asked]).runs
    assert outline(run.entries) == [("task", "Hi"), ("message", '{"mood": "good"}')]
    assert totals(run) == (1, 4, 0, 1)
