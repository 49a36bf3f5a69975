"""Results find their calls, whatever the ids."""

import pytest

from tests.paths import CASES
from tests.traces.helpers import calls, read, steps


def asks(*ids):
    made = [{"id": each, "function": {"name": "look", "arguments": "{}"}} for each in ids]
    return {"role": "assistant", "content": None, "tool_calls": made}


def answers(call_id, text):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


@pytest.mark.parametrize(
    ("messages", "outputs"),
    [
        ([asks("a", "b"), answers("b", "2"), answers("a", "1")], ["1", "2"]),
        ([asks("", ""), answers("", "1"), answers(None, "2")], ["1", "2"]),
        ([asks("a", "a"), answers("a", "1"), answers("a", "2")], ["1", "2"]),
        ([asks("a"), asks("a"), answers("a", "2")], [None, "2"]),
        ([asks("a"), asks("b"), answers("b", "2"), answers("a", "1")], ["1", "2"]),
        ([answers("a", "1"), asks("a"), asks("a"), answers("a", "2")], ["1", "2"]),
        ([asks("a"), answers("a", "1"), answers("a", "1"), asks("a")], ["1", None]),
        ([asks("a", "b"), answers("x", "1"), answers("y", "2")], ["1", "2"]),
        ([asks(1, 2), answers("2", "2"), answers(1.0, "1")], ["1", "2"]),
    ],
    ids=["swapped", "blank", "shared", "reused", "late", "early", "doubled", "other", "numbers"],
)
def test_a_result_goes_to_its_call(messages, outputs):
    assert [call.observation for call in calls(messages, strict=True)] == outputs


def test_a_result_without_a_call_is_reported_on_its_line():
    (skipped,) = read([asks("a"), answers("a", "1"), answers("z", "2")]).skipped
    assert skipped.line == 3 and "'z' has no call" in skipped.reason


def test_an_early_result_and_a_doubled_line_give_two_whole_calls():
    task, first, second = steps((CASES / "early-result.jsonl").read_bytes(), strict=True)
    assert (task.kind, first.observation, second.observation) == ("task", "A = 1", "B = 2")
    assert first.batch == second.batch is not None


def test_a_call_that_was_cut_off_keeps_its_arguments_and_is_working():
    made = calls((CASES / "parallel-and-cut-off.json").read_bytes())
    assert [call.batch for call in made] == ["b1", "b1", None, None]
    assert made[2].observation == "lock wait 31s"
    assert (made[3].state, made[3].tool_args) == ("working", {"input": '{"service": "d'})


def test_data_that_a_tool_returns_is_not_mistaken_for_content_blocks():
    rows = [{"type": "file", "name": "a.txt"}, {"type": "text", "name": "b"}]
    (call,) = calls([asks("a"), answers("a", rows)])
    assert "a.txt" in call.observation and call.extra is None
