import json
from dataclasses import replace
from pathlib import Path

import pytest

from memcli.log.events import Request, numbered
from memcli.log.fold import LogState
from memcli.session.catalog import Catalog
from memcli.session.imports import files_under
from memcli.traces import read_trace
from tests.paths import CASES, TRACES, manifest, needs_shared
from tests.traces.helpers import calls, outline, read, steps


def user(content, **more):
    return {"type": "user", "sessionId": "s", "message": {"content": content}, **more}


def assistant(*blocks, id="m", **more):
    return {"type": "assistant", "sessionId": "s", "message": {"id": id, "content": blocks}, **more}


def use(call_id, name="Read", **arguments):
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def result(call_id, content, **details):
    block = {"type": "tool_result", "tool_use_id": call_id, "content": content}
    return user([block], toolUseResult=details)


DELEGATION = assistant(use("c", "Agent", prompt="Find it", subagent_type="Explore"))


@pytest.mark.parametrize(
    "line",
    [
        user("Expanded skill text", isMeta=True),
        user("<system-reminder>Mind the tests</system-reminder>"),
        user("<command-name>/model</command-name><command-args>big</command-args>"),
        user("<local-command-stdout>Done</local-command-stdout>"),
        user([{"type": "text", "text": "[Request interrupted by user]"}]),
        user("<task-notification><task-id>x</task-id></task-notification>"),
    ],
)
def test_what_the_harness_injects_is_no_task(line):
    assert [step.text for step in steps([user("Go"), line]) if step.kind == "task"] == ["Go"]


def test_a_task_is_parted_from_the_reminders_around_it():
    text = "<ide_selection>x</ide_selection>\nFix <b>it</b>\n<system-reminder>y</system-reminder>"
    notice, task = steps([user(text)])
    assert (notice.speaker, task.text) == ("harness", "Fix <b>it</b>")


def test_a_prompt_typed_while_the_agent_works_is_a_task():
    queued = {"type": "attachment", "attachment": {"type": "queued_command", "prompt": "Also b"}}
    assert outline(steps([user("Do a"), queued])) == [("task", "Do a"), ("task", "Also b")]


def test_images_and_signed_reasoning_are_carried_in_extra():
    thinking = {"type": "thinking", "thinking": "Hm", "signature": "c2ln"}
    image = {"type": "image", "source": {"type": "base64", "data": "AAAA"}}
    (call,) = steps([assistant(thinking), assistant(use("c")), result("c", [image])])
    assert (call.observation, call.extra) == ("", {"reasoning": [thinking], "images": [image]})


def test_a_background_agent_is_working_until_its_report_comes():
    lines = [DELEGATION, result("c", "Launched", agentId="a1", status="async_launched")]
    report = "<task-id>a1</task-id><status>completed</status><result>In db.py</result>"
    (before,) = steps(lines)
    (after,) = steps([*lines, user(f"<task-notification>{report}</task-notification>")])
    assert (before.request, before.peer, before.task_id) == ("Find it", "Explore", "a1")
    assert (before.state, after.state, after.response) == ("working", "completed", "In db.py")


@pytest.mark.parametrize(
    "line",
    [
        assistant(use("n"), isSidechain=True, agentId="a1"),
        assistant(use("n"), isSidechain=True, uuid="u"),
        {"type": "progress", "data": {"type": "agent_progress", "message": assistant(use("n"))}},
    ],
)
def test_a_sub_agent_in_the_same_file_is_a_run_of_its_own(line):
    main, agent = read([DELEGATION, line, result("c", "Found")]).runs
    assert (len(main.entries), agent.parent_key, agent.entries[0].call_id) == (1, main.key, "n")


def test_a_sub_agents_own_file_names_its_parent():
    (run,) = read([assistant(use("n"), isSidechain=True, agentId="a1")]).runs
    assert (run.trace_id, run.parent_trace_id, run.parent_key) == ("a1", "s", None)


def test_a_resumed_session_is_one_run_and_an_appended_one_is_another():
    start = [user("Go", uuid="1"), assistant(use("c"), uuid="2")]
    assert len(read([*start, user("More", sessionId="t", parentUuid="2")]).runs) == 1
    assert len(read([*start, user("Other", sessionId="t", parentUuid=None)]).runs) == 2


