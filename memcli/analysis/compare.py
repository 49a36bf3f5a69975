"""Policies side by side: how often each one's context lacks what the next call used.

This is a proxy. No model is run, and the calls are those that the traced agent made.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import takewhile

from memcli.analysis.needs import lacking
from memcli.analysis.sizes import growth
from memcli.analysis.timeline import Call, Moment, Timeline
from memcli.context.builder import Counter, Policy, Replay
from memcli.context.builtin import adaptive, mask, recorded, trim
from memcli.context.context import Context
from memcli.errors import BudgetError
from memcli.log.events import Entry
from memcli.steps import Outgoing
from memcli.wire.content import text_of
from memcli.wire.messages import MESSAGE
from memcli.wire.rendering import Message

ENOUGH_JUDGED = 30
"""With fewer judged calls, one call moves the result by more than three points."""

_GROWTH = 1.25


@dataclass(frozen=True)
class Miss:
    session: str
    call: Outgoing
    lacked: list[str]


@dataclass
class Score:
    """One policy at one budget, over the calls made once the history had outgrown that budget."""

    policy: str
    budget: int
    judged: int = 0
    """The calls that needed something from an earlier result."""
    misses: list[Miss] = field(default_factory=list)
    """The forced repeats: judged calls whose context lacked a need."""
    rereads: int = 0
    """The calls that fetched the same result again when it was no longer whole in the context."""
    tokens_sent: int = 0
    tokens_cached: int = 0
    """Those in the leading messages that a context shares with the one before."""
    error: BudgetError | None = None
    """Why the policy could not keep to the budget. If so, nothing but `judged` is counted."""

    @property
    def forced_share(self) -> float:
        return len(self.misses) / max(self.judged, 1)

    @property
    def cached_share(self) -> float:
        return self.tokens_cached / max(self.tokens_sent, 1)

    def cost(self, cache_price: float) -> float:
        """In tokens at the full price, where a cached one costs `cache_price` of that."""
        return self.tokens_sent - self.tokens_cached * (1 - cache_price)


class Comparison:
    """Named sessions, whose steps have their numbers and ids, ready to be replayed."""

    def __init__(self, sessions: Iterable[tuple[str, Iterable[Entry]]], counter: Counter) -> None:
        self._count = _SharedCounter(counter)
        self.timelines = [Timeline(name, entries, self._count) for name, entries in sessions]

    @property
    def moments(self) -> list[Moment]:
        return [moment for timeline in self.timelines for moment in timeline.moments]

    def recorded_peak(self) -> int:
        """The most tokens that an agent's own context held."""
        points = (point for each in self.timelines for point in growth(each.entries, self._count))
        return max((sizes.total() for _, sizes in points), default=0)

    def default_policies(self) -> list[Policy]:
        compacted = any(timeline.has_compactions for timeline in self.timelines)
        return [trim(), mask(), adaptive(), *([recorded()] if compacted else [])]

    def score(self, policy: Policy, budget: int) -> Score:
        calls = (call for each in self.moments if each.history > budget for call in each.calls)
        judged = sum(bool(call.needs) for call in calls)
        score = Score(policy.name, budget, judged)
        try:
            for timeline in self.timelines:
                self._tally(score, timeline, policy)
        except BudgetError as error:
            return Score(policy.name, budget, judged, error=error)
        return score

    def ample_budget(self, above: int) -> int:
        """A larger budget, in whole thousands, at which even `trim` forgets nothing needed."""
        budget = above
        while True:  # It ends, because no call is judged once the whole history fits.
            budget = math.ceil(budget * _GROWTH / 1000) * 1000
            if not any(self._trim_forgets(timeline, budget) for timeline in self.timelines):
                return budget

    def _trim_forgets(self, timeline: Timeline, budget: int) -> bool:
        at_risk = [m for m in timeline.moments if any(c.needs or c.twins for c in m.calls)]
        try:
            return any(
                lacking(call.needs, context.parts, timeline.texts) or _is_reread(call, context)
                for moment, context in self._replay(timeline, at_risk, trim(), budget)
                for call in moment.calls
            )
        except BudgetError:
            return True

    def _tally(self, score: Score, timeline: Timeline, policy: Policy) -> None:
        before: list[Message] = []
        for moment, context in self._replay(timeline, timeline.moments, policy, score.budget):
            messages = context.to_messages("openai")
            shared = takewhile(lambda pair: pair[0] == pair[1], zip(before, messages, strict=False))
            score.tokens_cached += sum(self._size(message) for message, _ in shared)
            score.tokens_sent += context.tokens
            before = messages
            for call in moment.calls:
                score.rereads += _is_reread(call, context)
                if lacked := lacking(call.needs, context.parts, timeline.texts):
                    score.misses.append(Miss(timeline.name, call.step, lacked))

    def _replay(
        self, timeline: Timeline, moments: Sequence[Moment], policy: Policy, budget: int
    ) -> Iterator[tuple[Moment, Context]]:
        replay = Replay(timeline.entries, policy, budget, self._count)
        return ((each, replay.context(each.position)) for each in moments if each.history > budget)

    def _size(self, message: Message) -> int:
        asked = (text for c in message.get("tool_calls", ()) for text in c["function"].values())
        return MESSAGE + sum(map(self._count, (text_of(message["content"]), *asked)))


def best(scores: Iterable[Score], cache_price: float) -> Score | None:
    """The one that forgets least, then costs least. `recorded` is no policy to adopt."""
    usable = (score for score in scores if not score.error and score.policy != "recorded")
    return min(usable, key=lambda s: (len(s.misses), s.rereads, s.cost(cache_price)), default=None)


def _is_reread(call: Call, context: Context) -> bool:
    return bool(call.twins) and not any(
        step.step_number in call.twins and step.step_number not in part.shortened
        for part in context.parts
        if not part.text
        for step in part.steps
    )


class _SharedCounter:
    """Counts each text once, however many policies and budgets meet it."""

    def __init__(self, counter: Counter) -> None:
        self.exact = counter.exact
        self._count = lru_cache(maxsize=200_000)(counter)

    def __call__(self, text: str) -> int:
        return self._count(text)
