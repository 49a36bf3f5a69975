"""Converse messages, as applications, Strands and Bedrock's own logs save them."""

import pytest

from memcli.log.events import Request
from tests.paths import CASES
from tests.traces.helpers import calls, outline, read, steps

CALL = {"role": "assistant", "content": [{"toolUse": {"toolUseId": "t", "name": "n", "input": {}}}]}
RESULT = {"toolUseId": "t", "content": [{"json": {"pears": 12}}]}
ANSWER = {"role": "user", "content": [{"toolResult": RESULT}, {"cachePoint": {"type": "default"}}]}


def said(role, text):
    return {"role": role, "content": [{"text": text}]}


def logged(messages, body, tokens):
    asked = {"inputTokenCount": tokens, "cacheReadInputTokenCount": 100}
    return {
        "operation": "Converse",
        "modelId": "arn:aws:bedrock:r::foundation-model/amazon.nova",
        "input": asked | {"inputBodyJson": {"messages": messages}},
        "output": {"outputBodyJson": body, "outputTokenCount": 5},
    }


def counts(entries):
    return [each.input_tokens for each in entries if isinstance(each, Request)]


def test_a_request_is_not_taken_for_openai_chat():
    (call,) = calls((CASES / "misread" / "bedrock-converse.json").read_bytes(), strict=True)
    assert call.result == "twelve"


@pytest.mark.parametrize("streamed", [False, True])
def test_logged_requests_that_continue_one_another_are_one_run(streamed):
    ask, other, done = said("user", "Count"), said("user", "Other"), said("assistant", "Twelve")
    log = [
        logged(
            [ask], [{"type": "message_start"}] if streamed else {"output": {"message": CALL}}, 1
        ),
        logged([other], {"output": {"message": done}}, 2),
        logged([ask, CALL, ANSWER], {"output": {"message": done}}, 3),
    ]
    first, second = read(log, strict=True).runs
    assert [kind for kind, _ in outline(first.entries)] == ["task", "call", "message"]
    assert (counts(first.entries), counts(second.entries)) == ([101, 103], [102])
    assert first.model == "amazon.nova"


@pytest.mark.parametrize(("total", "whole"), [(35, 30), (55, 50)])
def test_strands_records_count_cached_tokens_once(total, whole):
    usage = {"inputTokens": 30, "outputTokens": 5, "cacheReadInputTokens": 20, "totalTokens": total}
    messages = [CALL | {"metadata": {"usage": usage}}, ANSWER]
    saved = [{"message": each, "created_at": "2026-01-02T03:04:05Z"} for each in messages]
    request, call = steps(saved, strict=True)
    assert (request.input_tokens, call.result, call.timestamp.day) == (whole, '{"pears": 12}', 2)


def test_a_snapshot_keeps_injected_text_out_of_the_task():
    blocks = [{"text": "Count"}, {"injected": {"text": "It is noon."}}, {"smell": {}, "text": None}]
    trace = read([{"scope": "agent", "data": {"messages": [{"role": "user", "content": blocks}]}}])
    assert outline(trace.runs[0].entries) == [("task", "Count"), ("message", "It is noon.")]
    assert trace.unknown == {"smell block": 1}
