"""Steps, ids and updates, through `Memory`."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import FrozenInstanceError, dataclass, replace
from datetime import UTC, datetime, timedelta, timezone

import pytest

from memcli import (
    ActionStep,
    CompactionStep,
    DelegationStep,
    MemcliError,
    Memory,
    MessageStep,
    ScratchpadStep,
    SystemPromptStep,
    TaskStep,
)

NOON = datetime(2025, 3, 1, 12, tzinfo=UTC)
EVERY_KIND = [
    SystemPromptStep("You plan trips."),
    TaskStep("Plan the trip", peer="user", task_id="u-1"),
    DelegationStep("Weather?", peer="weather", task_id="w-1", state="working", extra={"a": [None]}),
    ActionStep("read", {"path": "a"}, thought="Look", observation="", batch="b", call_id="c"),
    ActionStep("answer", error="exit 2", is_final=True, raw_llm_response="raw"),
    MessageStep("Pack boots.", speaker="analyst", round=0),
    ScratchpadStep("900 EUR", pinned=True),
    CompactionStep("So far"),
]


@pytest.fixture
def memory(db):
    with Memory(db, clock=lambda: NOON) as memory:
        yield memory


def test_steps_are_numbered_stamped_and_only_outgoing_ones_get_ids(memory, db):
    ids = [None, None, "TR-1", "TR-2", "TR-3", None, None, None]
    expected = [
        replace(step, step_number=number, id=id, timestamp=NOON)
        for number, (step, id) in enumerate(zip(EVERY_KIND, ids, strict=True), 1)
    ]
    assert memory.add_all(EVERY_KIND) == expected
    with Memory(db) as reopened:
        assert reopened.steps() == expected
        assert reopened.history() == expected[1:5]
        assert reopened.steps(ActionStep) == expected[3:5]
        assert reopened.action_count == 2


def test_a_given_time_is_kept_in_utc(memory):
    memory.add(
        TaskStep("a", timestamp=datetime(2020, 1, 1, 2, tzinfo=timezone(timedelta(hours=2))))
    )
    assert memory.steps()[0].timestamp.isoformat() == "2020-01-01T00:00:00+00:00"


def test_steps_are_immutable():
    with pytest.raises(FrozenInstanceError):
        TaskStep("a").task = "b"


@pytest.mark.parametrize(
    ("given", "stored"),
    [('{"a": 1}', {"a": 1}), ("ls", {"input": "ls"}), ([1], {"input": "[1]"}), (None, {})],
)
def test_arguments_become_an_object(given, stored):
    assert ActionStep("run", given).tool_args == stored


@pytest.mark.parametrize(
    ("result", "state"),
    [({}, "working"), ({"observation": ""}, "completed"), ({"error": "no"}, "failed")],
)
def test_the_state_of_a_call_follows_from_its_result(result, state):
    assert ActionStep("run", **result).state == state


def test_sessions_have_their_own_steps_and_ids(memory, db):
    memory.add(ActionStep("mine"))
    with Memory(db, session="other") as other:
        assert other.add(ActionStep("theirs")).id == "TR-1"
    assert [step.tool_name for step in memory.steps()] == ["mine"]


def test_an_id_is_not_reused_after_a_clear(memory):
    memory.add(ActionStep("a"))
    memory.rolling.clear()
    assert memory.add(ActionStep("b")).id == "TR-2"


@pytest.mark.parametrize(
    ("typed", "found"),
    [("2", "TR-1"), ("TR-2", "TR-2"), ("tr-2", "TR-2"), (1, "TR-1"), ("3", "TR-3"), ("ab", "TR-3")],
)
def test_an_id_is_a_task_id_else_a_number_else_a_prefix(memory, typed, found):
    memory.add_all(DelegationStep("?", task_id=id) for id in ("2", "3x", "abc"))
    assert memory.get(typed).id == found


def test_several_matches_are_listed(memory):
    memory.add_all(DelegationStep("?", task_id=id) for id in ("abc", "abd"))
    with pytest.raises(MemcliError, match=r"TR-1 \(abc.*TR-2 \(abd"):
        memory.get("ab")


@pytest.mark.parametrize("typed", ["", "%", "0", "TR-9", "9" * 40, "²", "\ud800", "step-0"])
def test_an_unknown_id_is_an_error(memory, typed):
    memory.add(DelegationStep("?", task_id="abc"))
    with pytest.raises(MemcliError, match="has the id"):
        memory.get(typed)
    assert memory.rolling.get(typed) is None


def test_update_takes_no_prefix(memory):
    sent = memory.add(DelegationStep("?", task_id="abc"))
    with pytest.raises(MemcliError, match="has the id"):
        memory.update("ab", state="failed")
    assert memory.get("ab") == sent


@pytest.mark.parametrize(
    ("news", "state"),
    [
        ({"state": "TASK_STATE_INPUT_REQUIRED"}, "input-required"),
        ({"response": "Snow"}, "completed"),
        ({"response": "Snow", "error": ""}, "completed"),
        ({"response": "Sn", "state": "working"}, "working"),
        ({"error": "down"}, "failed"),
        ({"extra": {"a": 1}}, "submitted"),
    ],
)
def test_an_update_sets_or_implies_the_state(memory, news, state):
    memory.add(DelegationStep("?"))
    assert memory.update("TR-1", **news).state == memory.get("TR-1").state == state


def test_a_late_task_id_and_extra_join_the_task(memory):
    sent = memory.add(DelegationStep("?", extra={"a": 1}))
    memory.update(sent.id, task_id="late", extra={"b": 2})
    assert memory.get("late") == replace(sent, task_id="late", extra={"a": 1, "b": 2})


def test_a_late_result_completes_a_call_and_drops_its_old_error(memory):
    call = memory.add(ActionStep("run", error="timed out"))
    memory.update(call.id, response="ok")
    assert memory.steps() == [replace(call, observation="ok", error=None, state="completed")]


def test_adding_a_known_task_updates_it_only_with_the_same_direction_and_peer(memory):
    sent = memory.add(DelegationStep("Weather?", peer="a", task_id="x"))
    done = memory.add(DelegationStep("", peer="a", task_id="x", response="Snow"))
    assert done == replace(sent, state="completed", response="Snow") == memory.add(sent)

    memory.add_all([DelegationStep("?", peer="b", task_id="x"), TaskStep("?", "a", "x")])
    assert [step.id for step in memory.history()] == ["TR-1", "TR-2", None]


@dataclass(frozen=True)
class PricedStep(ActionStep):
    cost: int = 1


@pytest.mark.parametrize(
    "misuse",
    [
        lambda memory: memory.add("text"),
        lambda memory: memory.add(PricedStep("run")),
        lambda memory: memory.add(TaskStep("a", timestamp="noon")),
        lambda memory: memory.add_all([ActionStep("fine"), ActionStep("bad", {(1, 2): 3})]),
        lambda memory: memory.update("TR-1", state="finished"),
        lambda memory: memory.update("TR-1", extra=[1]),
        lambda memory: memory.update("step-1", state="failed"),
        lambda memory: memory.steps(int),
        lambda memory: memory.rolling.tasks("other"),
    ],
)
def test_misuse_is_an_expected_error_and_changes_nothing(memory, misuse):
    before = memory.add_all([ScratchpadStep("note"), DelegationStep("?")])
    with pytest.raises(MemcliError):
        misuse(memory)
    assert memory.steps() == before
    assert memory.rolling.tasks() == before[1:]
    assert memory.add(ActionStep("next")).id == "TR-2"


@pytest.mark.parametrize(
    "text",
    ["", "a\0b", "\ud800 \udfff", "\u2028\r\n\x1b[2J", "'; --", "日本語🧠", " " * 1_000_000],
    ids=lambda text: ascii(text[:8]),
)
def test_awkward_text_is_stored_exactly(memory, text):
    memory.add(TaskStep(text, peer=text, task_id=f"<{text}>"))
    memory.add(ActionStep(text, {text: [text, 2**200, -(2**63) - 1]}))
    memory.update("TR-1", response=text)
    task, call = memory.steps()
    assert (task.task, task.peer, call.tool_name, call.observation) == (text,) * 4
    assert call.tool_args == {text: [text, 2**200, -(2**63) - 1]}
    assert memory.get(f"<{text}>") == task


@pytest.mark.parametrize("step_type", [MessageStep, TaskStep, DelegationStep, ScratchpadStep])
def test_missing_text_is_stored_as_empty(memory, step_type):
    memory.add(step_type(None))
    assert memory.steps()[0].text == ""


@pytest.mark.parametrize("in_memory", [False, True])
def test_threads_share_one_memory(db, in_memory):
    with Memory(":memory:" if in_memory else db, max_size=5) as memory:

        def work(number):
            sent = memory.add(DelegationStep(str(number)))
            memory.update(sent.id, response=str(number))
            assert len(memory.rolling) <= 5

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(100)))
        steps = memory.steps()
    assert [step.id for step in steps] == [f"TR-{n}" for n in range(1, 101)]
    assert all(step.request == step.response for step in steps)


def test_a_closed_memory_says_so(memory):
    memory.close()
    with pytest.raises(MemcliError, match="closed"):
        memory.add(TaskStep("late"))
