"""What was erased stays out of every copy of its trace, and out of nothing else."""

import gzip
import json
import sqlite3
from contextlib import closing

import pytest

from tests.paths import CASES
from tests.programs import call_line, jsonl, memcli_process, write_trace

SECRET = "zqxjkvbwsecret"
OPENING = [{"type": "system", "content": "Be brief."}, {"type": "task", "content": "Tidy up"}]
LINES = [*OPENING, call_line(1), call_line(2, SECRET), call_line(3), call_line(4)]
LONGER = [*LINES, call_line(5)]
COPIES = {
    "longer": jsonl(LONGER).encode(),
    "shorter": jsonl(LINES[:4]).encode(),
    "without its start": jsonl(LONGER[2:]).encode(),
    "packed": gzip.compress(jsonl(LONGER).encode()),
    "utf-16": jsonl(LONGER).replace("\n", "\r\n").encode("utf-16"),
    "one array": json.dumps(LINES, indent=2, sort_keys=True).encode(),
}


def on_disk(db):
    return b"".join(path.read_bytes() for path in db.parent.glob(f"{db.name}*"))


def calls(cli, name):
    history = cli("history", "-s", name, "--kind", "tool", "--json").json
    return [call["request"]["n"] for call in history]


@pytest.fixture
def trace(cli, tmp_path):
    cli("import", path := write_trace(tmp_path / "run.jsonl", LINES))
    return path


@pytest.mark.parametrize(
    ("copy", "way"),
    [(copy, "file") for copy in COPIES]
    + [("longer", way) for way in ("named", "pipe", "moved", "replay")],
)
@pytest.mark.parametrize("erased", [["TR-2"], []], ids=["step", "session"])
def test_no_copy_brings_it_back_unless_asked_to(cli, db, trace, copy, way, erased):
    cli("forget", *erased, "-s", "run", "--yes")
    (path := trace.with_name("copy.jsonl")).write_bytes(COPIES[copy])
    if way == "moved":
        trace.unlink()
    commands = {"named": (path, "-s", "new"), "pipe": ("-",)}
    command = "replay" if way == "replay" else "import", *commands.get(way, (path,))
    assert "--restore" in cli(*command, stdin=COPIES[copy]).err
    cli(*command, stdin=COPIES[copy])
    assert SECRET.encode() not in on_disk(db)
    assert erased or cli("sessions", "--json").json == []

    [session] = cli(*command, "--restore", "--json", stdin=COPIES[copy]).json["sessions"]
    assert SECRET in cli("export", "-s", session["name"]).out


def test_a_copy_has_the_same_gap_and_keeps_it_as_it_grows(cli, trace):
    cli("forget", "TR-2", "-s", "run", "--yes")
    copy = write_trace(trace.with_name("copy.jsonl"), LONGER)
    assert "left out 1 step" in cli("import", copy).err
    assert "was erased" in cli("task", "TR-2", "-s", "copy").err
    assert not cli("import", write_trace(copy, [*LONGER, call_line(6)])).err
    assert calls(cli, "copy") == [1, 3, 4, 5, 6]


def test_a_copy_that_was_imported_earlier_does_not_grow_into_it(cli, trace):
    cli("import", copy := write_trace(trace.with_name("copy.jsonl"), LINES[:3]))
    cli("forget", "TR-2", "-s", "run", "--yes")
    cli("import", write_trace(copy, LONGER))
    assert calls(cli, "copy") == [1, 3, 4, 5]


def test_erasing_one_of_two_copies_leaves_the_other_to_grow(cli, trace):
    cli("import", copy := write_trace(trace.with_name("copy.jsonl"), LINES))
    cli("forget", "-s", "run", "--yes")
    cli("import", write_trace(copy, LONGER))
    assert calls(cli, "copy") == [1, 2, 3, 4, 5]


def test_what_was_restored_is_no_longer_kept_out_of_copies(cli, trace):
    cli("forget", "TR-2", "-s", "run", "--yes")
    cli("import", trace, "--restore")
    cli("import", write_trace(trace.with_name("copy.jsonl"), LONGER))
    assert calls(cli, "copy") == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("erased", [["step-1"], ["step-2", "TR-1"], []])
@pytest.mark.parametrize(
    "other",
    [
        [*OPENING, call_line(7)],
        [*OPENING, call_line(1), call_line(2, "another result")],
        [*LINES[:-1], call_line(8)],
        [call_line(1), call_line(9)],
        [line | {"time": "2026-01-01T10:00:00Z"} for line in LINES],
    ],
)
def test_a_trace_that_only_opens_alike_comes_in_whole(cli, trace, erased, other):
    cli("forget", *erased, "-s", "run", "--yes")
    assert not cli("import", write_trace(trace.with_name("other.jsonl"), other)).err
    assert len(cli("log", "-s", "other", "--json").json) == len(other)


