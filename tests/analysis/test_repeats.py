"""The cause of each repeat, and where loops begin and end."""

import json

import pytest

from memcli import ActionStep, CompactionStep, TaskStep
from memcli.analysis.repeats import find_repeats
from memcli.log.events import Mark, numbered
from memcli.traces import read_trace
from tests.paths import CASES, TRACES, needs_shared


def read(result="one", **more):
    return ActionStep("read_file", {"path": "a.py"}, observation=result, **more)


READ, UNANSWERED, FAILED = read(), read(None), read(None, error="busy")
WRITE = ActionStep("bash", {"command": "make"}, observation="ok")
CAT = ActionStep("bash", {"command": "cat a.py"}, observation="> one")
COMPACT = CompactionStep()
RECORDED = json.loads((CASES.parent / "traces" / "recorded.json").read_text())


def repeats(entries):
    return find_repeats(list(numbered(entries)), len)


@pytest.mark.parametrize(
    ("entries", "of", "cause"),
    [
        ([READ, READ], "TR-1", "redundant"),
        ([READ, WRITE, READ], "TR-1", "recheck"),
        ([READ, WRITE, read("two")], "TR-1", "changed"),
        ([READ, COMPACT, read("two")], "TR-1", "changed"),
        ([READ, WRITE, COMPACT, READ], "TR-1", "forgotten"),
        ([READ, Mark("undo", (1,)), READ], "TR-1", "forgotten"),
        ([READ, COMPACT, Mark("keep", (1,)), READ], "TR-1", "redundant"),
        ([READ, READ, Mark("undo", (2,)), READ], "TR-1", "redundant"),
        ([READ, WRITE, READ, Mark("undo", (3,)), READ], "TR-1", "recheck"),
        ([read("two"), READ, Mark("undo", (2,)), READ], "TR-2", "forgotten"),
        ([READ, CAT, READ], "TR-1", "redundant"),
        ([READ, read("File unchanged since last read.")], "TR-1", "redundant"),
        ([FAILED, COMPACT, FAILED], "TR-1", "retry"),
        ([UNANSWERED, READ], "TR-1", "retry"),
        ([READ, UNANSWERED], "TR-1", "redundant"),
        ([READ, COMPACT, UNANSWERED], "TR-1", "forgotten"),
        ([READ, WRITE, COMPACT, UNANSWERED], "TR-1", "recheck"),
    ],
)
def test_the_cause_goes_by_the_result_and_the_context(entries, of, cause):
    last = repeats(entries)[-1]
    assert (last.of.id, last.cause) == (of, cause)


def test_an_inherited_call_is_no_repeat_but_can_be_repeated():
    found = repeats([READ, READ, Mark("inherit", (1, 2)), READ])
    assert [(each.step.id, each.of.id) for each in found] == [("TR-3", "TR-2")]


def test_a_loop_is_three_repeats_in_a_row_and_ends_at_a_new_call_or_task():
    found = repeats([*[READ] * 4, WRITE, READ, READ, TaskStep("Again"), *[READ] * 3])
    assert [each.loop for each in found] == [*["TR-2"] * 3, None, None, *["TR-8"] * 3]


@needs_shared
def test_a_real_read_after_a_compaction_is_forgotten_despite_the_writes_between():
    run = read_trace(TRACES / "claude_code/entire-cli-compact2.jsonl").runs[0]
    assert {each.step.id: each.cause for each in repeats(run.entries)}["TR-32"] == "forgotten"


@pytest.mark.parametrize("name", RECORDED)
def test_each_recorded_case_has_exactly_its_repeats(name):
    run = read_trace(CASES / "recorded" / name).runs[0]
    assert {each.step.id: each.cause for each in repeats(run.entries)} == RECORDED[name]["repeats"]
