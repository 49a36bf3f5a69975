import contextlib
import json
import sqlite3

from memcli import ActionStep, Memory


def statuses(cli):
    return {each["check"]: each["status"] for each in json.loads(cli("doctor", "--json").out)}


def test_it_creates_nothing_and_a_missing_extra_is_no_failure(cli, db, monkeypatch):
    monkeypatch.setattr("memcli.system.extras.find_spec", lambda name: None)
    outcome = cli("doctor")
    assert (outcome.status, db.exists()) == (0, False)
    assert "pip install '.[mcp]'" in outcome.out


def test_a_broken_index_is_found_and_repaired(cli, db):
    cli("replay", "sample:devops")
    cli("search", "terraform")
    with contextlib.closing(sqlite3.connect(db)) as sql, sql:
        sql.execute("INSERT INTO search (search) VALUES ('delete-all')")
    assert statuses(cli)["index"] == "fail"
    assert cli("doctor", "--repair").status == 0
    assert cli("search", "terraform", "--json").json


def test_a_corrupt_file_fails_and_is_left_alone(cli, db):
    cli("replay", "sample:refactor")
    content = db.read_bytes()
    db.write_bytes(broken := content[: len(content) // 2] + b"\xff" * (len(content) // 2))
    assert cli("doctor").status == 1
    assert "fail" in statuses(cli).values()
    assert db.read_bytes() == broken


def test_a_backup_has_what_is_still_in_the_log(cli, db, tmp_path):
    copy = tmp_path / "copy.db"
    with Memory(db) as memory:
        memory.add(ActionStep("run", observation="ok"))
        assert cli("doctor", "--backup", copy).status == 0
        with Memory(copy) as restored:
            assert restored.steps() == memory.steps()
    assert copy.stat().st_mode & 0o777 == 0o600
    assert "exists already" in cli("doctor", "--backup", copy).err