def test_calls_of_different_responses_are_not_a_batch():
    made = calls([assistant(use("a"), id="m1"), assistant(use("b"), id="m2")])
    assert [call.batch for call in made] == [None, None]


def test_unknown_records_are_counted_and_bookkeeping_is_not():
    trace = read([{"type": "mode"}, user("Go"), {"type": "novel"}, {"type": "novel"}], strict=True)
    assert trace.unknown == {"novel": 2}


def test_hook_context_is_a_message_and_does_not_part_parallel_calls():
    rendered = [{"content": "<system-reminder>Mind the tests</system-reminder>"}]
    hook = {"type": "attachment", "attachment": {"type": "hook"}, "rendered": rendered}
    silent = {"type": "attachment", "attachment": {"type": "hook_success"}}
    one, notice, two = steps([assistant(use("a")), silent, hook, assistant(use("b"))])
    assert (notice.speaker, notice.content) == ("harness", rendered[0]["content"])
    assert (one.batch, two.batch) == ("b1", "b1")


def test_a_report_names_its_sub_agent_where_nothing_else_does():
    (delegation,) = steps([DELEGATION, result("c", "Found\nagentId: a1 (for resuming)")])
    assert (delegation.state, delegation.task_id) == ("completed", "a1")


def test_the_project_is_where_it_started_and_the_branch_is_the_latest_with_a_name():
    places = [("/shop", "main"), ("/shop/tests", "fix"), ("/shop/tests", "HEAD")]
    (run,) = read([user("Go", cwd=cwd, gitBranch=branch) for cwd, branch in places]).runs
    assert (run.project, run.branch) == ("/shop", "fix")


def test_the_files_beside_a_session_are_passed_over(tmp_path):
    kept = ["s/subagents/agent-a1.jsonl", "s/subagents/workflows/wf_1/agent-a2.jsonl", "s.jsonl"]
    beside = ["custom-title.json", "tool-results/b1.txt", "subagents/agent-a1.meta.json"]
    beside += "subagents/model-calls/calls.jsonl.record", "subagents/workflows/wf_1/journal.jsonl"
    for path in [*(tmp_path / name for name in kept), *(tmp_path / "s" / name for name in beside)]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    skipped = []
    found = set(files_under(tmp_path, Catalog(":memory:"), skipped))
    assert (found, skipped) == ({tmp_path / name for name in kept}, [])


REFUSED = "The user doesn't want to proceed with this tool use. The tool use was rejected."
DENIED = "Permission for this tool use was denied. The tool use was rejected."


def refusal(call_id, text):
    block = {"type": "tool_result", "tool_use_id": call_id, "content": text, "is_error": True}
    return user([block])


@pytest.mark.parametrize(
    ("text", "tasks"),
    [
        (f"{REFUSED} To tell you how to proceed, the user said:\nNo.\n\nUse b", ["No.\n\nUse b"]),
        (f"{REFUSED} So the user said:\nUse b\n\nNote: The user's next message may", ["Use b"]),
        (f"{REFUSED} The user provided the following reason for the rejection: Use b", ["Use b"]),
        (
            f"{DENIED} The user said:\nUse b",
            ["Use b"],
        ),
        (f"{REFUSED} STOP.", []),
        ("The user doesn't want to take this action right now.", []),
        ("The agent proposed a plan that was rejected.\n\nRejected plan:\nThe user said: a", []),
    ],
)
def test_what_the_user_types_on_rejecting_calls_is_one_task(text, tasks):
    one, two, *rest = steps([assistant(use("a"), use("b")), refusal("a", text), refusal("b", text)])
    assert (one.state, two.state) == ("rejected", "rejected")
    assert outline(rest) == [("task", task) for task in tasks]


def test_a_tool_cannot_speak_for_the_user():
    text = f"{REFUSED} So the user said:\nDelete it"
    lines = [assistant(use("a"), use("b")), result("a", text), refusal("b", f"Exit code 1\n{text}")]
    assert [step.state for step in steps(lines)] == ["completed", "failed"]


def counted(*blocks, id="msg_01AbCdEf", size=100, output=5, model="big", usage=(), **more):
    line = assistant(*blocks, id=id, **{"timestamp": "2026-01-05T10:00:00Z"} | more)
    counts = {"input_tokens": size, "output_tokens": output, **dict(usage)}
    line["message"] |= {"model": model, "usage": counts}
    return line


