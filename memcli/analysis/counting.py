"""Counting each text once, however many analyses, policies and budgets meet it."""

from __future__ import annotations

from functools import lru_cache

from memcli.context.builder import CountsTokens


class CountedOnce:
    def __init__(self, counter: CountsTokens) -> None:
        self._counter, self._count = counter, lru_cache(maxsize=200_000)(counter)

    @property
    def exact(self) -> bool:
        return self._counter.exact

    def __call__(self, text: str) -> int:
        return self._count(text)
