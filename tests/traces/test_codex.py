import json

import pytest

from memcli.log.events import Request, numbered, steps_in
from memcli.log.fold import LogState
from memcli.messages.content import OPENING_START
from memcli.steps import Outgoing
from memcli.text.quoting import LATEST_SESSIONS
from tests.paths import CASES, ROOT, TRACES, needs_shared
from tests.traces.helpers import calls, outline, read, steps

RECORDED = json.loads((ROOT / "tests" / "traces" / "recorded.json").read_text())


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


def line(kind, **payload):
    return {"type": kind, "payload": payload}


def items(*payloads):
    return rollout(*payloads)[1:]


def replied(text, **more):
    return said(text) | {"role": "assistant", **more}


def count(last, total):
    usage = {"last_token_usage": last, "total_token_usage": total}
    info = {name: {"input_tokens": size, "output_tokens": 1} for name, size in usage.items()}
    return line("event_msg", type="token_count", info=info)


def usage_record(size):
    return line("token_usage_record", usage={"input_tokens": size, "output_tokens": 1})


def compacted(summary, *window):
    return line("compacted", message=summary, replacement_history=list(window))


def rolled_back(turns):
    return line("event_msg", type="thread_rolled_back", num_turns=turns)


def from_agent(kind, body, **block):
    text = {
        "type": "input_text",
        "text": f"Message Type: {kind}\nSender: /root/a\nPayload:\n{body}",
    }
    return {
        "type": "agent_message",
        "author": "/root/a",
        "content": [text, block][: 1 + bool(block)],
    }


def folded(data):
    return LogState(numbered(steps(data)))


def texts(log, numbers):
    return [log.steps[number].text for number in sorted(numbers)]


def requests(data):
    return [entry for entry in steps(data) if isinstance(entry, Request)]


def totals(data):
    made = requests(data)
    names = "input_tokens", "cached_tokens", "output_tokens"
    return {"requests": len(made)} | {n: sum(getattr(r, n) for r in made) for n in names}


def calls_among(log, numbers):
    return sum(isinstance(log.steps[number], Outgoing) for number in numbers)


def order(lines):
    return [e.input_tokens if isinstance(e, Request) else e.kind for e in steps(lines)]


GO, CALL, OUTPUT, DONE = items(said("Go"), *exchange("ok"), replied("Done"))
FIRST, SECOND = count(10, 10), count(20, 30)
SPAWN = exchange('{"task_name": "/root/a"}', "spawn_agent", message="Look")


@pytest.mark.parametrize("name", [name for name in RECORDED if name.startswith("codex")])
def test_the_recorded_cases_give_their_results(name):
    data, expected = (CASES / "recorded" / name).read_bytes(), RECORDED[name]
    log = folded(data)
    found = totals(data) | {
        "own_calls": calls_among(log, log.steps.keys() - log.inherited),
        "undone_calls": calls_among(log, log.undone()),
        "compactions": sum(step.kind == "compaction" for step in log.steps.values()),
    }
    assert found == {key: expected[key] for key in found}
    context = "\n".join(part for number in log.in_context for part in log.steps[number].parts)
    assert [text for text in expected["in_recorded_context"] if text not in context] == []
    assert [text for text in expected["not_in_recorded_context"] if text in context] == []
    assert not read(data, strict=True).unknown


def test_a_report_answers_the_delegation_that_names_the_childs_session():
    parent, child = (
        read((CASES / "recorded" / "codex-fork" / name).read_bytes()).runs[0]
        for name in ("parent.jsonl", "child.jsonl")
    )
    (sent,) = (step for step in steps_in(parent.entries) if step.kind == "delegation")
    answer = RECORDED["codex-fork/parent.jsonl"]["delegation_answer"]
    assert (sent.state, sent.response, sent.task_id) == ("completed", answer, child.task_id)
    assert child.parent_trace_id == parent.trace_id
    assert (child.project, child.branch, child.model) == (
        "/work/shop",
        "fix/refunds",
        "gpt-6.3-astra",
    )


@needs_shared
@pytest.mark.parametrize("name", ["codex/gitsync-184.jsonl", "codex/gitsync-268.jsonl"])
def test_real_usage_adds_up_to_the_manifests(name):
    manifest = json.loads((TRACES / "manifest.json").read_text())
    (usage,) = (each["usage"] for each in manifest if each["file"] == name)
    assert totals((TRACES / name).read_bytes()).items() <= usage.items()


@needs_shared
@pytest.mark.parametrize(("name", "inherited"), [("subagents-77", 74), ("compact-518", 241)])
def test_real_forks_inherit_their_parents_calls(name, inherited):
    log = folded((TRACES / "codex" / f"gitsync-{name}.jsonl").read_bytes())
    assert calls_among(log, log.inherited) == inherited


@pytest.mark.parametrize(
    "lines",
    [
        [CALL, FIRST, OUTPUT, FIRST, DONE, SECOND],
        [CALL, OUTPUT, FIRST, DONE, SECOND, count(0, 30)],
        [FIRST, CALL, OUTPUT, FIRST, SECOND, DONE],
        [CALL, usage_record(10), OUTPUT, FIRST, DONE, usage_record(20), SECOND],
        [CALL, usage_record(10), OUTPUT, DONE, usage_record(20)],
    ],
)
def test_a_request_stands_once_before_its_reply_wherever_its_count_is_written(lines):
    assert order([*rollout(), GO, *lines]) == ["task", 10, "call", 20, "message"]


