"""Every format tells the same story, and is known by its content."""

import pytest

from memcli.errors import TraceError
from memcli.log.events import steps_in
from memcli.steps import Outgoing
from memcli.traces import FORMAT_NAMES, read_trace
from tests.paths import CASES, ROOT
from tests.traces.helpers import SAMPLES, calls, read, steps, values_of

# A call is written as its state, with + where it is in a batch.
STORIES = {
    "a2a": "completed failed",
    "adk": "task completed+ failed+ message",
    "amp": "task completed+ failed+ compaction message",
    "anthropic_messages": "system task completed+ failed+ message",
    "atif": "system task completed+ failed+ compaction message",
    "bedrock_converse": "system task completed+ failed+ message",
    "claude_code": "task completed+ failed+ compaction message",
    "cline": "system task completed+ failed+ message",
    "codex": "system task completed+ failed+ compaction message",
    "copilot_cli": "system task completed+ failed+ compaction message",
    "cursor": "task working+ working+ message",
    "cursor_stream": "task completed+ failed+ message",
    "dashboard": "completed failed",
    "gemini_api": "system task completed+ failed+ message",
    "inspect": "system task completed+ failed+ message",
    "gemini_cli": "task completed+ failed+ message",
    "langchain": "system task completed+ failed+ message",
    "langfuse": "system task completed+ failed+ message",
    "mini_swe_agent": "system task completed message message failed",
    "openai_chat": "system task completed+ completed+ message",
    "openai_responses": "system task completed+ failed+ message",
    "opencode": "task completed+ failed+ compaction message",
    "openhands": "system task completed+ failed+ compaction message",
    "openhands_sdk": "system task completed+ failed+ failed message compaction",
    "otel": "system task completed+ failed+ message",
    "pydantic_ai": "system task completed+ failed+ message",
    "pi": "task completed+ failed+ compaction message",
    "smolagents": "task completed failed completed",
    "swe_agent": "system task completed completed message",
    "tinytroupe": "task note message message",
    "tool_trace": "completed failed",
}


def test_every_format_has_a_sample_and_is_documented():
    assert set(SAMPLES) == set(STORIES) == set(FORMAT_NAMES) - {"memcli"}
    manual = (ROOT / "docs" / "formats.md").read_text(encoding="utf-8")
    assert [name for name in FORMAT_NAMES if f"| `{name}` |" not in manual] == []


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_is_detected_and_tells_its_story(name):
    trace = read(SAMPLES[name].read_bytes(), strict=True)
    (run,) = trace.runs
    story = [
        step.state + "+" * bool(step.batch) if isinstance(step, Outgoing) else step.kind
        for step in steps_in(run.entries)
    ]
    assert (trace.format, " ".join(story), trace.unknown) == (name, STORIES[name], {})


@pytest.mark.parametrize("name", sorted(set(SAMPLES) - {"cursor", "tinytroupe"}))
def test_each_call_has_its_own_request_and_result(name):
    first, second, *_ = calls(SAMPLES[name].read_bytes())
    assert "Makefile" in first.request and "all: " in first.response
    assert "make" in second.request and "no rule" in second.result
    assert first.thought == (None if name in ("a2a", "dashboard") else "Look first.")


def test_a_named_format_overrides_detection():
    data = SAMPLES["anthropic_messages"].read_bytes()
    assert read(data, format="openai_chat").format == "openai_chat"
    with pytest.raises(TraceError, match="No steps were found when read as atif"):
        read(data, format="atif")
    with pytest.raises(TraceError, match=r"'yaml' is not a trace format.*claude_code"):
        read(data, format="yaml")


@pytest.mark.parametrize(
    "name", ["openai_chat", "anthropic_messages", "swe_agent", "openhands", "atif", "smolagents"]
)
def test_a_file_of_many_runs_gives_each_a_lasting_key(name):
    (alone,) = read(values_of(name)).runs
    first, second = read(values_of(name) * 2).runs
    assert first == alone
    assert second.entries == first.entries and second.key != first.key


