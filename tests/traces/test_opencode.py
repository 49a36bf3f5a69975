"""opencode's parts, counts, reverts and forks."""

import pytest

from tests.traces.facts import marks, requests
from tests.traces.helpers import calls, outline, read, run_of, steps, values_of


def message(role, *parts, **info):
    return {"info": {"role": role, **info}, "parts": list(parts)}


def tool(name, **state):
    return {"type": "tool", "tool": name, "callID": "c", "state": state}


def test_the_sample_has_its_usage_exit_code_and_kept_steps():
    export = values_of("opencode")
    counted = [(r.input_tokens, r.output_tokens, r.cost) for r in requests(run_of(export))]
    assert counted == [(130, 7, 0.01), (160, 6, 0.03), (50, 5, 0.02)]
    assert calls(export)[1].error == "exit code 2"
    assert marks(run_of(export)) == [("keep", (2, 3))]


@pytest.mark.parametrize(("total", "output"), [(None, 5), (15, 5), (18, 8)])
def test_reasoning_is_in_the_output_once(total, output):
    tokens = {"total": total, "input": 10, "output": 5, "reasoning": 3}
    reply = message("assistant", {"type": "text", "text": "Hi"}, tokens=tokens)
    assert [request.output_tokens for request in requests(run_of([reply]))] == [output]


def test_each_step_of_one_message_is_a_request_of_its_own():
    finish = {"type": "step-finish", "tokens": {"input": 9, "output": 1}}
    refused = tool("edit", status="error", error="The user rejected permission to use this tool.")
    parts = [tool("read", status="error", error="Gone"), refused, tool("bash", status="running")]
    reply = [message("assistant", *(each for part in parts for each in (part, finish)))]
    assert [call.state for call in calls(reply)] == ["failed", "rejected", "working"]
    assert (len(requests(run_of(reply))), {call.batch for call in calls(reply)}) == (3, {None})


def test_only_what_the_user_typed_is_a_task():
    asked = message(
        "user",
        {"type": "text", "text": "Fix @a.py"},
        {"type": "text", "text": "1: pass", "synthetic": True},
        {"type": "text", "text": "A banner", "ignored": True},
        {"type": "file", "mime": "text/plain", "url": "file:///a.py"},
        {"type": "file", "mime": "image/png", "url": "data:image/png;base64,AA"},
    )
    entries = steps([asked])
    assert outline(entries) == [("task", "Fix @a.py"), ("message", "1: pass")]
    assert entries[0].extra == {"images": [{"type": "image", "url": "data:image/png;base64,AA"}]}


def test_a_sub_agent_and_its_delegation_name_each_other():
    order = {"prompt": "Dig", "subagent_type": "explore"}
    task = tool("task", status="completed", input=order, output="Ok", metadata={"sessionId": "kid"})
    (made,) = calls([message("assistant", task)])
    (export,) = values_of("opencode")
    (child,) = read([export | {"info": {"id": "kid", "parentID": "ses_0"}}]).runs
    assert (made.peer, made.task_id, child.parent_trace_id) == ("explore", child.trace_id, "ses_0")


def test_a_revert_undoes_a_message_and_those_after_it():
    (export,) = values_of("opencode")
    export["info"]["revert"] = {"messageID": "msg_2"}
    assert marks(run_of([export]))[-1] == ("undo", (2, 3, 4, 5))


def test_a_fork_inherits_what_is_older_than_it_without_the_usage():
    (export,) = values_of("opencode")
    export["info"] |= {"title": "Site (fork #1)", "time": export["messages"][2]["info"]["time"]}
    assert marks(run_of([export]))[:2] == [("inherit", (1,)), ("inherit", (2, 3))]
    assert [request.input_tokens for request in requests(run_of([export]))] == [160, 50]
