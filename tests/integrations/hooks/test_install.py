import json
import shlex
import sys
import tomllib

import pexpect
import pytest

from tests.programs import terminal

THEIRS = {"type": "command", "command": "echo 'memcli hook run"}
CLAUDE_SETTINGS = (
    '{\r\n\t"model":"opus", "note": "caf\\u00e9 \\ud83d",\r\n\t"hooks": '
    + json.dumps({"SessionStart": [{"hooks": [THEIRS]}]})
    + "}"
)
CODEX_CONFIG = '# Mine.\nmodel = "gpt-5"  # For now.\n\n[mcp_servers.docs]\ncommand = "docs"'


@pytest.fixture
def home(tmp_path):
    write(tmp_path / "claude/settings.json", CLAUDE_SETTINGS)
    write(tmp_path / "claude/.claude.json", '{"numStartups": 3}')
    write(tmp_path / "codex/config.toml", CODEX_CONFIG)
    return tmp_path


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def state(folder):
    """All but memcli's own data folder."""
    paths = (each for each in folder.rglob("*") if each.relative_to(folder).parts[0] != "data")
    return {each: (each.lstat().st_mode, each.is_file() and each.read_bytes()) for each in paths}


def checks(cli, client):
    found = json.loads(cli("doctor", "--json").out)
    return [(each["status"], each["detail"]) for each in found if each["check"] == client]


@pytest.mark.parametrize("client", ["claude-code", "codex"])
@pytest.mark.parametrize("scope", [[], ["--project"]])
def test_twice_is_once_and_uninstall_gives_back_every_byte(cli, home, monkeypatch, client, scope):
    (home / "shop").mkdir()
    monkeypatch.chdir(home / "shop")
    before = state(home)
    assert "No hook" in checks(cli, client)[0][1]
    outcome = cli("hook", "install", client, "--yes", *scope)
    assert ("approve" in outcome.err) == (client == "codex")
    once = state(home)
    changed = [path for path in once if once[path] != before.get(path)]
    assert {path.is_relative_to(home / "shop") for path in changed} == {bool(scope)}
    entries = 3 if client == "claude-code" else 2
    assert [status for status, _ in checks(cli, client)] == [*["ok"] * entries, "note"]

    assert cli("hook", "install", client, *scope).out.count("already") == entries
    assert state(home) == once
    assert cli("hook", "install", client, "--yes", "--db", "other.db", *scope).status == 0
    assert str(home / "shop/other.db") in checks(cli, client)[0][1]
    assert cli("hook", "uninstall", "--yes", *scope).status == 0
    assert state(home) == before
    assert list((home / "data/memcli/backups").iterdir()) == []
    assert "Nothing is installed" in cli("hook", "uninstall", *scope).out


def test_it_keeps_the_other_settings_and_a_private_backup(cli, home):
    out = cli("hook", "install", "claude-code", "--yes").out
    now = json.loads((home / "claude/settings.json").read_text())
    assert now.pop("statusLine")["command"].endswith("memcli statusline")
    added = [now["hooks"]["SessionStart"].pop()["matcher"] for _ in range(2)]
    assert added == ["startup|clear", "compact"]
    assert [group["matcher"] for group in now["hooks"].pop("SubagentStop")] == ["^$"]
    assert now == json.loads(CLAUDE_SETTINGS)
    (backup,) = home.glob("data/memcli/backups/*/settings.json")
    assert (backup.read_bytes(), backup.stat().st_mode & 0o777) == (CLAUDE_SETTINGS.encode(), 0o600)
    assert str(backup) in out
    cli("hook", "install", "codex", "--yes")
    assert (home / "codex/config.toml").read_text().startswith(CODEX_CONFIG)


