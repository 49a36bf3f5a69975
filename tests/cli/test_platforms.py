"""What differs on Windows and with another SQLite, tried with their values."""

import io
import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import PureWindowsPath

import pytest

from memcli import ActionStep, Memory
from memcli.cli.output import prepare_streams
from memcli.cli.repl.lines import commands, split_arguments
from memcli.errors import InvalidError
from memcli.store import database, engine
from memcli.system import shells
from memcli.system.locations import sqlite_uri
from tests.programs import MEMCLI

PYTHON = r"C:\Users\Ann Lee\memcli\python.exe"


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr(shells, "IS_WINDOWS", True)


def hooks_in(path):
    events = json.loads(path.read_text())["hooks"].values()
    return [hook for groups in events for group in groups for hook in group["hooks"]]


def test_on_windows_each_client_gets_a_command_that_it_can_run(cli, tmp_path, db, monkeypatch):
    monkeypatch.setattr(sys, "executable", PYTHON)
    for is_windows in (False, True):  # What an earlier release wrote is replaced in place.
        monkeypatch.setattr(shells, "IS_WINDOWS", is_windows)
        for client in ("claude-code", "codex"):
            cli("hook", "install", client, "--yes")
    settings = tmp_path / "claude/settings.json"
    arguments = ["-P", "-m", "memcli", "hook", "run", "claude-code", "--db", str(db)]
    hook = {"type": "command", "command": PYTHON, "args": arguments, "timeout": 30}
    assert hooks_in(settings) == [hook] * 3
    line = json.loads(settings.read_text())["statusLine"]["command"]
    assert line == "C':/Users/Ann Lee/memcli/python.exe' -P -m memcli statusline"
    assert {each["commandWindows"] for each in hooks_in(tmp_path / "codex/hooks.json")} == {
        f"& '{PYTHON}' -P -m memcli hook run codex --db {shells.quote(str(db))}"
    }
    assert cli("hook", "install", "claude-code").out.count("already") == 3
    cli("hook", "uninstall", "--yes")
    assert not settings.exists()
    assert not (tmp_path / "codex/hooks.json").exists()


@pytest.mark.parametrize("is_windows", [False, True])
def test_the_repl_keeps_the_backslashes_of_a_path(monkeypatch, is_windows):
    monkeypatch.setattr(shells, "IS_WINDOWS", is_windows)
    words = split_arguments(commands()["import"], r'C:\new\.a.json "C:\my shop\b" ..\c')
    assert words == [r"C:\new\.a.json", r"C:\my shop\b", r"..\c"]
    escaped = split_arguments(commands()["import"], r"\\server\my\ a")
    assert escaped == (["\\\\server\\my\\", "a"] if is_windows else [r"\server\my a"])
    with pytest.raises(InvalidError, match="no closing quotation"):
        split_arguments(commands()["import"], '"open')


def test_markdown_to_a_pipe_keeps_every_script(cli, db):
    cli("note", "Привет, 日本")
    command = [*MEMCLI, "export", "--format", "markdown", "--db", db]
    done = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, stdout=-1)
    assert "Привет, 日本" in done.stdout.decode()


def test_on_windows_a_pipe_gets_utf8(windows, monkeypatch):
    monkeypatch.delenv("PYTHONIOENCODING", raising=False)
    monkeypatch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    prepare_streams()
    print("日本", flush=True)
    assert pipe.buffer.getvalue().decode() == "日本\n"


def test_sqlite_takes_the_uri_of_a_network_share(tmp_path):
    assert sqlite_uri(PureWindowsPath(r"C:\a b\m.db")) == "file:///C:/a%20b/m.db"
    path = tmp_path / "a #1.db"
    share = PureWindowsPath(f"/{path}")  # The first folder stands for the server.
    assert share.drive.startswith("\\\\")
    with closing(sqlite3.connect(sqlite_uri(share), uri=True)) as sql:
        sql.execute("CREATE TABLE t (a)")
    assert path.exists()


def sqlite_check(cli):
    (check,) = (
        each for each in json.loads(cli("doctor", "--json").out) if each["check"] == "sqlite"
    )
    return check["status"]


def test_too_old_a_sqlite_is_refused_by_name(cli, db, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 26, 0))
    outcome = cli("note", "Hello")
    assert (outcome.status, db.exists()) == (1, False)
    assert "SQLite 3.26.0. memcli needs 3.27 or later" in outcome.err
    assert sqlite_check(cli) == "fail"


@pytest.mark.parametrize(
    ("version", "has_bug"),
    [
        *(((3, 27, 0), True), ((3, 44, 5), True), ((3, 44, 6), False), ((3, 45, 0), True)),
        *(((3, 50, 7), False), ((3, 51, 2), True), ((3, 51, 3), False)),
    ],
)
def test_no_checkpoint_follows_another_where_that_is_unsafe(cli, db, monkeypatch, version, has_bug):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", version)
    assert engine.has_wal_reset_bug() == has_bug
    assert sqlite_check(cli) == ("note" if has_bug else "ok")
    ran = []
    with closing(database.Database(db)) as opened:
        with opened.writing as sql:
            assert sql.execute("PRAGMA checkpoint_fullfsync").fetchone() == (1,)
            sql.set_trace_callback(ran.append)
        assert opened.clear_wal(0)
    assert sum("wal_checkpoint" in each for each in ran) == (1 if has_bug else 2)


@pytest.mark.parametrize("path", ["/shop/src/cart.py", r"C:\shop\src\cart.py"])
def test_a_file_read_again_in_the_shell_is_a_repeat(cli, tmp_path, path):
    steps = [
        ActionStep("Read", {"file_path": path}, observation="total = 1"),
        ActionStep("PowerShell", {"command": r"cat src\cart.py"}, observation="total = 1"),
    ]
    with Memory(tmp_path / "calls.db") as memory:
        for step in steps:
            memory.add(step)
    found = cli("repeats", "--db", tmp_path / "calls.db")
    assert all(id in found.out for id in ("TR-1", "TR-2")), found.out
