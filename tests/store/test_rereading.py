"""Sessions that the release with schema 3 imported, when their files are imported again."""

import os
import shutil

import pytest

from memcli import Memory
from tests.paths import CASES, ROOT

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
