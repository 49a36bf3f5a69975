"""`import` finds each agent's sessions where that agent keeps them today.

The exports in `cases/opencode` are those of opencode 2.2.5, run with a scripted model.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from memcli.traces import read_trace
from tests.traces.facts import marks, requests
from tests.traces.helpers import SAMPLES, values_of

CASES = Path(__file__).parents[1] / "cases"
EXPORTS = [CASES / "opencode" / f"{name}.json" for name in ("parent", "child", "fork")]
PARENT, CHILD, FORK = (json.loads(path.read_text())["info"]["id"] for path in EXPORTS)
TABLES = """
    PRAGMA journal_mode = WAL;
    CREATE TABLE credential AS SELECT 'hunter2-hunter2' AS value;
    CREATE TABLE session_v2 (
        id, parent_id, fork_session_id, title, directory, revert, time_created
    );
    CREATE TABLE session_message (id, session_id, type, seq, data);
    CREATE TABLE session_part (message_id, session_id, ordinal, data);
"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    return tmp_path / "home"


@pytest.fixture
def database(home):
    path = home / ".local/share/opencode/opencode.db"
    path.parent.mkdir(parents=True)
    return path


@pytest.fixture
def opencode(database):
    """opencode's own connection, to a database with the sessions of the exports."""
    with closing(sqlite3.connect(database, isolation_level=None, timeout=0)) as sql:
        sql.executescript(TABLES)
        for export in (json.loads(path.read_text()) for path in EXPORTS):
            info = export["info"]
            ids = info["id"], info.get("parentID"), info.get("fork", {}).get("sessionID")
            row = *ids, info["title"], "/shop", None, info["time"]["created"]
            sql.execute("INSERT INTO session_v2 VALUES (?, ?, ?, ?, ?, ?, ?)", row)
            for seq, message in enumerate(export["messages"]):
                add(sql, info["id"], seq, **message)
        yield sql


def add(sql, session, seq, id, type, **data):
    row = id, session, type, seq, json.dumps({"time": {"created": 1798773690000}} | data)
    sql.execute("INSERT INTO session_message VALUES (?, ?, ?, ?, ?)", row)


def parents(cli):
    return {each["name"]: each["parent"] for each in cli("sessions", "--json").json}


def test_the_export_of_opencode_2_is_read():
    [run] = read_trace(CASES / "outside/opencode-2.json", strict=True).runs
    [sent] = requests(run)
    assert (sent.input_tokens, sent.cached_tokens, sent.output_tokens) == (10_000, 4_000, 100)
    texts = [step.text for step in run.entries if step is not sent]
    assert (run.project, texts) == ("/shop", ["Why is the total wrong?", "Rounding."])


def test_opencode_2_has_failures_a_sub_agent_a_compaction_and_a_fork():
    parent, _, fork = (read_trace(path, strict=True).runs[0] for path in EXPORTS)
    shell, read, asked = (step for step in parent.entries if getattr(step, "call_id", None))
    assert (shell.error, read.error) == ("exit code 3", "File not found: nope.py")
    assert (asked.kind, asked.task_id) == ("delegation", CHILD)
    assert marks(parent) == [("keep", (8,))]
    assert [len(requests(run)) for run in (parent, fork)] == [5, 1]


def test_the_database_gives_what_the_exports_do(opencode, database):
    exported = [read_trace(path).runs[0].entries for path in EXPORTS]
    assert [run.entries for run in read_trace(database, strict=True).runs] == exported


def test_the_database_of_opencode_1_gives_what_its_export_does(database):
    [export] = values_of("opencode")
    with closing(sqlite3.connect(database, isolation_level=None)) as sql:
        sql.executescript("""
            CREATE TABLE session (id, parent_id, title, directory, revert, time_created);
            CREATE TABLE message (id, session_id, time_created, data);
            CREATE TABLE part (id, message_id, data);
            INSERT INTO session (id) VALUES ('s');
        """)
        for at, message in enumerate(export["messages"]):
            id, data = message["info"]["id"], json.dumps(message["info"])
            sql.execute("INSERT INTO message VALUES (?, 's', ?, ?)", (id, at, data))
            parts = [(n, id, json.dumps(part)) for n, part in enumerate(message["parts"])]
            sql.executemany("INSERT INTO part VALUES (?, ?, ?)", parts)
    [stored], [exported] = read_trace(database).runs, read_trace(SAMPLES["opencode"]).runs
    assert stored.entries == exported.entries


