"""Commands keep up with the agents' folders, and with the project that the user is in."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pexpect
import pytest

from memcli import ActionStep, Memory
from memcli.session import imports
from memcli.store import database
from tests.invented import ClaudeLines, codex_transcript

KEY = "sk-ant-api03-" + "Zq7x" * 20


class Transcript:
    """A Claude Code session that goes on."""

    def __init__(self, home, name, folder, *said, age=timedelta(hours=1)):
        self.path = home / "claude" / "projects" / "-any" / f"{name}.jsonl"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch()
        self._lines = ClaudeLines(name, cwd=str(folder))
        for text in said:
            self.say(text, age)

    def say(self, text, age=timedelta(0)):
        time = (datetime.now(UTC) - age).isoformat()
        counts = {"id": f"msg-{text}", "usage": {"input_tokens": 100, "output_tokens": 5}}
        lines = (
            self._lines.user(text, timestamp=time),
            self._lines.assistant([{"type": "text", "text": "Done."}], counts, timestamp=time),
        )
        with self.path.open("a") as file:
            file.writelines(f"{json.dumps(line)}\n" for line in lines)


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """A repository that the user is in, with one session."""
    subprocess.run(["git", "init", "-q", tmp_path / "shop"], check=True)
    monkeypatch.chdir(tmp_path / "shop")
    return Transcript(tmp_path, "aaaa1111", tmp_path / "shop", "Count the pears")


def steps(cli, *options):
    return {each["name"]: each["steps"] for each in cli("sessions", "--json", *options).json}


def current(cli):
    return [each["name"] for each in cli("sessions", "--json").json if each["current"]]


@pytest.mark.parametrize(
    "command", ["show", "log", "search quinces", "search --all quinces", "export", "history"]
)
def test_after_one_import_a_command_shows_the_newest_turn(cli, shop, command):
    cli("import")
    shop.say("Weigh the quinces")
    assert "quinces" in cli(*command.split()).out


@pytest.mark.parametrize("options", ["--json", "--all --json"])
def test_usage_counts_the_newest_request(cli, shop, options):
    cli("import")
    shop.say("Weigh the quinces")
    assert [row["requests"] for row in cli("usage", *options.split()).json] == [2]


def test_an_agent_that_was_first_used_after_the_import_is_watched_too(cli, shop, tmp_path):
    cli("import")
    codex_transcript(tmp_path, "0199beef", "Stack the crates")
    assert "Stack the crates" in cli("show", "-s", "0199b").out


def test_importing_a_path_watches_nothing(cli, shop):
    cli("import", shop.path.parent)
    shop.say("Weigh the quinces")
    assert steps(cli) == {"aaaa1111": 2}


def test_only_the_folders_that_were_imported_are_watched(cli, shop, tmp_path, monkeypatch):
    cli("import")
    Transcript(tmp_path / "other", "bbbb2222", "/srv/mill", "Grind it")
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "other" / "claude"))
    shop.say("Weigh the quinces")
    assert steps(cli) == {"aaaa1111": 4}


def test_no_refresh_reads_the_database_as_it_is(cli, shop, monkeypatch):
    cli("import")
    shop.say("Weigh the quinces")
    assert steps(cli, "--no-refresh") == {"aaaa1111": 2}
    assert "quinces" not in cli("--no-refresh", "show").out
    assert "quinces" not in cli("--no-refresh", stdin=":show\n").out
    monkeypatch.setenv("MEMCLI_NO_REFRESH", "1")
    assert steps(cli) == {"aaaa1111": 2}


def test_a_command_on_one_session_leaves_the_files_of_others(cli, shop, tmp_path):
    mill = Transcript(tmp_path, "bbbb2222", "/srv/mill", "Grind it")
    cli("import")
    shop.say("Weigh the quinces")
    mill.say("Sift it")
    cli("show", "-s", "aaaa1111")
    assert steps(cli, "--no-refresh") == {"aaaa1111": 4, "bbbb2222": 2}


def test_no_file_is_opened_twice_for_the_same_content(cli, shop, tmp_path, monkeypatch):
    erased = Transcript(tmp_path, "bbbb2222", "/srv/mill", "Grind it")
    cli("import")
    cli("forget", "-s", "bbbb2222", "--yes")
    Transcript(tmp_path, "empty", "/srv/mill")
    shop.path.with_name("broken.jsonl").write_text("no trace")
    shutil.copy(shop.path, shop.path.with_name("copy.jsonl"))
    shop.path.with_name("link.jsonl").symlink_to(erased.path)
    assert steps(cli) == {"aaaa1111": 2}
    monkeypatch.setattr(imports, "import_all", lambda _, files, __: pytest.fail(f"{[*files]}"))
    assert cli("sessions").err == ""


def test_a_line_that_was_half_written_is_read_once_it_is_whole(cli, shop):
    cli("import")
    shop.say("Weigh the quinces")
    whole = shop.path.read_bytes()
    shop.path.write_bytes(whole[:-40])
    assert cli("show").err == ""
    shop.path.write_bytes(whole)
    assert steps(cli) == {"aaaa1111": 4}
    assert cli("import", "--json").json["skipped"] == []


@pytest.mark.parametrize("by_variable", [False, True])
def test_a_masked_import_masks_later_files_too(cli, shop, tmp_path, db, monkeypatch, by_variable):
    monkeypatch.setenv("MEMCLI_REDACT", "1" if by_variable else "0")
    cli("import", *[] if by_variable else ["--redact"])
    monkeypatch.delenv("MEMCLI_REDACT")
    Transcript(tmp_path, "bbbb2222", "/srv/mill", f"Use {KEY}")
    assert steps(cli)["bbbb2222"] == 2
    Transcript(tmp_path, "cccc3333", "/srv/mill", f"Try {KEY}")
    cli("import")
    assert all(KEY.encode() not in file.read_bytes() for file in db.parent.glob("memory.db*"))


def test_a_locked_database_is_shown_as_it_is(cli, shop, db, monkeypatch):
    cli("import")
    shop.say("Weigh the quinces")
    monkeypatch.setattr(database, "LOCK_WAIT_SECONDS", 0.05)
    with closing(sqlite3.connect(db, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        shown = cli("show")
    assert (shown.status, "Count the pears" in shown.out) == (0, True)
    assert "lacks what is new" in shown.err


def test_the_session_is_the_projects_latest_until_one_is_chosen(cli, shop, tmp_path, monkeypatch):
    cli("import")
    (tmp_path / "shop" / "docs").mkdir()
    monkeypatch.chdir(tmp_path / "shop" / "docs")
    Transcript(tmp_path, "bbbb2222", tmp_path / "shop", "Sweep", age=timedelta(minutes=9))
    Transcript(tmp_path, "cccc3333", "/srv/mill", "Grind it", age=timedelta(0))
    assert current(cli) == ["bbbb2222"]
    cli("use", "bbbb")
    shop.say("Weigh the quinces")
    assert current(cli) == ["bbbb2222"]
    assert cli("use", "--latest", "--json").json["name"] == "aaaa1111"
    assert current(cli) == ["aaaa1111"]
    assert cli("use").status == cli("use", "bbbb", "--latest").status == 2


def test_another_projects_session_is_never_current_unasked(cli, shop, tmp_path, monkeypatch):
    cli("import")
    subprocess.run(["git", "init", "-q", tmp_path / "mill"], check=True)
    monkeypatch.chdir(tmp_path / "mill")
    shown = cli("show")
    assert "pears" not in shown.out
    assert "`memcli use aaaa1111`" in shown.err


def test_a_command_works_in_a_folder_that_was_deleted(cli, shop, tmp_path):
    cli("import")
    shutil.rmtree(tmp_path / "shop")
    assert steps(cli) == {"aaaa1111": 2}


def test_a_program_that_names_no_session_is_current_while_it_is_the_latest(cli, shop, db):
    cli("import")
    assert cli("add", stdin='{"type": "call", "tool": "ping"}').status == 0
    assert current(cli) == ["default"]
    shop.say("Weigh the quinces")
    assert current(cli) == ["aaaa1111"]
    with Memory(db) as memory:
        memory.add(ActionStep("ping"))
    assert current(cli) == ["default"]


def test_nothing_is_erased_unasked_from_a_session_that_is_only_the_latest(cli, shop):
    cli("import")
    for what in (["step-1"], ["--older-than", "1s"]):
        assert "name it with --session" in cli("forget", *what, "--yes").err
    assert "pears" in cli("show").out
    assert cli("forget", "--older-than", "1s", "--all", "--yes").status == 0
    assert "pears" not in cli("show").out


def test_doctor_says_what_it_keeps_and_how_to_erase_it(cli, shop):
    cli("import")
    shop.path.unlink()
    checks = {each["check"]: each["detail"] for each in cli("doctor", "--json").json}
    assert str(shop.path.parents[2]) in checks["watching"]
    assert "keeps 1 session whose file is gone" in checks["history"]
    assert "`memcli forget --older-than 30d --all`" in checks["history"]


@pytest.mark.parametrize("command", ["sessions", "usage --all", "show", "search --all pears"])
def test_before_any_import_a_command_names_the_agents_that_it_found(cli, shop, db, command):
    assert "Claude Code (1 file). `memcli import` reads them." in cli(*command.split()).err
    assert not db.exists()


@pytest.mark.parametrize(("answer", "is_imported"), [("", True), ("n", False)])
def test_a_terminal_is_offered_the_import(cli, shop, answer, is_imported):
    child = pexpect.spawn(sys.executable, ["-m", "memcli", "sessions"], encoding="utf-8")
    child.expect("Import them")
    child.sendline(answer)
    assert ("Count the pears" in child.read()) == is_imported
    shop.say("Weigh the quinces")
    assert steps(cli) == ({"aaaa1111": 4} if is_imported else {})


def test_a_list_of_sessions_loads_no_reader_and_no_analysis(cli, shop):
    cli("import")
    command = [sys.executable, "-X", "importtime", "-m", "memcli", "sessions"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ)
    assert "Count the pears" in done.stdout
    for package in ("traces", "analysis", "context", "cli.commands.a2a"):
        assert f" memcli.{package}\n" not in done.stderr
