import json
import shlex
import subprocess

import pytest
from rich.cells import cell_len

from memcli import ActionStep, DelegationStep, Memory
from memcli.cli.app import registry
from tests.paths import CASES
from tests.programs import MEMCLI, call_line, jsonl, memcli_process


def test_the_memory_holds_outgoing_tasks_on_the_traces_own_clock(cli):
    cli("replay", CASES / "both-directions.jsonl")
    assert cli("memory").out.splitlines() == [
        "🧠 Rolling Memory (2 outgoing requests)",
        "ID         Peer     Status     Request                              Age",
        "1234-5678  weather  Completed  Will it rain in Bergen on Saturday?   4s",
        "9f2c       travel   Working    Find a ferry on Sunday                2s",
        "Ages are as of 2024-03-02 09:00 UTC, on the trace's own clock.",
        "Limits: 50 tasks, 24h · 1 pruned",
    ]
    history = cli("history", "--json").json
    assert [(task["task_id"], task["direction"], task["pruned"]) for task in history] == [
        ("old-1", "out", "age"),
        ("u-1", "in", None),
        ("1234-5678", "out", None),
        ("p-7", "in", None),
        ("9f2c", "out", None),
    ]


def test_a_task_is_shown_whole_by_any_of_its_ids(cli):
    cli("replay", CASES / "both-directions.jsonl")
    shown = cli("task", "1234").out
    assert all(part in shown for part in ("Yes, 12 mm", "Completed", "09:00:05", "09:00:09"))
    assert cli("task", "tr-2").out == cli("task", "2").out == shown
    assert "pruned by age" in cli("task", "old-1").out
    assert "memcli task TR-1" in cli("memoryTask", "old-1").err


def test_a_shortened_id_can_be_pasted_back(cli, db):
    ids = [f"0198c5a2-7b3e-7{n}00-8000-5f1c09e277ab" for n in range(2)]
    with Memory(db) as memory:
        memory.add_all(DelegationStep("Hello", "peer", task_id) for task_id in ids)
    rows = cli("memory").out.splitlines()[2:4]
    assert [cli("task", row.split()[0], "--json").json["task_id"] for row in rows] == ids


def test_clearing_destroys_nothing(cli):
    cli("add", "Hello", "--peer", "echo")
    assert cli("memory", "clear", "--json").json == {"cleared": 1}
    assert cli("memory", "--json").json == []
    assert cli("history", "--json").json[0]["pruned"] == "cleared"


def test_adding_news_updates_the_task_in_place(cli):
    cli("add", "Weather?", "--peer", "weather", "--id", "w1")
    cli("add", '{"path": "a"}', "--tool", "read", "--error", "gone")
    cli("add", stdin=jsonl([{"type": "task", "id": "w1", "output": "Snow"}, call_line(1)]))
    tasks = cli("memory", "--json").json
    assert [(task["state"], task["request"]) for task in tasks] == [
        ("completed", "Weather?"),
        ("failed", {"path": "a"}),
        ("completed", {"n": 1}),
    ]
    assert [task["id"] for task in cli("memory", "--kind", "agent", "--json").json] == ["TR-1"]


def test_recording_leaves_an_imported_session_unless_it_was_named(cli):
    cli("replay", "sample:devops")
    assert cli("add", "Hello", "-s", "devops").status == 1
    assert "'default'" in cli("add", "Hello").err
    assert [task["request"] for task in cli("memory", "--json").json] == ["Hello"]


@pytest.mark.parametrize(
    "command", ["memory", "memory clear", "history", "log", "sessions", "limits"]
)
def test_reading_creates_nothing(cli, db, command):
    assert cli(*command.split()).status == 0
    assert not db.exists()
    cli("add", "Hello")
    cli(*command.split(), "-s", "other")
    assert [session["name"] for session in cli("sessions", "--json").json] == ["default"]


def test_common_options_work_before_and_after_the_command(cli, tmp_path, monkeypatch):
    other = tmp_path / "other.db"
    cli("--db", other, "-s", "a", "add", "Hello")
    assert len(cli("memory", "--db", other, "--session", "a", "--json").json) == 1
    monkeypatch.setenv("MEMCLI_SESSION", "a")
    assert len(cli("--db", other, "memory", "--json").json) == 1
    assert cli("--db", other, "-s", "b", "memory", "--json").json == []


