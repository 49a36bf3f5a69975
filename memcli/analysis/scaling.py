"""From our token counts to a provider's, by how a session's own prompts grew."""

from __future__ import annotations

from collections.abc import Iterable
from statistics import median
from typing import NamedTuple

_SMALLEST_TELLING = 100
"""In a smaller growth, the wrapping of messages outweighs the text."""
_LIKELY_RATIOS = 0.5, 2.5
_MOST_WRAPPING = 100
"""More than this for each step is hidden reasoning, which is no part of the steps."""


class Growth(NamedTuple):
    """From one prompt to the next, where steps were only added."""

    theirs: int
    ours: int
    steps: int


class Scale(NamedTuple):
    ratio: float = 1
    wrapping: float = 0
    """The tokens that the provider adds to each step, such as a call's id."""

    def __call__(self, tokens: int, steps: int = 0) -> float:
        return self.ratio * tokens + self.wrapping * steps


def fit_scale(growths: Iterable[Growth]) -> Scale:
    """The largest fifth tell the ratio, and what that leaves of all tells the wrapping."""
    usable = sorted((each for each in growths if min(each) > 0), key=lambda each: -each.ours)
    largest = [g for g in usable[: max(len(usable) // 5, 1)] if g.ours >= _SMALLEST_TELLING]
    if not largest:
        return Scale()
    wrapping = 0.0
    for _ in range(3):
        ratio = median((g.theirs - wrapping * g.steps) / g.ours for g in largest)
        ratio = min(max(ratio, _LIKELY_RATIOS[0]), _LIKELY_RATIOS[1])
        left = median((g.theirs - ratio * g.ours) / g.steps for g in usable)
        wrapping = min(max(left, 0), _MOST_WRAPPING)
    return Scale(ratio, wrapping)
