"""The real Claude Code and Codex search a project's sessions. See `test_real_clients.py`."""

import json
import subprocess
from copy import copy
from pathlib import Path

from tests.integrations.hooks.test_real_clients import Agent


def last_answers(agent, *steps):
    """What a new session gets for each of these calls."""
    wait = agent.shell("sleep 6")  # Neither client waits for its servers to start.
    requests = agent.run("Look it up", main=[wait, *steps])[-len(steps) :]
    return [
        [
            item
            for item in map(json.dumps, request["items"])
            if "call_id" in item or "tool_use_id" in item
        ][-1]
        for request in requests
    ]


def test_a_fact_reaches_both_clients_in_its_project_and_no_other(cli, tmp_path):
    claude = Agent("claude-code", tmp_path)
    codex = copy(claude)  # In the same folder, with the same home.
    codex.name, codex.program = "codex", str(Path(claude.program).with_name("codex"))
    for agent in (claude, codex):
        assert cli("hook", "install", agent.name, "--yes").status == 0
    said = {"text": "The ferry leaves from quay-7731."}  # No hook runs after the last turn.
    claude.run("Find the boat", main=[claude.shell("cat a.txt"), said])
    (path,) = tmp_path.glob("claude/projects/*/*.jsonl")
    id = f"{path.stem[:8]}:TR-1"

    def look_up(agent):
        search = agent.memcli("search_memory", query="ferry leaves", scope="project")
        return last_answers(agent, search, agent.memcli("get_tool_result", tool_id=id))

    for agent in (codex, claude):
        found, opened = look_up(agent)
        assert "quay-7731" in found
        assert "Find the boat" in found
        assert "> The gate code is pelican-4471" in opened

    claude.project = tmp_path / "another"
    subprocess.run(["git", "init", "-q", claude.project], check=True)
    found, opened = look_up(claude)
    assert "quay-7731" not in found
    assert "is_error" not in found
    assert "No other session of this project" in opened
