"""Cline's sessions, and its older tasks."""

import pytest

from memcli.calls.effects import ParsedCall
from memcli.log.events import Request
from tests.paths import CASES
from tests.traces.helpers import SAMPLES, calls, outline, read, steps, values_of

DETAILS = (
    "<environment_details>\n# Current Working Directory (/srv/shop) Files\n</environment_details>"
)
READ = "<read_file>\n<path>a.txt</path>\n</read_file>"
DONE = "<attempt_completion>\n<result>\nTwelve.\n</result>\n</attempt_completion>"


def turn(role, *blocks):
    texts = [{"type": "text", "text": each} if isinstance(each, str) else each for each in blocks]
    return {"role": role, "content": texts}


def task(*turns):
    return [turn("user", "<task>\nCount the pears\n</task>", DETAILS), *turns]


def tasks_in(data):
    return [text for kind, text in outline(steps(data)) if kind == "task"]


def test_a_session_has_its_usage_folder_and_exit_codes():
    (run,) = read(SAMPLES["cline"].read_bytes()).runs
    (request,) = [each for each in run.entries if isinstance(each, Request)]
    assert (request.input_tokens, request.cached_tokens, request.cost) == (100, 80, 0.25)
    assert (run.project, request.model) == ("/srv/shop", "small")
    assert tasks_in(values_of("cline")) == ["Why does the build fail?"]
    assert [(call.observation, call.error) for call in calls(values_of("cline"))] == [
        ("all: café", None),
        ("no rule", "exit code 2"),
    ]


def test_a_session_delegates_and_compacts():
    (session,) = values_of("cline")
    spawn = {"type": "tool_use", "id": "s", "name": "spawn_agent", "input": {"task": "Count"}}
    summary = {"kind": "compaction_summary", "summary": "Counted."}
    session["messages"] = [turn("assistant", spawn), turn("user", "…") | {"metadata": summary}]
    assert [kind for kind, _ in outline(steps([session]))] == ["system", "delegation", "compaction"]


def test_a_result_as_user_text_answers_a_call_block():
    data = (CASES / "misread" / "cline-text-results.json").read_bytes()
    assert tasks_in(data) == ["Count the pears"]
    assert [(call.state, call.observation) for call in calls(data)] == [("completed", "twelve")]


@pytest.mark.parametrize(
    "answer",
    [
        ["[read_file for 'a.txt'] Result:", "<task>x</task>", DETAILS],
        ["[read_file for 'a.txt'] Result:\n<task>x</task>", "# TODO LIST UPDATE", DETAILS],
        [f"[read_file for 'a.txt'] Result:\n<task>x</task>\n\n{DETAILS}"],
    ],
)
def test_a_call_in_xml_gets_its_result_however_the_blocks_are_cut(answer):
    data = task(turn("assistant", f"Look.\n{READ}"), turn("user", *answer), turn("assistant", DONE))
    first, last = calls(data)
    assert (first.thought, first.tool_args) == ("Look.", {"path": "a.txt"})
    assert (first.observation, last.state, last.is_final) == ("<task>x</task>", "completed", True)
    assert (tasks_in(data), read(data).runs[0].project) == (["Count the pears"], "/srv/shop")


def test_a_written_file_may_resend_tags():
    page = "<path>b</path><content>c</content>"
    xml = f"<write_to_file><path>a</path><content>\n{page}\n</content></write_to_file>"
    assert calls(task(turn("assistant", xml)))[0].tool_args == {"path": "a", "content": page}


@pytest.mark.parametrize(
    ("result", "state", "typed"),
    [
        ("The tool execution failed with this error:\n<error>\ngone\n</error>", "failed", []),
        ("Command failed with exit code 2.\nOutput:\nno rule", "failed", []),
        ("The user denied this operation.\n<feedback>\nUse b\n</feedback>", "rejected", ["Use b"]),
        ("<user_message>\nGo on\n</user_message>", "completed", ["Go on"]),
    ],
)
def test_a_result_tells_how_the_call_ended_and_what_the_user_typed(result, state, typed):
    data = task(turn("assistant", READ), turn("user", "[read_file] Result:", result))
    assert (calls(data)[0].state, tasks_in(data)[1:]) == (state, typed)


def test_a_summary_is_a_compaction():
    xml = "<summarize_task><context>Half done.</context></summarize_task>"
    data = task(turn("assistant", xml), turn("user", "[summarize_task] Result:\nGo on."))
    assert steps(data)[-1].summary == "Half done."


def test_a_task_tag_alone_is_not_clines():
    assert read([turn("user", "<task>Count</task>")]).format != "cline"


def test_a_sub_agents_file_names_its_lead():
    (run,) = read([values_of("cline")[0] | {"agent": "subagent"}]).runs
    assert (run.trace_id, run.parent_trace_id) == (None, "1772000000000_abcde")


def test_counts_on_only_the_last_reply_are_the_turns_total():
    (session,) = values_of("cline")
    session["messages"][3]["metrics"] = session["messages"][1].pop("metrics")
    assert [each.calls for each in steps([session]) if isinstance(each, Request)] == [2]


def test_a_list_of_commands_means_what_each_does():
    accesses = [ParsedCall(call).certain.access for call in calls(values_of("cline"))]
    assert accesses == ["read", "write"]
