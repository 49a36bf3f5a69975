"""Cursor's transcripts, and the stream that its command line prints."""

from datetime import UTC, datetime

import pytest

from memcli.log.events import Request
from tests.paths import CASES
from tests.traces.helpers import calls, outline, read, steps, values_of

INIT = {"type": "system", "subtype": "init", "apiKeySource": "login"}


def said(text, **more):
    return {"type": "assistant", "message": {"content": [{"type": "text", "text": text}]}, **more}


def ended(tool, args, result):
    call = {f"{tool}ToolCall": {"args": args, "result": result}}
    return {"type": "tool_call", "subtype": "completed", "call_id": "c", "tool_call": call}


def test_a_transcript_has_calls_and_no_results():
    found = [(call.thought, call.observation) for call in calls(values_of("cursor"))]
    assert found == [("Look first.", None), (None, None)]


def test_only_the_query_is_a_task():
    time = "<timestamp>Monday, Mar 2, 2026, 3:01 PM (UTC+5:30)</timestamp>"
    texts = [f"{time}\n<user_query>\nCount\n</user_query>", "<git_status>clean</git_status>"]
    found = steps([{"role": "user", "message": {"content": text}} for text in texts])
    assert outline(found) == [("message", time), ("task", "Count"), ("message", texts[1])]
    assert found[1].timestamp == datetime(2026, 3, 2, 9, 31, tzinfo=UTC)


def test_a_stream_is_not_taken_for_claude_codes():
    data = (CASES / "misread" / "cursor-stream.jsonl").read_bytes()
    (call,) = calls(data)
    assert (read(data).format, call.observation) == ("cursor_stream", "twelve")


def test_a_turns_usage_is_a_total_and_arguments_are_the_models_own():
    lines = values_of("cursor_stream")
    (total,) = [each for each in steps(lines) if isinstance(each, Request)]
    assert (total.input_tokens, total.cached_tokens, total.calls) == (100, 80, 2)
    assert (calls(lines)[1].tool_args, calls(lines)[1].error) == (
        {"command": "make"},
        "exit code 2",
    )


def test_partial_output_is_read_once():
    pieces = [said(text, timestamp_ms=1772000000000) for text in ("Twel", "ve", " pears.")]
    assert outline(steps([INIT, *pieces, said("Twelve pears.")])) == [("message", "Twelve pears.")]


@pytest.mark.parametrize(
    ("result", "state", "text"),
    [
        ({"success": {"content": "twelve", "totalLines": 1}}, "completed", "twelve"),
        ({"success": {"content": [{"text": {"text": "no"}}], "isError": True}}, "failed", "no"),
        ({"error": {"errorMessage": "gone"}}, "failed", "gone"),
        ({"rejected": {"reason": "not now"}}, "rejected", "not now"),
    ],
)
def test_a_results_key_tells_how_the_call_ended(result, state, text):
    (call,) = calls([ended("read", {"path": "a", "toolCallId": "c"}, result)])
    assert (call.tool_args, call.state) == ({"path": "a"}, state)
    assert (call.observation or call.error) == text


def test_a_task_is_a_delegation():
    args = {"prompt": "Count", "subagentType": {"custom": {"name": "counter"}}}
    report = {"success": {"conversationSteps": [{"assistantMessage": {"text": "Twelve."}}]}}
    (call,) = calls([ended("task", args, report)])
    assert (call.peer, call.request, call.response) == ("counter", "Count", "Twelve.")
