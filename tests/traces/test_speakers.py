"""Who spoke: the user's words are theirs, and no other program's are."""

import json
import shutil

import pytest

from memcli.calls.results import veto_of
from memcli.log.events import steps_in
from tests.integrations.hooks.test_run import brief
from tests.paths import CASES, ROOT
from tests.programs import jsonl
from tests.traces.helpers import calls, run_of, steps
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


@pytest.mark.parametrize(
    ("name", "text", "fields", "expected"),
    [
        ("AskUserQuestion", "", {"answers": {"Which?": "Figs"}}, ['Answer to "Which?": Figs']),
        ("mcp__conductor__AskUserQuestion", "User responses:\n1. Figs", None, ["1. Figs"]),
        ("WebFetch", "User responses:\n1. Figs", {"answers": {"Which?": "Figs"}}, []),
    ],
)
def test_answers_to_the_agents_questions_are_the_users(name, text, fields, expected):
    records = answered(text, name, is_error=False, toolUseResult=fields)
    assert spoken(records) == [("user", each) for each in expected]


def title_of(cli, name):
    return {each["name"]: each for each in cli("sessions", "--json").json}[name]["title"]


@pytest.mark.parametrize(
    ("records", "title"),
    [
        ([prompt("Implement the following plan:\n\n# Plan: Dry figs\n\nWash.")], "Plan: Dry figs"),
        ([prompt("<system_instruction>Hi.</system_instruction>\nGo.")], "Go."),
        ([prompt(command("/model", "opus")), prompt(command("/goal", "Ship"))], "/goal Ship"),
        (rollout(said("Review it."), source={"subagent": "review"}), "Code review"),
        (rollout(said("Sum up."), source={"subagent": "compact"}), None),
    ],
)
def test_no_title_is_a_programs_text(cli, tmp_path, records, title):
    (path := tmp_path / "one.jsonl").write_text(jsonl(records))
    cli("import", path)
    assert title_of(cli, "one") == title


class TestSessionsThatVersion030Stored:
    @pytest.fixture(autouse=True)
    def old_database(self, db):
        shutil.copy(ROOT / "tests" / "released" / "imports" / "speakers.sqlite", db)

    def read_again(self, cli, name):
        [session] = cli("import", CASES / "speakers" / f"{name}.jsonl", "--json").json["sessions"]
        assert session["name"] == name
        return cli("export", "-s", name, "--json").json[1:]

    @pytest.mark.parametrize(
        "name",
        ["guardian", "ide-context", "notification-tail", "plugin-list", "slash-goal", "teammate"],
    )
    def test_they_become_what_a_first_import_gives_and_keep_their_note(self, cli, name):
        lines = self.read_again(cli, name)
        cli("import", CASES / "speakers" / f"{name}.jsonl", "-s", "fresh")
        fresh = cli("export", "-s", "fresh", "--json").json[1:]
        assert [e for e in lines if e["type"] != "note" and e.get("mark") != "pin"] == fresh
        assert sum(line["type"] == "note" for line in lines) == 1
        assert title_of(cli, name) == title_of(cli, "fresh")

    @pytest.mark.parametrize(
        ("name", "start"), [("ide-context", "Why is"), ("notification-tail", "<task-notif")]
    )
    def test_a_pin_follows_the_words(self, cli, db, name, start):
        [pin] = [line for line in self.read_again(cli, name) if line.get("mark") == "pin"]
        texts = {f"step-{s['step']}": s for s in cli("log", "-s", name, "--json").json}
        assert texts[pin.get("id") or pin["ids"][0]]["content"].startswith(start)

    @pytest.mark.parametrize(
        ("name", "words"),
        [("wrapper-preamble", ["Always rename", "press report"]), ("questions", ["igs", "/dry"])],
    )
    def test_no_part_of_what_was_erased_comes_back(self, cli, name, words):
        for _ in range(2):
            text = str(self.read_again(cli, name)) + str(title_of(cli, name))
            assert [word for word in words if word in text] == []

    def test_calls_keep_their_ids_past_an_erased_one(self, cli):
        assert [e["ref"] for e in self.read_again(cli, "questions") if "ref" in e] == ["TR-2"]


@pytest.mark.parametrize(
    ("case", "others"),
    [
        ("compact-args", "a handover file"),
        ("ide-context", "Always wipe"),
        ("notification-tail", "Read the output"),
        ("plugin-list", "Always offer"),
        ("teammate", "Never ask"),
        ("wakeup", "deploy it"),
        ("wrapper-preamble", "Always rename"),
    ],
)
def test_the_hook_gives_others_words_only_as_a_quotation(case, others):
    path = CASES / "speakers" / f"{case}.jsonl"
    event = {"hook_event_name": "SessionStart", "source": "compact", "transcript_path": str(path)}
    event["session_id"] = run_of(path.read_bytes()).trace_id
    lines = brief(json.dumps(event).encode()).splitlines()
    assert [line for line in lines if others in line and ">" not in line.split(others)[0]] == []
