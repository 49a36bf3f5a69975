"""Cache misses are found from the provider's counts, each with its cause and its cost."""

from __future__ import annotations

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from memcli.analysis.cache_misses import cache_lifetime, find_cache_misses
from memcli.log.events import Entry, Request, numbered
from memcli.steps import CompactionStep, MessageStep

START = datetime(2026, 3, 2, 9, tzinfo=UTC)
SONNET = "claude-sonnet-4-5"  # $3 for a million tokens, $3.75 to cache them, $0.30 to read them.


def claude(minute: float, prompt: int, cached: int, hour: bool = False) -> Request:
    written, time = prompt - cached, START + timedelta(minutes=minute)
    return Request(SONNET, prompt, cached, written, written if hour else 0, 100, timestamp=time)


def found(*entries: Entry) -> list[tuple[int, str]]:
    return [(each.tokens, each.why) for each in find_cache_misses(list(numbered(entries)), START)]


def test_a_miss_costs_what_writing_costs_beyond_reading() -> None:
    log = [claude(0, 100_000, 0), MessageStep("Done."), claude(65, 101_000, 20_000)]
    [miss] = find_cache_misses(list(numbered(log)), START)
    assert (miss.place, miss.step, miss.tokens, miss.why) == (1, 1, 80_000, "a pause of 1h 5m")
    assert miss.cost == pytest.approx(80_000 * (3.75 - 0.30) / 1e6)


def test_a_pause_is_the_cause_only_if_it_outlasts_the_cache() -> None:
    assert found(claude(0, 50_000, 0), claude(20, 51_000, 0)) == [(50_000, "a pause of 20m")]
    hourly = claude(0, 50_000, 0, hour=True), claude(20, 51_000, 0, hour=True)
    assert found(*hourly) == [(50_000, "cause unknown")]


def test_a_change_of_model_and_the_transcripts_reason_are_named() -> None:
    first, second = claude(0, 50_000, 0), claude(1, 51_000, 0)
    assert found(first, replace(second, model="claude-opus-4-5")) == [(50_000, "a change of model")]
    assert found(first, replace(second, miss_reason="tools_changed")) == [
        (50_000, "the tools changed")
    ]


def test_a_new_prompt_is_no_miss() -> None:
    first = claude(0, 50_000, 0)
    assert found(first, claude(1, 90_000, 50_000)) == []
    assert found(first, claude(60, 30_000, 0)) == []
    assert found(first, CompactionStep("So far…"), claude(60, 50_000, 0)) == []


def test_a_session_that_never_used_a_cache_has_no_misses() -> None:
    assert found(Request(SONNET, 50_000, 0, 0), Request(SONNET, 51_000, 0, 0)) == []


def test_an_unknown_model_has_misses_without_a_cost() -> None:
    log = [replace(claude(minute, 50_000, 0), model="my-own") for minute in (0, 9)]
    assert [miss.cost for miss in find_cache_misses(log, START)] == [None]


def test_the_lifetime_follows_from_what_was_written() -> None:
    assert cache_lifetime([claude(0, 9_000, 0)]) == 300
    assert cache_lifetime([claude(0, 9_000, 0, hour=True), claude(1, 9_500, 9_000)]) == 3600
    assert cache_lifetime([Request("gpt-5", 9_000, 8_000)]) == 600
