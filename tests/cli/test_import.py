import gzip
import json

import pexpect
import pytest

from memcli import Memory
from memcli.session import imports as importer
from memcli.system.agents import AGENTS
from tests.paths import CASES, TRACES, needs_shared
from tests.programs import call_line, jsonl, terminal, write_trace
from tests.traces.helpers import SAMPLES, zstd_compress


def claude(number, role, *blocks, **more):
    message = {"role": role, "content": list(blocks), "id": more.pop("message", f"m{number}")}
    return {"type": role, "uuid": f"u{number}", "sessionId": "s", "message": message, **more}


def use(call_id):
    return {"type": "tool_use", "id": call_id, "name": "Read", "input": {"file_path": call_id}}


def answer(call_id):
    return {"type": "tool_result", "tool_use_id": call_id, "content": f"text of {call_id}"}


SESSION = [
    claude(1, "user", {"type": "text", "text": "Compare a and b"}),
    claude(2, "assistant", {"type": "text", "text": "I will read both."}, message="m"),
    claude(3, "assistant", use("a"), message="m"),
    claude(4, "assistant", use("b"), message="m"),
    claude(5, "user", answer("a")),
    claude(6, "user", answer("b")),
    claude(7, "assistant", {"type": "text", "text": "They differ."}),
]


def test_a_folder_imports_with_an_account_and_then_costs_no_reading(cli, tmp_path, monkeypatch):
    folder = tmp_path / "traces"
    write_trace(folder / "a" / "one.jsonl", SESSION)
    (folder / "a" / "two.jsonl.gz").write_bytes(gzip.compress(jsonl([call_line(1)]).encode()))
    (folder / "a" / "words.md").write_text("Not a trace")
    report = cli("import", folder, "--json").json
    assert [(each["name"], each["calls"]) for each in report["sessions"]] == [
        ("one", 2),
        ("two", 1),
    ]
    assert [skip["path"] for skip in report["skipped"]] == [str(folder / "a" / "words.md")]

    monkeypatch.delattr(importer, "read_trace")
    assert cli("import", folder, "--json").json == report
    assert "2 files, 2 sessions: 0 new steps" in cli("import", folder).out


def test_a_file_that_grows_line_by_line_ends_as_if_imported_once(cli, tmp_path):
    trace = tmp_path / "run.jsonl"
    for length in range(1, len(SESSION) + 1):
        assert cli("import", write_trace(trace, SESSION[:length])).err == ""
    cli("import", trace, "--db", tmp_path / "once.db")
    once = cli("export", "-s", "run", "--db", tmp_path / "once.db")
    assert cli("export", "-s", "run").out == once.out


