"""Large results are grouped by where they came from, and priced as their requests paid."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memcli import ActionStep, CompactionStep, TaskStep
from memcli.analysis.carrying import payments
from memcli.analysis.large_results import LargeResults, combined_results, find_large_results
from memcli.analysis.prices import cost_of
from memcli.analysis.session import SessionAnalysis
from memcli.log.events import Request, numbered
from memcli.values import wall_clock

MODEL, READ, WRITE = "claude-haiku-4-5", 0.1e-6, 1.25e-6


class Words:
    exact = True

    def __call__(self, text):
        return len(text.split())


def request(tokens, cached):
    return Request(MODEL, tokens, cached, tokens - cached)


def analysis_of(tool="Bash", args=None, words=3000, later=5, end=()):
    call = ActionStep(tool, args or {"command": "pytest -v"}, observation="word " * words)
    log = [TaskStep("go"), request(1000, 0), call, request(1000 + words, 1000)]
    log += [request(1000 + words, 1000 + words)] * (later - 1)
    return SessionAnalysis(list(numbered([*log, *end])), Words())


def test_a_result_is_written_once_and_then_read_until_it_leaves():
    [row] = analysis_of(end=[CompactionStep("so far"), request(1100, 1000)]).large_results
    assert (row.kind, row.name, row.results, row.call) == ("command", "pytest", 1, "TR-1")
    assert row.size == pytest.approx(3000, rel=0.01)
    assert row.tokens == 5 * row.size
    assert row.cost == pytest.approx(row.size * (WRITE + 4 * READ))


def test_a_cache_miss_pays_for_it_again():
    [row] = analysis_of(end=[request(4000, 500)]).large_results
    assert row.cost == pytest.approx(row.size * (2 * WRITE + 4 * READ))


def test_a_side_request_does_not_carry_it():
    advisor = Request(MODEL, 9000, side="advisor")
    assert analysis_of(end=[advisor]).large_results == analysis_of().large_results


def test_small_or_brief_results_are_left_out():
    assert analysis_of(words=1500).large_results == analysis_of(later=4).large_results == []


def test_the_shares_of_some_requests_add_up_after_being_stored():
    found = analysis_of()
    shares = [find_large_results(found.history, found.sizes, p) for p in ({0, 1, 2}, {3, 4, 5})]
    stored = json.loads(json.dumps([row for share in shares for row in share]))
    [both], [whole] = combined_results(map(LargeResults._make, stored)), found.large_results
    assert (both.tokens, both.cost) == (whole.tokens, pytest.approx(whole.cost))
    assert find_large_results(found.history, found.sizes, {0}) == []


@pytest.mark.parametrize(
    ("tool", "args", "source"),
    [
        ("Read", {"file_path": "/shop/cart.py", "offset": 5}, ("file", "/shop/cart.py")),
        ("exec_command", {"cmd": "sed -n 1,200p cart.py"}, ("file", "cart.py")),
        ("Bash", {"command": "cd a && git --no-pager diff main | head"}, ("command", "git diff")),
        ("Bash", {"command": "CI=1 timeout 60 .venv/bin/pytest tests"}, ("command", "pytest")),
        ("Bash", {"command": "python -m pytest -q"}, ("command", "python -m pytest")),
        ("WebFetch", {"url": "https://example.com"}, ("tool", "WebFetch")),
    ],
)
def test_results_are_grouped_by_file_or_program(tool, args, source):
    assert [row[:2] for row in analysis_of(tool, args).large_results] == [source]


@given(st.lists(st.integers(0, 9000), min_size=4, max_size=4), st.integers(0, 100))
def test_the_stretches_of_a_prompt_cost_what_the_whole_does(counts, percent):
    read, hourly, brief, _ = counts
    whole = Request(MODEL, sum(counts) + 1, read, hourly + brief, hourly)
    [paid] = payments([whole]).values()
    cut = paid.tokens * percent // 100
    both = paid.cost(0, cut) + paid.cost(cut, paid.tokens - cut)
    assert both == pytest.approx(cost_of(whole, wall_clock()))


def test_an_unknown_price_stays_unknown():
    assert payments([Request("my-own-model", 100)])[0].cost(0, 50) is None
