"""Token counts are made when first needed, and stored."""

import sqlite3
from contextlib import closing

import pytest

from memcli import DelegationStep, Memory
from memcli.text import tokens


class Watched(tokens.TokenCounter):
    calls = 0

    def __call__(self, text):
        self.calls += 1
        return super().__call__(text)


@pytest.fixture(autouse=True)
def one_task(db):
    with Memory(db) as memory:
        memory.add(DelegationStep("one two three"))


def count(db):
    """The counts, whether they are estimates, and whether any text had to be counted."""
    counter = Watched()
    with Memory(db) as memory:
        return *memory._log.count_tokens(memory.steps(), counter), counter.calls > 0


def test_a_step_is_counted_once_until_it_changes(db):
    assert [count(db), count(db)] == [([3], False, True), ([3], False, False)]
    with Memory(db) as memory:
        memory.update("TR-1", response="four five")
    assert [count(db), count(db)] == [([5], False, True), ([5], False, False)]


def test_estimates_are_marked_and_not_stored(db, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(tokens, "_vocabulary", lambda encoding: None)
        assert count(db) == ([tokens.estimate("one two three")], True, True)
    assert count(db) == ([3], False, True)


def test_counting_works_while_another_program_writes(db):
    with closing(sqlite3.connect(db)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert count(db) == ([3], False, True)