def test_the_hook_of_an_older_memcli_is_upgraded_in_place(cli, tmp_path, db):
    command = shlex.join([sys.executable, "-P", "-m", "memcli", "hook", "run", "claude-code"])
    old = {"type": "command", "command": f"{command} --db {shlex.quote(str(db))}", "timeout": 30}
    theirs = {"hooks": [THEIRS]}
    hooks = {"SessionStart": [{"matcher": "compact", "hooks": [old]}, theirs]}
    hooks["SubagentStop"] = [theirs]
    path = write(tmp_path / "claude/settings.json", json.dumps({"hooks": hooks}))
    status, detail = checks(cli, "claude-code")[0]
    assert (status, "hook install claude-code" in detail) == ("note", True)

    cli("hook", "install", "claude-code", "--yes")
    hooks["SessionStart"].append({"matcher": "startup|clear", "hooks": [old]})
    hooks["SubagentStop"].append({"matcher": "^$", "hooks": [old]})
    assert json.loads(path.read_text())["hooks"] == hooks
    assert checks(cli, "claude-code")[0][0] == "ok"
    cli("hook", "uninstall", "--yes")
    assert json.loads(path.read_text()) == {"hooks": {event: [theirs] for event in hooks}}


@pytest.mark.parametrize("reinstall", [False, True])
def test_after_other_changes_uninstall_removes_only_ours(cli, home, reinstall):
    for client in ("claude-code", "codex"):
        cli("hook", "install", client, "--yes")
    hooks, config = home / "codex/hooks.json", home / "codex/config.toml"
    now = json.loads(hooks.read_text())
    now["hooks"]["SessionStart"][0]["hooks"].append(THEIRS)
    write(hooks, json.dumps(now))
    write(config, config.read_text() + "\n# New.\n[tui]\ntheme = 'dark'\n")
    claude = home / "claude/.claude.json"
    write(claude, claude.read_text().replace('"numStartups": 3', '"numStartups": 4'))
    if reinstall:
        cli("hook", "install", "codex", "--yes", "--db", home / "other.db")

    assert cli("hook", "uninstall", "--yes").status == 0
    left = {"hooks": {"SessionStart": [{"matcher": "compact", "hooks": [THEIRS]}]}}
    assert json.loads(hooks.read_text()) == left
    assert config.read_text().split() == f"{CODEX_CONFIG} # New. [tui] theme = 'dark'".split()
    assert json.loads(claude.read_text()) == {"numStartups": 4}


@pytest.mark.parametrize(
    "config",
    [
        'mcp_servers = { docs = { command = "docs" } }\n',
        'mcp_servers.docs.command = "docs"\nmodel = "gpt-5"\n',
        '[mcp_servers.a]\ncommand = "a"\n[tui]\nx = 1\n[mcp_servers.b]\ncommand = "b"\n',
        'model = "gpt-5"\r\n',
        "",
    ],
)
def test_every_way_to_write_toml_keeps_its_meaning(cli, tmp_path, config):
    path = write(tmp_path / "codex/config.toml", config)
    assert cli("hook", "install", "codex", "--yes").status == 0
    now = tomllib.loads(path.read_text())
    assert "CODEX_HOME" in now["mcp_servers"].pop("memcli")["env_vars"]
    assert now == {"mcp_servers": {}} | tomllib.loads(config)
    write(path, "# Changed.\n" + path.read_text())
    assert cli("hook", "uninstall", "--yes").status == 0
    assert tomllib.loads(path.read_text()) == tomllib.loads(config)


def test_a_link_stays_a_link_and_a_mode_stays(cli, tmp_path):
    real = write(tmp_path / "dotfiles/claude.json", "{}")
    real.chmod(0o640)
    (tmp_path / "claude").mkdir()
    (link := tmp_path / "claude/settings.json").symlink_to(real)
    before = state(tmp_path)
    cli("hook", "install", "claude-code", "--yes")
    assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o640)
    assert "hook run" in real.read_text()
    cli("hook", "uninstall", "--yes")
    assert state(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("claude/settings.json", '{\n"a": 1, // Mine.\n}', "line 2"),
        ("claude/settings.json", "[]", "not a JSON object"),
        ("claude/settings.json", '{"a": 1, "a": 2}', "'a' twice"),
        ("claude/settings.json", '{"hooks": {"SessionStart": {}}}', "should be a list"),
        ("claude/settings.json", b"\xff\xfe{", "not UTF-8"),
        ("claude/.claude.json", '{"mcpServers": []}', "should be an object"),
        ("codex/config.toml", "model = \n", "line 1"),
    ],
)
def test_settings_that_cannot_be_parsed_stop_everything(cli, home, name, text, cause):
    path, client = write(home / name, text), "codex" if "codex" in name else "claude-code"
    before = state(home)
    for action in ("install", "uninstall"):
        outcome = cli("hook", action, client, "--yes")
        assert outcome.status == 1
        assert str(path) in outcome.err
        assert cause in outcome.err
    assert state(home) == before
    assert cause in checks(cli, client)[0][1]