def test_limits_and_the_current_session_last(cli):
    cli("use", "trial", "--create")
    cli("limits", "--max-size", "2", "--max-age", "none")
    limits = cli("limits", "--json").json
    assert (limits["max_size"], limits["max_age_seconds"]) == (2, None)
    assert "Did you mean 'trial'?" in cli("use", "trail").err


def test_the_log_filters(cli):
    cli("replay", "sample:two-agents")
    assert [s["step"] for s in cli("log", "--first", 1, "--last", 2, "--json").json] == [1, 10, 11]
    assert [s["type"] for s in cli("log", "--type", "note,call", "--json").json] == ["call", "note"]


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("task TR-9", 1, "TR-9"),
        ("replay nowhere.jsonl", 1, "nowhere.jsonl"),
        ("export -s nobody", 1, "nobody"),
        ("limits --max-age soon", 2, "90s"),
        ("limits --max-size 0", 2, "from 1 up"),
        ("add x --state happy", 2, "happy"),
        ("log --type poem", 2, "poem"),
    ],
)
def test_failures_name_their_cause(cli, line, status, cause):
    outcome = cli(*line.split())
    assert (outcome.status, outcome.out) == (status, "")
    assert cause in outcome.err


def test_stored_text_stays_text(cli):
    cli("replay", CASES / "awkward-text.jsonl")
    shown = "".join(cli("task", number).out for number in range(1, 9)) + cli("memory").out
    assert "[bold]api" in shown
    assert "warning in [/srv/api.csproj]: expected list[int] :smile:" in shown
    assert not set(shown) & set("\x1b\x07\0\u2028")
    lines = map(json.loads, (CASES / "awkward-text.jsonl").read_text().strip().split("\n"))
    stored = [(task["request"], task["response"]) for task in cli("history", "--json").json]
    assert stored == [(line["args"], line["output"]) for line in lines]


@pytest.mark.parametrize("command", ["memory", "history", "log", "sessions"])
def test_tables_fit_80_columns(cli, db, command):
    with Memory(db) as memory:
        memory.add(DelegationStep("部署\n" * 90, "peer" * 20, "id" * 40, state="input-required"))
        memory.add(ActionStep("tool" * 20, {"text": "x" * 1_000_000}))
    assert max(map(cell_len, cli(command).out.splitlines())) <= 80


def test_a_terminal_without_unicode_gets_ascii(cli):
    cli("replay", "sample:two-agents")
    done = memcli_process("memory", env={"PYTHONIOENCODING": "ascii"})
    assert done.stdout.decode("ascii").startswith("Rolling Memory (5 outgoing requests)")


def test_a_closed_pipe_is_no_error(db):
    with Memory(db) as memory:
        memory.add(ActionStep("read", observation="line\n" * 200_000))
    pipeline = f"set -o pipefail; {shlex.join(MEMCLI)} task 1 | head -1"
    done = subprocess.run(["bash", "-c", pipeline], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "TR-1  call, step 1\n", "")


def test_every_command_shows_examples(cli):
    assert all(f"memcli {name}" in cli(name, "--help").out for name in registry().commands)
    assert cli("--version").out.startswith("memcli 0.")


def test_the_shell_completes_ids(cli):
    cli("add", "Hello", "--id", "abc-1")
    words = {"_MEMCLI_COMPLETE": "complete_bash", "COMP_WORDS": "memcli task ab", "COMP_CWORD": "2"}
    assert memcli_process(env=words).stdout.split() == [b"abc-1"]


def test_one_live_request_is_singular_and_ages_by_the_present(cli):
    cli("add", "Hello", "--peer", "weather")
    shown = cli("memory").out
    assert "(1 outgoing request)" in shown
    assert "own clock" not in shown + cli("task", "TR-1").out


@pytest.mark.parametrize(
    "reply", [{"type": "message", "content": "A reply"}, {"type": "call", "tool": "submit"}]
)
def test_a_prompt_is_answered_once_the_agent_has_replied(cli, reply):
    lines = [
        {"type": "task", "content": "First question"},
        reply,
        {"type": "task", "content": "Second question"},
        {"type": "message", "speaker": "critic", "content": "Not the agent"},
    ]
    cli("replay", "-", stdin="\n".join(map(json.dumps, lines)))
    assert [row.split()[3] for row in cli("history", "--kind", "agent").out.splitlines()[2:4]] == [
        "Answered",
        "Submitted",
    ]
    assert "Answered" in cli("task", "step-1").out
    assert "answered" in cli("search", "first").out
