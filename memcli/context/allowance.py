"""How many of our own tokens a request may have, for the provider to count at most a budget."""

from __future__ import annotations

from collections import deque

from memcli.context.frame import ESTIMATED_FILL
from memcli.log.events import Request

_MARGIN = 0.02
_LEAST_SPREAD = 50
"""Two requests that differ by less say nothing about what a token more costs."""
_MOST_UNTESTED_RATIO = 2.0
"""In one small request, what the provider adds to all of them would pass for a high ratio."""
_MOST_RATIO = 4


class Allowance:
    """Takes the provider's count to be a ratio of ours plus a constant, for the latest model."""

    def __init__(self) -> None:
        self._model: str | None = None
        self._smallest = (0, 0)
        self._latest: deque[tuple[int, int]] = deque(maxlen=3)

    def learn(self, request: Request) -> None:
        if not request.estimate or not request.input_tokens:
            return
        pair = request.estimate, request.input_tokens
        if request.model != self._model or not self._latest:
            self._model, self._smallest = request.model, pair
            self._latest.clear()
        self._smallest = min(self._smallest, pair)
        self._latest.append(pair)

    def within(self, budget: int, exact: bool) -> int:
        """Never more than the budget, even if the provider counts less than we do."""
        most = budget if exact else int(budget * ESTIMATED_FILL)
        limits = (self._limit(budget, *pair) for pair in self._latest if pair[1] > pair[0])
        return max(min([most, *limits]), budget // _MOST_RATIO)

    def _limit(self, budget: int, ours: int, theirs: int) -> int:
        target, (least, least_theirs) = budget * (1 - _MARGIN), self._smallest
        if ours - least >= _LEAST_SPREAD:
            ratio = (theirs - least_theirs) / (ours - least)
        else:
            ratio = min(theirs / ours, _MOST_UNTESTED_RATIO)
        limit = ours + (target - theirs) / max(ratio, 1)
        return int(limit if theirs <= target else min(limit, target * ours / theirs))
