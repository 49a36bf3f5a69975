"""Gemini CLI's rewinds, compressions and repeated records."""

import pytest

from memcli.traces import read_trace
from tests.paths import CASES, SHARED, needs_shared
from tests.traces.facts import context, folded, story, totals
from tests.traces.helpers import outline, read

HEADER = {"sessionId": "s", "projectHash": "0"}
SUMMARY = "<state_snapshot>So far.</state_snapshot>"


def case(name):
    (run,) = read_trace(CASES / "recorded" / f"gemini-{name}.jsonl", strict=True).runs
    return run


def chat(*records):
    (run,) = read([HEADER, *records], strict=True).runs
    return run


def user(id, content):
    return {"id": id, "type": "user", "content": content}


def model(id, content, **fields):
    return {"id": id, "type": "gemini", "content": content, **fields}


def anew(*messages):
    return {"$set": {"messages": messages}}


def test_a_rewind_undoes_steps_and_their_requests_still_count():
    run = case("rewind")
    assert (folded(run).undone(), totals(run)) == ({3, 4, 5}, (5, 40_807, 30_000, 220))


def test_a_result_that_is_repeated_as_the_users_is_no_task():
    assert story(case("result-as-user")) == "task call message"


def test_a_compression_keeps_its_turns_once():
    run = case("compress")
    assert story(run) == "task message compaction keep task"
    assert folded(run).in_context == {1, 2, 3, 4}


def test_kept_calls_are_known_in_the_apis_spelling_and_can_be_rewound():
    call = {"id": "c", "name": "ls", "args": {}}
    result = [{"functionResponse": {"id": "c", "response": {"output": "a"}}}]
    turn = [
        user("3", "Go"),
        model("4", "", toolCalls=[call | {"result": result}]),
        user("5", result),
    ]
    copy = [user("6", "Go"), model("7", [{"functionCall": call}]), user("8", result)]
    records = [
        user("1", "Go"),
        model("2", "Ok"),
        *turn,
        anew(user("s", SUMMARY), model("t", "Ok"), *copy),
    ]
    assert story(chat(*records)) == "task message task call compaction keep"
    assert folded(chat(*records)).in_context == {3, 4, 5}
    assert context(chat(*records, {"$rewindTo": "6"})) == [SUMMARY]


def test_a_list_that_is_written_again_is_no_second_compression():
    lists = [anew(user(f"s{n}", SUMMARY), model(f"t{n}", "Ok"), user(f"u{n}", "Go")) for n in "112"]
    assert story(chat(user("1", "Hi"), user("2", "Go"), *lists)) == "task task compaction keep"


def test_a_user_may_ask_about_the_snapshot_tag():
    asked = user("1", "What is <state_snapshot> for?")
    assert story(chat(asked, anew(asked))) == "task"


@pytest.mark.parametrize("name", ["rewind", "compress"])
def test_a_later_record_moves_no_earlier_step(name):
    lines = (CASES / "recorded" / f"gemini-{name}.jsonl").read_text().splitlines(keepends=True)
    whole = outline(case(name).entries)
    for count in range(2, len(lines)):
        settled = outline(read("".join(lines[:count])).runs[0].entries)[:-1]
        assert settled == whole[: len(settled)]


@needs_shared
@pytest.mark.parametrize(("name", "counts"), [("rewind", (3, 4, 0, 7)), ("compress", (2, 0, 1, 2))])
def test_a_public_chat_has_its_known_counts(name, counts):
    (run,) = read_trace(SHARED / "more-traces" / "gemini_cli" / f"{name}.jsonl", strict=True).runs
    assert tuple(map(story(run).split().count, ("task", "call", "compaction", "request"))) == counts
    assert run.project.endswith("/cwd")
