"""Pydantic AI's saved messages, as the package writes them today and as it once did."""

import base64
import subprocess
import sys
from decimal import Decimal

import pytest

from memcli.log.events import steps_in
from tests.traces.facts import requests, story, totals
from tests.traces.helpers import SAMPLES, calls, outline, read


@pytest.fixture
def ai():
    return pytest.importorskip("pydantic_ai.messages")


def saved(ai, *messages):
    trace = read(ai.ModelMessagesTypeAdapter.dump_json(list(messages)), strict=True)
    assert (trace.format, trace.unknown) == ("pydantic_ai", {})
    return trace.runs[0]


def test_each_response_is_a_request():
    (run,) = read(SAMPLES["pydantic_ai"].read_bytes()).runs
    assert story(run) == "system task request call call request message"
    assert (totals(run), run.model) == ((2, 300, 100, 38), "scripted")


def test_the_reader_needs_no_package():
    code = (
        "import sys, pathlib; sys.modules['pydantic_ai'] = None; import memcli.traces as t;"
        "print(t.read_trace(pathlib.Path(sys.argv[1])).format)"
    )
    command = [sys.executable, "-c", code, SAMPLES["pydantic_ai"]]
    assert subprocess.check_output(command, text=True) == "pydantic_ai\n"


@pytest.mark.parametrize(
    ("outcome", "state"),
    [
        ("success", "completed"),
        ("failed", "failed"),
        ("denied", "rejected"),
        ("interrupted", "canceled"),
    ],
)
def test_an_outcome_is_its_calls_state(ai, outcome, state):
    asked = ai.ModelResponse([ai.ToolCallPart("find", {"q": "x"}, "c1")])
    given = ai.ToolReturnPart("find", {"kind": "binary"}, "c1", outcome=outcome)
    (call,) = steps_in(saved(ai, asked, ai.ModelRequest([given])).entries)
    assert (call.state, call.result) == (state, '{"kind": "binary"}')


def test_an_image_is_no_text_and_keeps_its_bytes(ai):
    data = b"\xfb\xff\xfe"
    content = ["See", ai.CachePoint(), ai.BinaryContent(data, media_type="image/png")]
    (task,) = saved(ai, ai.ModelRequest([ai.UserPromptPart(content)])).entries
    assert task.text == "See"
    assert base64.b64decode(task.extra["images"][0]["data"], validate=True) == data


def test_a_compaction_and_a_cost_are_read_and_a_providers_search_is_no_call(ai):
    parts = [ai.CompactionPart("So far."), ai.NativeToolCallPart("web_search"), ai.TextPart("Ok")]
    usage = ai.RequestUsage(input_tokens=9, output_tokens=2, cost=Decimal("0.25"))
    run = saved(ai, ai.ModelResponse(parts, usage=usage))
    assert outline(run.entries) == [("compaction", "So far."), ("message", "Ok")]
    assert requests(run)[0].cost == 0.25


def test_older_retries_and_counts_are_read():
    call = {"part_kind": "tool-call", "tool_name": "find", "args": "{}", "tool_call_id": None}
    retry = {"part_kind": "retry-prompt", "content": "Try again."}
    usage = {"request_tokens": 50, "response_tokens": 5, "details": {"cached_tokens": 20}}
    messages = [
        {"kind": "response", "parts": [call], "usage": usage},
        {"kind": "request", "parts": [retry | {"tool_name": "find"}, retry, {"part_kind": "new"}]},
    ]
    trace = read(messages)
    (run,) = trace.runs
    assert [(each.state, each.error) for each in calls(messages)] == [("failed", "Try again.")]
    assert (run.entries[-1].speaker, totals(run)) == ("harness", (1, 50, 20, 5))
    assert trace.unknown == {"new part": 1}
