"""A session's start and a project's notes in the real clients. See `test_real_clients.py`."""

import json
import sys

from memcli.messages.content import OPENING_START
from tests.integrations.hooks.test_project_notes import RULE, listed, pin, stored
from tests.integrations.hooks.test_real_clients import (
    after_compactions,
    agent,  # noqa: F401
    briefs_in,
    shown_afterwards,
)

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
