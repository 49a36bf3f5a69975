"""Cache misses: requests that paid in full for a prompt that had been cached, and why."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Literal, NamedTuple

from memcli.analysis.prices import cost_of
from memcli.analysis.usage import prompt_size
from memcli.log.events import Entry, Mark, Request
from memcli.steps import Step
from memcli.text.units import format_age

Cause = Literal["pause", "model", "other"]

FIVE_MINUTES, HOUR = 300, 3600
"""How long Anthropic keeps a prompt, in seconds. The client chooses, and an hour costs more."""
_AUTOMATIC_LIFETIME = 600
"""OpenAI, which caches without being asked, keeps an idle prompt for 5 to 10 minutes as a rule."""
SMALLEST_MISS = 10_000
"""Fewer tokens than this go uncached in the ordinary course, as the end of a prompt is edited."""
SAME_PROMPT = 0.95
"""A prompt that has shrunk below this share of the one before is taken to be a new one."""
REASONS = {
    "tools_changed": "the tools changed",
    "system_changed": "the system prompt changed",
    "messages_changed": "earlier messages changed",
}


class ThreadRequest(NamedTuple):
    """One of the requests that carry a conversation on, each with the prompt of the last."""

    place: int
    """How many of its session's requests came before it."""
    step: int
    """The number of the last step before it."""
    request: Request
    tokens: int
    """The size of its prompt."""
    pause: float
    """The seconds since the request before, or 0 if that is not known."""
    compacted: bool
    """Whether the context was compacted since the request before."""


class CacheMiss(NamedTuple):
    """A request that did not read from the cache what the request before had put there."""

    place: int
    """How many of its session's requests came before it."""
    step: int
    """The number of the last step before it, as in `ContextSizes.totals`."""
    tokens: int
    """How many tokens were paid for again."""
    cost: float | None
    """What they cost beyond reading them from the cache. None if the price is not known."""
    cause: Cause
    pause: float
    """The seconds since the request before."""
    reason: str | None
    """The reason that the transcript gives, such as `tools_changed`."""

    @property
    def why(self) -> str:
        """The cause in a few words: `a pause of 1h 5m`."""
        if self.cause == "pause":
            return f"a pause of {format_age(timedelta(seconds=self.pause))}"
        if self.cause == "model":
            return "a change of model"
        return REASONS.get(self.reason or "", "cause unknown")


def find_cache_misses(entries: Sequence[Entry], now: datetime) -> list[CacheMiss]:
    """Find a log's cache misses. A request without a time is priced as of `now`."""
    thread = list(main_thread(entries))
    if not uses_cache(each.request for each in thread):
        return []
    lifetime = cache_lifetime(each.request for each in thread)
    misses = []
    for before, after in pairwise(thread):
        if tokens := missed_tokens(before, after):
            cost, cause = _extra_cost(after.request, tokens, now), cause_of(before, after, lifetime)
            reason = after.request.miss_reason
            misses.append(
                CacheMiss(after.place, after.step, tokens, cost, cause, after.pause, reason)
            )
    return misses


def cache_lifetime(requests: Iterable[Request]) -> int:
    """How many seconds a session's prompt stays cached when idle, going by what it wrote there."""
    written = for_an_hour = 0
    for each in requests:
        written += each.cache_write_tokens or 0
        for_an_hour += each.cache_write_1h_tokens or 0
    if not written:
        return _AUTOMATIC_LIFETIME
    return HOUR if for_an_hour > written / 2 else FIVE_MINUTES


def uses_cache(requests: Iterable[Request]) -> bool:
    return any(each.cached_tokens or each.cache_write_tokens for each in requests)


def main_thread(entries: Iterable[Entry]) -> Iterator[ThreadRequest]:
    """The requests of a log whose prompt was the agent's own context."""
    place, step, compacted = -1, 0, False
    last: datetime | None = None
    for entry in entries:
        if isinstance(entry, Step):
            step = entry.step_number
            compacted |= entry.kind == "compaction"
        elif isinstance(entry, Mark):
            compacted |= entry.name == "cut"
        elif isinstance(entry, Request):
            place += 1
            if tokens := prompt_size(entry):
                time = entry.timestamp
                pause = max((time - last).total_seconds(), 0) if time and last else 0
                yield ThreadRequest(place, step, entry, tokens, pause, compacted)
                last, compacted = time, False


def missed_tokens(before: ThreadRequest, after: ThreadRequest) -> int:
    """How much of one prompt the next did not read from the cache, if that makes a miss. Else 0."""
    request = after.request
    if request.cached_tokens is None and request.cache_write_tokens is None:
        return 0
    if after.compacted or after.tokens < SAME_PROMPT * before.tokens:
        return 0
    missed = min(before.tokens, after.tokens) - (request.cached_tokens or 0)
    return missed if missed > SMALLEST_MISS else 0


def cause_of(before: ThreadRequest, after: ThreadRequest, lifetime: int) -> Cause:
    """Why a request missed the cache. Each model has its own, however short the pause."""
    if before.request.model != after.request.model:
        return "model"
    return "pause" if after.pause > lifetime else "other"


def _extra_cost(request: Request, missed: int, now: datetime) -> float | None:
    written = max((request.cache_write_tokens or 0) - missed, 0)
    hit = replace(
        request,
        cost=None,
        cached_tokens=(request.cached_tokens or 0) + missed,
        cache_write_tokens=written,
        cache_write_1h_tokens=min(request.cache_write_1h_tokens or 0, written),
    )
    paid, due = cost_of(replace(request, cost=None), now), cost_of(hit, now)
    return None if paid is None or due is None else round(paid - due, 6)