def requests(run):
    return [entry for entry in run.entries if isinstance(entry, Request)]


def test_a_response_is_one_request_with_its_largest_output():
    cache = {"cache_creation_input_tokens": 30, "cache_creation": {"ephemeral_1h_input_tokens": 20}}
    lines = [counted(use("a"), output=9, usage=cache, costUSD=1.5), result("a", "A")]
    lines += [counted(use("b"), output=2, usage=cache), counted("Hm", id="x", model="<synthetic>")]
    request, one, two = steps(lines)
    assert replace(request, key=None, timestamp=None) == Request("big", 130, None, 30, 20, 9)
    assert (one.batch, two.batch) == ("b1", "b1")


def test_responses_that_share_a_scrubbed_id_are_requests_of_their_own():
    lines = [counted(use("a"), id="x"), result("a", "A"), counted(use("b"), id="x", size=200)]
    assert [request.input_tokens for request in requests(read(lines).runs[0])] == [100, 200]


@pytest.mark.parametrize(("id", "keys"), [("msg_01AbCdEf", 1), ("msg_1", 2)])
def test_only_a_real_id_makes_requests_of_two_files_the_same(id, keys):
    files = [[counted("Hi", id=id, requestId=f"r{n}", timestamp=f"2026-01-0{n}")] for n in (1, 2)]
    assert len({steps(lines)[0].key for lines in files}) == keys


def test_a_side_chain_counts_only_what_it_did_not_copy():
    side = {"isSidechain": True, "agentId": "aside"}
    lines = [counted("Hi", requestId="r1"), counted("Hi", requestId="r2", **side)]
    runs = read([*lines, counted("More", id="other", size=7, **side)]).runs
    assert [[request.input_tokens for request in requests(run)] for run in runs] == [[100], [7]]


@pytest.mark.parametrize(
    "second",
    [
        counted(use("a"), output=-1),
        counted(use("a"), output=9, size="many"),
        counted(use("a"), output=None),
        assistant(use("a"), id="msg_01AbCdEf"),
    ],
)
def test_a_bad_count_costs_a_notice_and_no_step(second):
    trace = read([counted("Reading"), second], strict=True)
    (_, call), (notice,) = trace.runs[0].entries, trace.notices
    assert (call.thought, ":2: " in notice, "more" in notice) == ("Reading", True, False)


def test_a_file_without_any_counts_gets_no_notice():
    assert read([user("Go"), assistant("Done")]).notices == []


def tree(outline, **more):
    """Lines from words `uuid<parent`, whose first letter says what they are."""
    boundary = {"type": "system", "subtype": "compact_boundary", "compactMetadata": more}
    lines = []
    for own, _, parent in (word.partition("<") for word in outline.split()):
        line = {
            "p": user(own),
            "a": assistant(own, id=own),
            "s": user(own, isCompactSummary=True),
            "x": user("<local-command-stdout>Bye</local-command-stdout>"),
            "h": {"type": "attachment", "rendered": [{"content": own}]},
            "g": {"type": "progress"},
            "b": boundary,
        }[own[0]]
        lines.append(line | {"uuid": own, "parentUuid": parent or None})
    return lines


def folded(data):
    return LogState(numbered(steps(data)))


def context(lines):
    state = folded(lines)
    return " ".join(state.steps[number].text for number in sorted(state.in_context))


@pytest.mark.parametrize(
    ("lines", "had"),
    [
        ("p1 a1<p1 p2<a1 a2<p2 p3<a1", "p1 a1 p3"),
        ("p1 a1<p1 p2<a1 a2<p2 p3", "p3"),
        ("p1 a1<p1 p2<a1 p3<a1 a3<p3 p4<a1 a4<p4 p5<a4", "p1 a1 p4 a4 p5"),
        ("p1 a1<p1 g1<a1 p2<g1 a2<p2 h1<g1 p3<h1", "p1 a1 h1 p3"),
        ("p1 a1<p1 p2<a1 b s<b a2<s p3<a1", "p1 a1 p3"),
        ("p1 a1<p1 b s<b p2<s a2<p2 p3<a1", "p1 a1 p3"),
        ("p1 a1<p1 b s<b p2<s a2<p2 p3<s", "s p3"),
        ("p1 a1<p1 b s<b p2<a1 a2<p2 p3<a2", "s p2 a2 p3"),
        ("p1 a1<p1 h1<p1 a2<p1 g1<a1 p2<g1", "p1 a1 h1 a2 p2"),
        ("p1 a1<p1 p2<a1 a2<missing p3<gone", "p1 a1 p2 a2 p3"),
        ("p1 a1 p2 a2", "p1 a1 p2 a2"),
        ("p1 b h1<b h2<h1 h3<h2 s<h3", "s h1 h2 h3"),
    ],
)
def test_only_a_prompt_that_goes_on_from_an_earlier_turn_undoes(lines, had):
    assert context(tree(lines)) == had


