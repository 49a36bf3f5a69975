"""The measure of forgetting, on invented sessions."""

import importlib.util
import json

import pytest

from memcli import ActionStep, Memory, TaskStep
from memcli.analysis.compare import Comparison
from memcli.analysis.needs import lacking
from memcli.context.builtin import resolve
from memcli.context.parts import Summary
from memcli.context.sizer import Sizer
from memcli.log.events import Mark, Update, numbered
from memcli.text.tokens import Counter
from memcli.traces import read_trace
from tests.paths import SAMPLES, SHARED, needs_shared

NAME, LINE = "bucket-7f3a91c2", "retries = settings.get('retries', 3)"


def compared(*steps, events=()):
    entries = Memory(":memory:").add_all(steps)
    for position, event in events:
        entries.insert(position, event)
    return Comparison([("test", numbered(entries))], Counter())


def needs(*steps, events=()):
    return [call.needs for m in compared(*steps, events=events).moments for call in m.calls]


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
    assert compared(shows(NAME), uses(), events=hidden).moments[-1].history == 0


@pytest.mark.parametrize(
    ("summaries", "lacked"),
    [
        ([Summary(("TR-1",), "look", (NAME,))], []),
        ([Summary(("TR-1",), "a"), Summary(("TR-2",), NAME)], [NAME]),
        ([Summary(("TR-2",), "a", (f"[TR-1] {NAME}",))], [NAME]),
    ],
)
def test_a_kept_value_counts_only_under_the_call_that_held_it(summaries, lacked):
    parts = [Sizer(len).text((), *summaries)]
    assert lacking([NAME], parts, {"TR-1": NAME, "TR-2": "other"}) == lacked


def test_a_batch_is_judged_on_one_context_which_holds_nothing_of_it():
    given = []

    def watching(steps):
        given.append(len(steps))
        return steps

    batch = [uses(batch="a"), uses(batch="a")]
    score = compared(shows(NAME), *filler(10), *batch).score(resolve(watching), 600)
    assert (score.judged, [miss.lacked for miss in score.misses]) == (2, [[NAME], [NAME]])
    assert given[-2:] == [10, 11]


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
    comparison = Comparison([("test", numbered(read_trace(path).runs[0].entries))], Counter())
    for policy in ("trim", "adaptive"):
        theirs = reference.score(trace, reference.Memcli(8000, policy), 8000)
        ours = comparison.score(resolve(policy), 8000)
        assert ours.judged == theirs["judged"] > 50
        assert ours.forced_share == pytest.approx(theirs["forced"] / theirs["judged"], abs=0.01)
        assert ours.cached_share == pytest.approx(theirs["cached"] / theirs["sent"], abs=0.01)
