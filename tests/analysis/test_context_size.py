"""There is one answer to what the agent's context held at a step, and to how large it was."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memcli import ActionStep, CompactionStep, DelegationStep, SystemPromptStep, TaskStep
from memcli.analysis.context_size import AsRun, ContextHistory
from memcli.analysis.session import SessionAnalysis
from memcli.cli.browser.state import rolling_by_step
from memcli.context.builder import Replay
from memcli.context.policies import recorded
from memcli.log.events import Mark, Request, Update, numbered, steps_in, up_to
from memcli.log.window import Limits, Playback
from memcli.text.tokens import TokenCounter
from memcli.traces import read_trace
from tests.paths import CASES, SAMPLES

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
    history, by_step = ContextHistory(log), rolling_by_step(log, limits)
    for at in history.state.steps:
        then = Playback(limits, up_to(log, at))
        held, rolling = by_step[at], then.rolling()
        assert (list(held.newest[::-1]), held.pruned) == (rolling.tasks, rolling.pruned)
        present = {number for number in then.state.steps if not history.absence(number, at)}
        assert present == then.state.in_context


def test_a_step_is_out_for_the_latest_reason():
    read, _, task, compaction = STEPS
    log = numbered([read, compaction, task, Mark("undo", (2, 3)), task, Mark("hide", (1,))])
    history = ContextHistory(list(log))
    assert [history.absence(1, at) for at in (1, 2, 3, 4)] == [
        *(None, (2, "compaction"), None, (4, "hide"))
    ]


def assert_one_size(log):
    """Compare each way to a size with the policy `recorded`, less its markers for dropped steps."""
    log = [entry for entry in numbered(log) if not isinstance(entry, Request)]
    analysis, replay = (
        SessionAnalysis(log, TokenCounter()),
        Replay(log, recorded(), None, TokenCounter()),
    )
    history, sizes, positions = analysis.history, analysis.sizes, range(len(log) + 1)
    expected = [
        sum(part.tokens for part in replay.context(position).parts if part.form != "gap")
        for position in positions
    ]
    as_run = AsRun(history, analysis.sizer)
    assert [as_run.context(position).tokens for position in positions] == expected
    after = {step: expected[len(up_to(log, step))] for step in history.state.steps}
    assert {step: each.total() for step, each in sizes.after_each_step} == after
    for prompt in sizes.prompts:
        assert prompt.tokens == sizes.breakdown(prompt).total() == after.get(prompt.step, 0)


@pytest.mark.parametrize(
    "path",
    [
        *(SAMPLES / f"{name}.jsonl" for name in ("checkout", "debate")),
        *(CASES / "recorded" / f"claude-{name}.jsonl" for name in ("compaction", "rewind")),
        CASES / "recorded" / "codex-compaction.jsonl",
        CASES / "parallel-and-cut-off.json",
        CASES / "a2a-1.0.jsonl",
    ],
    ids=lambda path: path.stem,
)
def test_usage_compare_and_the_report_have_the_size_that_context_shows(path):
    assert_one_size(read_trace(path).runs[0].entries)


def test_they_agree_on_batches_reasoning_and_repeated_system_prompts():
    prompt, thinking = SystemPromptStep("Be brief"), {"thought": "Let me think about that."}
    both = ActionStep("read", thought="Both at once", batch="b", extra=thinking)
    late, undo = Update(2, response="one two three"), Mark("undo", (1,))
    assert_one_size([prompt, both, both, prompt, late, STEPS[1], undo, CompactionStep(), both])


def test_the_commands_show_one_size(cli):
    cli("replay", "sample:refactor")
    context = cli("context", "--policy", "recorded", "--budget", "none", "--at", 40, "--json").json
    prompt = cli("usage", "--at", 41, "--json").json
    assert (prompt["step"], prompt["tokens"]) == (40, context["tokens"])
