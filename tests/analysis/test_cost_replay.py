"""The replay follows a session's growth and pauses through a model of the cache."""

from __future__ import annotations

import random

import pytest

from memcli.analysis.cost_replay import CompactionSize, Recorded, Settings, Thread, replay
from memcli.analysis.prices import Rates

RATES = Rates(input=1, cache_read=0.1, cache_write=1.25, cache_write_1h=2, output=5, call=0)
SIZE = CompactionSize(summary=1_000, carried_over=5_000, read_again=5_000)


def thread(*requests, lifetime=300):
    """Each request is its size, and perhaps its pause and event. It read all that it could."""
    rows, before = [], 0
    for place, request in enumerate(requests):
        tokens, pause, event = request if isinstance(request, tuple) else (request, 10, "")
        rows.append(Recorded(place, tokens, 0 if event else before, 0, pause, event, 0, 0))
        before = tokens
    return Thread(rows, [RATES], lifetime, pays_to_write=True)


def run(recorded, counted=range(999), **settings):
    return replay(recorded, counted, Settings(**settings), SIZE)


def test_a_longer_lifetime_spares_short_pauses_and_makes_writing_dearer():
    paused = thread(20_000, (30_000, 900, "expired"), (40_000, 7200, "expired"))
    assert run(paused).cost == 90_000 * 1.25
    assert run(paused, cache_lifetime=3600).cost == 20_000 * 0.1 + 70_000 * 2


def test_a_longer_lifetime_does_not_spare_a_miss_with_another_cause():
    assert run(thread(20_000, (30_000, 900, "missed")), cache_lifetime=3600).cost == 50_000 * 2


def test_a_shorter_lifetime_turns_pauses_into_misses():
    hourly = thread(20_000, (30_000, 900, ""), lifetime=3600)
    assert run(hourly, cache_lifetime=300).cost == 50_000 * 1.25


def test_a_compaction_reads_the_context_writes_a_summary_and_starts_again():
    cost, compactions = run(thread(20_000, 110_000, 130_000, 131_000), compact_at=120_000)
    before = 110_000 * 1.25 + 20_000 * 0.1
    compacting = 110_000 * 0.1 + 1_000 * 5
    after = (20_000 + 10_000 + 20_000) * 1.35 + 1_000 * 1.25
    assert (cost, compactions) == (pytest.approx(before + compacting + after), 1)


def test_a_compaction_that_only_comes_earlier_is_not_one_more():
    recorded = thread(20_000, 110_000, 130_000, 160_000, (30_000, 60, "compacted"), 35_000)
    assert run(recorded, compact_at=120_000).compactions == 0


def test_only_a_large_context_is_compacted_before_a_long_break():
    for size, pause, expected in (150_000, 7200, 1), (150_000, 900, 0), (60_000, 7200, 0):
        recorded = thread(20_000, size, (size + 100, pause, "expired"))
        assert run(recorded, compact_before_breaks=True).compactions == expected


@pytest.mark.parametrize("seed", range(20))
def test_parts_add_up_and_a_threshold_that_is_never_passed_changes_nothing(seed):
    chance, size, requests = random.Random(seed), 20_000, []
    for _ in range(60):
        event = chance.choice([""] * 30 + ["expired", "missed", "compacted"])
        size = 30_000 if event == "compacted" else size + chance.randrange(15_000)
        requests.append((size, 900 if event == "expired" else 10, event))
    recorded = thread(*requests)
    assert run(recorded, compact_at=max(requests)[0]) == run(recorded)
    whole, *parts = (
        run(recorded, c, compact_at=120_000) for c in (range(60), range(25), range(25, 60))
    )
    assert whole == pytest.approx(tuple(map(sum, zip(*parts, strict=True))))


def test_the_users_own_compactions_count_once_there_are_five():
    seen = [CompactionSize(1_000 * n, 2_000 * n, 0) for n in range(1, 5)]
    assert CompactionSize.typical(seen) is None
    assert CompactionSize.typical([*seen, CompactionSize(90_000, 10_000, 5_000)]) == (
        3_000,
        6_000,
        1_000,
    )
