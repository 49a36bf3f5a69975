import contextlib
import json
import sqlite3
import subprocess
import time

import pytest

from memcli import ActionStep, DelegationStep, Memory, ScratchpadStep, TaskStep
from tests.paths import CASES, SAMPLES, TRACES, manifest, needs_shared
from tests.programs import MEMCLI, call_line, write_trace


def names(cli):
    return sorted(session["name"] for session in cli("sessions", "--json").json)


def assert_survives_export(cli, tmp_path, session):
    exported, other = cli("export", "-s", session, "--no-redact").out, tmp_path / "other.db"
    (tmp_path / "exported.jsonl").write_text(exported)
    assert cli("replay", tmp_path / "exported.jsonl", "--db", other, "--json").json["skipped"] == []
    assert cli("export", "--db", other, "--no-redact").out == exported
    history = cli("history", "--json", "-s", session).json
    assert cli("history", "--json", "--db", other).json == history


@needs_shared
@pytest.mark.parametrize("expected", manifest(), ids=lambda entry: entry["file"])
def test_public_traces_replay_with_their_counts_and_survive_export(cli, tmp_path, expected):
    report = cli("replay", TRACES / expected["file"], "--json").json
    own = [session for session in report["sessions"] if session["parent"] is None]
    assert (len(own), own[0]["format"]) == (expected["runs"], expected["format"])
    for count in ("calls", "errors", "compactions"):
        assert expected[count] in (None, sum(session[count] for session in own))
    assert_survives_export(cli, tmp_path, report["sessions"][-1]["name"])


@pytest.mark.parametrize(
    "path",
    [*sorted(SAMPLES.glob("*.json*")), *sorted(CASES.glob("**/[!.]*.*"))],
    ids=lambda path: path.name,
)
@pytest.mark.slow
def test_replaying_twice_adds_nothing_and_export_loses_nothing(cli, tmp_path, path):
    first = cli("replay", path, "--json").json
    exported = cli("export").out
    assert cli("replay", path, "--json").json == first
    assert cli("export").out == exported
    assert_survives_export(cli, tmp_path, first["sessions"][0]["name"])


def test_a_live_session_survives_export(cli, db, tmp_path):
    with Memory(db, "live", max_size=2) as memory:
        memory.add(TaskStep("No id"))
        memory.update("step-1", response="Answered")
        memory.add(DelegationStep("One", "a", "same"))
        memory.add(DelegationStep("Two", None, "same"))
        memory.rolling.clear()
        memory.add(DelegationStep("Three", "a", extra={"context": "c"}))
        memory.update("TR-3", task_id="late", state="working")
        memory.add(ActionStep("run", {"big": 2**70}, is_final=True, batch="b", call_id="c"))
    assert_survives_export(cli, tmp_path, "live")


def test_replay_works_the_window_out_afresh(cli):
    def held(*limits):
        cli("replay", CASES / "both-directions.jsonl", *limits)
        return [task["task_id"] for task in cli("memory", "--json").json]

    assert held("--max-size", 1) == held() == ["9f2c"]
    assert held("--max-size", 5, "--max-age", "none") == ["old-1", "1234-5678", "9f2c"]


def test_until_stops_the_view_and_not_the_import(cli):
    shown = cli("replay", CASES / "both-directions.jsonl", "--until", 3).out
    assert "Working" in shown
    assert "9f2c" not in shown
    assert len(cli("history", "--json").json) == 5


def test_a_long_trace_plays_briefly(cli, tmp_path):
    trace = write_trace(tmp_path / "long.jsonl", map(call_line, range(500)))
    assert len(cli("replay", trace, "--max-size", 5).out.splitlines()) < 25


def test_different_files_never_merge(cli, tmp_path):
    for number in range(2):
        cli("replay", write_trace(tmp_path / str(number) / "run.jsonl", [call_line(number)]))
    assert names(cli) == ["run", "run-2"]
    assert "exists already" in cli("replay", "sample:devops", "-s", "run").err


def test_a_moved_file_is_the_same_file(cli, tmp_path):
    trace = write_trace(tmp_path / "a" / "run.jsonl", [call_line(1)])
    cli("replay", trace)
    trace.parent.rename(tmp_path / "b")
    cli("replay", tmp_path / "b" / "run.jsonl")
    assert names(cli) == ["run"]


def test_a_note_does_not_move_an_imported_sessions_clock(cli, db):
    cli("replay", CASES / "both-directions.jsonl")
    with Memory(db, "both-directions") as memory:
        memory.add(ScratchpadStep("Looked at this years later"))
        assert len(memory.rolling.tasks()) == 2


def test_a_bad_line_is_reported_while_the_rest_loads(cli, tmp_path, db):
    trace = tmp_path / "bad.jsonl"
    lines = [json.dumps(call_line(1)), "{oops", '{"type": "call"}', json.dumps(call_line(2))]
    trace.write_text("\n".join(lines))
    refused = cli("replay", trace, "--strict")
    assert (refused.status, db.exists()) == (1, False)
    assert "bad.jsonl:2" in refused.err
    report = cli("replay", trace, "--json").json
    assert [skip["line"] for skip in report["skipped"]] == [2, 3]
    assert report["sessions"][0]["calls"] == 2


@pytest.mark.parametrize("content", ["", "just words", "[]", '{"a": 1}', '{"type": "call"}'])
def test_a_file_with_nothing_readable_stores_nothing(cli, tmp_path, db, content):
    (tmp_path / "x.jsonl").write_text(content)
    assert (cli("replay", tmp_path / "x.jsonl").status, db.exists()) == (1, False)


def test_a_kill_in_mid_import_loses_nothing(cli, tmp_path, db):
    cli("add", "Acknowledged")
    total = 20_000
    trace = write_trace(tmp_path / "big.jsonl", map(call_line, range(total)))
    with contextlib.closing(sqlite3.connect(db)) as sql:

        def stored():
            return sql.execute("SELECT count(*) - 1 FROM steps").fetchone()[0]

        with subprocess.Popen([*MEMCLI, "replay", trace, "--json"]) as importing:
            while not stored() and importing.poll() is None:
                time.sleep(0.002)
            importing.kill()
        assert 0 < stored() < total
        assert sql.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    cli("replay", trace, "--json")
    with Memory(db, "big") as memory:
        assert [step.tool_args["n"] for step in memory.steps()] == list(range(total))
    assert cli("memory", "-s", "default", "--json").json[0]["request"] == "Acknowledged"