def test_a_closed_database_is_found_and_left_as_it_was(cli, opencode, database):
    opencode.close()
    before = database.read_bytes()
    cli("import")
    assert parents(cli) == {PARENT: None, CHILD: PARENT, FORK: None}
    assert [path.read_bytes() for path in database.parent.iterdir()] == [before]
    assert "hunter2" not in repr(read_trace(database))


def test_watching_sees_what_is_only_in_the_write_ahead_log(cli, opencode):
    cli("import")
    add(opencode, FORK, 99, "msg_new", "assistant", content=[])
    part = json.dumps({"type": "text", "text": "Still writing about zebras."})
    opencode.execute("INSERT INTO session_part VALUES ('msg_new', ?, 0, ?)", (FORK, part))
    opencode.execute("BEGIN IMMEDIATE")
    assert "Still writing" in cli("search", "zebras", "-s", FORK).out


def test_deleting_a_session_in_opencode_moves_no_other(cli, opencode):
    cli("import")
    opencode.execute("DELETE FROM session_v2 WHERE id != ?", (FORK,))
    assert cli("import").out.startswith("1 file, 1 session: 0 new steps.")
    assert parents(cli) == {PARENT: None, CHILD: PARENT, FORK: None}


def test_an_erased_session_stays_erased_while_the_others_grow(cli, opencode):
    cli("import")
    cli("forget", "-s", CHILD, "--yes")
    add(opencode, FORK, 99, "msg_new", "user", text="Now the zebras.")
    assert "Now the" in cli("search", "zebras", "-s", FORK).out
    assert CHILD not in parents(cli)


def test_a_broken_row_costs_only_its_session(opencode, database):
    opencode.execute("UPDATE session_message SET data = '{' WHERE session_id = ?", (CHILD,))
    trace = read_trace(database)
    assert [run.trace_id for run in trace.runs] == [PARENT, FORK]
    assert [each.reason for each in trace.skipped] == [f"session {CHILD!r} holds broken JSON"]


def test_gemini_has_a_resumed_chat_once_with_its_sub_agent_and_the_sandboxed_one(cli, home):
    shutil.copytree(CASES / "outside/gemini-home", home)
    sandboxed = home / ".cache/.gemini/tmp/shop/chats/session-bbbb.json"
    sandboxed.parent.mkdir(parents=True)
    shutil.copy(SAMPLES["gemini_cli"], sandboxed)
    cli("import")
    resumed = "session-2026-12-20T10-00-aaaa0000"
    assert parents(cli) == {
        resumed: None,
        "cccc0000-0000-4000-8000-000000000003": resumed,
        "session-bbbb": None,
    }
    assert "Fix it." in cli("search", "Fix", "-s", resumed).out


def test_cursors_variable_is_followed(cli, home, monkeypatch):
    monkeypatch.setenv("CURSOR_DATA_DIR", str(CASES / "outside/cursor-data"))
    assert [each["format"] for each in cli("import", "--json").json["sessions"]] == ["cursor"]


@pytest.mark.parametrize(
    ("settings", "is_found"),
    [('{"sessionDir": "~/chats"}', True), ('{"sessionDir": "chats"}', False)]
    + [(broken, False) for broken in ("{", "[]", "{}", '{"sessionDir": 1}')],
)
def test_pis_setting_is_followed(cli, home, monkeypatch, settings, is_found):
    (home / ".pi/agent").mkdir(parents=True)
    (home / ".pi/agent/settings.json").write_text(settings)
    (home / "chats").mkdir()
    shutil.copy(SAMPLES["pi"], home / "chats/a.jsonl")
    monkeypatch.chdir(home)
    assert cli("import").err.startswith("pi: 1 file") == is_found