@pytest.mark.parametrize("erased", [["step-2"], []], ids=["step", "session"])
def test_a_fork_comes_in_without_the_erased_part_of_the_common_past(cli, db, tmp_path, erased):
    past = [OPENING[0], {"type": "task", "content": SECRET}, call_line(1)]
    for name, last in (("run", 2), ("fork", 3)):
        lines = enumerate([*past, call_line(last)])
        timed = [line | {"time": f"2026-01-01T10:00:0{n}.{n // 2}00Z"} for n, line in lines]
        write_trace(tmp_path / f"{name}.jsonl", timed)
    cli("import", tmp_path / "run.jsonl")
    cli("forget", *erased, "-s", "run", "--yes")
    cli("import", tmp_path / "fork.jsonl")
    assert calls(cli, "fork") == ([1, 3] if erased else [3])
    assert SECRET.encode() not in on_disk(db)


@pytest.mark.parametrize("first", ["shorter", "longer"])
def test_the_words_before_a_call_stay_out_whether_or_not_the_call_follows(cli, db, tmp_path, first):
    said = {"role": "assistant", "content": f"It is {SECRET}."}
    call = {"id": "1", "type": "function", "function": {"name": "ls", "arguments": "{}"}}
    asked = {"role": "user", "content": "Which word?"}
    traces = {"shorter": [asked, said], "longer": [asked, said | {"tool_calls": [call]}]}
    cli("import", write_trace(tmp_path / "run.jsonl", traces.pop(first)))
    cli("forget", "step-2", "-s", "run", "--yes")
    assert cli("import", write_trace(tmp_path / "copy.jsonl", *traces.values())).status == 0
    assert SECRET.encode() not in on_disk(db)


def test_the_hook_leaves_it_out_of_a_moved_transcript(cli, tmp_path):
    whole = next(CASES.rglob("claude-compaction.jsonl")).read_text()
    lines = whole.splitlines(keepends=True)
    (shorter := tmp_path / "run.jsonl").write_text("".join(lines[:-1]))
    cli("import", shorter)
    assert "Shelved WIP" in cli("task", "TR-2", "-s", "run").out
    cli("forget", "TR-2", "-s", "run", "--yes")
    (moved := tmp_path / "moved.jsonl").write_text(whole)
    id = next(line["sessionId"] for line in map(json.loads, lines) if "sessionId" in line)
    event = {"hook_event_name": "SessionStart", "source": "compact", "session_id": id}
    told = memcli_process(
        "hook", "run", input=json.dumps(event | {"transcript_path": str(moved)}), text=True
    )
    assert "was erased" in cli("task", "TR-2", "-s", "run").err
    assert told.stdout
    assert "Shelved WIP" not in told.stdout + cli("export", "-s", "run").out


def test_an_older_erasure_is_known_in_copies_once_its_file_was_imported_again(cli, db, trace):
    cli("forget", "TR-2", "-s", "run", "--yes")
    with closing(sqlite3.connect(db)) as sql, sql:
        sql.execute("DELETE FROM erased_steps")
    cli("import", trace)
    cli("import", write_trace(trace.with_name("copy.jsonl"), LONGER))
    assert calls(cli, "copy") == [1, 3, 4, 5]


def test_a_file_that_now_falls_into_other_runs_stays_out(cli, db, trace):
    cli("forget", "TR-2", "-s", "run", "--yes")
    with closing(sqlite3.connect(db)) as sql, sql:
        sql.execute("DELETE FROM erased_steps")
        for table in ("sessions", "erased_runs"):
            sql.execute(f"UPDATE {table} SET run = 'as an older reader had it'")
    assert "--restore" in cli("import", trace).err
    assert SECRET.encode() not in on_disk(db)


@pytest.mark.parametrize("masked", ["run", "copy"])
def test_masking_one_of_the_two_does_not_hide_that_they_are_copies(cli, tmp_path, masked):
    lines = [call_line(n, f"AKIA{letter * 16}") for n, letter in enumerate("BCD", 1)]
    for name, length in (("run", 2), ("copy", 3)):
        path = write_trace(tmp_path / f"{name}.jsonl", lines[:length])
        cli("import", path, *["--redact"] * (name == masked))
        if name == "run":
            cli("forget", "TR-2", "-s", "run", "--yes")
    assert calls(cli, "copy") == [1, 3]
