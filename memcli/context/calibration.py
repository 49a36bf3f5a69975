"""Calibration: learning from replies how the provider counts, to keep a budget by its count."""

from __future__ import annotations

from collections import deque

from memcli.context.budget import ESTIMATED_FILL
from memcli.log.events import Request

_MARGIN = 0.02
"""The share of the budget that is left free, in case the calibration is off."""
_LEAST_SPREAD = 50
"""Two requests that differ by less say nothing about what a token more costs."""
_MOST_UNTESTED_RATIO = 2.0
"""In one small request, what the provider adds to all of them would pass for a high ratio."""
_MOST_RATIO = 4


class TokenCalibration:
    """How the latest model's provider counts tokens: a ratio of the estimate, plus a constant."""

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
        """Return the largest estimate that keeps to a budget, by the provider's count too."""
        most = budget if exact else int(budget * ESTIMATED_FILL)
        limits = (self._limit(budget, *pair) for pair in self._latest if pair[1] > pair[0])
        return max(min([most, *limits]), budget // _MOST_RATIO)

    def _limit(self, budget: int, estimate: int, counted: int) -> int:
        target, (least_estimate, least_counted) = budget * (1 - _MARGIN), self._smallest
        if estimate - least_estimate >= _LEAST_SPREAD:
            ratio = (counted - least_counted) / (estimate - least_estimate)
        else:
            ratio = min(counted / estimate, _MOST_UNTESTED_RATIO)
        limit = estimate + (target - counted) / max(ratio, 1)
        return int(limit if counted <= target else min(limit, target * estimate / counted))
