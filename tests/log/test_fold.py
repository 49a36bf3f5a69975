from hypothesis import given
from hypothesis import strategies as st

from memcli import ActionStep, CompactionStep, Memory, SystemPromptStep, TaskStep
from memcli.log.events import Mark, Update, numbered
from memcli.log.fold import Change, LogState
from memcli.memory import session_of


def folded(*entries):
    return LogState(numbered(entries))


def test_an_update_changes_the_step_as_it_stands():
    state = folded(ActionStep("read"))
    change = state.feed(Update(1, response="text"))
    assert change == Change(state.steps[1])
    assert (change.step.state, change.step.result) == ("completed", "text")
    assert state.feed(Update(7, response="for no step")) == Change()


def test_a_compaction_empties_the_context_and_leaves_the_conversation():
    state = folded(SystemPromptStep("rules"), TaskStep("go"), CompactionStep("so far"))
    assert (state.in_context, state.removed) == ({1, 3}, {})


def test_a_system_prompt_outlasts_a_reset_but_can_be_hidden():
    state = folded(SystemPromptStep("rules"), TaskStep("go"), Mark("reset"))
    assert (state.in_context, state.removed) == ({1}, {2: "reset"})
    assert state.feed(Mark("hide", (1, 2))) == Change(mark="hide", removed=(1,), left=(1,))
    assert state.conversation() == []


@given(st.lists(st.tuples(st.sampled_from(["add", "update", "hide", "reset"]), st.integers(0, 9))))
def test_the_store_and_the_context_agree_with_the_fold(moves):
    with Memory(":memory:", max_size=None) as memory:
        session, steps = session_of(memory), [memory.add(ActionStep("first"))]
        for move, at in moves:
            step = steps[at % len(steps)]
            if move == "add":
                steps.append(memory.add(ActionStep("read", {"at": at})))
            elif move == "update":
                memory.update(step.handle, response=str(at))
            else:
                session.mark(move, [step] if move == "hide" else [])
            shown = [step for part in memory.context().parts for step in part.steps]
            assert shown == session.state().conversation()
        assert list(session.state().steps.values()) == memory.steps()


def test_kept_steps_stay_through_a_compaction_and_undoing_it_brings_the_rest_back():
    steps = TaskStep("go"), ActionStep("read"), CompactionStep("one"), Mark("keep", (1,))
    state = folded(*steps, ActionStep("edit"), CompactionStep("two"))
    assert state.in_context == {5}
    state.feed(Mark("undo", (5,)))
    assert state.in_context == {1, 3, 4}
    state = folded(*steps, ActionStep("edit"), CompactionStep("two"), Mark("undo", (3, 4, 5)))
    assert (state.in_context, state.undone()) == ({1, 2}, {3, 4, 5})
