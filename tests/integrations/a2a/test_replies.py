"""Invented events, in the JSON of protocol 1.0."""

from a2a.types import StreamResponse
from google.protobuf.json_format import ParseDict

from memcli.integrations.a2a.replies import Reply


def outcome(*events):
    reply = Reply()
    for event in events:
        reply.take(ParseDict(event, StreamResponse()))
    return reply.state, reply.response, reply.error


def status(state, text=""):
    said = {"state": f"TASK_STATE_{state}", "message": {"parts": [{"text": text}]}}
    return {"statusUpdate": {"taskId": "t", "status": said}}


def chunk(name, append=False, **part):
    return {"artifactUpdate": {"append": append, "artifact": {"artifactId": name, "parts": [part]}}}


def test_appended_chunks_run_on_and_others_replace():
    events = [chunk("a", text="old"), chunk("a", text="Sn"), chunk("b", text="Boots")]
    events += [chunk("a", True, text="ow"), status("COMPLETED", "Done")]
    assert outcome(*events) == ("completed", "Snow\nBoots", None)


def test_data_and_files_get_lines_of_their_own():
    events = [chunk("a", text="See"), chunk("a", True, data={"n": 3})]
    events += [chunk("a", True, raw="aGk=", filename="a.txt"), chunk("a", True, text="end")]
    assert outcome(*events)[1] == 'See\n{"n": 3}\n[file: a.txt, 2 bytes]\nend'


def test_a_remark_is_a_question_or_an_error_as_the_state_says():
    draft = chunk("a", text="Draft")
    asking = status("INPUT_REQUIRED", "Where?")
    assert outcome(draft, asking) == ("input-required", "Draft\nWhere?", None)
    assert outcome(draft, status("FAILED", "No disk")) == ("failed", "Draft", "No disk")
    assert outcome(asking, status("COMPLETED")) == ("completed", "", None)


def test_only_a_bare_message_completes():
    message = {"message": {"parts": [{"text": "Hi"}]}}
    assert outcome(message) == ("completed", "Hi", None)
    assert outcome(status("WORKING"), message) == ("working", "Hi", None)
