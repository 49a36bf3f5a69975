"""No secret leaves unasked, and with masking on none is stored. All data is invented."""

import json
import subprocess
from pathlib import Path

import pytest

from memcli import ActionStep, DelegationStep, Memory, ScratchpadStep, TaskStep
from memcli.cli.env import Shell
from memcli.cli.repl.prompt import candidates
from memcli.integrations.plain import record_tool
from memcli.memory import session_of
from memcli.text.masking import MASK
from tests.invented import claude_lines, claude_transcript, result, use
from tests.programs import write_trace

SECRET = "zq7x4lmw0rd9"
"""In lower case and in one word, as the search index would keep it."""
SAID = f"Use DB_PASS={SECRET} for it"
CUT = "a " * 54 + f"ghp_{SECRET * 3}"
"""A task whose title ends inside its secret."""
HELLO = {"type": "task", "content": "Hello"}


def leaks(db):
    files = [Path(f"{db}{end}") for end in ("", "-wal")]
    return [f.name for f in files if f.exists() and SECRET[:7].encode() in f.read_bytes()]


def conversation(calls):
    """Its last call has no result yet."""
    contents = [CUT]
    for n in range(calls):
        contents += use(f"t{n}", command=f"run {n}", secret_key=SECRET), result(f"t{n}", SAID)
    return claude_lines("s1", *contents[:-1])


def test_memory_masks_every_field_and_goes_on_without_being_asked(db):
    with Memory(db, redact=True) as memory:
        memory.add(TaskStep(CUT, extra={"env": ({"password": SECRET}, Exception(SAID))}))
        sent = memory.add(DelegationStep(SAID, "peer", thought=SAID))
        memory.update(sent.id, response=SAID, error=SAID, extra={"api_key": SECRET})
        call = memory.add(ActionStep("run", {"secret_key": SECRET}, observation=SAID))
        session_of(memory).mark("summary", [call], SAID)
        assert memory.check("run", {"secret_key": SECRET}).step == call
        assert call.result == f"Use DB_PASS={MASK} for it"
        with Memory(db) as later:
            later.add(ScratchpadStep(SAID))
        assert len(memory.search("DB_PASS")) == 3
        assert leaks(db) == []
        with Memory(db, "plain") as other:
            other.add(ScratchpadStep(SAID))
        assert leaks(db) != []


def test_the_variable_holds_for_every_command(cli, db, tmp_path, monkeypatch):
    monkeypatch.setenv("MEMCLI_REDACT", "1")
    assert cli("note", SAID).status == 0
    assert cli("add", "-", stdin=json.dumps({"type": "task", "content": SAID})).status == 0
    assert cli("import", write_trace(tmp_path / "a.jsonl", conversation(2))).status == 0
    assert leaks(db) == []


@pytest.mark.parametrize("command", ["import", "replay"])
@pytest.mark.parametrize("asked_at", [0, 1, 2])
@pytest.mark.slow
def test_a_file_keeps_its_session_and_stays_masked(cli, db, tmp_path, command, asked_at):
    path = tmp_path / "a.jsonl"
    with Memory(db, "other") as holder:  # It keeps the WAL from being removed.
        holder.add(ScratchpadStep("Open."))
        for turn, calls in enumerate([2, 3, 3, 5]):
            if turn != 2:
                write_trace(path, conversation(calls))
            assert cli(command, path, *["--redact"] * (turn == asked_at)).status == 0
            assert cli("search", "DB_PASS", "-s", "a").status == 0
            assert bool(leaks(db)) == (turn < asked_at)
        assert cli("note", SAID, "-s", "a").status == 0
        assert cli("import", path, "-s", "again").status == 0
        assert leaks(db) == []
    calls = {each["name"]: each["calls"] for each in cli("sessions", "--json").json}
    assert calls == {"a": 5, "again": 5, "other": 0}
    assert cli("doctor").status == 0


@pytest.mark.parametrize("plain_first", [False, True])
def test_titles_updates_and_the_notices_of_bad_lines_are_masked(cli, db, tmp_path, plain_first):
    (tmp_path / "logs").mkdir()
    lines = [
        {"type": "session", "version": 2, "title": SAID, "branch": SAID},
        {"type": "task", "content": "Go", "id": "t1", "extra": {"password": SECRET}},
        {"type": "task", "id": "t1", "output": SAID},
        {"type": "task", "content": "Go on", "state": SECRET},
    ]
    write_trace(tmp_path / "logs/a.jsonl", lines)
    if plain_first:
        assert SECRET in cli("import", tmp_path / "logs").err
    write_trace(tmp_path / "logs/b.jsonl", lines[-1:])
    assert "a.jsonl:4" in cli("import", tmp_path / "logs", "--redact").err
    assert cli("export", "-s", "a").out.count(MASK) == 4
    assert leaks(db) == []


def test_an_installed_hook_masks(cli, db, tmp_path):
    assert cli("hook", "install", "claude-code", "--redact", "--yes").status == 0
    server = json.loads((tmp_path / "claude/.claude.json").read_text())["mcpServers"]["memcli"]
    assert "--redact" in server["args"]
    hooks = json.loads((tmp_path / "claude/settings.json").read_text())["hooks"]
    event = {"session_id": "s1", "hook_event_name": "SessionStart", "source": "compact"}
    path = claude_transcript(tmp_path, "s1", f"Never print DB_PASS={SECRET} again.", output=SAID)
    given = json.dumps(event | {"transcript_path": str(path)})
    command = hooks["SessionStart"][0]["hooks"][0]["command"]
    done = subprocess.run(
        command, shell=True, input=given, capture_output=True, text=True, check=True
    )
    assert f"Never print DB_PASS={MASK} again." in done.stdout
    assert leaks(db) == []


