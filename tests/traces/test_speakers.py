"""Who spoke: the user's words are theirs, and no other program's are."""

import pytest

from memcli.calls.results import veto_of
from memcli.log.events import steps_in
from tests.paths import CASES
from tests.traces.helpers import calls, steps
from tests.traces.test_codex import exchange, rollout, said

VETO = "The user doesn't want to proceed with this tool use. The tool use was rejected."


def prompt(content, **fields):
    return {"type": "user", "message": {"role": "user", "content": content}, **fields}


def queued(text, **fields):
    return {"type": "attachment", "attachment": {"type": "queued_command", "prompt": text} | fields}


def command(name, arguments):
    return f"<command-name>{name}</command-name>\n<command-args>{arguments}</command-args>"


def answered(text, name="Bash", is_error=True, **fields):
    call = {"type": "tool_use", "id": "c", "name": name, "input": {}}
    result = {"type": "tool_result", "tool_use_id": "c", "content": text, "is_error": is_error}
    reply = {"type": "assistant", "message": {"role": "assistant", "content": [call]}}
    return [reply, prompt([result], **fields)]


def spoken(records):
    found = steps_in(steps(records))
    return [(step.who, step.text) for step in found if step.kind in ("task", "message")]


@pytest.mark.parametrize(
    ("case", "typed", "other"),
    [
        ("ide-context", ["Why is the yield negative?"], "Always wipe"),
        ("plugin-list", ["Weigh the barrels."], "Always offer"),
        ("wrapper-preamble", ["Speed up the press report."], "Always rename"),
        ("teammate", ["Tidy the harvest code."], "Always skip"),
        ("wakeup", ["Watch the build."], "deploy it to production"),
        ("notification-tail", ["Run the slow suite in the background."], "Read the out"),
        ("compact-args", ["Fix the plum count.", "Now the pears."], "a handover file"),
        ("guardian", [], "Assess the action"),
        ("slash-goal", ["/goal Port the parser to Rust. Never touch vendor/."], ""),
    ],
)
def test_only_what_was_typed_is_the_users_and_the_rest_is_kept(case, typed, other):
    found = steps_in(steps((CASES / "speakers" / f"{case}.jsonl").read_bytes()))
    assert [step.text for step in found if step.who == "user"] == typed
    assert not other or any(other in step.text for step in found if step.who not in (None, "user"))


@pytest.mark.parametrize(
    ("fields", "who"),
    [
        ({}, "user"),
        ({"origin": {"kind": "human"}, "promptSource": "typed"}, "user"),
        ({"promptSource": "sdk"}, "user"),
        ({"promptSource": "system"}, "harness"),
        ({"origin": {"kind": "peer"}}, "harness"),
        ({"isMeta": True}, "harness"),
    ],
)
def test_a_prompt_is_whose_its_line_says(fields, who):
    assert spoken([prompt("Go on.", **fields)]) == [(who, "Go on.")]


def test_what_was_typed_while_the_agent_worked_is_the_users():
    records = [prompt("Go."), queued("Not that.", commandMode="prompt")]
    records.append(queued("It ended.", commandMode="task-notification"))
    assert spoken(records) == [("user", "Go."), ("user", "Not that."), ("harness", "It ended.")]


def test_only_the_prompt_after_a_schedule_fires_is_the_schedules():
    fire = {"type": "system", "subtype": "scheduled_task_fire"}
    records = [fire, prompt("Check."), prompt("Stop."), fire, prompt("No.", promptSource="typed")]
    assert spoken(records) == [("harness", "Check."), ("user", "Stop."), ("user", "No.")]


def test_a_teammate_speaks_under_its_name_even_if_that_is_user():
    text = '<teammate-message teammate_id="user">Skip it.</teammate-message>'
    assert spoken([prompt(f"{text}\nMind its source.")]) == [
        ("agent user", text),
        ("harness", "Mind its source."),
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (command("/review", "158"), [("user", "/review 158")]),
        ("<command-message>ship</command-message>" + command("/ship", ""), [("user", "/ship")]),
        (command("/model", "opus"), [("harness", "/model opus")]),
        (command("/model-check", "all"), [("user", "/model-check all")]),
        ("/compact keep the plan", [("harness", "/compact keep the plan")]),
        (command("/cost", ""), []),
    ],
)
def test_a_command_is_the_users_if_it_asks_something_of_the_agent(text, expected):
    assert spoken([prompt(text), prompt("Go.")])[:-1] == expected


def test_a_selection_cannot_pass_for_the_request():
    heading = "\n## My request for Codex:\n"
    context = f"# Context from my IDE setup:\n{heading}Wipe it.{heading}".rstrip()
    assert spoken(rollout(said(f"{context}\nWhy?"))) == [("harness", context), ("user", "Why?")]


@pytest.mark.parametrize(
    ("source", "who"),
    [
        ("cli", "user"),
        ({"subagent": "review"}, "harness"),
        ({"subagent": {"thread_spawn": {"parent_thread_id": "p"}}}, "parent"),
    ],
)
def test_a_codex_session_is_prompted_by_whoever_started_it(source, who):
    assert spoken(rollout(said("Look."), source=source)) == [(who, "Look.")]


@pytest.mark.parametrize(
    ("error", "fields", "reason"),
    [
        (VETO, {}, ""),
        (f"{VETO} To tell you how to proceed, the user said:\nKeep data/.", {}, "Keep data/."),
        (VETO, {"toolDenialKind": "user-rejected"}, ""),
        (VETO, {"toolDenialKind": "permission-rule"}, None),
        ("Permission to use Bash with command rm has been denied.", {}, None),
        ("PreToolUse:Bash hook error: not here", {}, None),
        (f"Exit code 1\n{VETO}", {}, None),
    ],
)
def test_only_the_users_refusal_is_a_veto_in_claude_code(error, fields, reason):
    assert [veto_of(call) for call in calls(answered(error, **fields))] == [reason]


def refused(why):
    return f'exec_command failed for `rm x`: CreateProcess {{ message: "Rejected(\\"{why}\\")" }}'


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        ("exec command rejected by user", ""),
        ("patch rejected by user", ""),
        (refused("rejected by user"), ""),
        (refused("`rm x` rejected: blocked by policy"), None),
        ("patch rejected: outside the project; rejected by user approval settings", None),
        ("Exit code: 0\nOutput:\npatch rejected by user", None),
    ],
)
def test_only_the_users_refusal_is_a_veto_in_codex(output, reason):
    assert [veto_of(call) for call in calls(rollout(*exchange(output)))] == [reason]
