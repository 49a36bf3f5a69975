"""The measure of forgetting, on invented sessions."""

import importlib.util
import json
import math
import random
from itertools import takewhile

import pytest

from memcli import ActionStep, CompactionStep, DelegationStep, Memory, SystemPromptStep, TaskStep
from memcli.analysis.compare import Comparison, Prices, Score
from memcli.analysis.context_size import AsRun
from memcli.analysis.forgetting import Checklist, TurnTexts, lacking
from memcli.context.builder import Replay
from memcli.context.parts import Sizer, StepSummary
from memcli.context.policies import resolve
from memcli.log.events import Mark, Update, numbered
from memcli.text.tokens import TokenCounter
from memcli.traces import read_trace
from tests.context.histories import size, text
from tests.paths import CASES, SAMPLES, SHARED, needs_shared

NAME, LINE = "bucket-7f3a91c2", "retries = settings.get('retries', 3)"


def compared(*steps, events=()):
    entries = Memory(":memory:").add_all(steps)
    for position, event in events:
        entries.insert(position, event)
    return Comparison([("test", numbered(entries))], TokenCounter())


def needs(*steps, events=()):
    return [call.needs for m in compared(*steps, events=events).model_calls for call in m.calls]


def shows(output, **options):
    return ActionStep("look", {}, observation=output, **options)


def uses(**options):
    return ActionStep("delete", {"targets": [{"name": NAME}]}, observation="done", **options)


def filler(calls):
    return [shows(f"{number} " + "nothing to see " * 40) for number in range(calls)]


def test_a_call_needs_a_name_only_if_a_result_brought_it_up():
    assert needs(shows(f"found {NAME}."), uses()) == [[], [NAME]]
    assert needs(TaskStep(f"Delete {NAME}"), shows(NAME), uses()) == [[], []]


@pytest.mark.parametrize(
    "args",
    [
        {"old_string": f"  {LINE}\n}}"},
        {"input": f"*** Begin Patch\n-{LINE}\n+pass"},
        {
            "file_path": "a.py",
            "edits": [{"old_string": "x"}, {"old_string": LINE, "new_string": ""}],
        },
        {"path": "a.py", "oldText": LINE, "newText": "pass"},
        {"path": "a.py", "edits": [{"oldText": LINE, "newText": "pass"}]},
        {"path": "a.py", "search": LINE, "replace": ""},
    ],
)
def test_an_edit_needs_the_lines_that_it_quotes(args):
    assert LINE in needs(shows(f"12\t{LINE}"), ActionStep("edit", args))[1]
    assert needs(shows("nothing"), ActionStep("edit", args))[1] == []


def test_no_call_needs_what_had_not_arrived_or_was_reset():
    late = Update(1, response=NAME)
    assert needs(shows(NAME, batch="a"), uses(batch="a")) == [[], []]
    assert needs(shows(None), uses(), events=[(2, late)]) == [[], []]
    assert needs(shows(None), uses(), events=[(1, late)]) == [[], [NAME]]
    assert needs(shows(NAME), uses(), events=[(1, Mark("reset"))]) == [[], []]


def test_a_hidden_result_is_no_need_and_takes_no_room():
    hidden = [(1, Mark("hide", (1,)))]
    assert needs(shows(NAME), uses()) == [[], [NAME]]
    assert needs(shows(NAME), uses(), events=hidden) == [[], []]
    assert compared(shows(NAME), uses(), events=hidden).model_calls[-1].history == 0


@pytest.mark.parametrize(
    ("summaries", "lacked"),
    [
        ([StepSummary(("TR-1",), "look", (NAME,))], []),
        ([StepSummary(("TR-1",), "a"), StepSummary(("TR-2",), NAME)], [NAME]),
        ([StepSummary(("TR-2",), "a", (f"[TR-1] {NAME}",))], [NAME]),
    ],
)
def test_a_kept_value_counts_only_under_the_call_that_held_it(summaries, lacked):
    parts = [Sizer(len).text((), *summaries)]
    assert lacking([NAME], parts, {"TR-1": NAME, "TR-2": "other"}, TurnTexts()) == lacked


