import json
import os
import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from memcli.cli.hook import is_asked_for
from tests.invented import claude_transcript, codex_transcript
from tests.paths import ROOT
from tests.programs import MEMCLI, memcli_process

RULE = "Never touch the folder ledger-archive."
HURRIED = "from memcli.cli import hook, main; hook.DEADLINE_SECONDS = 3; main()"


@pytest.fixture(autouse=True)
def own_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


@pytest.fixture
def transcript(tmp_path):
    return claude_transcript(tmp_path, "s1", RULE)


def event(path, **fields):
    usual = {"session_id": "s1", "hook_event_name": "SessionStart", "source": "compact"}
    return json.dumps(usual | {"transcript_path": str(path)} | fields).encode()


def brief(given, *arguments):
    done = memcli_process("hook", "run", *arguments, input=given)
    assert (done.returncode, done.stderr) == (0, b"")
    if not done.stdout:
        return None
    answer = json.loads(done.stdout)["hookSpecificOutput"]
    assert answer["hookEventName"] == "SessionStart"
    return answer["additionalContext"]


def failure(cli):
    details = (each["detail"] for each in json.loads(cli("doctor", "--json").out))
    (detail,) = (each for each in details if "last failed" in each)
    return detail


@pytest.mark.parametrize("write", [claude_transcript, codex_transcript])
def test_it_answers_a_compaction_with_the_brief_and_stays_in_the_users_session(
    cli, tmp_path, write
):
    cli("replay", "sample:devops")
    assert RULE in brief(event(write(tmp_path, "s1", RULE)))
    assert [each["name"] for each in cli("sessions", "--json").json if each["current"]] == [
        "devops"
    ]
    client = "codex" if write is codex_transcript else "claude-code"
    (ran,) = (each for each in cli("doctor", "--json").json if "last ran" in each["detail"])
    assert (ran["check"], ran["status"]) == (client, "ok")


def test_other_events_only_bring_the_import_up_to_date(cli, transcript, tmp_path):
    assert brief(event(transcript, source="resume")) is None
    assert cli("sessions", "--json").json[0]["calls"] == 1
    claude_transcript(tmp_path, "s1", RULE, "Read.", "Always run the linter first.")
    with transcript.open("a") as file:
        file.write('{"type": "assistant", "mess')
    assert "Always run the linter first." in brief(event(transcript))
    assert len(cli("sessions", "--json").json) == 1


def test_a_sub_agent_gets_its_own_brief_or_none(transcript, tmp_path):
    claude_transcript(tmp_path, "s1", "Count only the herons.", agent="a7")
    own = brief(event(transcript, agent_id="a7"))
    assert "Count only the herons." in own
    assert RULE not in own
    assert [brief(event(transcript, agent_id=id)) for id in ("a8", "*", 7)] == [None] * 3


def test_the_lookup_tool_is_named_only_if_it_serves_this_database(cli, transcript, tmp_path):
    tool = "mcp__memcli__get_tool_result"
    cli("hook", "install", "claude-code", "--yes", "--db", tmp_path / "other.db")
    assert tool not in brief(event(transcript)) + cli("brief", "-s", "s1").out
    cli("hook", "install", "claude-code", "--yes")
    assert tool in brief(event(transcript))
    assert tool in cli("brief", "-s", "s1").out
    (tmp_path / "claude" / ".claude.json").write_text("{")
    assert RULE in brief(event(transcript))


def test_the_installed_command_needs_no_path_and_uses_its_own_database(
    cli, db, transcript, tmp_path
):
    database = tmp_path / "my data" / "it's $HOME.db"
    cli("hook", "install", "claude-code", "--yes", "--db", database)
    group, _ = json.loads((tmp_path / "claude/settings.json").read_text())["hooks"]["SessionStart"]
    (tmp_path / "memcli.py").write_text("raise SystemExit('The project stood in for memcli.')")
    said = subprocess.check_output(
        group["hooks"][0]["command"],
        shell=True,
        cwd=tmp_path,
        env=os.environ | {"PATH": "/nowhere"},
        input=event(transcript),
    )
    assert RULE in said.decode()
    assert (database.exists(), db.exists()) == (True, False)


def test_what_was_erased_does_not_come_back(cli, transcript):
    assert brief(event(transcript))
    cli("forget", "--session", "s1", "--yes")
    assert brief(event(transcript)) is None
    assert "erased" in failure(cli)


