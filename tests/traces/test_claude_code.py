import pytest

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