def test_a_batch_is_judged_on_one_context_which_holds_nothing_of_it():
    given = []

    def watching(steps):
        given.append(len(steps))
        return steps

    batch = [uses(batch="a"), uses(batch="a")]
    score = compared(shows(NAME), *filler(10), *batch).score(resolve(watching), 600)
    assert (score.judged, [miss.lacked for miss in score.misses]) == (2, [[NAME], [NAME]])
    assert given[-2:] == [10, 11]


def read(path):
    return Comparison([("test", numbered(read_trace(path).runs[0].entries))], TokenCounter())


@pytest.mark.parametrize("policy", ["trim", "mask", "window", "adaptive"])
@pytest.mark.slow
def test_the_cached_tokens_are_those_of_the_leading_messages_that_stay_the_same(policy):
    comparison = read(SAMPLES / "refactor.jsonl")
    (timeline,) = comparison.timelines
    replay, before, cached = Replay(timeline.entries, resolve(policy), 8000, TokenCounter()), [], 0
    for model_call in timeline.beyond(8000):
        messages = replay.context(model_call.position).to_messages()
        pairs = takewhile(lambda pair: pair[0] == pair[1], zip(before, messages, strict=False))
        cached += size([message for message, _ in pairs])
        before = messages
    assert comparison.score(resolve(policy), 8000).tokens_cached == pytest.approx(cached, rel=0.01)


def test_what_is_not_read_from_the_cache_is_written_unless_no_cache_is_cheaper():
    def cost(cached):
        return Score("trim", 1, tokens_sent=1000, tokens_cached=cached).cost(Prices(0.1, 1.25))

    assert (cost(800), cost(100)) == (330, 1000)


def test_the_session_as_it_ran_has_no_budget_and_loses_only_what_its_agent_compacted():
    start = SystemPromptStep("Be exact."), shows(NAME), *filler(10)
    whole = compared(*start, uses()).score(None, 600)
    assert (whole.judged, whole.misses) == (1, [])
    assert whole.tokens_sent == sum(m.history for m in compared(*start, uses()).model_calls[6:])
    for summary, misses in (("Looked around.", 1), (f"Found {NAME}.", 0)):
        score = compared(*start, CompactionStep(summary), uses()).score(None, 600)
        assert len(score.misses) == misses
        assert score.tokens_sent < whole.tokens_sent


@pytest.mark.parametrize("name", ["claude-compaction", "codex-compaction", "claude-rewind"])
def test_the_session_as_it_ran_is_what_recorded_shows_without_its_markers(name):
    (timeline,) = read(CASES / "recorded" / f"{name}.jsonl").timelines
    ran = AsRun(timeline.analysis.history, timeline.sizer)
    recorded = Replay(timeline.entries, resolve("recorded"), None, TokenCounter())
    for position in range(len(timeline.entries) + 1):
        parts = [part for part in recorded.context(position).parts if part.form != "gap"]
        context = ran.context(position)
        assert {part.steps[0].step_number for part in context.parts} == {
            part.steps[0].step_number for part in parts
        }
        assert context.tokens == sum(part.tokens for part in parts)


ANSWER = "The cart adds tax twice, once in the total and once again at the checkout."
STORY = (
    TaskStep("Find out why the totals are wrong"),
    DelegationStep("Look at the cart", peer="scout", response=ANSWER),
    ActionStep("write_file", {"path": "shop/cart.py", "content": "pass"}, observation="ok"),
    ActionStep("write_file", {"path": "shop/tax.py", "content": "pass"}, error="read-only"),
    TaskStep("Now fix it"),
)


def test_it_counts_the_messages_answers_and_edited_files_that_the_last_context_holds():
    comparison = compared(*STORY, TaskStep("And test it"), *filler(10))
    everything = {"user_messages": 3, "delegation_answers": 1, "edited_files": 1}
    trimmed, ran = (comparison.score(each, 600).retention for each in (resolve("trim"), None))
    assert trimmed.of == ran.of == ran.kept == everything
    assert trimmed.kept == {"user_messages": 2}


