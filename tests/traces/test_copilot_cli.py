"""Copilot CLI's sub-agents, failures and totals."""

import pytest

from tests.traces.facts import requests
from tests.traces.helpers import calls, outline, read, run_of, steps


def event(kind, agent=None, **data):
    return {"type": kind, "data": data, "agentId": agent}


def asks(call_id, name, agent=None, **arguments):
    request = {"toolCallId": call_id, "name": name, "arguments": arguments}
    return event("assistant.message", agent, toolRequests=[request])


def answer(call_id, text, **more):
    data = {"toolCallId": call_id, "success": True, "result": {"content": text}} | more
    return event("tool.execution_complete", **data)


def leaves(count, tokens):
    usage = {"inputTokens": tokens, "outputTokens": count}
    metrics = {"m": {"requests": {"count": count}, "usage": usage}}
    return event("session.shutdown", modelMetrics=metrics)


START = event("session.start", sessionId="s", context={"cwd": "/site"})
REPLY = event("assistant.message", content="Done")


@pytest.mark.parametrize(
    ("ending", "state", "error"),
    [
        (answer("c", "no\n<shellId: 3 completed with exit code 2>"), "failed", "exit code 2"),
        (answer("c", "<exited with exit code 1>\n<exited with exit code 0>"), "completed", None),
        (answer("c", "no", shellExecution={"exitCode": 4}), "failed", "exit code 4"),
        (answer("c", "", success=False, error={"message": "Gone"}), "failed", "Gone"),
        (
            answer("c", "", success=False, error={"message": "No", "code": "denied"}),
            "rejected",
            "No",
        ),
    ],
)
def test_a_failure_is_told_from_the_result(ending, state, error):
    (call,) = calls([START, asks("c", "bash", command="make"), ending])
    assert (call.state, call.error) == (state, error)


def test_a_sub_agent_in_the_background_is_a_run_that_reports_later():
    started = [
        START,
        asks("t", "task", prompt="Dig", agent_type="explore", mode="background"),
        event("subagent.started", "kid", toolCallId="t"),
        answer("t", "Started"),
        event("user.message", "kid", content="Dig", source="agent-s"),
        event("assistant.message", "kid", content="Found it"),
    ]
    assert [call.state for call in read(started).runs[0].entries] == ["working"]
    main, child = read([*started, event("subagent.completed", "kid", toolCallId="t")]).runs
    (task,) = main.entries
    assert (task.peer, task.state, task.response) == ("explore", "completed", "Found it")
    assert (child.parent_key, child.task_id, child.project) == (main.key, task.task_id, "/site")
    assert outline(child.entries) == [("task", "Dig"), ("message", "Found it")]


def test_an_older_sub_agent_has_only_its_calls():
    inner = event("tool.execution_start", toolCallId="c", toolName="view", parentToolCallId="t")
    lines = [START, asks("t", "task", prompt="Dig"), inner, answer("c", "a"), answer("t", "b")]
    assert [[call.result for call in run.entries] for run in read(lines).runs] == [["b"], ["a"]]


def test_only_what_the_user_asked_is_a_task():
    lines = [
        event("user.message", content="Build"),
        event("user.message", content="How to", source="skill-make"),
        event("user.message", content="Go on", isAutopilotContinuation=True),
        event("tool.user_requested", toolCallId="u", toolName="bash", arguments={"command": "ls"}),
        answer("u", "a"),
        event("session.compaction_complete", success=False),
    ]
    assert [step.kind for step in steps([START, *lines], strict=True)] == ["task"] + ["message"] * 3


@pytest.mark.parametrize("second", [leaves(3, 500), leaves(5, 600)], ids=["anew", "running"])
def test_a_resumed_session_counts_each_request_once(second):
    lines = [START, *[REPLY] * 2, leaves(2, 100), *[REPLY] * 3, second, second]
    assert [(r.calls, r.input_tokens) for r in requests(run_of(lines))] == [(2, 100), (3, 500)]


def used(tokens, agent=None, **more):
    usage = {"model": "m", "inputTokens": tokens, "outputTokens": 1, "cost": 3, **more}
    return event("session.usage_record", agent, usage=usage)


def test_totals_count_only_until_the_first_usage_record():
    run = run_of([START, REPLY, leaves(1, 10), used(20), REPLY, leaves(2, 30), leaves(2, 30)])
    assert [(r.input_tokens, r.cost) for r in requests(run)] == [(10, None), (20, None)]


def test_a_usage_record_goes_to_its_agent_and_says_if_it_was_no_turn():
    summary = used(9, interactionType="conversation-compaction")
    own = [used(5, parentToolCallId="c"), event("assistant.message", "c", content="Found")]
    runs = read([START, used(7), asks("c", "task", prompt="Look"), *own, summary]).runs
    assert [[(r.input_tokens, r.side) for r in requests(run)] for run in runs] == [
        [(7, None), (9, "compaction")],
        [(5, None)],
    ]
