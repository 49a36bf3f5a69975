"""The rolling memory: each rule by example, then all of them against a plain model."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memcli import ActionStep, DelegationStep, MemcliError, Memory, ScratchpadStep, TaskStep
from memcli.session.catalog import Catalog
from memcli.session.imports import Options, import_file

START = datetime(2025, 3, 1, tzinfo=UTC)
HOUR = timedelta(hours=1)


class Clock:
    now = START

    def __call__(self):
        return self.now


def held(memory, kind=None):
    return [step.id for step in memory.rolling.tasks(kind)]


def test_by_default_it_holds_fifty_outgoing_tasks_for_a_day():
    clock = Clock()
    memory = Memory(":memory:", clock=clock)
    memory.add_all([*(DelegationStep("?") for _ in range(51)), TaskStep("in", task_id="in")])
    clock.now += 24 * HOUR
    assert held(memory) == [f"TR-{n}" for n in range(2, 52)]
    assert memory.rolling.get("in") is memory.rolling.get("TR-1") is None

    clock.now += timedelta(microseconds=1)
    assert held(memory) == []
    assert [step.pruned for step in memory.history()] == ["size", *["age"] * 50, None]


def test_tool_calls_never_push_out_a_delegation():
    memory = Memory(":memory:", max_size=2)
    memory.add_all([DelegationStep("?"), ActionStep("a"), ActionStep("b")])
    assert (held(memory, "agent"), held(memory, "tool")) == (["TR-1"], ["TR-3"])
    memory.add(DelegationStep("?"))
    assert memory.add(ActionStep("c")).pruned == "size"
    assert held(memory) == ["TR-1", "TR-4"]


def test_limits_are_stored_and_only_a_given_one_changes(db):
    Memory(db, max_size=3, max_age=HOUR).close()
    Memory(db, max_size=None).close()
    with Memory(db) as memory, Memory(db, session="other") as other:
        assert (memory.rolling.max_size, memory.rolling.max_age) == (None, HOUR)
        assert (other.rolling.max_size, other.rolling.max_age) == (50, 24 * HOUR)


def test_the_longest_age_works():
    memory = Memory(":memory:", max_age=timedelta.max)
    memory.add(ActionStep("a", timestamp=datetime.min.replace(tzinfo=UTC)))
    assert held(memory) == ["TR-1"]


@pytest.mark.parametrize(
    "limit", [{"max_size": 0}, {"max_size": 2**63}, {"max_age": 60}, {"max_age": -HOUR}], ids=str
)
def test_a_bad_limit_is_refused_before_anything_is_created(db, limit):
    with pytest.raises(MemcliError, match="limit must be"):
        Memory(db, **limit)
    assert not db.exists()


def test_an_imported_session_ages_by_its_own_clock_and_takes_only_notes(db, tmp_path):
    trace = tmp_path / "old.jsonl"
    trace.write_text(
        '{"type": "call", "tool": "timeless"}\n'
        '{"type": "call", "tool": "early", "time": "2020-01-01T00:00:00Z"}\n'
        '{"type": "call", "tool": "late", "time": "2020-01-03T00:00:00Z"}\n'
    )
    with Memory(db, session="old") as memory:
        import_file(Catalog(db), trace, Options(), reread=False)
        memory.add(ScratchpadStep("Years later"))
        with pytest.raises(MemcliError, match="imported"):
            memory.add(ActionStep("live"))
        with pytest.raises(MemcliError, match="imported"):
            memory.update("TR-3", response="live")
        assert held(memory) == ["TR-1", "TR-3"]


class Model:
    """The rules, as slowly and plainly as they can be put. Times are in hours."""

    def __init__(self):
        self.tasks, self.now, self.max_size, self.max_age = [], 0, 3, 4

    def held(self):
        return [task for task in self.tasks if task["pruned"] is None]

    def prune(self):
        for task in self.held():
            if self.max_age and self.now - task["made"] > self.max_age:
                task["pruned"] = "age"
        while self.max_size and len(self.held()) > self.max_size:
            calls = [task for task in self.held() if task["call"]]
            (calls or self.held())[0]["pruned"] = "size"


OPERATIONS = st.one_of(
    st.tuples(st.just("call"), st.integers(-6, 2)),
    st.tuples(st.just("delegate"), st.integers(-6, 2)),
    st.tuples(st.sampled_from(["call", "delegate", "incoming", "clear", "reopen"]), st.just(0)),
    st.tuples(st.sampled_from(["update", "repeat"]), st.integers(0, 30)),
    st.tuples(st.just("wait"), st.integers(1, 4)),
    st.tuples(st.sampled_from(["max_size", "max_age"]), st.none() | st.integers(1, 6)),
)


def perform(name, value, memory, model, path):
    """Do one operation to both the memory and the model."""
    if name in ("call", "delegate"):
        made, id = model.now + value, f"TR-{len(model.tasks) + 1}"
        when = START + made * HOUR if value else None
        step = ActionStep("a", timestamp=when)
        memory.add(step if name == "call" else DelegationStep("?", "p", f"x{id}", timestamp=when))
        model.tasks.append(
            {"id": id, "call": name == "call", "made": made, "response": None, "pruned": None}
        )
    elif name in ("update", "repeat") and model.tasks:
        task = model.tasks[value % len(model.tasks)]
        task["response"] = str(value)
        if name == "update" or task["call"]:
            memory.update(task["id"], response=str(value))
        else:
            memory.add(DelegationStep("", "p", f"x{task['id']}", response=str(value)))
    elif name == "incoming":
        memory.add(TaskStep("in"))
    elif name == "clear":
        assert memory.rolling.clear() == len(model.held())
        for task in model.held():
            task["pruned"] = "cleared"
    elif name == "wait":
        model.now += value
    elif name in ("max_size", "max_age"):
        setattr(model, name, value)
        limit = value * HOUR if value and name == "max_age" else value
        connect(path, model, **{name: limit}).close()
    model.prune()


def connect(path, model, **limits):
    return Memory(path, clock=lambda: START + model.now * HOUR, **limits)


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 1), OPERATIONS), min_size=15, max_size=40))
def test_two_connections_agree_with_a_plain_model(operations):
    with TemporaryDirectory() as folder:
        path, model = Path(folder, "memory.db"), Model()
        both = [connect(path, model, max_size=3, max_age=4 * HOUR), connect(path, model)]
        for who, (name, value) in operations:
            if name == "reopen":
                both[who].close()
                both[who] = connect(path, model)
            perform(name, value, both[who], model, path)
            assert held(both[0]) == held(both[1]) == [task["id"] for task in model.held()]
            assert [
                (step.id, (step.timestamp - START) / HOUR, step.response, step.pruned)
                for step in both[who].history()
                if step.id
            ] == [(t["id"], t["made"], t["response"], t["pruned"]) for t in model.tasks]
        for memory in both:
            memory.close()
