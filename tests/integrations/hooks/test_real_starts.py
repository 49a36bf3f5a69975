"""A session's start and a project's notes in the real clients. See `test_real_clients.py`."""

import json
import shutil
import sys

import pytest

from memcli.messages.content import OPENING_START
from tests.integrations.hooks.test_project_notes import RULE, listed, pin, stored
from tests.integrations.hooks.test_real_clients import (
    after_compactions,
    agent,  # noqa: F401
    briefs_in,
    shown_afterwards,
)
from tests.programs import write_trace

# ruff: noqa: F811


def test_a_new_session_is_told_once_of_the_one_that_just_ended(agent, cli, db):
    assert cli("hook", "install", agent.name, "--yes").status == 0
    assert OPENING_START not in json.dumps(agent.run("Count the kumquats"))
    first, resumed = map(json.dumps, agent.run("Weigh the pears", "Go on"))
    assert first.count(OPENING_START) == resumed.count(OPENING_START) == 1
    assert "Count the kumquats" in first
    assert "mcp__memcli__search_memory with scope" in first

    cli("import")
    new, old = cli("sessions", "--json").json
    assert (new["title"], old["title"]) == ("Weigh the pears", "Count the kumquats")
    exported = cli("export", "-s", new["name"]).out.splitlines()
    (given,) = (json.loads(line) for line in exported if OPENING_START in line)
    assert (given["type"], given["speaker"]) == ("message", "harness")
    assert cli("forget", "-s", old["name"], "--yes").status == 0
    assert b"kumquats" not in stored(db)


def test_a_note_is_given_at_the_start_and_after_a_compaction_and_the_agent_adds_none(
    agent, cli, tmp_path, monkeypatch
):
    db = tmp_path / "tmp" / "memory.db"  # Where Codex lets its commands write.
    monkeypatch.setenv("MEMCLI_DB", str(db))
    assert cli("hook", "install", agent.name, "--yes").status == 0
    pin(cli, RULE)
    steps = [agent.shell(f"{sys.executable} -m memcli --db {db} note --pin --project 'Use tabs.'")]
    steps += [agent.shell("cat a.txt"), agent.shell("ls", compacts=True)]
    requests = agent.run("Read a.txt", main=steps)
    assert json.dumps(requests[0]).count(RULE) == 1
    assert "Only the user can change" in json.dumps(requests[1])
    assert listed(cli) == [(1, RULE)]
    (brief,) = briefs_in(*after_compactions(requests))
    assert brief.count(RULE) == 1
    assert [brief] == shown_afterwards(cli)
    assert cli("note", "--project", "--forget", 1, "--yes").status == 0
    assert b"quince-release" not in stored(db)


TYPE_AND_CLEAR = """
screen() { tmux -S tmux.sock "$@"; }
see() { for _ in $(seq 100); do screen capture-pane -p > screen.txt
  grep -q "$1" screen.txt && return; sleep 0.2; done; }
say() { screen send-keys "$1"; see "$1"; sleep 1; screen send-keys Enter; }
screen -u -f /dev/null new-session -d -x 160 -y 40 "$0" "$@"
see "my project"; sleep 2
say "Count the kumquats"; see Nineteen; sleep 1; say /clear; sleep 3
say "Weigh the pears"; see Heavy
screen kill-server
"""


@pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")
def test_after_clear_it_names_the_session_that_was_cleared(agent, cli, tmp_path):
    options = ["--dangerously-bypass-hook-trust"]
    options += ["-c", 'model_providers.scripted.base_url="{url}/v1"']
    if agent.name == "claude-code":
        seen = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": ["dummy"]}}
        seen["projects"] = {str(agent.project): {"hasTrustDialogAccepted": True}}
        write_trace(tmp_path / "claude" / ".claude.json", [seen])
        options = []
    assert cli("hook", "install", agent.name, "--yes", "--no-mcp").status == 0
    command = ["bash", "-c", TYPE_AND_CLEAR, agent.program, *options]
    requests = agent.drive([command], main=[{"text": "Nineteen."}, *[{"text": "Heavy."}] * 3])
    sent = [json.dumps(each) for each in requests if each["kind"] == "main"]
    after = next(each for each in sent if "Weigh the pears" in each)
    assert "Nineteen" not in after
    assert after.count(OPENING_START) == 1
    assert after.count("\\t> ") == 1
