"""The file: who may read it, and what happens when it cannot be used."""

import multiprocessing
import os
import re
import resource
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import sqlite_utils

from memcli import ActionStep, Memory
from memcli.errors import StoreError
from memcli.store import database, migrations, upkeep

UNPRIVILEGED = 65534
LARGE = ActionStep("large", observation="x" * 2_000_000)


def store_one(path):
    with Memory(path) as memory:
        memory.add(ActionStep("first"))


def tools(memory):
    return [step.tool_name for step in memory.rolling.tasks()]


def tamper(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as sql:
        sql.execute(statement)


def in_a_child(check):
    """Run a check that changes its process for good."""
    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize("existed", [False, True])
def test_the_file_and_its_log_are_for_the_owner_alone(db, existed):
    if existed:
        db.touch(0o644)
    with Memory(db) as memory:
        memory.add(ActionStep("first"))
        assert [path.stat().st_mode & 0o777 for path in db.parent.glob("memory.db*")] == [0o600] * 3


def test_every_commit_is_synced(db):
    store_one(db)
    with Memory(db) as memory, memory._log.db.reading as sql:
        settings = sql.execute("SELECT * FROM pragma_journal_mode, pragma_synchronous").fetchone()
    assert settings == ("wal", 2)


def test_reading_creates_nothing_and_sees_a_file_that_appears(tmp_path):
    path = tmp_path / "new ?#%" / "memory.db"
    with Memory(path) as memory:
        assert (memory.history(), memory.rolling.clear(), memory.rolling.max_size) == ([], 0, 50)
        assert not path.parent.exists()
        store_one(path)
        assert tools(memory) == ["first"]
    before = path.read_bytes()
    with Memory(path, session="other") as other:
        assert (other.steps(), other.rolling.clear()) == ([], 0)
    assert path.read_bytes() == before


def newer(path):
    store_one(path)
    tamper(path, "PRAGMA user_version = 999")


def foreign(path):
    tamper(path, "CREATE TABLE recipes (name)")


def text(path):
    path.write_text("Not a database.\n" * 100)


def truncated(path):
    store_one(path)
    os.truncate(path, 10_000)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (newer, "newer"),
        (foreign, "another program"),
        (text, "not a SQLite"),
        (truncated, "corrupt"),
    ],
)
def test_a_file_that_cannot_be_used_is_named_and_left_alone(db, spoil, message):
    spoil(db)
    before = db.read_bytes(), db.stat().st_mode
    with pytest.raises(StoreError, match=f"memory.db .*{message}"):
        store_one(db)
    assert (db.read_bytes(), db.stat().st_mode) == before


def test_a_corrupt_step_is_named(db):
    store_one(db)
    tamper(db, "UPDATE bodies SET json = '{'")
    with Memory(db) as memory, pytest.raises(StoreError, match="Step 1 is corrupt"):
        memory.steps()


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_only_a_regular_file_is_opened(db, make):
    make(db)
    with pytest.raises(StoreError, match="is not a file"):
        store_one(db)


def test_a_locked_database_is_readable_and_takes_writes_once_free(db, monkeypatch):
    monkeypatch.setattr(database, "LOCK_WAIT_SECONDS", 0.05)
    store_one(db)
    with closing(sqlite3.connect(db)) as other, Memory(db) as memory:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreError, match="locked by another program"):
            memory.add(ActionStep("refused"))
        assert tools(memory) == ["first"]
        other.rollback()
        assert memory.add(ActionStep("second")).id == "TR-2"


@pytest.mark.slow
def test_a_write_goes_on_waiting_for_as_long_as_others_commit(db, monkeypatch):
    monkeypatch.setattr(database, "LOCK_WAIT_SECONDS", 0.5)
    store_one(db)
    with closing(sqlite3.connect(db, isolation_level=None)) as other, ThreadPoolExecutor() as pool:
        other.execute("BEGIN IMMEDIATE")
        waiting = pool.submit(store_one, db)
        for number in range(30):
            time.sleep(0.04)
            other.execute("INSERT INTO settings VALUES (?, '')", (number,))
            other.execute("COMMIT")
            other.execute("BEGIN IMMEDIATE")
        other.execute("COMMIT")
        waiting.result()


def test_a_backup_that_does_not_fit_names_its_target_and_leaves_nothing(db, tmp_path):
    (folder := tmp_path / "backups").mkdir()
    with Memory(db) as memory:
        memory.add_all([LARGE, LARGE])

    def check():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))
        with pytest.raises(StoreError, match=r"copy\.db cannot be written: its disk is full"):
            upkeep.back_up(database.Database(db), folder / "copy.db")

    in_a_child(check)
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize("read_only", ["memory.db", "."])
def test_a_read_only_database_is_readable_and_takes_writes_once_writable(read_only):
    Memory(":memory:").close()  # Loads what the child may have no right to import.

    def check():
        if os.getuid() == 0:
            os.setuid(UNPRIVILEGED)
        with TemporaryDirectory() as folder:
            path = Path(folder, "memory.db")
            store_one(path)
            Path(folder, read_only).chmod(0o500)
            with Memory(path) as memory:
                with pytest.raises(StoreError, match="is read-only"):
                    memory.add(ActionStep("refused"))
                assert tools(memory) == ["first"]
                Path(folder, read_only).chmod(0o700)
                store_one(path)
                memory.add(ActionStep("third"))
                assert tools(memory) == ["first", "first", "third"]

    in_a_child(check)


def test_a_full_database_keeps_what_it_had(db):
    with Memory(db, max_size=1) as memory:
        memory.add(ActionStep("first"))
        with memory._log.db.reading as sql:
            sql.execute("PRAGMA max_page_count = 100")
        with pytest.raises(StoreError, match="disk is full"):
            memory.add(LARGE)
        assert tools(memory) == ["first"]
        assert memory.add(ActionStep("second")).id == "TR-2"
        assert tools(memory) == ["second"]


def test_a_commit_that_the_disk_refuses_keeps_what_was_there(db):
    def check():
        with Memory(db, max_size=1) as memory:
            memory.add(ActionStep("first"))
            resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))
            with pytest.raises(StoreError, match="full"):
                memory.add(ActionStep("large", observation="x" * 600_000))
            assert tools(memory) == ["first"]
            memory.add(ActionStep("second"))

    in_a_child(check)
    with Memory(db) as memory:
        assert [(step.id, step.pruned) for step in memory.steps()] == [
            ("TR-1", "size"),
            ("TR-2", None),
        ]


def test_a_new_database_has_the_schema_that_the_migrations_make():
    def words(connection):
        made = connection.execute("SELECT name, sql FROM sqlite_master WHERE sql NOT NULL")
        return {name: re.findall(r'\w+|[^\s"]', sql) for name, sql in made}

    with closing(sqlite3.connect(":memory:")) as new, closing(sqlite3.connect(":memory:")) as old:
        migrations.migrate(new)
        for migration in migrations.MIGRATIONS:
            migration(sqlite_utils.Database(old, execute_plugins=False))
        assert words(new) == words(old)


def test_a_migration_and_its_record_commit_together(db):
    def failing(schema):
        schema.create_table("later", {"a": int})
        schema.execute("SELECT * FROM missing")

    store_one(db)
    before = db.read_bytes()
    migrations.MIGRATIONS.append(failing)
    try:
        with pytest.raises(StoreError, match="missing"):
            Memory(db)
    finally:
        migrations.MIGRATIONS.remove(failing)
    assert db.read_bytes() == before