def test_a_server_of_the_users_own_is_left_alone(cli, home):
    text = json.dumps({"mcpServers": {"memcli": {"command": "memcli", "args": ["mcp", "-s", "x"]}}})
    path = write(home / "claude/.claude.json", text)
    assert "left as it is" in cli("hook", "install", "claude-code", "--yes").err
    cli("hook", "uninstall", "--yes")
    assert path.read_text() == text


def test_without_a_terminal_it_shows_the_change_and_makes_none(cli, home):
    key = "sk-ant-api03-" + "Ab3x" * 12
    write(home / "claude/settings.json", json.dumps({"env": {"ANTHROPIC_API_KEY": key}}))
    before = state(home)
    outcome = cli("hook", "install", "claude-code")
    assert (outcome.status, state(home)) == (1, before)
    assert "hook run claude-code" in outcome.out
    assert key not in outcome.out
    assert "--yes" in outcome.err


def test_it_asks_for_each_and_keeps_what_is_written_meanwhile(home):
    screen = terminal("hook", "install", "claude-code")
    screen.expect_exact("Add this hook?")
    write(home / "claude/settings.json", '{"model": "haiku"}')
    screen.sendline("y")
    screen.expect_exact("Add this MCP server")
    screen.sendline("n")
    screen.expect_exact("Add this status line")
    screen.sendline("n")
    screen.expect(pexpect.EOF)
    assert json.loads((home / "claude/settings.json").read_text()).keys() == {"model", "hooks"}
    assert "memcli" not in (home / "claude/.claude.json").read_text()


def test_doctor_fails_a_hook_whose_python_is_gone(cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sys.executable", "/old venv/bin/python")
        cli("hook", "install", "codex", "--yes", "--no-mcp")
    (status, detail), _ = checks(cli, "codex")
    assert status == "fail"
    assert "/old venv/bin/python is gone" in detail
    cli("hook", "install", "codex", "--yes")
    assert cli("doctor").status == 0


@pytest.mark.parametrize(
    ("file", "scope"),
    [
        ("claude/settings.json", []),
        ("claude/settings.json", ["--project"]),
        ("shop/.claude/settings.json", ["--project"]),
        ("shop/.claude/settings.local.json", ["--project"]),
    ],
)
def test_a_status_line_of_the_users_own_is_never_overridden(cli, home, monkeypatch, file, scope):
    own = {"type": "command", "command": "memcli statusline | tr a-z A-Z"}
    path = write(home / file, json.dumps({"statusLine": own}))
    (home / "shop").mkdir(exist_ok=True)
    monkeypatch.chdir(home / "shop")
    before = state(home)
    outcome = cli("hook", "install", "claude-code", "--yes", *scope)
    assert f"{path} has a status line of your own" in outcome.err
    assert "-m memcli statusline" not in str(state(home))
    assert json.loads(path.read_text())["statusLine"] == own
    cli("hook", "uninstall", "--yes", *scope)
    assert state(home) == before


def test_the_hook_and_the_status_line_come_and_go_apart_in_their_one_file(cli, home):
    def has():
        text = (home / "claude/settings.json").read_text()
        return "-m memcli hook run" in text, "-m memcli statusline" in text

    before = state(home)
    cli("hook", "install", "claude-code", "--yes", "--no-statusline")
    assert has() == (True, False)
    cli("hook", "install", "claude-code", "--yes")
    assert any("The status line is in" in detail for _, detail in checks(cli, "claude-code"))
    cli("hook", "uninstall", "--yes", "--no-statusline")
    assert has() == (False, True)
    cli("hook", "uninstall", "--yes")
    assert state(home) == before
