"""What every built-in policy promises, on generated sessions."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from memcli import ActionStep, Memory, ScratchpadStep, TaskStep
from memcli.context.builder import Builder
from memcli.context.policies import FACTORIES, resolve
from memcli.errors import BudgetError
from memcli.log.events import Update
from memcli.steps import Outgoing
from memcli.text.tokens import estimate
from memcli.traces import read_trace
from tests.context.histories import Session, assert_valid, count, moves, shown, size, text
from tests.paths import CASES

STYLES = ("openai", "anthropic", "responses", "plain")
PARAMETERS = {"keep_last_n_steps": ":4", "episodic": ":3,4", "prune_old_observations": ":2,60"}
POLICIES = [name + PARAMETERS.get(name, "") for name in FACTORIES]
every_policy = pytest.mark.parametrize("policy", POLICIES)
budgets = st.sampled_from((300, 500, 900, 1500, 3000, 8000))
# Shrinking a session takes minutes, and they are short enough to read as they are.
quickly = settings(max_examples=25, phases=[Phase.generate])


def played(script):
    session = Session(Memory(":memory:"))
    for move in script:
        session.play(*move)
    return session


def outcome(memory, budget, policy, **options):
    try:
        return memory.context(budget, policy, **options).to_messages("openai")
    except BudgetError as error:
        return error.needed


def it_fits(session, context):
    if not any("images" in step.extras for step in session.steps()):
        assert context.tokens == size(context.to_messages("openai"))
    for style in STYLES:
        assert size(context.to_messages(style)) <= context.budget


def what_stands_is_there(session, context):
    steps = session.steps()
    tasks = [step for step in steps if step.kind == "task"]
    kept = [s for s in steps if s.kind == "system" or s.step_number in session.pinned]
    for style in STYLES:
        visible = shown(context.to_messages(style))
        assert all((step.result if step.id else step.text) in visible for step in kept)
        for task in tasks[:1] + tasks[-1:]:
            assert (task.text if count(task.text) < 90 else task.text.split("\n")[0]) in visible


def nothing_is_split(session, context):
    assert_valid(context)
    for part in context.parts:
        if not part.text and (batch := getattr(part.steps[0], "batch", None)):
            assert [s.id for s in part.steps] == [s.id for s in session.calls() if s.batch == batch]


def marks_hold(session, context):
    marks = {n: mark for n, mark in session.marks.items() if n not in session.pinned}
    for number, mark in marks.items():
        assert mark != "compress" or context.why(number)[0] != "whole"
    wanted = [s for s in session.calls() if marks.get(s.step_number) == "expand"]
    if not session.pinned and sum(map(weight, wanted)) < context.budget // 4 - 100:
        for form, why in (context.why(step.step_number) for step in wanted):
            assert form == "whole" or why == "nothing is pruned; its images and files do not fit"


def the_newest_results_are_whole(session, context):
    if session.pinned or "expand" in session.marks.values() or context.budget < 900:
        return  # Earlier guarantees may have taken the room.
    room, recent = context.budget // 4, []
    for step in reversed(session.steps()):
        room -= weight(step)
        if room >= 0 and step.id and len(recent) < 3:
            recent.append(step)
    for step in recent:
        if session.marks.get(step.step_number) != "compress":
            assert all(step.result in shown(context.to_messages(style)) for style in STYLES)


def every_loss_is_marked(session, context):
    originals = {step.step_number: step for step in session.steps()}
    for part in context.parts:
        if part.form == "compressed":
            assert all(step.handle in part.text for step in part.steps if step.id)
        for step in part.steps if not part.text else ():
            if isinstance(step, Outgoing) and step.result != originals[step.step_number].result:
                assert f"\n[{step.id}]" in f"\n{step.result}"
    forms = [context.why(number) for number in originals]
    assert all(reason for _, reason in forms)
    gaps = [part.form == "gap" for part in context.parts]
    assert not any(first and second for first, second in pairwise(gaps))
    assert any(gaps) == any(form == "dropped" for form, _ in forms)
    held = {
        step.step_number for p in context.parts for step in p.steps if step.kind != "compaction"
    }
    assert held <= originals.keys()


def weight(step):
    return 12 + sum(map(count, step.parts)) + 1600 * ("images" in step.extras)


GUARANTEES = (
    it_fits,
    what_stands_is_there,
    nothing_is_split,
    marks_hold,
    the_newest_results_are_whole,
    every_loss_is_marked,
)


@every_policy
@quickly
@given(script=moves, budget=budgets)
def test_the_six_guarantees_hold(policy, script, budget):
    session = played(script)
    try:
        context = session.memory.context(budget, policy)
    except BudgetError as error:
        assert error.needed > budget
        assert f"{error.needed:,}" in str(error)
        context = session.memory.context(error.needed, policy)
    for guarantee in GUARANTEES:
        guarantee(session, context)


class Estimates:
    exact = False
    __call__ = staticmethod(estimate)


@every_policy
@settings(quickly, max_examples=6)
@given(script=moves)
def test_an_estimated_fit_says_so_and_leaves_a_margin(policy, script):
    budget = 10**5 if policy == "no_pruning" else 2000
    builder = Builder(resolve(policy), budget, Estimates())
    for step in played(script).memory.steps():
        builder.feed(step)
    context = builder.context()
    assert context.estimated
    assert context.tokens <= budget * 0.85
    assert size(context.to_messages("openai")) <= budget


@every_policy
@settings(quickly, max_examples=5)
@given(script=moves, budget=budgets)
def test_the_live_loop_a_restart_and_a_look_back_agree(policy, tmp_path_factory, script, budget):
    path = tmp_path_factory.mktemp("agree") / "memory.db"
    with Memory(path) as memory:
        session, live = Session(memory), {}
        for move in script:
            session.play(*move)
            live[len(memory.steps())] = outcome(memory, budget, policy)
    with Memory(path) as restarted:
        assert outcome(restarted, budget, policy) == live[max(live)]
        for at in list(live)[::3]:
            assert outcome(restarted, budget, policy, at=at) == live[at]


@pytest.mark.parametrize("policy", [name for name in POLICIES if name != "no_pruning"])
def test_parallel_and_cut_off_calls_are_valid_at_every_budget(policy):
    (run,) = read_trace(CASES / "parallel-and-cut-off.json").runs
    memory = Memory(":memory:")
    for entry in run.entries:
        if isinstance(entry, Update):
            memory.update(f"step-{entry.target}", response=entry.response, error=entry.error)
        else:
            memory.add(entry)
    for budget in (*range(300, 1000, 37), 2000, 4000, 16_000):
        context = memory.context(budget, policy)
        assert_valid(context)
        for messages in map(context.to_messages, STYLES):
            assert size(messages) <= budget
            assert "Why is the service slow?" in shown(messages)


def read(number):
    return ActionStep("read_file", {"path": f"{number}.py"}, observation=text(number, 20))


def test_a_compressed_result_outlasts_the_age_limit_and_a_restart(db):
    start = datetime(2025, 1, 1, tzinfo=UTC)
    with Memory(db, clock=lambda: start) as memory:
        original = memory.add(read(1)).result
        memory.compress("TR-1")
    with Memory(db, clock=lambda: start + timedelta(days=3)) as memory:
        assert memory.rolling.tasks() == []
        assert original not in shown(memory.context(4000).to_messages())
        assert memory.get("TR-1").result == original
        memory.expand("TR-1")
        assert original in shown(memory.context(4000).to_messages())


@pytest.mark.parametrize("policy", [name for name in POLICIES if name != "no_pruning"])
def test_an_expanded_result_is_not_compressed_straight_back(policy):
    memory = Memory(":memory:")
    memory.add_all([TaskStep("Read it all"), *map(read, range(40))])
    number = memory.get("TR-9").step_number
    assert memory.context(2000, policy).why(number)[0] != "whole"
    memory.expand("TR-9")
    for later in range(40, 50):
        memory.add(read(later))
        assert memory.context(2000, policy).why(number)[0] == "whole"


@every_policy
def test_pins_that_cannot_fit_name_a_budget_that_would_do(policy):
    memory = Memory(":memory:")
    memory.add_all([TaskStep("Follow the plan"), ScratchpadStep(text(1, 200), pinned=True)])
    with pytest.raises(BudgetError) as raised:
        memory.context(300, policy)
    assert text(1, 200) in shown(memory.context(raised.value.needed, policy).to_messages())
