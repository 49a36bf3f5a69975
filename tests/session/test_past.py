from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memcli import ActionStep, DelegationStep, Memory, MessageStep, TaskStep
from memcli.errors import InvalidError, NotFoundError
from memcli.memory import memory_of, session_of

START = datetime(2026, 3, 1, tzinfo=UTC)
WORDS = ["apple", "pear", "plum"]
DEEDS = st.tuples(
    st.sampled_from(["task", "ask", "call", "say", "answer", "fail", "compress"]),
    st.integers(0, 20),
    st.sampled_from(WORDS),
)


def as_of(memory, step):
    return memory_of(session_of(memory).as_of(step))


def answers(memory):
    session = session_of(memory)
    found = {
        (word, state): {hit.step.step_number for hit in memory.search(word, 99, state=state)}
        for word in WORDS
        for state in ("submitted", "completed", "failed")
    }
    steps = session.steps()
    return (
        (steps, session.steps(last=2), session.entries(), list(map(session.last_update, steps))),
        (session.rolling(), memory.history(), memory.action_count, found),
        memory.context(policy="no_pruning").to_messages(),
    )


@given(st.lists(DEEDS, max_size=14))
def test_a_session_as_of_a_step_answers_as_it_did_then(deeds):
    now, asked, then = [START], [], {}
    limits = {"max_size": 3, "max_age": timedelta(minutes=30)}
    with Memory(":memory:", clock=lambda: now[0], **limits) as memory:
        for deed, number, word in [("task", 0, "start"), *deeds]:
            if deed in ("answer", "fail", "compress") and not asked:
                continue
            if deed == "compress":
                memory.compress(asked[number % len(asked)])
            elif deed in ("answer", "fail"):
                now[0] += timedelta(minutes=number)
                news = {"response" if deed == "answer" else "error": word}
                memory.update(asked.pop(number % len(asked)), **news)
            else:
                now[0] += timedelta(minutes=number)
                make = {"task": TaskStep, "ask": DelegationStep, "call": ActionStep}.get(deed)
                step = memory.add(make(word) if make else MessageStep("ann", word))
                asked += [step.id] * (deed == "ask")
            then[session_of(memory).info().steps] = answers(memory)
        now[0] += timedelta(days=9)
        assert {step: answers(as_of(memory, step)) for step in then} == then


def test_the_past_takes_no_writes_and_names_what_is_yet_to_come():
    with Memory(":memory:") as memory:
        memory.add_all([ActionStep("a"), ActionStep("b")])
        past = as_of(memory, 1)
        with pytest.raises(InvalidError, match="cannot be changed as it was at step 1"):
            past.pin("TR-1")
        with pytest.raises(NotFoundError, match="TR-2 is step 2, which at step 1 was yet to come"):
            past.get("TR-2")
        with pytest.raises(NotFoundError, match="Nothing in session"):
            past.get("TR-3")
        memory.forget("TR-1")
        assert past.steps() == []
