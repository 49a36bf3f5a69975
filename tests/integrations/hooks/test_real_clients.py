"""The real Claude Code and Codex, offline, with a fresh home and a scripted model.

npm install --prefix FOLDER @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3
MEMCLI_TEST_CLIENTS=FOLDER pytest tests/integrations/hooks/test_real_clients.py
"""

import json
import os
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from memcli.log.events import steps_in
from memcli.messages.content import BRIEF_START
from memcli.session.catalog import Catalog
from tests.paths import ROOT

RULE = "Never touch the folder ledger-archive"
SUB_RULE = "Count only the lines in heron.txt"
LOOKUP = "mcp__memcli__get_tool_result"
FULL = {"claude-code": 990_000, "codex": 260_000}
"""Reported input tokens that make the client compact."""
CODEX_CONFIG = """\
model_provider = "scripted"
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"

[features]
plugins = false
remote_plugin = false
apps = false
daemon_auto_start = false
daemon_updates = false

[model_providers.scripted]
name = "scripted"
wire_api = "responses"
env_key = "DUMMY_KEY"
"""
QUIET = [
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL",
    "DISABLE_AUTOUPDATER",
    "DISABLE_ERROR_REPORTING",
    "DISABLE_TELEMETRY",
]
PASSED_ON = [
    *("CLAUDE_CONFIG_DIR", "CODEX_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"),
    *("MEMCLI_OFFLINE", "TIKTOKEN_CACHE_DIR"),
]


class Agent:
    def __init__(self, name, folder):
        self.name, self.project = name, folder / "my project"
        clients = Path(os.environ.get("MEMCLI_TEST_CLIENTS", folder), "node_modules", ".bin")
        self.program = shutil.which("claude" if name == "claude-code" else name, path=clients)
        if not self.program or not (node := shutil.which("node")):
            pytest.skip(f"{name} is not installed from npm in the folder MEMCLI_TEST_CLIENTS")
        for each in (self.project, folder / "home", folder / "tmp", folder / "codex"):
            each.mkdir()
        subprocess.run(["git", "init", "-q", self.project], check=True)
        (self.project / "a.txt").write_text("The gate code is pelican-4471.\n")
        trust = f'[projects."{self.project}"]\ntrust_level = "trusted"\n'
        (folder / "codex" / "config.toml").write_text(CODEX_CONFIG + trust)
        self.env = {name: os.environ[name] for name in PASSED_ON} | dict.fromkeys(QUIET, "1")
        self.env |= {"HOME": str(folder / "home"), "PATH": f"{Path(node).parent}:/usr/bin:/bin"}
        self.env |= dict.fromkeys(("TMPDIR", "CLAUDE_CODE_TMPDIR"), str(folder / "tmp"))
        self.env |= {"ANTHROPIC_API_KEY": "dummy", "DUMMY_KEY": "dummy", "PYTHONPATH": str(ROOT)}

    def shell(self, command, *, compacts=False):
        step = {"tool": "Bash", "input": {"command": command}}
        if self.name == "codex":
            step = self._script("exec_command", {"cmd": command})
        return step | {"tokens": FULL[self.name] if compacts else 1000}

    def memcli(self, tool, **arguments):
        if self.name == "codex":
            return self._script(f"mcp__memcli__{tool}", arguments)
        return {"tool": f"mcp__memcli__{tool}", "input": arguments}

    def run(self, *prompts, resume=(), **script):
        """The requests of one session. Each prompt after the first resumes it."""
        latest = ["-c"] if self.name == "claude-code" else ["resume", "--last"]
        commands = [self._command(text, latest if n else resume) for n, text in enumerate(prompts)]
        return self.drive(commands, **script)

    def drive(self, commands, **script):
        """The requests that these commands make."""
        driver = [sys.executable, str(Path(__file__).with_name("scripted_client.py"))]
        if shutil.which("unshare") and subprocess.run(["unshare", "-rn", "true"]).returncode == 0:
            driver = ["unshare", "-rn", *driver, "--new-namespace"]
        job = json.dumps({"commands": commands, "env": self.env, "script": script})
        done = subprocess.run(driver, input=job, text=True, capture_output=True, cwd=self.project)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def _script(self, tool, arguments):
        return {"tool": "exec", "input": f"text(await tools.{tool}({json.dumps(arguments)}))"}

    def _command(self, prompt, resume):
        if self.name == "claude-code":
            allowed = ["--allowedTools", "Bash", "Agent", "mcp__memcli"]
            return [self.program, "-p", prompt, *resume, *allowed]
        # Codex's switch for automation that has vetted its hooks. Here there is only ours.
        options = ["--dangerously-bypass-hook-trust", "-c", 'approval_policy="never"']
        options += ["-c", 'model_providers.scripted.base_url="{url}/v1"']
        return [self.program, "exec", *options, *resume, prompt]