@pytest.mark.parametrize(
    ("given", "arguments", "cause"),
    [
        (b"", [], "no input"),
        (b"\xff my secret", [], "not a JSON object"),
        (b'["my secret"]', [], "not a JSON object"),
        (b'{"transcript_path": null}', ["codex"], "no transcript_path"),
        (event("/no/such.jsonl"), [], "no transcript at /no/such.jsonl"),
        (b"{}", ["--colour"], "'--colour' is wrong"),
        (b"{}", ["cursor"], "'cursor' is wrong"),
        (b"{}", ["--db"], "'--db' is wrong"),
    ],
)
def test_bad_input_ends_in_silence_and_doctor_has_the_cause(cli, given, arguments, cause):
    assert brief(given, *arguments) is None
    assert cause in failure(cli)
    assert "secret" not in failure(cli)


def test_a_file_that_is_no_transcript_is_not_quoted(cli, transcript):
    transcript.write_text('{"my secret": "my secret"}\nmy secret\n')
    assert brief(event(transcript)) is None
    assert str(transcript) in failure(cli)
    assert "my secret" not in failure(cli)


def test_a_newer_database_is_left_alone(cli, db, transcript):
    cli("add", "Hello")
    with closing(sqlite3.connect(db)) as sql:
        sql.execute("PRAGMA user_version = 99")
    assert brief(event(transcript)) is None
    assert "newer memcli" in failure(cli)


def test_the_cause_is_kept_when_the_data_folder_is_unusable(cli, transcript, tmp_path, monkeypatch):
    monkeypatch.delenv("MEMCLI_DB")
    for folder in ("data", "cache"):
        (tmp_path / folder).write_text("A file, which not even root can write into.")
    assert brief(event(transcript)) is None
    assert "memory.db cannot be used" in failure(cli)


def hurried(**streams):
    command = [sys.executable, "-c", HURRIED, "hook", "run"]
    done = subprocess.run(command, capture_output=True, timeout=60, **streams)
    return done.returncode, done.stdout, done.stderr


def test_it_does_not_wait_for_a_locked_database(cli, db, transcript):
    cli("add", "Hello")
    with closing(sqlite3.connect(db)) as sql:
        sql.execute("BEGIN IMMEDIATE")
        assert hurried(input=event(transcript)) == (0, b"", b"")
    assert "stopped after 3 seconds" in failure(cli)


def test_it_does_not_wait_for_input_that_never_ends(cli):
    reading, writing = os.pipe()
    with os.fdopen(reading) as silent, os.fdopen(writing, "w"):
        assert hurried(stdin=silent) == (0, b"", b"")
    assert "stopped after 3 seconds" in failure(cli)


@pytest.mark.parametrize(
    ("redirection", "cause"), [("<&-", "no input"), ("</dev/zero", "longer than")]
)
def test_closed_or_endless_input(cli, redirection, cause):
    command = ["sh", "-c", f'"$@" {redirection}', "sh", *MEMCLI, "hook", "run"]
    done = subprocess.run(command, capture_output=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    assert cause in failure(cli)


def test_a_client_that_has_stopped_reading(cli, transcript):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*MEMCLI, "hook", "run"], **pipes) as hook:
        hook.stdout.close()
        assert hook.communicate(event(transcript))[1] == b""
    assert hook.returncode == 0
    assert "did not take the brief" in failure(cli)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--db a.db hook run codex", True),
        ("hook --db=a.db run --what", True),
        ("search hook run", False),
        ("-s hook run", False),
        ("hook run --help", False),
    ],
)
def test_only_the_hook_goes_round_the_usual_parser(line, expected):
    assert is_asked_for(line.split(), "hook", "run") is expected


@pytest.mark.parametrize(
    ("client", "write"), [("claude-code", claude_transcript), ("codex", codex_transcript)]
)
def test_the_hook_that_release_0_3_0_installed_still_answers(cli, tmp_path, db, client, write):
    command = f"{shlex.quote(sys.executable)} -P -m memcli hook run {client}"
    command += f" --db {shlex.quote(str(db))}"
    hook = {"type": "command", "command": command, "timeout": 30}
    settings = tmp_path / ("codex/hooks.json" if client == "codex" else "claude/settings.json")
    settings.parent.mkdir(exist_ok=True)
    groups = [{"matcher": "compact", "hooks": [hook]}]
    settings.write_text(json.dumps({"hooks": {"SessionStart": groups}}))
    given, env = event(write(tmp_path, "s1", RULE)), os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, shell=True, input=given, env=env, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert RULE in json.loads(done.stdout)["hookSpecificOutput"]["additionalContext"]
    assert f"The hook is in {settings}" in cli("doctor").out
