"""Handoffs between the real Claude Code and Codex. See `test_real_clients.py` for how to run it."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from memcli.messages.content import HANDOFF_START
from tests.integrations.hooks.test_real_clients import FULL, RULE, Agent

pytestmark = pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")

NEXT = "Weigh the quinces"
TERMINAL = """
sed -i "/^name = /a base_url = \\"$ANTHROPIC_BASE_URL/v1\\"" "$CODEX_HOME/config.toml"
screen() { tmux -S tmux.sock "$@"; }
see() { for _ in $(seq 150); do screen capture-pane -p > screen.txt
  [ "$(grep -c "$1" screen.txt)" -ge "${2:-1}" ] && return; sleep 0.2; done
  cat screen.txt; screen kill-server; exit 1; }
screen -u -f /dev/null new-session -d -x 160 -y 200 -c / "$0" -m memcli "$@"
%s
sleep 2; screen send-keys "Weigh the quinces"; see quinces; sleep 1; screen send-keys Enter
sleep 3; see Done; screen kill-server
"""


def first_session(name, cli, tmp_path):
    """An imported session of a client, with both clients ready to show their screens."""
    agent = Agent(name, tmp_path)
    agent.env["PATH"] = f"{Path(agent.program).parent}:{agent.env['PATH']}"
    agent.run(f"{RULE}.", main=[{"text": "The gate code is kept in @a.txt because it changes."}])
    seen = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": ["dummy"]}}
    seen["projects"] = {str(agent.project): {"hasTrustDialogAccepted": True}}
    (tmp_path / "claude").mkdir(exist_ok=True)
    (tmp_path / "claude" / ".claude.json").write_text(json.dumps(seen))
    assert cli("import", "--db", tmp_path / "m.db").status == 0
    return agent, cli("sessions", "--json", "--db", tmp_path / "m.db").json[0]["name"]


def on_screen(agent, keys, *arguments):
    command = ["bash", "-c", TERMINAL % keys, sys.executable, *map(str, arguments)]
    requests = agent.drive([command])
    return [json.dumps(each["items"]) for each in requests if each["kind"] == "main"]


@pytest.mark.parametrize(("source", "to"), [list(FULL), list(FULL)[::-1]])
def test_a_handoff_reaches_the_first_request(cli, tmp_path, source, to):
    agent, name = first_session(source, cli, tmp_path)
    db = "--db", tmp_path / "m.db"
    first, *later = on_screen(agent, "see Done", "handoff", name, "--to", to, *db)
    assert HANDOFF_START in first
    assert RULE in first
    assert "pelican" not in first  # The file that a line of it names was not attached.
    assert any(NEXT in each and RULE in each for each in later)

    (new,) = (each for each in cli("sessions", "--json", *db).json if each["name"] != name)
    assert new["format"] == to.replace("-", "_")
    assert f"cd '{agent.project}'" in new["resume"]
    assert "handoff" not in new["title"]
    for command in ("brief", "handoff"):
        text = cli(command, "-s", new["name"], "--json", *db).json["text"]
        assert f"In an earlier session, user:\n\t{RULE}" in text
        assert HANDOFF_START not in text[1:]
    if to == "codex":  # It has the settings of any other session.
        lines = next((tmp_path / "codex").rglob("rollout-*")).read_text().splitlines()
        turns = [
            each["payload"] for each in map(json.loads, lines) if each["type"] == "turn_context"
        ]
        modes = [each["sandbox_policy"]["type"] for each in turns]
        assert (modes[-1], turns[-1]["approval_policy"]) == ("workspace-write", "on-request")


@pytest.mark.parametrize(("keys", "is_new"), [("S", False), ("H 1", True)])
def test_the_browsers_keys_resume_and_hand_over(cli, tmp_path, keys, is_new):
    agent, _ = first_session("claude-code", cli, tmp_path)
    presses = "".join(f"sleep 1; screen send-keys {key}; " for key in keys.split())
    script = f'see "claude --resume"; {presses} see "Done\\|because it"'
    first, *_ = on_screen(agent, script, "browse", "--list", "--db", tmp_path / "m.db")
    assert RULE in first
    assert (HANDOFF_START in first) == is_new
