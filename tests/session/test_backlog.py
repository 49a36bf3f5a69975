"""A locked or full database stops no agent, and what was missed is stored afterwards."""

import json
import subprocess
import sys
import time

import pytest

from memcli import ActionStep, Memory, TaskStep
from memcli.errors import StoreError
from memcli.integrations.plain import record_tool
from memcli.memory import session_of
from memcli.store import database
from tests.faults import full, locked
from tests.providers import request_tokens
from tests.session.styles import history, log, said, user

either_way = pytest.mark.parametrize("broken", [locked, full])


@pytest.fixture
def memory(db, monkeypatch):
    monkeypatch.setattr(database, "LOCK_WAIT_SECONDS", 0.05)
    with Memory(db, "chat") as opened:
        opened.fit([user("Hello")])
        yield opened


def texts(memory):
    return [step.text for step in memory.steps()]


@either_way
def test_a_conversation_goes_on_and_is_stored_once_afterwards(memory, broken, caplog):
    messages = [user("Hello")]
    with broken(memory):
        for turn in range(3):
            memory.record_reply(reply := said(log(f"answer {turn}", 900)))
            messages += reply, user(f"question {turn}")
            assert memory.fit(messages) == messages
        assert texts(memory) == ["Hello"]
    memory.record_reply(said("Bye"))
    assert texts(memory) == [*(each["content"] for each in messages), "Bye"]
    assert len(caplog.records) == 1


@either_way
def test_requests_keep_to_the_budget_and_to_one_compaction(memory, broken):
    with broken(memory):
        first, second = (memory.fit(history("openai", calls), 4000) for calls in (40, 41))
    assert request_tokens({"messages": second}) <= 4000
    assert second[: len(first)] == first


def test_add_still_raises(memory):
    with locked(memory), pytest.raises(StoreError, match="locked"):
        memory.add(TaskStep("Order paper"))


def test_only_the_first_write_waits_for_the_lock(memory, monkeypatch):
    with locked(memory):
        memory.record_reply(said("Hi"))
        monkeypatch.setattr(database, "_pause", lambda: pytest.fail("It waited."))
        assert len(memory.fit([user("Hello"), said("Hi"), user("Bye")])) == 3


def test_what_was_erased_stays_out_meanwhile_and_afterwards(memory):
    messages = [user("Hello"), said("Yes?"), user("My pin is 4711"), said("Noted"), user("Good")]
    memory.fit(messages)
    memory.forget("step-3")
    with locked(memory):
        assert "4711" not in json.dumps(memory.fit([*messages, said("Bye"), user("Bye")]))
    memory.record_reply(said("Gone"))
    assert texts(memory) == ["Hello", "Yes?", "Noted", "Good", "Bye", "Bye", "Gone"]


def test_waiting_steps_do_not_bring_back_a_session_that_was_erased(memory, db, cli):
    with session_of(memory).backlog.lock:  # Keeps the retries away.
        with locked(memory):
            memory.fit([user("Hello"), said("Yes?"), user("My pin is 4711")])
        assert cli("forget", "--session", "chat", "--yes").status == 0
    memory.close()
    assert cli("sessions", "--json").json == []


@pytest.mark.slow
def test_a_waiting_write_that_fails_holds_up_no_other(memory, caplog):
    with locked(memory):
        memory.record_reply(said("Hi"))
        session_of(memory).backlog.write(lambda: 1 / 0)
    memory.record_reply(said("Bye"))
    assert texts(memory) == ["Hello", "Hi", "Bye"]
    assert "division by zero" in caplog.text


def test_closing_a_memory_that_is_still_locked_says_what_is_lost(memory, caplog):
    with locked(memory):
        memory.record_reply(said("Hi"))
        memory.close()
    assert "could not store 1 last" in caplog.text


def test_an_idle_program_stores_what_it_missed(memory):
    with locked(memory):
        memory.record_reply(said("Hi"))
    deadline = time.monotonic() + 20
    while texts(memory) != ["Hello", "Hi"]:
        assert time.monotonic() < deadline
        time.sleep(0.05)


@either_way
def test_a_tool_runs_once_and_its_call_is_stored_afterwards(memory, broken, db):
    charges = []

    @record_tool(memory)
    def charge(cents):
        charges.append(cents)
        if cents < 0:
            raise ValueError("negative")
        return log("receipt", 900)

    with broken(memory):
        assert charge(500) == log("receipt", 900)
        with pytest.raises(ValueError, match="negative"):
            charge(-1)
    memory.close()
    with Memory(db, "chat") as again:
        calls = [(call.tool_args["cents"], call.state) for call in again.steps(ActionStep)]
    assert (charges, calls) == ([500, -1], [(500, "completed"), (-1, "failed")])


def test_a_disk_that_is_full_from_the_start_is_written_at_exit(db):
    program = f"""
import resource, signal
from memcli import Memory
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
memory, hello = Memory({str(db)!r}), [{{"role": "user", "content": "Hello"}}]
resource.setrlimit(resource.RLIMIT_FSIZE, (0, -1))
assert memory.fit(hello, 1000) == hello
memory.record_reply({{"role": "assistant", "content": "Hi"}})
resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("The agent goes on")) == (0, 1), done.stderr
    with Memory(db) as memory:
        assert texts(memory) == ["Hello", "Hi"]
