"""The replay: what a session would have cost with another compaction threshold or cache lifetime.

It runs the recorded growth and pauses of the prompt through a model of the provider's cache. The
agent is taken to do the same work with the same replies, so it says nothing of quality.
"""

from __future__ import annotations

from collections.abc import Collection, Container, Sequence
from datetime import datetime
from statistics import mean, median
from typing import Any, NamedTuple

from memcli.analysis import cache_misses
from memcli.analysis.cache_misses import HOUR, SAME_PROMPT, ThreadRequest
from memcli.analysis.prices import Rates, rates_of

LARGE_CONTEXT = 100_000
"""The size from which it is worth compacting before a break."""
_LARGEST_FIXED_PROMPT = 45_000
"""A first prompt that is larger than this holds a conversation already."""
_LONG_PROMPT = 200_000
"""The size past which some models charge more for every token."""
_ENOUGH_COMPACTIONS = 5


class Settings(NamedTuple):
    """What a replay changes. The default changes nothing."""

    compact_at: int | None = None
    cache_lifetime: int | None = None
    compact_before_breaks: bool = False
    """Whether a large context is compacted before each pause of over an hour."""


class CompactionSize(NamedTuple):
    """The tokens that a compaction takes. The defaults are typical of public sessions."""

    summary: int = 4_000
    carried_over: int = 20_000
    """How much larger the next prompt is than the session's first."""
    read_again: int = 9_000

    @classmethod
    def typical(cls, seen: Collection[CompactionSize]) -> CompactionSize | None:
        """The usual size of these compactions, or None if they are too few to tell."""
        if len(seen) < _ENOUGH_COMPACTIONS:
            return None
        summaries, carried_over, read_again = zip(*seen, strict=True)
        # Most compactions cause little reading and a few cause much, which a median would hide.
        return cls(round(median(summaries)), round(median(carried_over)), round(mean(read_again)))


class Recorded(NamedTuple):
    """What the replay needs of one request."""

    place: int
    tokens: int
    cached: int
    output: int
    pause: int
    event: str
    """`compacted`, `shrank`, `expired` or `missed`, if the cache did not have the last prompt.

    A longer lifetime would have spared only a prompt that `expired`.
    """
    rates: int
    """The index of its prices in `Thread.rates`."""
    short_rates: int
    """That of the prices for a short prompt."""


class Outcome(NamedTuple):
    """The cost in a replay, and how many more compactions it had than the session."""

    cost: float
    compactions: int


class Thread(NamedTuple):
    """A session's main thread, as far as its prices are known, in values that JSON can hold."""

    requests: list[Recorded]
    rates: list[Rates]
    lifetime: int | None
    """That of its cache, in seconds. None if it used none."""
    pays_to_write: bool
    """Whether it has Anthropic's kind of cache, whose lifetime is chosen and paid for."""

    @classmethod
    def of(cls, thread: Sequence[ThreadRequest], now: datetime) -> Thread:
        made = [each.request for each in thread]
        lifetime = cache_misses.cache_lifetime(made)
        indexes: dict[Rates, int] = {}
        requests = []
        for before, each in zip([None, *thread], thread, strict=False):
            request = each.request
            if (own := rates_of(request, now)) and (short := rates_of(request, now, 1)):
                counts = each.tokens, request.cached_tokens or 0, request.output_tokens or 0
                event = _event(before, each, lifetime) if before else ""
                at = (indexes.setdefault(rates, len(indexes)) for rates in (own, short))
                requests.append(Recorded(each.place, *counts, round(each.pause), event, *at))
        writes = any(each.cache_write_tokens for each in made)
        return cls(
            requests, [*indexes], lifetime if cache_misses.uses_cache(made) else None, writes
        )

    @classmethod
    def from_json(cls, value: Any) -> Thread:
        requests, rates, *rest = value
        return cls(list(map(Recorded._make, requests)), list(map(Rates._make, rates)), *rest)

    @property
    def fixed_prompt(self) -> int:
        """Roughly what every prompt starts with, and so what a compaction cannot remove."""
        return min(self.requests[0].tokens, _LARGEST_FIXED_PROMPT) if self.requests else 0

    def uncached_rate(self, rates: Rates, lifetime: int | None) -> float:
        """What a token costs that is not read from the cache."""
        if not self.pays_to_write:
            return rates.input
        return rates.cache_write_1h if lifetime == HOUR else rates.cache_write

    def is_changed_by(self, settings: Settings) -> bool:
        """Whether a replay with these settings can differ from one with none."""
        if self.pays_to_write and settings.cache_lifetime not in (None, self.lifetime):
            return True
        limit = LARGE_CONTEXT if settings.compact_before_breaks else settings.compact_at
        return limit is not None and any(each.tokens > limit for each in self.requests)


def _event(before: ThreadRequest, after: ThreadRequest, lifetime: int) -> str:
    if after.compacted:
        return "compacted"
    if after.tokens < SAME_PROMPT * before.tokens:
        return "shrank"
    if not cache_misses.missed_tokens(before, after):
        return ""
    paused = cache_misses.cause_of(before, after, lifetime) == "pause"
    return (
        "expired" if paused and after.request.miss_reason not in cache_misses.REASONS else "missed"
    )


def replay(
    thread: Thread, counted: Container[int], settings: Settings, compaction: CompactionSize
) -> Outcome:
    """Replay a thread, and add up the requests whose place is `counted`."""
    if not thread.requests:
        return Outcome(0, 0)
    lifetime = (thread.pays_to_write and settings.cache_lifetime) or thread.lifetime or 0
    is_shorter = lifetime < (thread.lifetime or 0)
    uncached_rates = [thread.uncached_rate(each, lifetime) for each in thread.rates]
    restart = thread.fixed_prompt + compaction.carried_over + compaction.read_again
    # Other sessions keep the start of the prompt cached, as they did for the first request.
    shared = min(thread.requests[0].cached, thread.fixed_prompt)
    total, compactions, size, recorded_size = 0.0, 0, 0, 0

    for place, tokens, was_cached, output, pause, event, own, short in thread.requests:
        before, extra, summarised, is_warm = size, 0, 0, pause <= lifetime
        if event == "compacted" and before != recorded_size:
            # The replay has compacted already, so it is spared this one.
            extra, summarised, cached = -1, recorded_size, before if is_warm else shared
        elif event == "compacted" or not before:
            size, cached = tokens, was_cached
        else:
            size = max(before + tokens - recorded_size, min(tokens, thread.fixed_prompt))
            if event and not (event == "expired" and is_warm):
                cached = min(was_cached, before)
            else:
                cached = shared if is_shorter and not is_warm else before
            is_break = settings.compact_before_breaks and pause > HOUR and before > LARGE_CONTEXT
            is_full = settings.compact_at is not None and size > settings.compact_at
            if (is_break or is_full) and before > restart:
                extra, summarised, is_warm = 1, before, is_warm or is_break
                size, cached = restart + max(size - before, 0), shared
        recorded_size = tokens
        if place not in counted:
            continue
        at = own if size == tokens or size > _LONG_PROMPT else short
        rates, cached = thread.rates[at], min(cached, size) if lifetime else 0
        total += cached * rates.cache_read + (size - cached) * uncached_rates[at]
        total += output * rates.output + rates.call
        if extra:
            reading = summarised * (rates.cache_read if is_warm and lifetime else rates.input)
            total += extra * (reading + compaction.summary * rates.output)
            compactions += extra
    return Outcome(total, compactions)
