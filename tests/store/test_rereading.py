"""Sessions that the release with schema 3 imported, when their files are imported again."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from memcli import Memory
from memcli.store.codec import NUMBERS
from tests.paths import CASES, ROOT
from tests.programs import jsonl

OLD = ROOT / "tests" / "released" / "imports" / "schema-3.sqlite"
FILES = {path.stem: path for path in (CASES / "recorded").rglob("*.jsonl")}


@pytest.fixture(autouse=True)
def old_database(db):
    shutil.copy(OLD, db)


def from_the_file(cli, name):
    lines = cli("export", "-s", name, "--json").json[1:]
    return [
        line
        for line in lines
        if line["type"] != "note" and line.get("mark") not in ("pin", "compress")
    ]


@pytest.mark.parametrize(
    "name", ["claude-rejected", "claude-replayed-new-uuids", "gemini-compress", "parent"]
)
def test_it_becomes_what_a_first_import_gives_and_keeps_its_note(cli, name):
    [session] = cli("import", FILES[name], "--json").json["sessions"]
    cli("import", FILES[name], "-s", "fresh")
    assert session["name"] == name
    assert from_the_file(cli, name) == from_the_file(cli, "fresh")
    [note] = cli("log", "-s", name, "--type", "note", "--json").json
    assert (note["content"], note["pinned"]) == (f"A note on {name}", True)
    assert cli("search", "note", "-s", name, "--json").json[0]["step"] == note["step"]
    assert cli("doctor").status == 0


def test_a_mark_follows_its_step_past_one_that_was_missed(cli):
    cli("import", FILES["claude-rejected"], "-s", "claude-rejected")
    why = cli(
        "context", "-s", "claude-rejected", "--policy", "mask", "--why", "TR-2", "--json"
    ).json
    assert (why["step"], why["why"]) == (4, "it is pinned")


@pytest.mark.parametrize(
    ("name", "file", "id", "text"),
    [
        ("claude-compaction", "claude-compaction", "TR-2", "Shelved WIP"),
        ("codex-compaction", "codex-compaction", "TR-3", "draft_0412"),
        ("erased-rejection", "claude-rejected", "TR-1", "Leave media/originals"),
    ],
)
def test_what_was_erased_stays_erased_and_the_rest_gains_its_usage(
    cli, tmp_path, name, file, id, text
):
    # A blank line made it another file than that of the session `claude-rejected`.
    (path := tmp_path / f"{name}.jsonl").write_text(FILES[file].read_text() + "\n" * (name != file))
    before = [task["id"] for task in cli("history", "-s", name, "--kind", "tool", "--json").json]
    for _ in range(2):
        assert cli("import", path).status == 0
        assert text not in cli("export", "-s", name).out
    assert "was erased" in cli("task", id, "-s", name).err
    assert [t["id"] for t in cli("history", "-s", name, "--kind", "tool", "--json").json] == before
    assert cli("usage", "-s", name, "--json").json[0]["estimated"] is False


def test_a_read_only_database_of_an_older_schema_opens_and_is_left_as_it_is(db, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # File modes do not bind root.
    with Memory(db, "parent") as memory:
        assert memory.search("refund")[0].step.step_number == 1
    assert db.read_bytes() == OLD.read_bytes()


@pytest.mark.parametrize("command", ["usage", "compactions", "context", "repeats", "report -o -"])
def test_until_it_is_imported_again_commands_advise_that(cli, command):
    said = cli(*command.split(), "-s", "parent").err
    assert "older memcli" in said
    assert "has no token counts" not in said
    assert "reports no size" not in said
    cli("import", FILES["parent"])
    assert "older memcli" not in cli(*command.split(), "-s", "parent").err


def test_usage_of_all_says_how_many_sessions_wait_for_an_import(cli):
    cli("import", FILES["parent"])
    assert "6 sessions that an older memcli imported" in cli("usage", "--all").err


def test_a_pin_stays_on_a_summary_that_was_taken_for_a_task(cli):
    cli("pin", "step-3", "-s", "gemini-compress")
    cli("import", FILES["gemini-compress"])
    [step] = cli("log", "-s", "gemini-compress", "--type", "compaction", "--json").json
    lines = cli("export", "-s", "gemini-compress", "--json").json
    pinned = [line.get("id") or line["ids"][0] for line in lines if line.get("mark") == "pin"]
    assert f"step-{step['step']}" in pinned


def test_erasing_doubled_steps_at_the_end_costs_no_task_that_came_later(cli, db, tmp_path):
    name = "gemini-compress"
    cli("forget", "step-5", "step-6", "step-7", "-s", name, "--yes")
    later = {"id": "9", "timestamp": "2026-05-02T10:00:00Z", "type": "user", "content": "And figs"}
    (path := tmp_path / f"{name}.jsonl").write_text(FILES[name].read_text() + jsonl([later]))
    with closing(sqlite3.connect(db)) as sql, sql:
        sql.execute("UPDATE sources SET path = ? WHERE name = ?", (str(path.resolve()), name))
    cli("import", path)
    tasks = cli("log", "-s", name, "--type", "task", "--json").json
    assert [task["content"] for task in tasks] == ["Count the pears", "And figs"]


def test_a_correction_stays_erased_with_a_rejected_call_that_ended_the_file(cli, db):
    name = "claude-rejected"
    with closing(sqlite3.connect(db)) as sql, sql:
        # As if the file had ended with that call: the task, then TR-1.
        [(id,)] = sql.execute("SELECT id FROM sessions WHERE name = ?", (name,))
        keys = id * NUMBERS + 3, (id + 1) * NUMBERS - 1
        for table in ("steps", "bodies"):
            sql.execute(f"DELETE FROM {table} WHERE key BETWEEN ? AND ?", keys)
        sql.execute("DELETE FROM events WHERE session = ?", (id,))
        sql.execute(
            "UPDATE sessions SET steps = 2, consumed = 2, calls = 1,"
            " newest = (SELECT time FROM steps WHERE key = ?) WHERE id = ?",
            (keys[0] - 1, id),
        )
    cli("forget", "TR-1", "-s", name, "--yes")
    cli("import", FILES[name], "-s", name)
    exported = cli("export", "-s", name).out
    assert "Leave media/originals" not in exported
    assert '"ref": "TR-2"' in exported


def as_if_misread(cli, db, path, **columns):
    cli("import", path, "-s", "misread")
    changes = ", ".join(f"{name} = ?" for name in columns)
    with closing(sqlite3.connect(db)) as sql, sql:
        sql.execute("UPDATE sources SET stamp = NULL")
        change = f"UPDATE sessions SET readers = 0, {changes} WHERE name = 'misread'"
        sql.execute(change, [*columns.values()])


def test_a_session_that_is_read_again_gets_the_format_that_it_has_now(cli, db):
    as_if_misread(cli, db, path := CASES / "misread" / "amp-results.json", format="openai_chat")
    [session] = cli("import", path, "--json").json["sessions"]
    assert (session["name"], session["format"]) == ("misread", "amp")


@pytest.mark.parametrize("run", ["1", "another key"])
def test_a_misread_file_is_not_said_to_be_rewritten(cli, db, run):
    path = CASES / "misread" / "bedrock-converse.json"
    as_if_misread(cli, db, path, format="openai_chat", run=run)
    with closing(sqlite3.connect(db)) as sql, sql:
        sql.execute(
            "UPDATE bodies SET json = json_set(json, '$.task', 'Other words')"
            " WHERE json_extract(json, '$.task') NOT NULL"
        )
    said = " ".join(cli("import", path).err.split())
    assert said == (
        "An older memcli misread the file behind 'misread'. That session stays; the new one is"
        " 'misread-2'."
    )
    assert "older memcli" not in cli("usage", "-s", "misread").err
