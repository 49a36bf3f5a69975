from contextlib import contextmanager

import pytest

from memcli import Memory
from memcli.session.catalog import Catalog
from memcli.session.imports import Options, import_all
from memcli.store import search
from memcli.system import progress
from tests.invented import claude_transcript


@pytest.fixture
def shown():
    tasks = []

    @contextmanager
    def display(title, total):
        tasks.append((title, total, amounts := []))
        yield amounts.append

    with progress.shown_by(display):
        yield tasks


def import_and_search(tmp_path, db):
    files = [claude_transcript(tmp_path, f"s{n}", f"Count the {n} herons.") for n in range(3)]
    import_all(Catalog(db), files, Options())
    with Memory(db) as memory:
        assert memory.search("herons", all_sessions=True)


def test_importing_and_indexing_each_report_all_of_their_work(tmp_path, db, shown, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(search, "_BATCH_STEPS", 2)
    import_and_search(tmp_path, db)
    left = [(title, total - sum(amounts)) for title, total, amounts in shown]
    assert left == [("Importing", 0), ("Indexing", 0)]


def test_short_work_shows_nothing(tmp_path, db, shown, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 3600)
    import_and_search(tmp_path, db)
    assert shown == []
