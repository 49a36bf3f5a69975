"""What requests paid to carry one stretch of their prompts.

A provider's cache holds the start of a prompt. So a request's first tokens are those that it read
from the cache, then come those that it wrote to it, and the rest have the plain price.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from memcli.analysis.prices import rates_of
from memcli.analysis.usage import prompt_size
from memcli.log.events import Entry, Request
from memcli.values import wall_clock


class Payment(NamedTuple):
    """What one request paid for its prompt."""

    tokens: int
    bands: tuple[tuple[int, float], ...]
    """Each run of its tokens that has one price, and that price. Empty if the price is unknown."""

    def cost(self, start: int, size: int) -> float | None:
        """The cost of `size` tokens from `start` on, or of the last ones in a shorter prompt."""
        if not self.bands:
            return None
        start, dollars = max(min(start, self.tokens - size), 0), 0.0
        for tokens, rate in self.bands:
            if start + size <= 0:
                break
            dollars += rate * max(min(start + size, tokens) - max(start, 0), 0)
            start -= tokens
        return dollars


def payments(entries: Iterable[Entry], places: Container[int] | None = None) -> dict[int, Payment]:
    """By position in the log, what each request paid. `places` chooses some, by `Charge.place`."""
    requests = ((at, each) for at, each in enumerate(entries) if isinstance(each, Request))
    now, paid = wall_clock(), dict[int, Payment]()
    for place, (position, request) in enumerate(requests):
        if not (tokens := prompt_size(request)) or not (places is None or place in places):
            continue
        read, written = request.cached_tokens or 0, request.cache_write_tokens or 0
        hourly, plain = request.cache_write_1h_tokens or 0, tokens - read - written
        bands: tuple[tuple[int, float], ...] = ()
        if plain >= 0 and written >= hourly and (rates := rates_of(request, now)):
            bands = (
                (read, rates.cache_read),
                (hourly, rates.cache_write_1h),
                (written - hourly, rates.cache_write),
                (plain, rates.input),
            )
        paid[position] = Payment(tokens, bands)
    return paid


class Carriers:
    """A log's requests, as the carriers of its steps. `places` chooses some."""

    def __init__(self, entries: Sequence[Entry], places: Container[int] | None = None) -> None:
        self._every = payments(entries)
        self._paid = self._every if places is None else payments(entries, places)
        self._positions = list(self._every)

    def costs(self, stays: Iterable[range], size: int) -> list[float | None]:
        """What each request paid for a step of this size, that was in the context for `stays`."""
        positions, paid = self._positions, self._paid
        costs: list[float | None] = []
        for stay in stays:
            held = positions[bisect_left(positions, stay.start) : bisect_left(positions, stay.stop)]
            # It stays where it came in: at the end of the first prompt that held it.
            start = self._every[held[0]].tokens - size if held else 0
            costs += (paid[at].cost(start, size) for at in held if at in paid)
        return costs


def known_sum(costs: Iterable[float | None]) -> float | None:
    """The sum of the costs that are known, or None if none is."""
    known = [cost for cost in costs if cost is not None]
    return sum(known) if known else None