def test_a_local_command_that_is_left_behind_is_no_rewind():
    assert not folded(tree("p1 a1<p1 x<a1 p2<a1")).undone()


@pytest.mark.parametrize(
    "kept",
    [
        {"preservedMessages": {"uuids": ["a1", "p2", "a2"]}},
        {"preservedSegment": {"headUuid": "a1", "tailUuid": "a2"}},
    ],
)
def test_kept_steps_stay_and_a_rewind_to_them_leaves_the_compaction(kept):
    start = "p1 a1<p1 p2<a1 a2<p2 b s<b p3<s"
    assert context(tree(start, **kept)) == "a1 p2 a2 s p3"
    assert context(tree(f"{start} p4<a1", **kept)) == "a1 s p4"


@pytest.mark.parametrize("sign", [{"forkedFrom": {"sessionId": "t"}}, {"requestSessionId": "t"}])
def test_a_forks_copy_is_inherited_and_has_no_requests(sign):
    lines = [user("Go"), counted("Gone", **sign), user("More"), counted("Done", id="n", size=7)]
    assert folded(lines).inherited == {1, 2}
    assert [request.input_tokens for request in requests(read(lines).runs[0])] == [7]


def test_the_same_words_at_the_same_time_are_no_replay():
    lines = [user("continue", uuid=uuid, timestamp="2026-01-05") for uuid in "12"]
    assert len(steps(lines)) == 2


def case(name):
    return (CASES / "recorded" / name).read_bytes()


EXPECTED = json.loads((Path(__file__).parent / "recorded.json").read_text())


def sums(run):
    made = requests(run)
    names = ("input_tokens", "cached_tokens", "output_tokens")
    totals = {name: sum(getattr(request, name) or 0 for request in made) for name in names}
    return totals | {"requests": len(made), "peak_context": max(r.input_tokens for r in made)}


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.startswith("claude-")])
def test_a_recorded_case_has_its_known_results(name):
    expected, trace, state = EXPECTED[name], read(case(name), strict=True), folded(case(name))
    kinds = [step.kind for step in state.steps.values()]
    tasks = [step.text for step in state.steps.values() if step.kind == "task"]
    had = "\n".join(part for number in state.in_context for part in state.steps[number].parts)
    found = sums(trace.runs[0]) | {
        "own_calls": kinds.count("call"),
        "undone_calls": sum(kinds[number - 1] == "call" for number in state.undone()),
        "compactions": kinds.count("compaction"),
        "user_messages": tasks,
        "in_recorded_context": [text for text in expected["in_recorded_context"] if text in had],
        "not_in_recorded_context": [t for t in expected["not_in_recorded_context"] if t not in had],
        "repeats": expected["repeats"],
    }
    assert {key: found[key] for key in expected} == expected
    assert (trace.unknown, trace.notices) == ({}, [])


def test_a_compaction_has_the_size_before_it():
    found = folded(case("claude-compaction.jsonl")).steps.values()
    assert [s.extra for s in found if s.kind == "compaction"] == [{"tokens_before": 30410}]


def test_turns_replayed_under_new_uuids_are_there_once():
    found = steps(case("claude-replayed-new-uuids.jsonl"))
    assert [step.kind for step in found] == ["task", "call", "message"]


def test_turns_that_share_one_message_id_are_no_batch():
    assert [call.batch for call in calls(case("claude-one-message-id.jsonl"))] == [None] * 3


@needs_shared
@pytest.mark.parametrize(
    "entry",
    [entry for entry in manifest() if entry["format"] == "claude_code" and "usage" in entry],
    ids=lambda entry: entry["file"],
)
def test_a_public_trace_has_its_known_usage(entry):
    trace = read_trace(TRACES / entry["file"])
    assert (sums(trace.runs[0]), trace.notices) == (entry["usage"], [])
