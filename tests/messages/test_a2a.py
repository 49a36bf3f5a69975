"""Invented events in the JSON of protocol 1.0, each folded live and read from a log."""

import pytest
from a2a.types import StreamResponse
from google.protobuf.json_format import ParseDict

from memcli.integrations.a2a.replies import SdkReply
from tests.traces.helpers import steps


def sent(*parts, **fields):
    message = {"role": "ROLE_USER", "parts": list(parts), **fields}
    return {"id": 1, "method": "SendMessage", "params": {"message": message}}


def logged(*events):
    return [sent({"text": "Go"}), *({"id": 1, "result": event} for event in events)]


def live(*events):
    reply = SdkReply()
    for event in events:
        reply.take(ParseDict(event, StreamResponse()))
    return reply.state, reply.response or None, reply.error


def imported(*events):
    (task,) = steps(logged(*events), strict=True)
    return task.state, task.response, task.error


@pytest.fixture(params=[live, imported])
def outcome(request):
    return request.param


def status(state, text=""):
    said = {"state": f"TASK_STATE_{state}", "message": {"parts": [{"text": text}]}}
    return {"statusUpdate": {"taskId": "t", "status": said}}


def chunk(name, append=False, **part):
    return {
        "artifactUpdate": {
            "taskId": "t",
            "append": append,
            "artifact": {"artifactId": name, "parts": [part]},
        }
    }


def test_appended_chunks_run_on_and_others_replace(outcome):
    events = [chunk("a", text="old"), chunk("a", text="Sn"), chunk("b", text="Boots")]
    events += [chunk("a", True, text="ow"), status("COMPLETED", "Done")]
    assert outcome(*events) == ("completed", "Snow\nBoots", None)


def finished(*texts):
    artifact = {"artifactId": "a", "parts": [{"text": text} for text in texts]}
    return {
        "task": {"id": "t", "status": {"state": "TASK_STATE_COMPLETED"}, "artifacts": [artifact]}
    }


@pytest.mark.parametrize(
    ("texts", "response"),
    [
        (["Total: 12", "", "3 items left"], "Total: 12\n3 items left"),
        (["Total: ", "12", "3 items left"], "Total: 12\n3 items left"),
        (["Stock\n", "a\n", "12", "3"], "Stock\na\n12\n3"),
        (["It", " will", " snow", "."], "It will snow."),
    ],
)
def test_parts_that_come_together_stay_apart_unless_they_are_words(outcome, texts, response):
    assert outcome(finished(*texts))[1] == response


def test_chunks_still_run_on_when_the_task_lists_them_again(outcome):
    events = chunk("a", text="S"), chunk("a", True, text="no"), finished("S", "no", "w")
    assert outcome(*events)[1] == "Snow"


def test_a_working_remark_stands_until_something_replaces_it(outcome):
    said, done = status("WORKING", "It is 4"), status("COMPLETED")
    assert outcome(said, status("WORKING"), done) == ("completed", "It is 4", None)
    assert outcome(said, status("FAILED")) == ("failed", "It is 4", None)
    assert outcome(said, status("COMPLETED", "Five"))[1] == "Five"
    assert outcome(said, chunk("a", text="Five"), done)[1] == "Five"
    assert outcome(said, status("INPUT_REQUIRED", "Right?"), done)[1] is None


def test_data_and_files_get_lines_of_their_own(outcome):
    events = [chunk("a", text="See"), chunk("a", True, data={"n": 3})]
    events += [chunk("a", True, raw="aGk=", filename="a.txt"), chunk("a", True, text="end")]
    assert outcome(*events)[1] == 'See\n{"n": 3}\n[file: a.txt, 2 bytes]\nend'


def test_a_remark_is_a_question_or_an_error_as_the_state_says(outcome):
    draft = chunk("a", text="Draft")
    asking = status("INPUT_REQUIRED", "Where?")
    assert outcome(draft, asking) == ("input-required", "Draft\nWhere?", None)
    assert outcome(draft, status("FAILED", "No disk")) == ("failed", "Draft", "No disk")
    assert outcome(asking, status("COMPLETED")) == ("completed", None, None)


def test_only_a_bare_message_completes(outcome):
    message = {"message": {"parts": [{"text": "Hi"}]}}
    assert outcome(message) == ("completed", "Hi", None)
    assert outcome(status("WORKING"), message) == ("working", "Hi", None)
    assert outcome(status("SUBMITTED"), message) == ("submitted", "Hi", None)


def test_the_reason_for_a_rejection_is_an_error(outcome):
    assert outcome(status("REJECTED", "Not my job")) == ("rejected", None, "Not my job")


def test_an_answer_is_found_in_the_history(outcome):
    history = [{"role": "ROLE_AGENT", "parts": [{"text": "Four"}]}]
    task = {"id": "t", "status": {"state": "TASK_STATE_COMPLETED"}, "history": history}
    assert outcome({"task": task}) == ("completed", "Four", None)


def test_a_task_that_sends_an_artifact_is_working(outcome):
    assert outcome(chunk("a", text="Sn")) == ("working", "Sn", None)


def test_a_live_task_that_completes_in_silence_clears_its_question():
    reply = SdkReply()
    reply.take(ParseDict(status("COMPLETED"), StreamResponse()))
    assert reply.response == ""


def test_a_logged_follow_up_keeps_all_that_it_answered():
    asking = logged(chunk("a", text="Draft"), status("INPUT_REQUIRED", "Where?"))
    (task,) = steps([*asking, sent({"text": "Oslo"}, taskId="t")])
    assert task.extra["follow_ups"] == [{"question": "Draft\nWhere?", "reply": "Oslo"}]


def test_a_logged_request_has_a_line_for_each_part():
    file = {"filename": "a.txt", "mediaType": "text/plain", "raw": "aGk="}
    (task,) = steps([sent({"text": "Add 12"}, {"text": "3 times"}, file)])
    assert task.request == "Add 12\n3 times\n[file: a.txt, text/plain, 2 bytes]"
    assert task.state == "submitted"