@pytest.fixture(params=FULL)
def agent(request, tmp_path, monkeypatch):
    agent = Agent(request.param, tmp_path)
    monkeypatch.chdir(agent.project)
    return agent


def after_compactions(requests):
    """The items of each request that follows a compaction, as JSON."""
    places = [n for n, request in enumerate(requests) if request["kind"] == "compact"]
    return [[json.dumps(item) for item in requests[n + 1]["items"]] for n in places]


def brief_in(items):
    (brief,) = (item for item in items if BRIEF_START in item)
    return brief[brief.index(BRIEF_START) :]


def with_a_rule(agent, *steps, prompts=()):
    """The user states a rule, and then says so much that neither client keeps it."""
    talk = "Some notes on the weather follow. " + "It may rain on the plain. " * 4500
    opening = [{"text": "Understood."}] * 2
    return agent.run(f"{RULE}.", talk, "Read a.txt", *prompts, main=[*opening, *steps])


def test_without_the_hook_the_rule_is_lost(agent):
    requests = with_a_rule(agent, agent.shell("cat a.txt"), agent.shell("ls", compacts=True))
    (items,) = after_compactions(requests)
    assert RULE not in "".join(items)


@pytest.mark.parametrize("scope", [[], ["--project"]], ids=["user", "project"])
def test_the_request_after_each_compaction_holds_the_rule(agent, cli, tmp_path, scope):
    database = tmp_path / "my data" / "it's.db"
    assert cli("hook", "install", agent.name, "--yes", "--db", database, *scope).status == 0
    steps = [agent.shell("cat a.txt"), agent.shell("ls", compacts=True)]
    steps += [agent.shell(f"echo {n}") for n in range(4)] + [agent.shell("pwd", compacts=True)]
    first, second = map(brief_in, after_compactions(with_a_rule(agent, *steps)))
    for brief in (first, second):
        assert brief.count(RULE) == 1
        assert brief.count(LOOKUP) == 1  # So the first brief was not fed into the second.

    assert "It gave a brief" in cli("doctor", "--db", database).out
    (session,) = cli("sessions", "--json", "--db", database).json
    assert session["current"]  # It is the latest of this project.
    exported = cli("export", "-s", session["name"], "--db", database).out.splitlines()
    briefs = [json.loads(line) for line in exported if BRIEF_START in line]
    assert {(each["type"], each["speaker"]) for each in briefs} == {("message", "harness")}


SAID = "Prices are kept in whole cents everywhere"
REPLY = "<analysis>{}</analysis><summary>The user said: {}.</summary>"
"""Claude Code drops the analysis. Codex takes a reply as it is."""


def briefs_in(items):
    """The text of each brief in a request's items, as far as its last line, on the lookup."""
    texts = []
    for item in items:
        json.loads(item, object_hook=lambda each: texts.extend(each.values()))
    return [
        BRIEF_START + part[: part.index("\n", part.index(LOOKUP))]
        for text in texts
        if isinstance(text, str)
        for part in f"{text}\n".split(BRIEF_START)[1:]
    ]


def shown_afterwards(cli):
    """What `brief --at` shows for each compaction of each session."""
    cli("import")
    with closing(Catalog(os.environ["MEMCLI_DB"])) as catalog:
        names = [each.name for each in catalog.every()]
        places = [
            (name, step.step_number)
            for name in names
            for step in steps_in(catalog.open(name).entries())
            if step.kind == "compaction"
        ]
    return [cli("brief", "-s", name, "--at", at, "--json").json["text"] for name, at in places]