def test_a_tool_trace_keeps_times_reasons_and_errors():
    made = calls((CASES / "devops.json").read_bytes())
    assert [call.state for call in made].count("failed") == 1 and len(made) == 5
    assert made[1].error == "Error: backend not initialized"
    assert (made[1].thought, made[1].timestamp.minute) == ("See what would change", 1)


def test_a_dashboard_has_neither_its_prose_nor_its_footer():
    _, compressed, last = steps((CASES / "dashboard.txt").read_bytes())
    assert compressed.observation.endswith("(bucket: billing-export-eu)")
    assert (last.state, last.result) == ("failed", "backend not initialized")


def test_a_dashboard_output_may_quote_labels_and_section_names():
    output = "see\n[TR-9] above\nError: only a word\nInput: too"
    (call,) = steps(f"[TR-1] grep - SUCCESS (3 tokens)\nOutput: {output}\n")
    assert (call.observation, call.error, call.tool_args) == (output, None, {})


@pytest.mark.parametrize("version", ["0.3", "1.0"])
def test_an_a2a_log_gives_a_task_for_each_conversation(version):
    path = CASES / f"a2a-{version}.jsonl"
    tasks = read_trace(path, strict=True).runs[0].entries
    assert [(t.kind, t.request, t.state, t.result.split("\n")[0]) for t in tasks] == [
        ("delegation", "hi", "completed", "echo: hi"),
        ("delegation", "stream", "completed", "echo: stream"),
        ("delegation", "ask", "completed", "echo: Paris"),
        ("delegation", "direct", "completed", "no task here"),
        ("delegation", "slow", "canceled", ""),
    ]
    assert tasks[2].extra["follow_ups"] == [{"question": "Which city?", "reply": "Paris"}]
    assert {task.kind for task in read_trace(path, direction="in").runs[0].entries} == {"task"}


def test_a_bare_a2a_task_takes_its_request_from_its_history():
    asked = {"role": "ROLE_USER", "parts": [{"text": "Book it"}]}
    status = {"state": "TASK_STATE_INPUT_REQUIRED", "message": {"parts": [{"text": "When?"}]}}
    (task,) = steps([{"id": 7, "status": status, "history": [asked]}])
    assert (task.task_id, task.request, task.response) == ("7", "Book it", "When?")
    assert task.state == "input-required"


def test_a_gemini_message_that_is_written_again_counts_once():
    call = {"id": "c", "name": "run_shell_command", "args": {}, "status": "executing"}
    done = call | {"status": "success", "result": "Output: no\nExit Code: 3"}
    lines = [{"id": "m", "type": "gemini", "toolCalls": [each]} for each in (call, done)]
    (made,) = steps([{"sessionId": "s", "projectHash": "0"}, *lines, {"$set": {"summary": "Hi"}}])
    assert made.error == "exit code 3"


def test_an_openhands_command_that_is_still_running_has_not_failed():
    events = values_of("openhands")[0]
    events[5]["extras"]["metadata"]["exit_code"] = -1
    assert [call.state for call in calls(events)] == ["completed", "working"]


def test_an_embedded_atif_sub_agent_is_a_run_under_its_delegation():
    (parent,) = values_of("atif")
    child = {"trajectory_id": "kid", "steps": [{"source": "user", "message": "Dig"}]}
    result = parent["steps"][2]["observation"]["results"][0]
    result["subagent_trajectory_ref"] = [{"trajectory_id": "kid"}]
    main, sub = read([parent | {"subagent_trajectories": [child]}]).runs
    assert (main.entries[2].kind, main.entries[2].task_id) == ("delegation", sub.trace_id)
    assert sub.parent_key == main.key


def test_openinference_spans_give_a_run_for_each_trace():
    attributes = {"openinference.span.kind": "TOOL", "input.value": '{"a": 1}', "output.value": "2"}
    spans = [
        {"name": "inc", "context": {"trace_id": key, "span_id": "1"}, "attributes": attributes}
        for key in "ab"
    ]
    runs = read(spans).runs
    found = [(run.key, c.tool_name, c.tool_args, c.result) for run in runs for c in run.entries]
    assert found == [("a", "inc", {"a": 1}, "2"), ("b", "inc", {"a": 1}, "2")]
