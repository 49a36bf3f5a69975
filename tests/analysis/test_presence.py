"""What is looked up for a step is what playing the log up to that step gives."""

from hypothesis import given
from hypothesis import strategies as st

from memcli import ActionStep, CompactionStep, DelegationStep, TaskStep
from memcli.analysis.context_size import ContextHistory
from memcli.log.events import Mark, Update, numbered, steps_in, up_to
from memcli.log.window import Limits, Playback

STEPS = [ActionStep("read"), DelegationStep("look"), TaskStep("go"), CompactionStep("so far")]
numbers = st.integers(1, 12)
marks = st.builds(Mark, st.sampled_from(["undo", "keep", "hide", "reset"]), st.tuples(numbers))
entries = st.sampled_from(STEPS) | marks | st.builds(Update, numbers, response=st.just("done"))


def is_possible(entry, earlier):
    return not isinstance(entry, Mark) or entry.targets[0] <= len(earlier)


@given(st.lists(entries, max_size=30))
def test_it_agrees_with_playing_the_log(drawn):
    log, limits = list(numbered([TaskStep("start"), *drawn])), Limits(3)
    log = [entry for at, entry in enumerate(log) if is_possible(entry, steps_in(log[:at]))]
    presence = ContextHistory(log, limits)
    for at in presence.state.steps:
        then = Playback(limits, up_to(log, at))
        held, rolling = presence.held[at], then.rolling()
        assert (list(held.newest[::-1]), held.pruned) == (rolling.tasks, rolling.pruned)
        present = {number for number in then.state.steps if not presence.absence(number, at)}
        assert present == then.state.in_context


def test_a_step_is_out_for_the_latest_reason():
    read, _, task, compaction = STEPS
    log = numbered([read, compaction, task, Mark("undo", (2, 3)), task, Mark("hide", (1,))])
    presence = ContextHistory(log, Limits())
    assert [presence.absence(1, at) for at in (1, 2, 3, 4)] == [
        *(None, (2, "compaction"), None, (4, "hide"))
    ]