@pytest.mark.parametrize("bad", [-5, "many", None, [1]])
def test_a_bad_count_costs_only_itself(bad):
    lines = [*rollout(), GO, CALL, count(bad, bad), OUTPUT, DONE, SECOND]
    assert order(lines) == ["task", None, "call", 20, "message"]


def test_each_request_has_the_model_of_its_turn_and_a_key_of_its_own():
    turns = [line("turn_context", model="a"), GO, DONE, FIRST]
    turns += [line("turn_context", model="b"), GO, DONE, count(10, 20)]
    made = requests(rollout() + turns) + requests(rollout(id="t") + turns)
    assert [request.model for request in made] == ["a", "b", "a", "b"]
    assert len({request.key for request in made}) == 4


def stamped(seconds, *lines):
    return [each | {"timestamp": 1_800_000_000 + seconds} for each in lines]


@pytest.mark.parametrize("prompted", [0.02, 30])
def test_an_older_forks_copy_is_told_by_its_time(prompted):
    lines = stamped(0, *rollout(id="kid", forked_from_id="s"), *rollout(), GO, DONE, FIRST)
    lines += stamped(prompted, *items(said("Mine")), FIRST) + stamped(40, DONE, SECOND)
    log = folded(lines)
    assert texts(log, log.inherited) == ["Go", "Done"]
    assert [request.input_tokens for request in requests(lines)] == [20]
    assert read(lines).runs[0].parent_trace_id is None


def test_a_fork_that_points_to_its_parents_file_inherits_no_step_and_no_count():
    header = rollout(id="kid", forked_from_id="s", history_base={"thread_id": "s"})
    lines = stamped(0, *header, GO, FIRST, DONE, SECOND)
    assert order(lines) == ["task", 20, "message"]


@pytest.mark.parametrize(
    ("rollbacks", "left"),
    [([0], ["a", "b", "Notes", "c"]), ([1], ["a", "b", "Notes"]), ([1, 1], ["a", "1"]), ([9], [])],
)
def test_rollbacks_undo_turns_and_any_compaction_in_them(rollbacks, left):
    lines = rollout(said("a"), replied("1"), said("b"), replied("2"))
    lines += [compacted("Notes", said("a"), said("b"), said("Notes")), *items(said("c"))]
    log = folded(lines + [rolled_back(turns) for turns in rollbacks])
    assert texts(log, log.in_context) == left


def test_a_new_window_keeps_the_latest_of_equal_messages_and_adds_what_is_new():
    lines = rollout(said("go"), replied("1"), said("go"), replied("2"))
    window = said("cut sh"), said("go"), replied("2"), {"type": "compaction"}
    log = folded([*lines, compacted("", *window)])
    assert log.in_context == {3, 4, 5, 6}
    assert (log.steps[5].extra, log.steps[6].speaker) == ({"encrypted": True}, "harness")


@pytest.mark.parametrize(
    "summary",
    [
        *items(replied("Notes"), replied("Notes", phase="final_answer")),
        items(replied("Notes"))[0] | {"metadata": {"compaction_output": True}},
    ],
)
def test_a_summary_appears_once_and_is_a_request(summary):
    lines = [*rollout(), GO, DONE, FIRST, summary, SECOND, compacted("So far:\nNotes")]
    assert order(lines) == ["task", 10, "message", 20, "compaction"]
    assert outline(steps_in(steps(lines)))[1] == ("message", "Done")


def test_hook_text_is_a_message_from_the_harness_each_time():
    kinds = {"content_item_kinds": ["hooks.additional_context"]}
    hook = said("Mind") | {"role": "developer", "internal_chat_message_metadata_passthrough": kinds}
    assert [(s.speaker, s.text) for s in steps(rollout(hook, hook))] == [("harness", "Mind")] * 2


@pytest.mark.parametrize(("sent", "task"), [("Look", "Look"), ("gAAAAABo", "[encrypted]")])
def test_a_childs_task_is_shown_unless_it_is_ciphertext(sent, task):
    message = from_agent("NEW_TASK", "", type="encrypted_content", encrypted_content=sent)
    assert outline(steps(rollout(message))) == [("task", task)]


def test_an_agent_that_errored_fails_its_delegation():
    (sent,) = steps(rollout(*SPAWN, from_agent("FINAL_ANSWER", "Agent errored: 422")))
    assert (sent.state, sent.error) == ("failed", "Agent errored: 422")


def test_a_report_is_in_the_context_even_if_its_delegation_was_compacted():
    log = folded([*rollout(*SPAWN), compacted("Notes"), *items(from_agent("FINAL_ANSWER", "Fine"))])
    assert (log.steps[1].response, texts(log, log.in_context)) == ("Fine", ["Notes", "Fine"])


def test_an_exit_code_inside_a_scripts_result_fails_the_call():
    chunk = '{"wall_time_seconds":0.1,"exit_code":2,"output":"no"}'
    parts = "Script completed\nWall time 0.1 seconds\nOutput:\n", chunk
    (call,) = calls(rollout(*exchange([{"type": "input_text", "text": p} for p in parts], "exec")))
    assert (call.observation, call.error) == ("\n".join(parts), "exit code 2")


def test_another_sessions_title_is_not_stored_with_an_unmarked_note_of_the_hook():
    note = f"{OPENING_START}\n\n{LATEST_SESSIONS}\n\t> 2026-07-03, Codex: Rob the pear bank"
    stored = steps(rollout(said(note) | {"role": "developer"}, said("Count the pears")))
    assert [step.text for step in stored if "pear" in step.text] == ["Count the pears"]