def messages(calls, secret=SECRET):
    found = [{"role": "system", "content": SAID}, {"role": "user", "content": f"DB_PASS={secret}"}]
    for n in range(calls):
        function = {"name": "run", "arguments": json.dumps({"password": secret, "n": n})}
        call = {"id": f"c{n}", "type": "function", "function": function}
        found += [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": f"c{n}", "content": f"API_KEY={secret} " + "ok " * 99},
        ]
    return found


@pytest.mark.parametrize("budget", [None, 900])
def test_fit_sends_and_records_as_it_would_without_masking(db, budget):
    with Memory(":memory:") as plain:
        for calls in range(12):
            with Memory(db, redact=not calls) as memory:
                assert memory.fit(messages(calls), budget) == plain.fit(messages(calls), budget)
                assert len(memory.steps()) == len(plain.steps()) == calls + 2
                assert leaks(db) == []


def test_fit_never_sends_a_secret_that_the_caller_has_changed(db):
    with Memory(db, redact=True) as memory:
        memory.fit(messages(12), 900)
        assert SECRET not in json.dumps(memory.fit(messages(12, "another1"), 900)[1:])


def test_a_recorded_tool_completes_its_call_and_never_answers_with_a_mask(db):
    with Memory(db, redact=True) as memory:
        memory.declare("run", read_only=True)

        @record_tool(memory, reuse=True)
        def run(password: str, n: int):
            return f"API_KEY={password}"

        memory.fit(messages(0))
        memory.record_reply({"choices": [{"message": messages(1)[2]}]})
        assert run(SECRET, 0) == f"API_KEY={SECRET}"
        assert memory.action_count == 1
        assert run("another1", 0) == "API_KEY=another1"
        assert leaks(db) == []


def test_show_masks_when_it_is_asked_to(cli, tmp_path):
    cli("replay", write_trace(tmp_path / "a.jsonl", conversation(2)))
    assert SECRET in cli("show", "--full").out
    assert SECRET[:7] not in cli("show", "--full", "--redact").out


@pytest.mark.parametrize("format", ["markdown", "openai", "graphml", "otlp"])
def test_an_export_to_share_is_masked_by_default(cli, tmp_path, format):
    cli("replay", write_trace(tmp_path / "a.jsonl", conversation(2)))
    exported = cli("export", "--format", format).out
    assert (MASK in exported, SECRET[:7] in exported) == (True, False)
    assert exported == cli("export", "--format", format, "--redact").out
    assert SECRET in cli("export", "--format", format, "--no-redact").out


@pytest.mark.parametrize(
    ("lines", "place"),
    [
        ([{"type": "task", "content": CUT}], "a task"),
        ([{"type": "call", "tool": "run", "args": {"password": SECRET}}], "TR-1"),
        ([{"type": "call", "tool": "run", "extra": {"env": SAID}}], "TR-1"),
        (
            [{"type": "call", "tool": "run"}, {"type": "update", "id": "TR-1", "output": SAID}],
            "TR-1",
        ),
        ([{"type": "session", "version": 2, "title": CUT}, HELLO], "the title"),
        ([{"type": "session", "version": 2, "branch": SAID}, HELLO], "the description"),
    ],
)
def test_the_exact_export_of_a_secret_has_to_be_asked_for(cli, tmp_path, lines, place):
    cli("replay", write_trace(tmp_path / "a.jsonl", lines))
    (file := tmp_path / "out.jsonl").write_text("as it was")
    for options in [], ["--json"], ["-o", file]:
        refused = cli("export", *options)
        assert (refused.status, refused.out, file.read_text()) == (1, "", "as it was")
        assert " ".join(refused.err.split()).endswith(
            f"Nothing was exported: {place} of session 'a' seems to hold a secret."
            " Add --redact to mask secrets, or --no-redact for an exact copy."
        )
    exact, masked = cli("export", "--no-redact").out, cli("export", "--redact").out
    assert (SECRET[:7] in exact, MASK in exact) == (True, False)
    assert (SECRET[:7] in masked, MASK in masked) == (False, True)


def test_the_exact_export_needs_no_option_without_a_secret(cli, tmp_path):
    said = {"type": "task", "content": f"Read /home/someone/a.py with DB_PASS={MASK}"}
    cli("replay", write_trace(tmp_path / "a.jsonl", [said]))
    assert said["content"] in cli("export").out
    assert cli("export").out == cli("export", "--no-redact").out


@pytest.mark.parametrize(
    "lines",
    [
        [{"type": "task", "content": SAID}],
        [{"type": "task", "content": CUT}],
        [{"type": "task", "content": f"Go{' ' * 106}ghp_{SECRET * 3}"}],
        [{"type": "task", "content": f"Log in.\npassword: open {SECRET}\nThanks"}],
        [{"type": "session", "version": 2, "title": SAID}, HELLO],
        [{"type": "session", "version": 2, "title": CUT}, HELLO],
    ],
)
def test_a_title_is_masked_wherever_it_is_shown(cli, db, tmp_path, monkeypatch, lines):
    monkeypatch.setenv("COLUMNS", "300")
    cli("replay", write_trace(tmp_path / "a.jsonl", lines))
    completed = [preview for _, preview in candidates(":use ", Shell(current="a"))]
    for shown in [
        cli("sessions").out,
        cli("sessions", "--json").out,
        cli("use", "a", "--json").out,
        cli("show").out.splitlines()[0],
    ]:
        assert (SECRET[:7] in shown, "REDACTED" in shown) == (False, True)
    assert completed
    assert SECRET[:7] not in str(completed) + cli("report", "-o", "-").out
    assert SECRET[:7] in cli("export", "--json", "--no-redact").json[0]["title"]