@pytest.mark.parametrize(
    ("line", "kept"),
    [("> The cart adds tax twice,\n> once in the total", 1), ("cart tax total checkout", 0)],
)
def test_an_answer_in_a_digest_counts_only_in_its_own_words(line, kept):
    steps = Memory(":memory:").add_all(STORY)
    digest = Sizer(len).text(steps[1:2], StepSummary((steps[1].id,), "scout", (line,)))
    assert Checklist(steps).kept_in([digest]).kept["delegation_answers"] == kept


@needs_shared
def test_it_agrees_with_the_reference_measure(tmp_path):
    spec = importlib.util.spec_from_file_location("reference", SHARED / "tools" / "forgetting.py")
    reference = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(reference)
    lines = (SAMPLES / "refactor.jsonl").read_text(encoding="utf-8").split("\n")[1:]
    path = tmp_path / "without-system-prompt.jsonl"
    path.write_text("\n".join(lines), encoding="utf-8")
    assert json.loads(lines[0])["type"] == "task"
    trace = list(reference.with_needs(reference.read(path)))
    comparison = read(path)
    for policy in ("trim", "adaptive"):
        theirs = reference.score(trace, reference.Memcli(8000, policy), 8000)
        ours = comparison.score(resolve(policy), 8000)
        assert ours.judged == theirs["judged"] > 50
        assert ours.forced_share == pytest.approx(theirs["forced"] / theirs["judged"], abs=0.01)
        assert ours.cached_share == pytest.approx(theirs["cached"] / theirs["sent"], abs=0.01)


@pytest.mark.parametrize("seed", range(12))
def test_trim_holds_what_a_call_needs_at_the_budget_that_is_said_to_be_enough(seed):
    draw, steps = random.Random(seed), [SystemPromptStep(text(seed, 20)), TaskStep("Tidy up")]
    for n in range(60):
        if draw.random() < 0.15:
            steps.append(TaskStep(text(n, draw.choice((1, 30)))))
        result = f"bucket-{n % 40}-7f3a91c2\n{text(n % 40, draw.choice((1, 3, 20, 20, 80)))}"
        asked = {"name": f"bucket-{draw.randrange(40)}-7f3a91c2"} if n % 2 else {}
        steps.append(ActionStep("look", asked, observation=result, batch=draw.choice((None, "b"))))
    events = [(30, Mark("compress", (9, 10)))] if seed % 4 == 0 else []
    [timeline] = compared(*steps, events=events).timelines
    calls = [(m, c) for m in timeline.model_calls for c in m.calls if c.needs or c.same_as]
    assert len(calls) > 5 and math.isinf(calls[-1][1].enough) == bool(events)
    for model_call, call in (each for each in calls if math.isfinite(each[1].enough)):
        replay = Replay(
            timeline.entries, resolve("trim"), int(call.enough), timeline.analysis.counter
        )
        parts = replay.context(model_call.position).parts
        whole = {s.step_number for part in parts for s in part.steps if not part.shortened}
        assert not lacking(call.needs, parts, timeline.texts, TurnTexts())
        assert not call.same_as or call.same_as & whole


def test_the_search_for_an_ample_budget_builds_few_contexts(monkeypatch):
    reads = [shows(f"bucket-{n}-7f3a91c2 " + "nothing to see " * 40) for n in range(200)]
    asked = [ActionStep("delete", {"name": f"bucket-{n}-7f3a91c2"}) for n in range(200)]
    comparison, built, context = compared(*reads, *filler(400), *asked), [], Replay.context
    monkeypatch.setattr(Replay, "context", lambda *given: built.append(1) or context(*given))
    ample = comparison.ample_budget(8_000)
    assert len(built) < 50
    assert not comparison.score(resolve("trim"), ample).misses