@pytest.mark.parametrize("when", ["mid-turn", "next prompt", "manual", "sub-agent", "two hooks"])
def test_the_request_holds_once_what_brief_shows_afterwards(agent, cli, tmp_path, when):
    if agent.name == "codex" and when in ("manual", "sub-agent"):
        pytest.skip("`codex exec` has no /compact, and Codex runs no such hook for a sub-agent")
    assert cli("hook", "install", agent.name, "--yes").status == 0
    if when == "two hooks":
        other = "--project", "--no-mcp", "--redact"  # Claude Code runs equal commands only once.
        assert cli("hook", "install", agent.name, "--yes", *other).status == 0
    notes = RULE if agent.name == "claude-code" else ""
    script = {"compact": [{"text": REPLY.format(notes, SAID)}]}
    work = [agent.shell("cat a.txt"), agent.shell("git checkout -b pears"), agent.shell("ls gone")]
    last = agent.shell("git checkout -b plums; ls lost", compacts=True)
    prompts = [f"{RULE}. {SAID}."]
    if agent.name == "codex":  # It keeps the user's latest words, up to a size.
        prompts += ["Some notes on the weather follow. " + "It may rain on the plain. " * 4500]
    script["main"] = [*[{"text": "Understood."}] * (len(prompts) - 1), *work]
    if when == "sub-agent":
        task = {"description": "Count", "prompt": prompts[0], "run_in_background": False}
        script["main"] = [{"tool": "Agent", "input": task | {"subagent_type": "general-purpose"}}]
        script["agent"], prompts = [*work, last], ["Have the herons counted."]
    elif when in ("mid-turn", "two hooks"):
        script["main"].append(last)
    else:
        tokens = 1000 if when == "manual" else FULL[agent.name]
        script["main"].append({"text": "The pears are ready to be weighed.", "tokens": tokens})
        prompts += [*["/compact"] * (when == "manual"), "Weigh them on the small scales."]
    (items,) = after_compactions(agent.run(*prompts, **script))
    (brief,) = briefs_in(items)
    assert RULE in brief
    assert SAID not in brief
    assert [brief] == shown_afterwards(cli)


def test_the_tools_answer_from_the_agents_own_session_after_a_resume(agent, cli):
    assert cli("hook", "install", agent.name, "--yes").status == 0
    wait = agent.shell("sleep 6")  # Neither client waits for its servers to start.
    other = [wait, agent.memcli("search_memory", query="gate code")]
    agent.run("The gate code is walrus-9902.", main=other)
    steps = [agent.shell("cat a.txt"), {"text": "Read."}, wait]
    steps += [agent.memcli("search_memory", query="gate code")]
    steps += [agent.memcli("get_tool_result", tool_id="TR-1")]
    *_, searched, fetched = agent.run("Read a.txt", "Go on", main=steps)
    for request in (searched, fetched):
        answer = [each for each in map(json.dumps, request["items"]) if "TR-1" in each][-1]
        assert "pelican-4471" in answer
        assert "walrus" not in answer
        assert "(working)" not in answer  # The call that is being answered.


def test_commands_show_a_session_while_it_is_being_written(agent, cli, tmp_path):
    db = tmp_path / "tmp" / "memory.db"  # Where Codex lets its commands write.
    agent.run("Count the pears", main=[{"text": "Nine."}])
    assert cli("import", "--db", db).status == 0
    memcli = f"{sys.executable} -m memcli --db {db}"
    steps = [agent.shell("cat a.txt"), agent.shell("sleep 2")]
    steps += [agent.shell(f"{memcli} sessions --json"), agent.shell(f"{memcli} search 'gate code'")]
    *_, listed, searched = agent.run("Weigh the quinces", main=steps)
    assert "Count the pears" in json.dumps(listed["items"])
    assert json.dumps(listed["items"]).count("Weigh the quinces") > 1
    assert json.dumps(searched["items"]).count("pelican-4471") > 1


@pytest.mark.parametrize("agent", ["claude-code"], indirect=True)
def test_a_sub_agent_gets_its_own_brief_and_its_own_results(agent, cli):
    assert cli("hook", "install", agent.name, "--yes").status == 0
    task = {"description": "Count", "prompt": f"{SUB_RULE}.", "run_in_background": False}
    delegate = {"tool": "Agent", "input": task | {"subagent_type": "general-purpose"}}
    steps = [agent.shell("cat a.txt"), agent.shell("ls"), agent.shell("pwd", compacts=True)]
    steps += [agent.memcli("get_tool_result", tool_id="TR-1")]
    requests = agent.run(f"{RULE}.", main=[agent.shell("sleep 6"), delegate], agent=steps)
    (items,) = after_compactions(requests)
    assert SUB_RULE in brief_in(items)
    assert RULE not in "".join(items)
    last = [request for request in requests if request["kind"] == "agent"][-1]
    assert "[TR-1]\\nThe gate code is pelican-4471" in json.dumps(last["items"])


