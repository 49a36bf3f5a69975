"""What the cost of some sessions went on, and what it would have been with other settings."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, get_args

from memcli.analysis import cache_misses
from memcli.analysis.cache_misses import FIVE_MINUTES, HOUR, CacheMiss
from memcli.analysis.carrying import known_sum
from memcli.analysis.cost_replay import CompactionSize, Outcome, Settings, replay
from memcli.analysis.fixed_prompt import FixedPart, combined_parts
from memcli.analysis.large_results import LargeResults, combined_results
from memcli.analysis.spending import Spending, Waste
from memcli.analysis.usage import Charge, Totals, totals

THRESHOLDS = 120_000, 150_000, 200_000, 300_000, 400_000
LIFETIMES = FIVE_MINUTES, HOUR


class Cause(NamedTuple):
    """One cause of cost. Causes overlap: a cache miss pays for the fixed prompt again, too."""

    cause: str
    count: int  # type: ignore[assignment]
    tokens: int
    cost: float | None


@dataclass
class CostedSession:
    """A session with the requests of it that count, and what their cost went on."""

    agent: str
    project: str | None
    is_sub_agent: bool
    charges: Sequence[Charge]
    spending: Spending
    compaction: CompactionSize
    """What a simulated compaction takes in it."""
    _outcomes: dict[Settings, Outcome] = field(default_factory=dict)

    def replayed(self, settings: Settings) -> Outcome:
        """Its cost with some settings. A request outside the replay costs what it did."""
        thread = self.spending.thread
        if self.is_sub_agent:  # It has a cache lifetime of its own, and takes no breaks.
            settings = Settings(settings.compact_at)
        if not thread.is_changed_by(settings):
            settings = Settings()
        if settings not in self._outcomes:
            cost, compactions = replay(thread, self._priced, settings, self.compaction)
            self._outcomes[settings] = Outcome(cost + self._cost_outside, compactions)
        return self._outcomes[settings]

    @cached_property
    def _priced(self) -> set[int]:
        return {each.place for each in self.charges if each.cost is not None}

    @cached_property
    def _cost_outside(self) -> float:
        inside = {each.place for each in self.spending.thread.requests}
        return sum(each.cost or 0 for each in self.charges if each.place not in inside)


@dataclass
class Savings:
    """The cost of some sessions, given oldest first: its causes, and its replays."""

    sessions: Sequence[CostedSession]
    measured: Mapping[str, int] = field(default_factory=dict)
    """By agent, how many of the user's own compactions a simulated one is modelled on."""

    @cached_property
    def totals(self) -> Totals:
        return totals([charge for each in self.sessions for charge in each.charges])

    @property
    def cost(self) -> float:
        return self.totals.cost or 0

    @cached_property
    def by_agent(self) -> dict[str, Savings]:
        agents = dict.fromkeys(each.agent for each in self.sessions)
        return {name: Savings([s for s in self.sessions if s.agent == name]) for name in agents}

    @cached_property
    def misses(self) -> list[CacheMiss]:
        return [miss for each in self.sessions for miss in each.spending.misses]

    @cached_property
    def fixed_prompt(self) -> list[FixedPart]:
        return combined_parts(row for s in self.sessions for row in s.spending.fixed_prompt)

    @cached_property
    def large_results(self) -> list[LargeResults]:
        return combined_results(row for s in self.sessions for row in s.spending.large_results)

    @cached_property
    def repeats(self) -> list[Waste]:
        return [repeat for each in self.sessions for repeat in each.spending.repeats]

    @cached_property
    def causes(self) -> list[Cause]:
        """Every cause. The fixed prompt's count is of the requests that carried it."""
        found = []
        for cause in get_args(cache_misses.Cause):
            misses = [each for each in self.misses if each.cause == cause]
            found.append(summed(f"cache_miss_{cause}", len(misses), misses))
        carriers = (each for each in self.sessions if each.spending.fixed_prompt)
        prompts = sum(bool(charge.prompt_size) for each in carriers for charge in each.charges)
        results = sum(each.results for each in self.large_results)
        return [
            *found,
            summed("fixed_prompt", prompts, self.fixed_prompt),
            summed("large_results", results, self.large_results),
            summed("repeats", len(self.repeats), self.repeats),
        ]

    def replayed(self, settings: Settings) -> Outcome:
        outcomes = [each.replayed(settings) for each in self.sessions]
        return Outcome(sum(o.cost for o in outcomes), sum(o.compactions for o in outcomes))

    def changed_by(self, settings: Settings, base: Settings) -> int:
        """How many sessions go otherwise with these settings than with `base`."""
        return sum(each.replayed(settings) != each.replayed(base) for each in self.sessions)


def summed(
    cause: str, count: int, rows: Iterable[CacheMiss | FixedPart | LargeResults | Waste]
) -> Cause:
    listed = list(rows)
    cost = known_sum(each.cost for each in listed) if listed else 0.0
    return Cause(cause, count, sum(each.tokens for each in listed), cost and round(cost, 6))
