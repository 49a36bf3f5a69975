"""What one session's cost went on, in values that can be cached and added up over many."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from memcli.analysis.cache_misses import CacheMiss, main_thread
from memcli.analysis.carrying import Carriers, known_sum
from memcli.analysis.cost_replay import CompactionSize, Thread
from memcli.analysis.fixed_prompt import FixedPart, find_fixed_prompt
from memcli.analysis.large_results import LargeResults, find_large_results

if TYPE_CHECKING:
    from memcli.analysis.session import SessionAnalysis


class Waste(NamedTuple):
    """A repeat that was not needed, with what the requests that carried it paid."""

    forgotten: bool
    """Whether the earlier result had left the context."""
    tokens: int
    cost: float | None


class Spending(NamedTuple):
    """The causes of a session's cost, in the requests at `places`."""

    session: str
    places: list[int]
    exact: bool
    """Whether the tokens were counted with a vocabulary."""
    thread: Thread
    misses: list[CacheMiss]
    fixed_prompt: list[FixedPart]
    large_results: list[LargeResults]
    repeats: list[Waste]
    compactions: list[CompactionSize]

    @classmethod
    def of(
        cls, session: str, analysis: SessionAnalysis, places: Collection[int], now: datetime
    ) -> Spending:
        counted, thread = set(places), Thread.of(list(main_thread(analysis.entries)), now)
        return cls(
            *(session, list(places), analysis.counter.exact, thread),
            [each for each in analysis.cache_misses if each.place in counted],
            find_fixed_prompt(analysis.history, analysis.sizes, counted),
            find_large_results(analysis.history, analysis.sizes, counted),
            list(_waste(analysis, counted)),
            list(_compaction_sizes(analysis, thread.fixed_prompt)),
        )

    @classmethod
    def from_json(cls, value: Sequence[Any]) -> Spending:
        session, places, exact, thread, *lists = value
        kinds: list[Any] = [CacheMiss, FixedPart, LargeResults, Waste, CompactionSize]
        rows: list[Any] = [list(map(k._make, each)) for k, each in zip(kinds, lists, strict=True)]
        return cls(session, places, exact, Thread.from_json(thread), *rows)


def _waste(analysis: SessionAnalysis, places: Container[int]) -> Iterator[Waste]:
    from memcli.analysis.repeats import WASTEFUL

    carriers = Carriers(analysis.entries, places)
    for repeat in (each for each in analysis.repeats if each.cause in WASTEFUL):
        if costs := carriers.costs(analysis.history.stays(repeat.step.step_number), repeat.tokens):
            yield Waste(repeat.cause == "forgotten", repeat.tokens * len(costs), known_sum(costs))


def _compaction_sizes(analysis: SessionAnalysis, fixed_prompt: int) -> Iterator[CompactionSize]:
    for each in analysis.compactions:
        if each.estimated or not each.tokens_after or not (peak := analysis.sizes.peak):
            continue
        scale = analysis.sizes.scale(peak)
        is_readable = each.step.text and not each.encrypted
        yield CompactionSize(
            round(scale(analysis.counter(each.step.text)))
            if is_readable
            else CompactionSize().summary,
            max(each.tokens_after - fixed_prompt, 0),
            round(scale(sum(again.tokens for again in each.rereads if again.is_repeat))),
        )