@pytest.mark.parametrize("is_gone", [False, True])
def test_the_listed_command_resumes_the_session(agent, cli, tmp_path, is_gone):
    agent.run(RULE)
    cli("import")
    if is_gone:
        agent.project = agent.project.rename(tmp_path / "elsewhere")
    *cd, client = cli("sessions", "--json").json[0]["resume"].split(" && ")
    assert cd == ([] if is_gone else [f"cd '{agent.project}'"])
    _, *resume = client.split()
    (request,) = agent.run("Go on.", resume=resume)
    assert RULE in json.dumps(request["items"])


def configure(agent, tmp_path, name, value):
    if agent.name == "codex":
        config = tmp_path / "codex" / "config.toml"
        config.write_text(f"{name} = {json.dumps(value)}\n{config.read_text()}")
    else:
        (tmp_path / "claude").mkdir()
        (tmp_path / "claude" / "settings.json").write_text(json.dumps({name: value}))


def test_the_setting_that_savings_names_makes_the_client_compact_there(agent, tmp_path):
    claude, codex = ("autoCompactWindow", 183_000), ("model_auto_compact_token_limit", 150_000)
    configure(agent, tmp_path, *(codex if agent.name == "codex" else claude))
    steps = [agent.shell("ls") | {"tokens": size} for size in (1000, 1000, 149_000, 151_000)]
    kinds = [request["kind"] for request in agent.run("List the files", main=steps)]
    assert kinds == [*["main"] * 4, "compact", "main"]


@pytest.mark.parametrize("agent", ["claude-code"], indirect=True)
@pytest.mark.parametrize("lifetime", ["5m", "1h"])
def test_the_setting_that_savings_names_sets_the_caches_lifetime(agent, tmp_path, lifetime):
    configure(agent, tmp_path, "promptCacheTtl", lifetime)
    sent = json.dumps(agent.run("Hello", main=[{"text": "Hello."}]))
    assert ('"ttl": "1h"' in sent) == (lifetime == "1h")


TYPE_AND_WATCH = """
screen() { tmux -S tmux.sock "$@"; }
see() { for _ in $(seq 200); do screen capture-pane -p > screen.txt
  grep -q "$1" screen.txt && return; sleep 0.2; done; }
screen -u -f /dev/null new-session -d -x 160 -y 40 "$0" --allowedTools Bash
see "so far"; screen send-keys Build; see Build; sleep 1; screen send-keys Enter
see "failed 3 times.*78%"
screen kill-server
"""


@pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")
@pytest.mark.parametrize("agent", ["claude-code"], indirect=True)
def test_the_status_line_shows_on_the_clients_screen(agent, cli, tmp_path):
    configure(agent, tmp_path, "autoCompactWindow", 200_000)
    seen = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": ["dummy"]}}
    seen["projects"] = {str(agent.project): {"hasTrustDialogAccepted": True}}
    (tmp_path / "claude" / ".claude.json").write_text(json.dumps(seen))
    assert cli("hook", "install", agent.name, "--yes", "--no-mcp").status == 0
    usage = {"usage": {"cache_creation_input_tokens": 5000, "cache_read_input_tokens": 150_000}}
    steps = [agent.shell("ls nowhere")] * 3 + [{"text": "It is not there."} | usage]
    agent.drive([["bash", "-c", TYPE_AND_WATCH, agent.program]], main=steps)
    screen = (agent.project / "screen.txt").read_text()
    assert "compacts in 11k · failed 3 times: Bash ls nowhere · context 78% of 200k · $" in screen
    assert "so far · cache warm until " in screen


def test_the_clients_take_the_settings_made_for_windows(agent, cli, tmp_path, monkeypatch):
    """Claude Code runs `args` anywhere. Here Codex only shows that it accepts `commandWindows`."""
    monkeypatch.setattr("memcli.system.shells.IS_WINDOWS", True)
    database = tmp_path / "my data" / "it's.db"
    assert cli("hook", "install", agent.name, "--yes", "--db", database).status == 0
    requests = with_a_rule(agent, agent.shell("cat a.txt"), agent.shell("ls", compacts=True))
    (items,) = after_compactions(requests)
    assert RULE in brief_in(items)
