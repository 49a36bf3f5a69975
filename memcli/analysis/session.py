"""The analyses of one session, which the commands, the browser and the report all draw on."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from memcli.analysis.cache_misses import CacheMiss, find_cache_misses
from memcli.analysis.compactions import Compaction, find_compactions
from memcli.analysis.context_size import ContextHistory, ContextSizes
from memcli.analysis.fixed_prompt import FixedPart, find_fixed_prompt
from memcli.analysis.large_results import LargeResults, find_large_results
from memcli.analysis.repeats import Repeat, find_repeats
from memcli.context.builder import CountsTokens
from memcli.context.parts import Sizer
from memcli.log.events import Entry
from memcli.steps import Step
from memcli.values import wall_clock

if TYPE_CHECKING:
    from memcli.analysis.links import Link


class SessionAnalysis:
    """What can be learned from a session's log. Each answer is worked out once, when first used."""

    def __init__(self, entries: Sequence[Entry], counter: CountsTokens) -> None:
        self.entries = entries
        self.counter = counter if isinstance(counter, CachedCounter) else CachedCounter(counter)

    @cached_property
    def sizer(self) -> Sizer:
        return Sizer(self.counter)

    @cached_property
    def history(self) -> ContextHistory:
        """What entered and left the agent's own context."""
        return ContextHistory(self.entries)

    @cached_property
    def steps(self) -> list[Step]:
        """Every step, as it stands at the end of the log."""
        return list(self.history.state.steps.values())

    @cached_property
    def sizes(self) -> ContextSizes:
        """How large the agent's own context was."""
        return ContextSizes(self.history, self.sizer)

    @cached_property
    def cache_misses(self) -> list[CacheMiss]:
        """The requests that paid again for a prompt that had been cached."""
        return find_cache_misses(self.entries, wall_clock())

    @cached_property
    def fixed_prompt(self) -> list[FixedPart]:
        """What every request carried. `find_fixed_prompt` can count only some requests."""
        return find_fixed_prompt(self.history, self.sizes)

    @cached_property
    def large_results(self) -> list[LargeResults]:
        """What was carried for long. `find_large_results` can count only some requests."""
        return find_large_results(self.history, self.sizes)

    @cached_property
    def repeats(self) -> list[Repeat]:
        """The calls that were made again."""
        return find_repeats(self.entries, self.counter)

    @cached_property
    def compactions(self) -> list[Compaction]:
        """What each compaction kept and lost."""
        if not self.history.compactions:
            return []  # Without counting a token.
        return find_compactions(self.history, self.sizes, self.repeats, self.counter)

    @cached_property
    def links(self) -> list[Link]:
        """How the calls depend on each other."""
        from memcli.analysis.links import find_links  # It loads an XML library.

        return find_links(self.steps, self.repeats, self.counter)


class CachedCounter:
    """A token counter that remembers its counts."""

    def __init__(self, counter: CountsTokens) -> None:
        self._counter, self._count = counter, lru_cache(maxsize=200_000)(counter)

    def __reduce__(self) -> tuple[type[CachedCounter], tuple[CountsTokens]]:
        return CachedCounter, (self._counter,)

    @property
    def exact(self) -> bool:
        return self._counter.exact

    def __call__(self, text: str) -> int:
        return self._count(text)