@needs_shared
@pytest.mark.parametrize(
    "name", ["claude_code/entire-cli-compact-218", "codex/gitsync-subagents-77"]
)
def test_real_traces_grow_into_the_same_session(cli, tmp_path, name):
    lines = (TRACES / f"{name}.jsonl").read_bytes().splitlines(keepends=True)
    trace = tmp_path / "run.jsonl"
    for length in (*range(30, len(lines), len(lines) // 12), len(lines)):
        trace.write_bytes(b"".join(lines[:length]))
        assert "rewritten" not in cli("import", trace).err
    cli("import", trace, "--db", tmp_path / "once.db")
    once = cli("export", "-s", "run", "--db", tmp_path / "once.db")
    assert cli("export", "-s", "run").out == once.out


def test_ids_notes_and_marks_survive_growth(cli, tmp_path, db):
    trace = write_trace(tmp_path / "run.jsonl", SESSION[:3])
    cli("import", trace)
    cli("note", "Mine", "-s", "run")
    with Memory(db, "run") as memory:
        memory.compress("TR-1")
        memory.context()
        cli("import", write_trace(trace, SESSION))
        assert memory.get("TR-1").observation == "text of a"
        assert memory.context().parts[1].steps[0].observation.endswith("[COMPRESSED]")
        assert [step.kind for step in memory.steps()] == ["task", "call", "note", "call", "message"]


def test_a_rewritten_file_is_noticed_and_nothing_is_lost(cli, tmp_path):
    trace = write_trace(tmp_path / "run.jsonl", [call_line(1, "old")])
    cli("import", trace)
    assert "rewritten" in cli("import", write_trace(trace, [call_line(1, "new")])).err
    outputs = [cli("task", 1, "-s", name, "--json").json["response"] for name in ("run", "run-2")]
    assert outputs == ["old", "new"]


@needs_shared
def test_a_sub_agents_file_is_linked_to_its_parents(cli):
    files = [
        TRACES / "claude_code" / f"{n}.jsonl" for n in ("agent-c8d9b115", "cclog-deep-manifest")
    ]
    sessions = cli("import", *files, "--json").json["sessions"]
    assert [session["parent"] for session in sessions] == ["cclog-deep-manifest", None]


def test_standard_input_and_a_servers_log(cli):
    log = (CASES / "a2a-1.0.jsonl").read_bytes()
    for _ in range(2):
        cli("import", "-", "--direction", "in", stdin=gzip.compress(log))
    assert [t["direction"] for t in cli("history", "-s", "stdin", "--json").json] == ["in"] * 5
    assert len(cli("sessions", "--json").json) == 1


def test_a_folder_without_traces_stores_nothing(cli, tmp_path, db):
    write_trace(tmp_path / "x" / "a.json", [{"a": 1}])
    write_trace(tmp_path / "x" / "b.json", [[]])
    assert (cli("import", tmp_path / "x").status, db.exists()) == (1, False)


def test_following_waits_for_a_half_written_line(cli, tmp_path):
    text = jsonl(SESSION)
    cut = text.index("text of a")
    (trace := tmp_path / "live.jsonl").write_text(text[:cut])
    screen = terminal("replay", trace, "--follow")
    screen.expect_exact("Following")
    assert "skipped" not in screen.before
    with trace.open("a") as stream:
        stream.write(text[cut:])
    screen.expect_exact("completed text of b")
    screen.sendintr()
    screen.expect(pexpect.EOF)
    screen.close()
    assert screen.exitstatus == 0
    assert [task["state"] for task in cli("memory", "--json").json] == ["completed"] * 2


def test_following_shows_each_thing_once_and_keeps_to_its_limits(cli, tmp_path):
    (trace := tmp_path / "live.jsonl").write_text(jsonl(SESSION))
    screen = terminal("replay", trace, "--follow", "--max-size", "2")
    screen.expect_exact("Following")
    shown = ""
    for number, name in ((20, "c"), (30, "d")):
        words = claude(number, "assistant", {"type": "text", "text": "Next."}, message=name)
        call = claude(number + 1, "assistant", use(name), message=name)
        for lines, awaited in (
            ([words, call], "pruned by size"),
            ([claude(number + 2, "user", answer(name))], f"completed text of {name}"),
        ):
            with trace.open("a") as stream:
                stream.write(jsonl(lines))
            screen.expect_exact(awaited)
            shown += screen.before + awaited
    screen.sendintr()
    screen.expect(pexpect.EOF)
    screen.close()
    assert [(shown + screen.before).count(each) for each in ("→ out", "cut", "now")] == [2, 2, 2]
    assert [task["id"] for task in cli("memory", "--json").json] == ["TR-3", "TR-4"]


def test_sessions_can_be_filtered(cli):
    cli("import", "sample:devops", "sample:two-agents")
    cli("add", "Hello")

    def found(*filters):
        return [session["name"] for session in cli("sessions", *filters, "--json").json]

    assert found("TROMSØ weekend") == ["two-agents"]
    assert found("--since", "1h") == ["default"]
    assert len(found("--limit", 2)) == 2


def test_openai_messages_come_back_as_the_same_calls(cli, tmp_path):
    cli("replay", "sample:devops")
    before = [(task["peer"], task["request"]) for task in cli("history", "--json").json]
    cli("export", "--format", "openai", "-o", tmp_path / "chat.json")
    assert (
        cli("replay", tmp_path / "chat.json", "--json").json["sessions"][0]["format"]
        == "openai_chat"
    )
    assert [(task["peer"], task["request"]) for task in cli("history", "--json").json] == before


@pytest.mark.parametrize("format", ["memcli", "openai"])
def test_redaction_masks_arguments_and_results(cli, format):
    key = "AKIA" + "B" * 16
    cli("add", json.dumps({"password": "hunter 2"}), "--tool", "login", "--response", f"use {key}")
    exported = cli("export", "--format", format, "--redact").out
    assert exported.count("[REDACTED]") == 2
    assert key in cli("export", "--format", format, "--no-redact").out


# A span is written when it ends, so a later line may belong before the steps that are stored.
IN_ORDER = [p for p in sorted(CASES.glob("recorded/**/*.jsonl")) if not p.name.startswith("otel")]


@pytest.mark.parametrize("path", IN_ORDER, ids=lambda p: p.name)
@pytest.mark.slow
def test_a_file_imported_line_by_line_has_the_facts_of_one_imported_once(cli, tmp_path, path):
    growing, lines = tmp_path / "growing.jsonl", path.read_text().splitlines(keepends=True)
    for end in range(1, len(lines) + 1):
        growing.write_text("".join(lines[:end]))
        cli("import", growing)
    cli("import", path, "-s", "once")
    assert len(cli("sessions", "--json").json) == 2
    exports = [cli("export", "-s", name, "--json").json[1:] for name in ("growing", "once")]
    assert exports[0] == exports[1]


def test_reasoning_that_ends_a_growing_file_becomes_part_of_the_reply(cli, tmp_path):
    thought = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hmm"}]}
    said = {"role": "assistant", "content": [{"type": "output_text", "text": "Twelve"}]}
    lines, path = [{"role": "user", "content": "Count"}, thought], tmp_path / "run.jsonl"
    for written in (lines, [*lines, said]):
        path.write_text(jsonl(written))
        cli("import", path, "--format", "openai_responses")
    assert [step["content"] for step in cli("log", "-s", "run", "--json").json] == [
        "Count",
        "Twelve",
    ]


def test_a_fork_is_titled_by_its_own_task(cli):
    cli("import", CASES / "recorded" / "codex-fork")
    titles = {each["name"]: each["title"] for each in cli("sessions", "--json").json}
    assert titles["child"] == "Find what delays refund mails."
    assert cli("task", "TR-2", "-s", "parent", "--json").json["sub_agent"] == "child"


def test_with_no_path_it_imports_the_agents_own_folders(cli, tmp_path, monkeypatch):
    home, recorded = tmp_path / "home", CASES / "recorded"
    monkeypatch.setenv("HOME", str(home))
    for name in (name for agent in AGENTS for name in agent.settings):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CODEX_HOME", str(codex := tmp_path / "elsewhere"))
    assert "No sessions were found in the usual folders of Claude Code, " in cli("import").err
    rollout = (recorded / "codex-compaction.jsonl").read_bytes()
    files = {
        home / ".claude/projects/shop/a.jsonl": (recorded / "claude-rewind.jsonl").read_bytes(),
        home / ".claude/projects/shop/idle.jsonl": b'{"type": "file-history-snapshot"}\n',
        home / ".claude/projects/shop/memory/MEMORY.md": b"# Notes",
        home / ".claude/history.jsonl": b'{"display": "hi"}\n',
        home / ".codex/sessions/rollout-not-in-use.jsonl": rollout,
        codex / "sessions/2026/01/02/rollout-b.jsonl": rollout,
    }
    for path, data in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    first = cli("import")
    assert first.err.splitlines() == [
        f"Claude Code: 2 files in {home}/.claude/projects/shop",
        f"Codex: 1 file in {codex}/sessions/2026/01/02",
    ]
    assert first.out.startswith("2 files, 2 sessions: ")

    (codex / "sessions/2026/01/02/rollout-b.jsonl").unlink()
    (codex / "archived_sessions").mkdir()
    (codex / "archived_sessions/rollout-b.jsonl.zst").write_bytes(zstd_compress(rollout))
    assert cli("import").out.startswith("2 files, 2 sessions: 0 new steps.")
    assert sorted(each["name"] for each in cli("sessions", "--json").json) == ["a", "rollout-b"]


def test_with_no_path_it_finds_the_other_agents_too(cli, tmp_path, monkeypatch):
    for name in (name for agent in AGENTS for name in agent.settings):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PI_CODING_AGENT_DIR", str(tmp_path / "pi"))
    places = {
        "gemini_cli": ".gemini/tmp/0a/chats/session-1.json",
        "copilot_cli": ".copilot/session-state/7f3a/events.jsonl",
        "pi": "pi/sessions/--shop--/b.jsonl",
        "cline": ".cline/data/sessions/c/c.messages.json",
        "cursor": ".cursor/projects/shop/agent-transcripts/d/d.jsonl",
        "amp": ".local/share/amp/threads/T-1.json",
    }
    for format, place in places.items():
        (tmp_path / place).parent.mkdir(parents=True)
        (tmp_path / place).write_bytes(SAMPLES[format].read_bytes())
    (tmp_path / ".copilot/session-state/7f3a/workspace.yaml").write_text("id: 7f3a")
    found = cli("import", "--json").json
    assert ([each["format"] for each in found["sessions"]], found["skipped"]) == ([*places], [])
    assert found["sessions"][1]["name"] == "7f3a"
    assert cli("import", tmp_path / ".copilot").err == ""
