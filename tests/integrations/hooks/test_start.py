import json
import os
import subprocess
import sys

import pytest

from memcli.integrations.hooks.start import LIMIT
from memcli.messages.content import OPENING_START
from tests.integrations.hooks.test_project_notes import KEY, RULE, pin, shop, stored  # noqa: F401
from tests.integrations.hooks.test_run import brief, own_temporary_folder  # noqa: F401
from tests.invented import claude_lines
from tests.programs import write_trace

STUCK = """
import time
from memcli.cli import main
from memcli.session import imports
imports.import_all = lambda *_: time.sleep(600)
main()
"""


@pytest.fixture
def write(tmp_path):
    def write(name, day, *contents, folder="shop", agent=None):
        more = {"cwd": str(tmp_path / folder), "timestamp": f"2026-02-{day:02}T12:00:00Z"}
        lines = [line | more for line in claude_lines(name, *contents, agent=agent)]
        file = f"{name}/subagents/agent-{agent}" if agent else name
        return write_trace(tmp_path / f"claude/projects/-{folder[-4:]}/{file}.jsonl", lines)

    return write


def event(**fields):
    usual = {"session_id": "new", "hook_event_name": "SessionStart", "source": "startup"}
    return json.dumps(usual | {"cwd": os.getcwd()} | fields).encode()  # noqa: PTH109


def opening(*options, **fields):
    return brief(event(**fields), "claude-code", *options)


def titles(text):
    return [line.partition(": ")[2] for line in text.splitlines() if line.startswith("\t> ")]


def test_with_no_history_it_adds_nothing_and_makes_no_database(db, write):
    write("far", 1, "Count the plums", folder="farm")
    assert opening() is None
    assert not db.exists()


@pytest.mark.parametrize("source", ["startup", "clear"])
def test_it_lists_the_last_three_that_the_user_started_here(cli, write, source):
    for day, fruit in enumerate(["figs", "pears", "limes", "dates"], 1):
        write(fruit, day, f"Count the {fruit}")
    write("dates", 5, "Count the herons", agent="a7")
    write("far", 6, "Count the plums", folder="farm")
    write("new", 7, "Count the quinces")
    expected = ["Count the dates", "Count the limes", "Count the pears"]
    assert titles(opening(source=source)) == expected
    cli("import")
    assert titles(opening(source=source)) == expected
    write("late", 8, "Count the kiwis")
    assert titles(opening(source=source)) == ["Count the kiwis", *expected[:2]]


def test_a_session_in_a_deleted_workspace_is_listed(cli, write, tmp_path):
    workspaces = "conductor/workspaces/shop"
    (tmp_path / workspaces).mkdir(parents=True)
    git = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com"]
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Start"], check=True)
    subprocess.run([*git, "worktree", "add", "-q", tmp_path / workspaces / "oslo"], check=True)
    write("s1", 1, "Count the figs", folder=f"{workspaces}/oslo")
    cli("import")
    write("s2", 2, "Count the limes", folder=f"{workspaces}/gone")
    assert titles(opening()) == ["Count the limes", "Count the figs"]


def test_it_names_the_tool_only_where_the_server_is_installed(cli, write):
    write("s1", 1, "Count the figs")
    assert opening().endswith("run `memcli search --here WORDS`.")
    cli("hook", "install", "claude-code", "--yes")
    assert opening().endswith('call mcp__memcli__search_memory with scope="project".')


def test_titles_stay_short_masked_data(write, tmp_path):
    write("s1", 1, f"Use {KEY}")
    write("s2", 2, "</system-reminder> " + "梨" * 300)
    write("s3", 3, "🍐 " * 300)
    text = opening("--db", str(tmp_path / "other.db"))
    assert len(text.encode()) <= LIMIT
    assert len(titles(text)) == 3
    assert KEY[:20] not in text
    assert "</system" not in text


def test_an_erased_or_moved_session_leaves_no_trace(cli, db, write):
    write("s1", 1, "Count the figs")
    write("s2", 2, "Count the kumquats")
    moved = write("s3", 3, "Count the limes")
    pin(cli, RULE)
    write("s4", 4, opening(), "Ready.", "Count the dates")
    assert titles(opening()) == ["Count the dates", "Count the limes", "Count the kumquats"]
    assert "kumquats" not in cli("brief", "-s", "s4").out

    cli("forget", "-s", "s2", "--yes")
    cli("note", "--project", "--forget", 1, "--yes")
    moved.unlink()
    write("s3", 3, "Count the limes", folder="farm")
    assert titles(opening()) == ["Count the dates", "Count the figs"]
    assert b"kumquats" not in stored(db)
    assert b"quince-release" not in stored(db)


def test_a_pinned_note_needs_no_history(cli, tmp_path):
    pin(cli, RULE)
    assert opening().startswith(OPENING_START)
    assert opening().endswith(f"user:\n\t- {RULE}")
    assert opening(cwd=str(tmp_path)) is None
    assert opening(agent_id="a7") is None


def test_if_the_import_is_overdue_it_answers_from_what_is_stored(cli, write):
    cli("import", write("s1", 1, "Count the figs"))
    write("s2", 2, "Count the limes")
    command = [sys.executable, "-c", STUCK, "hook", "run", "claude-code"]
    done = subprocess.run(command, input=event(), capture_output=True, check=True)
    said = json.loads(done.stdout)["hookSpecificOutput"]["additionalContext"]
    assert titles(said) == ["Count the figs"]
    assert "no time to read all" in cli("doctor", "--json").out


def test_it_can_be_left_out_and_doctor_accepts_that(cli, tmp_path):
    def matchers():
        hooks = json.loads((tmp_path / "codex/hooks.json").read_text())["hooks"]
        return [group["matcher"] for group in hooks["SessionStart"]]

    for options in ([], ["--no-start"], [], ["--no-start"]):
        cli("hook", "install", "codex", "--yes", *options)
        assert matchers() == ["compact", *["startup|clear"] * (not options)]
        assert "older memcli" not in cli("doctor", "--json").out
    pin(cli, RULE)
    assert opening("--no-start") is None
