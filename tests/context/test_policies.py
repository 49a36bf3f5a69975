"""Each policy's own rule, and policies that users write."""

from dataclasses import replace

import pytest

from memcli import ActionStep, CompactionStep, Memory, MessageStep, SystemPromptStep, TaskStep
from memcli import policies as built_in
from memcli.context.policies import resolve
from memcli.errors import BudgetError, InvalidError
from tests.context.histories import assert_valid, shown, size


def result(number):
    return "\n".join(f"row {row} of table_{number} is in order" for row in range(12))


def call(number):
    return ActionStep("query", {"table": number}, observation=result(number))


@pytest.fixture
def memory():
    with Memory(":memory:") as memory:
        memory.add_all([SystemPromptStep("Be exact."), TaskStep("Audit"), *map(call, range(1, 21))])
        yield memory


def whole(context):
    """The numbers of the calls whose results are shown in full."""
    visible = shown(context.to_messages())
    return [number for number in range(1, 99) if result(number) in visible]


def forms(context):
    return [part.form for part in context.parts]


def test_window_appends_until_it_is_full_and_then_cuts_to_seven_tenths(memory):
    before, cuts = memory.context(3000, "window"), 0
    for number in range(21, 60):
        memory.add(call(number))
        after = memory.context(3000, "window")
        if after.parts[:-1] != before.parts:
            cuts += 1
            assert before.tokens > 2600
            assert 1800 < after.tokens < 2150
        assert whole(after) == list(range(whole(after)[0], number + 1))
        before = after
    assert 3 < cuts < 9


@pytest.mark.parametrize(
    "policy", ["no_pruning", "trim", "window", "adaptive", "recorded", "episodic"]
)
@pytest.mark.parametrize("budget", [None, 50_000])
def test_with_room_for_everything_nothing_is_lost(memory, policy, budget):
    assert forms(memory.context(budget, policy)) == ["whole"] * 22


def test_no_pruning_reports_that_it_does_not_fit(memory):
    with pytest.raises(BudgetError) as raised:
        memory.context(1000, "no_pruning")
    assert len(whole(memory.context(raised.value.needed, "no_pruning"))) == 20


def test_keep_last_n_steps_keeps_the_system_prompt_and_every_task(memory):
    memory.add_all([TaskStep("Also count"), call(21), TaskStep("Then report"), call(22), call(23)])
    context = memory.context(policy=built_in.keep_last_n_steps(2))
    assert whole(context) == [22, 23]
    said = [step.text for part in context.parts for step in part.steps if not step.id]
    assert said == ["Be exact.", "Audit", "Also count", "Then report"]


def test_prune_old_observations_cuts_all_but_the_last_results(memory):
    context = memory.context(policy=built_in.prune_old_observations(keep_last_n=2, max_length=15))
    assert whole(context) == [19, 20]
    results = [message["content"] for message in context.to_messages() if message["role"] == "tool"]
    assert results[:18] == [f"[TR-{n}] {result(n)[:15]}..." for n in range(1, 19)]
    assert memory.get("TR-1").result == result(1)


def test_episodic_keeps_both_ends_around_one_marker(memory):
    context = memory.context(policy=built_in.episodic(prefix=4, lookback=3))
    assert whole(context) == [1, 2, 18, 19, 20]
    assert [part.text for part in context.parts if part.text] == ["[… 15 steps omitted]"]


def test_trim_keeps_the_newest_steps_that_fit(memory):
    context = memory.context(1000, "trim")
    assert whole(context) == list(range(whole(context)[0], 21))
    assert forms(context).count("gap") == 1
    assert 750 < context.tokens <= 1000


def test_mask_lists_old_calls_without_their_results(memory):
    context = memory.context(policy="mask")
    assert whole(context) == list(range(11, 21))
    assert sum("tool_calls" in message for message in context.to_messages()) == 20


def test_only_recorded_heeds_the_agents_own_compaction(memory):
    memory.add_all([CompactionStep("Twenty tables were fine."), call(21)])
    recorded, trimmed = memory.context(policy="recorded"), memory.context(policy="trim")
    assert whole(recorded) == [21]
    assert "Twenty tables" in shown(recorded.to_messages())
    assert len(whole(trimmed)) == 21
    assert "Twenty tables" not in shown(trimmed.to_messages())


def test_adaptive_mostly_appends_so_that_a_cache_serves_it(memory):
    before, appended = memory.context(3000).to_messages(), 0
    for number in range(21, 61):
        memory.add(call(number))
        now = memory.context(3000).to_messages()
        appended += now[: len(before)] == before
        before = now
    assert 24 <= appended < 40


def test_a_policy_can_be_called_on_plain_steps():
    steps = [TaskStep("Audit"), call(1), call(2), call(3)]
    assert built_in.keep_last_n_steps(1)(steps) == [steps[0], steps[3]]


def even_tables(steps):
    return [step for step in steps if not step.id or step.tool_args["table"] % 2 == 0]


@pytest.mark.parametrize("policy", [even_tables, "tests.context.test_policies:even_tables"])
def test_a_users_function_chooses_the_steps(memory, policy):
    assert whole(memory.context(policy=policy)) == list(range(2, 21, 2))


def test_a_users_function_may_change_and_add_steps(memory):
    def terse(steps):
        return [*steps[:2], MessageStep("All fine so far."), replace(steps[-1], observation="ok")]

    contents = [message["content"] for message in memory.context(policy=terse).to_messages()]
    assert contents[-1] == "ok"
    assert "All fine so far." in contents


def test_a_users_function_is_held_to_the_budget(memory):
    context = memory.context(600, lambda steps: steps)
    assert_valid(context)
    assert size(context.to_messages()) <= 600


@pytest.mark.parametrize("policy", [lambda steps: 1 / 0, lambda steps: None, lambda steps: ["x"]])
def test_a_faulty_function_is_named(memory, policy):
    with pytest.raises(InvalidError, match="<lambda>"):
        memory.context(policy=policy)


@pytest.mark.parametrize(
    "typed", ["episodic:2,3", "episodic(2, lookback=3)", "Episodic:2,lookback=3"]
)
def test_parameters_can_be_typed_in_several_ways(typed):
    assert resolve(typed) == built_in.episodic(2, 3)


@pytest.mark.parametrize(
    "typed", ["", "nope", "trim:3", "keep_last_n_steps", "keep_last_n_steps:-1", "no_such:thing", 3]
)
def test_what_is_no_policy_is_refused(typed):
    with pytest.raises(InvalidError):
        resolve(typed)
