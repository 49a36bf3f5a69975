"""What is left in the files after an erase, however it went, and what others notice of it."""

import itertools
import json
import random
import re
import shutil
import sqlite3
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from memcli import ActionStep, DelegationStep, Memory, MessageStep
from memcli.store import database, erase, pages, search, upkeep
from tests.cli.test_forget import on_disk

RELEASED = Path(__file__).parents[1] / "released" / "schema-3.sqlite"


def word(number):
    """It ends the same in the index, which stores only how a word differs from the one before."""
    return f"{number:05}zq{number:05}x"


def words_in(db):
    return {int(number) for number in re.findall(rb"zq(\d{5})x", on_disk(db))}


def say(memory, numbers, length=1):
    memory.add_all([MessageStep(f"{word(number)} " * length) for number in numbers])


def move_rows(memory, draw):
    """Rows that change their size make SQLite move their neighbours."""
    with memory._log.db.writing as sql:
        keys = [key for (key,) in sql.execute("SELECT key FROM bodies")]
        for key in draw.choices(keys, k=6000):
            padded = "UPDATE bodies SET json = rtrim(json) || ? WHERE key = ?"
            sql.execute(padded, (" " * draw.randrange(600), key))


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(erase, "_BATCH_STEPS", 10)
    monkeypatch.setattr(pages, "_BATCH_BYTES", 200_000)
    monkeypatch.setattr(search, "_MERGED_PAGES", 2)


@pytest.mark.parametrize("released", [False, True])
def test_no_copy_stays_in_the_unused_part_of_a_page(db, small_batches, released):
    if released:
        shutil.copy(RELEASED, db)
    draw, numbers = random.Random(1), range(1, 3001)
    with Memory(db, "first") as first, Memory(db, "second") as second:
        say(second, [0])
        first.add_all(
            DelegationStep(f"{word(n)} " * draw.randint(1, 30), "peer", word(n)) for n in numbers
        )
        first.search("anything")
        move_rows(first, draw)
        doomed = draw.sample(numbers, 300)
        first.forget(*(f"TR-{number}" for number in doomed))
        assert words_in(db) == {0, *numbers} - set(doomed)
        assert len(first.steps()) == 2700
        assert search.problems(first._log.db) == []


@pytest.mark.parametrize("way", ["command", "sweep"])
def test_a_history_limit_leaves_no_copy_in_the_unused_part_of_a_page(
    cli, db, small_batches, monkeypatch, way
):
    draw, numbers, now = random.Random(1), range(1, 3001), datetime.now(UTC)
    old = set(draw.sample(numbers[:-1], 1000))
    with Memory(db, clock=lambda: now - timedelta(days=5)) as memory:
        memory.add_all(
            MessageStep(
                f"{word(n)} " * draw.randint(1, 30),
                timestamp=now - timedelta(days=12 if n in old else 5),
            )
            for n in numbers
        )
        move_rows(memory, draw)
        if way == "sweep":
            memory.limit_history(max_age=timedelta(days=10))
    if way == "command":
        cli("limits", "--history-age", "10d", "--yes")
    else:  # Each program that opens the database does one batch.
        monkeypatch.setattr(upkeep, "_WIPE_SECONDS", 0)
        for _ in range(40):
            Memory(db).close()
    assert words_in(db) == set(numbers) - old


def test_the_index_starts_afresh_before_merges_give_it_too_many_levels(db, monkeypatch):
    monkeypatch.setattr(search, "_LONGEST_LEVELS_RECORD", 24)
    with Memory(db) as memory:
        say(memory, range(1, 1001))
        for number in range(1, 13):
            assert len(memory.search(word(number))) == 1
            memory.forget(f"step-{number}")
            assert words_in(db) == set(range(number + 1, 1001))
        with memory._log.db.reading as sql:
            (levels,) = sql.execute("SELECT block FROM search_data WHERE id = 10").fetchone()
        assert len(levels) < 32


@pytest.mark.parametrize("whole", [False, True])
def test_an_erase_cut_short_after_any_commit_is_reported_and_then_finished(
    cli, db, small_batches, monkeypatch, whole
):
    leave = database._Transaction.__exit__

    def interrupting(transaction, *details):
        leave(transaction, *details)
        if transaction._writes and transaction._db._depth == 0 and next(commits) == last:
            raise KeyboardInterrupt

    forget = ["forget", "-s", "doomed", "--yes"]
    for last in itertools.count(1):
        with Memory(db, "doomed") as doomed, Memory(db, "kept") as kept:
            say(doomed, range(1, 26), 50)
            say(kept, [0])
            doomed.search("anything")
            ids = [] if whole else [step.handle for step in doomed.steps()]
            with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
                commits = itertools.count(1)
                patch.setattr(database._Transaction, "__exit__", interrupting)
                cli(*forget, *ids)
            report = json.loads(cli("doctor", "--json").out)
            checks = {each["check"]: each["status"] for each in report}
            assert (checks["integrity"], checks["index"]) == ("ok", "ok")
            if checks.get("erasing") == "fail":
                assert cli(*(["doctor", "--repair"] if last % 3 == 2 else forget + ids)).status == 0
                assert not upkeep.is_erasing(kept._log.db)
            assert words_in(db) == {0}
            assert doomed.steps() == []
            if "erasing" not in checks:
                break
    assert last > 10


def test_a_session_that_is_half_erased_is_not_found_and_its_name_is_free(cli, db):
    with Memory(db, "doomed") as memory:
        say(memory, [1])
        memory.search("anything")
        with memory._log.write() as log:
            erase.begin_erasing_session(log.sql, log.session)
        assert word(1) not in cli("search", word(1)[:-1], "--all").out
        say(memory, [2])
        assert cli("doctor", "--repair").status == 0
        assert (len(memory.steps()), words_in(db)) == (1, {2})


def test_history_limits_clear_the_log_while_the_database_is_open(db, small_batches):
    with Memory(db) as memory:
        say(memory, range(1, 61), 70)
        memory.search("anything")
        memory.limit_history(max_bytes=20_000)
        for number in range(61, 70):
            assert words_in(db) == {step.step_number for step in memory.steps()}
            say(memory, [number], 70)
        assert len(memory.steps()) < 20


def test_history_limits_wait_for_no_reader_and_clear_the_log_once_it_has_gone(cli, db):
    with Memory(db) as memory:
        say(memory, range(1, 21), 70)
        with closing(sqlite3.connect(db, isolation_level=None)) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM steps").fetchall()
            memory.limit_history(max_bytes=10_000)
            assert "erase is not finished" in cli("doctor").out
        memory.add(ActionStep("run"))
        assert (1 in words_in(db), cli("doctor").status) == (False, 0)


def test_an_agent_with_history_limits_does_not_take_on_the_work_of_a_forget(db, monkeypatch):
    with Memory(db, "doomed") as doomed, Memory(db) as agent:
        agent.limit_history(max_bytes=10_000)
        say(doomed, [1])
        monkeypatch.setattr(upkeep, "finish_erasing", lambda _: True)  # As if it were still busy.
        doomed.forget("step-1")
        say(agent, [2])
        assert len(doomed.steps()) == 1


def test_a_rebuild_that_was_cut_short_is_reported_and_keeps_no_erased_word(cli, db):
    with Memory(db) as memory:
        say(memory, [1, 2])
        memory.search("anything")
        with memory._log.db.writing as sql:
            search._discard(sql)
        assert "being rebuilt" in cli("doctor").out
        memory.forget("step-1")
        assert (words_in(db), cli("doctor").status) == ({2}, 0)
