"""Gemini API contents and ADK sessions, which share their parts."""

import pytest

from memcli.log.events import Mark, Request, steps_in
from tests.traces.helpers import calls, outline, read, steps

USAGE = {"promptTokenCount": 90, "cachedContentTokenCount": 60, "thoughtsTokenCount": 7}
CALL = {"functionCall": {"id": "c", "name": "count", "args": {}}}


def answer(response):
    return {"functionResponse": {"id": "c", "name": "count", "response": response}}


def event(time, author, part=None, **fields):
    role = "user" if author == "user" or "functionResponse" in (part or ()) else "model"
    content = {"content": {"role": role, "parts": [part]}} if part else {}
    about = {"author": author, "invocationId": f"i{time // 10}", "timestamp": 1767225600 + time}
    return about | content | fields


def talk(*texts):
    return [
        event(10 * n + turn, author, {"text": text})
        for n, text in enumerate(texts)
        for turn, author in enumerate(("user", "bot"))
    ]


def marks(events):
    return [(each.name, each.targets) for each in steps(events) if isinstance(each, Mark)]


@pytest.mark.parametrize(
    ("response", "state", "text"),
    [
        ({"result": "twelve"}, "completed", "twelve"),
        ({"result": 12, "error": None}, "completed", '{"result": 12, "error": null}'),
        ({"error": "no pears"}, "failed", "no pears"),
        ({"status": "error", "why": "x"}, "failed", '{"status": "error", "why": "x"}'),
    ],
)
def test_a_response_gives_its_value_and_whether_it_failed(response, state, text):
    contents = [{"role": "model", "parts": [CALL]}, {"role": "user", "parts": [answer(response)]}]
    (call,) = steps(contents)
    assert (call.state, call.result) == (state, text)


def test_a_request_with_its_response_has_usage_media_and_unknown_parts():
    image = {"inlineData": {"mimeType": "image/png", "data": "AAAA"}}
    request = {"contents": [{"parts": [{"text": "What is it?"}, image, {"smell": {}}]}]}
    said = [{"text": "Green.", "thought": True}, {"text": "A pear."}, {"thoughtSignature": "x"}]
    response = {"candidates": [{"content": {"parts": said}}], "usageMetadata": USAGE}
    trace = read([{"request": request, "response": response | {"modelVersion": "gemini-x"}}])
    task, asked, reply = trace.runs[0].entries
    assert (trace.format, trace.unknown) == ("gemini_api", {"smell part": 1})
    assert task.extra["images"] == [{"type": "image", "mime_type": "image/png", "data": "AAAA"}]
    assert (asked.model, asked.input_tokens, asked.output_tokens) == ("gemini-x", 90, 7)
    assert (reply.text, reply.extra) == ("A pear.", {"thought": "Green."})


def test_an_adk_reply_counts_once_though_it_was_streamed():
    piece = event(1, "bot", {"text": "Hel"}, partial=True, usageMetadata=USAGE)
    entries = steps([piece, event(2, "bot", {"text": "Hello"}, usageMetadata=USAGE)])
    assert outline(entries) == [("message", "Hello")]
    assert [each.cached_tokens for each in entries if isinstance(each, Request)] == [60]


def test_the_last_answer_of_a_long_running_tool_holds():
    answers = [
        event(2, "bot", answer({"status": "pending"})),
        event(3, "user", answer({"result": 1})),
    ]
    assert [call.result for call in calls([event(1, "bot", CALL), *answers], strict=True)] == ["1"]


def test_a_rewind_undoes_an_invocation_and_all_after_it():
    rewind = event(30, "user", actions={"rewindBeforeInvocationId": "i1"})
    assert marks([*talk("a", "b", "c"), rewind]) == [("undo", (3, 4, 5, 6))]


def test_a_compaction_keeps_what_lies_outside_its_times():
    span = {"startTimestamp": 1767225600, "endTimestamp": 1767225601}
    summary = span | {"compactedContent": {"parts": [{"text": "Said a."}]}}
    events = [*talk("a", "b"), event(20, "user", actions={"compaction": summary})]
    assert list(steps_in(steps(events)))[-1].summary == "Said a."
    assert marks(events) == [("keep", (3, 4))]


def test_the_words_of_an_unknown_role_are_no_task():
    trace = read([{"role": role, "parts": [{"text": "Hi"}]} for role in ("user", "critic")])
    assert outline(trace.runs[0].entries) == [("task", "Hi"), ("message", "Hi")]
    assert trace.unknown == {"role critic": 1}
