"""What a session's requests were billed for, and what they would be with another context.

`compare` builds contexts in memcli's own tokens, and only of what the transcript holds. A provider
counts more for the same text, and every request also carries the fixed prompt.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from memcli.analysis.cache_misses import uses_cache
from memcli.analysis.prices import rates_of
from memcli.analysis.session import SessionAnalysis
from memcli.log.events import Request
from memcli.values import wall_clock


class Billed(NamedTuple):
    """A request, in the provider's tokens."""

    sent: int
    cached: int
    output: float = 0
    """The price of its reply, in uncached input tokens. It is 0 if the prices are unknown."""
    missed: bool = False
    """Whether the cache had gone cold, as it would have with any context."""


class Bill:
    """The requests whose size the provider reported. It is empty if the trace has none."""

    def __init__(self, analysis: SessionAnalysis, calls: Sequence[int]) -> None:
        """`calls` are the positions in the log at which the model's replies made calls."""
        self.requests: dict[int, Billed] = {}
        """By the position of the calls that each led to, or else by its own."""
        self._fixed, self._ratio = 0.0, 1.0
        if not any(isinstance(entry, Request) for entry in analysis.entries):
            return
        sizes = analysis.sizes
        if sizes.estimated:
            return
        first, *_ = prompts = sizes.prompts
        visible = sizes.scale(first)(first.counted.total(), first.steps.total())
        self._fixed = max(first.tokens - visible, 0)
        counted = sum(prompt.counted.total() for prompt in prompts)
        self._ratio = sum(max(p.tokens - self._fixed, 0) for p in prompts) / (counted or 1)

        missed = {miss.step for miss in analysis.cache_misses}
        is_cached, before = uses_cache(prompt.request for prompt in prompts), 0
        places = pairwise([*sizes.positions, len(analysis.entries)])
        for prompt, (start, end) in zip(prompts, places, strict=True):
            # Policies are given a cache, so a session that had none is given one too.
            shared = min(before if prompt.grew else round(self._fixed), before, prompt.tokens)
            cached = min(prompt.request.cached_tokens or 0, prompt.tokens) if is_cached else shared
            call = calls[at] if (at := bisect_left(calls, start)) < len(calls) else end
            self.requests[call if call < end else start] = Billed(
                prompt.tokens, cached, _output(prompt.request), prompt.step in missed
            )
            before = prompt.tokens

    def with_context(self, request: Billed, tokens: int, cached: int) -> Billed:
        """The same request with another context, whose size is by memcli's count."""
        sent, read = (round(self._fixed + self._ratio * size) for size in (tokens, cached))
        return request._replace(
            sent=sent, cached=min(read, request.cached) if request.missed else read
        )


def _output(request: Request) -> float:
    rates = rates_of(request, wall_clock())
    return (request.output_tokens or 0) * rates.output / rates.input if rates and rates.input else 0
