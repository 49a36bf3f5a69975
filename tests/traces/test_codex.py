import json

import pytest

from tests.traces.helpers import calls, outline, read, steps


def rollout(*items, **header):
    meta = {"type": "session_meta", "payload": {"id": "s", **header}}
    return [meta, *({"type": "response_item", "payload": item} for item in items)]


def said(text):
    return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}


def exchange(output, name="shell", **arguments):
    return [
        {"type": "function_call", "call_id": "c", "name": name, "arguments": json.dumps(arguments)},
        {"type": "function_call_output", "call_id": "c", "output": output},
    ]


@pytest.mark.parametrize(
    ("output", "error"),
    [
        ("Chunk ID: 1a\nProcess exited with code 2\nOutput:\nno", "exit code 2"),
        ('{"output": "no", "metadata": {"exit_code": 127}}', "exit code 127"),
        ("Exit code: 0\nOutput:\nProcess exited with code 1", None),
        ("Chunk ID: 1a\nProcess running with session ID 7\nOutput:\nExit code: 1", None),
        ("The log says:\nExit code: 1", None),
    ],
)
def test_only_the_harness_states_an_exit_code_and_the_output_stays_whole(output, error):
    (call,) = calls(rollout(*exchange(output)))
    assert (call.observation, call.error) == (output, error)


def test_the_2025_layout_is_read():
    header = {"id": "s", "timestamp": "2025-08-01T10:00:00Z", "instructions": None}
    task, call = steps([header, {"record_type": "state"}, said("Go"), *exchange("ok")], strict=True)
    assert (task.text, call.observation, call.timestamp) == ("Go", "ok", None)


def test_standing_instructions_are_no_task_and_are_kept_once():
    setting, rules = "<environment_context>x</environment_context>", "# AGENTS.md instructions\ny"
    lines = rollout(*map(said, [rules, setting, "Go", setting]))
    assert outline(steps(lines)) == [("system", rules), ("system", setting), ("task", "Go")]


def test_a_spawned_agent_completes_when_a_wait_brings_its_report():
    spawn = exchange('{"agent_id": "a1"}', "spawn_agent", message="Review", agent_type="explorer")
    wait = exchange('{"status": {"a1": {"completed": "Fine"}}}', "wait_agent")
    assert calls(rollout(*spawn))[0].state == "working"
    sent = calls(rollout(*spawn, *wait))[0]
    assert (sent.request, sent.peer, sent.task_id) == ("Review", "explorer", "a1")
    assert (sent.state, sent.response) == ("completed", "Fine")


def test_a_fork_is_one_run_that_names_its_parent():
    source = {"subagent": {"thread_spawn": {"parent_thread_id": "s"}}}
    (run,) = read(rollout(id="kid", forked_from_id="s", source=source) + rollout(said("Go"))).runs
    assert (run.trace_id, run.parent_trace_id) == ("kid", "s")


def test_rollouts_joined_in_one_file_stay_apart():
    runs = read(rollout(said("a")) + rollout(said("b"), id="t")).runs
    assert [(run.trace_id, run.entries[0].text) for run in runs] == [("s", "a"), ("t", "b")]
