import os
import sqlite3
import zlib
from contextlib import closing
from dataclasses import replace

import pytest

from memcli import ActionStep, DelegationStep, Memory, MessageStep
from memcli.store import database, search


@pytest.fixture
def memory(db):
    with Memory(db) as memory:
        yield memory


def found(memory, text):
    return [hit.step.step_number for hit in memory.search(text)]


def test_searching_creates_no_database(memory, db):
    assert memory.search("x", all_sessions=True) == []
    assert not db.exists()


def test_the_index_follows_updates_amendments_and_retractions(memory):
    memory.add(DelegationStep("Weather?", task_id="w", response="rain"))
    draft, remark = memory.add_all([MessageStep("draft"), MessageStep("remark")])
    assert sorted(found(memory, "rain draft remark")) == [1, 2, 3]
    memory.update("w", response="snow")
    with memory._log.write() as log:
        log.amend(replace(draft, content="final"))
        log.retract(remark.step_number)
    memory.add(MessageStep("successor"))
    assert found(memory, "rain draft remark") == []
    assert [found(memory, word) for word in ("snow", "final", "successor")] == [[1], [2], [3]]
    assert search.problems(memory._log.db) == []


def test_a_writer_gets_in_while_a_batch_is_prepared_and_is_not_missed(memory, db, monkeypatch):
    memory.add(DelegationStep("Weather?", task_id="w"))
    prepare = search._row

    def interrupted(*given):
        with Memory(db) as other:
            other.update("w", response="snow")
        return prepare(*given)

    with monkeypatch.context() as patch:
        patch.setattr(search, "_row", interrupted)
        memory.search("weather")
    assert found(memory, "snow") == [1]


def test_every_batch_of_a_long_session_is_indexed(memory):
    memory.add_all(MessageStep(f"n{number}") for number in range(1, 2501))
    assert sorted(found(memory, "n1 n1000 n1001 n2500")) == [1, 1000, 1001, 2500]


def test_a_read_only_database_is_searched_though_its_index_is_behind(db, monkeypatch):
    with Memory(db) as memory:
        memory.add(ActionStep("run", observation="needle"))
    before = db.read_bytes()
    monkeypatch.setattr(os, "access", lambda *_: False)  # File modes do not bind root.
    with Memory(db) as memory:
        assert found(memory, "needle") == [1]
    assert db.read_bytes() == before


def test_the_vocabulary_is_read_in_the_copy_of_an_older_read_only_database(db):
    with Memory(db) as memory:
        memory.add(MessageStep("в субботу"))
        assert found(memory, "суббота")
    with closing(sqlite3.connect(db)) as sql:
        copy = database._migrated_copy(sql)
    with closing(copy):
        index = search.Index(copy, search.SearchScope(search.EVERY_KEY))
        assert index.words_starting("суббот") == ["субботу"]
        assert copy.execute("PRAGMA query_only").fetchone() == (1,)


def test_unindexing_leaves_no_trace_of_the_words(memory, db):
    memory.add_all([MessageStep("keep"), MessageStep("zq7xkw9")])
    assert found(memory, "zq7xkw9") == [2]
    with memory._log.db.writing as sql:
        key = sql.execute("SELECT max(key) FROM steps").fetchone()[0]
        search.remove(sql, [key])
        for table in ("steps", "bodies"):
            sql.execute(f"DELETE FROM {table} WHERE key = ?", (key,))
    search.purge(memory._log.db)
    assert (found(memory, "keep zq7xkw9"), search.problems(memory._log.db)) == ([1], [])
    memory.close()
    with closing(sqlite3.connect(db)) as sql:
        sql.execute("VACUUM")
    assert b"q7xkw9" not in db.read_bytes()


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM search_rows WHERE key % 2 = 1",
        "INSERT INTO search (search) VALUES ('delete-all')",
        "INSERT INTO search (rowid, text) VALUES (5, 'stray')",
        "DELETE FROM search_data WHERE id > 10",
    ],
)
def test_a_damaged_index_is_noticed_and_rebuilt(memory, damage):
    memory.add_all([MessageStep("one"), MessageStep("two")])
    memory.search("one")
    with memory._log.db.writing as sql:
        sql.execute(damage)
    assert search.problems(memory._log.db)
    search.rebuild(memory._log.db)
    assert (found(memory, "one"), search.problems(memory._log.db)) == ([1], [])


def test_words_that_an_earlier_version_packed_with_zlib_can_be_removed(memory):
    memory.add(DelegationStep("Weather?", task_id="w", response="rain", state="working"))
    assert found(memory, "rain") == [1]
    with memory._log.db.writing as sql:
        (packed,) = sql.execute("SELECT words FROM search_rows").fetchone()
        old = zlib.compress(b"\n".join(search._unpacked(packed)))
        sql.execute("UPDATE search_rows SET words = ?", (old,))
    memory.update("w", response="snow")
    assert [found(memory, word) for word in ("rain", "snow")] == [[], [1]]
