"""Policies side by side: how often each one's context lacks what the next call used.

This is a proxy. No model is run, and the calls are those that the traced agent made.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, NamedTuple

from memcli.analysis.bill import Billed
from memcli.analysis.context_size import AsRun
from memcli.analysis.forgetting import CallNeeds, ModelCall, Retention, Timeline, lacking
from memcli.analysis.session import CachedCounter, SessionAnalysis
from memcli.context.budget import ESTIMATED_FILL
from memcli.context.builder import CountsTokens, Replay
from memcli.context.compaction import Policy
from memcli.context.parts import Part, Sizer
from memcli.context.policies import adaptive, mask, recorded, trim, window
from memcli.errors import BudgetError
from memcli.log.events import Entry
from memcli.messages.content import text_of
from memcli.messages.fields import Json
from memcli.messages.read import MESSAGE_TOKENS
from memcli.messages.write import to_openai
from memcli.steps import Outgoing

AS_IT_RAN = "as it ran"
"""The name of the score of the agent's own context, which no budget cuts."""
ENOUGH_JUDGED = 30
"""With fewer judged calls, one call moves the result by more than three points."""

_BUDGET_STEP = 1.25


class Prices(NamedTuple):
    """The prices of reading and of writing a cached token, where an uncached one costs 1."""

    read: float = 0.1
    write: float = 1.25


@dataclass(frozen=True)
class Miss:
    """A forced repeat: a call, and the names and lines that it needed and its context lacked."""

    session: str
    call: Outgoing
    lacked: list[str]


@dataclass
class Score:
    """How one policy did at one budget, over the calls made once the history had outgrown it."""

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
    output: float = 0
    """The price of the replies, in uncached tokens. It is the same under every policy."""
    retention: Retention = field(default_factory=Retention)
    """What each session's last context held."""
    error: BudgetError | None = None
    """Why the policy could not keep to the budget. If so, nothing but `judged` is counted."""

    @property
    def forced_share(self) -> float:
        return len(self.misses) / max(self.judged, 1)

    @property
    def cached_share(self) -> float:
        return self.tokens_cached / max(self.tokens_sent, 1)

    def cost(self, prices: Prices) -> float:
        """The cost in uncached tokens, with a prompt cache or without, whichever is cheaper."""
        written = self.tokens_sent - self.tokens_cached
        with_cache = self.tokens_cached * prices.read + written * prices.write
        return min(with_cache, self.tokens_sent) + self.output

    def add(self, request: Billed) -> None:
        self.tokens_sent += request.sent
        self.tokens_cached += request.cached
        self.output += request.output


class Comparison:
    """Replays named sessions under policies, and scores them. The steps must be numbered."""

    def __init__(
        self, sessions: Iterable[tuple[str, Iterable[Entry]]], counter: CountsTokens
    ) -> None:
        self._count = counter if isinstance(counter, CachedCounter) else CachedCounter(counter)
        self.timelines = [
            Timeline(name, SessionAnalysis(list(entries), self._count))
            for name, entries in sessions
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return Comparison, ([(each.name, each.entries) for each in self.timelines], self._count)

    @property
    def model_calls(self) -> list[ModelCall]:
        return [model_call for timeline in self.timelines for model_call in timeline.model_calls]

    @property
    def longest_history(self) -> int:
        """The most tokens of history that any call came after."""
        return max((model_call.history for model_call in self.model_calls), default=0)

    def recorded_peak(self) -> int:
        """The most tokens that an agent's own context held."""
        return max((each.analysis.sizes.largest_count for each in self.timelines), default=0)

    def default_policies(self) -> list[Policy]:
        compacted = any(timeline.has_compactions for timeline in self.timelines)
        return [trim(), mask(), window(), adaptive(), *([recorded()] if compacted else [])]

    def score(self, policy: Policy | None, budget: int) -> Score:
        """Score a policy over all the sessions. None stands for the sessions as they ran."""
        sessions = range(len(self.timelines))
        return combined_score([self.score_session(policy, budget, index) for index in sessions])

    def score_session(self, policy: Policy | None, budget: int, index: int) -> Score:
        """Score a policy over the session with this index."""
        timeline, name = self.timelines[index], policy.name if policy else AS_IT_RAN
        judged = sum(bool(call.needs) for each in timeline.beyond(budget) for call in each.calls)
        replay = (
            Replay(timeline.entries, policy, budget, self._count)
            if policy
            else AsRun(timeline.analysis.history, timeline.sizer)
        )
        try:
            return _tallied(Score(name, budget, judged), timeline, replay)
        except BudgetError as error:
            return Score(name, budget, judged, error=error)

    def ample_budget(self, above: int) -> int:
        """A larger budget, in whole thousands, at which even `trim` forgets nothing needed."""
        budget = above
        while True:  # It ends, because no call is judged once the whole history fits.
            budget = math.ceil(budget * _BUDGET_STEP / 1000) * 1000
            if not any(self._trim_forgets(timeline, budget) for timeline in self.timelines):
                return budget

    def _trim_forgets(self, timeline: Timeline, budget: int) -> bool:
        """Builds contexts only for the calls in doubt: at a large budget, each takes long."""
        replay = Replay(timeline.entries, trim(), budget, self._count)
        tokens = budget * (1 if self._count.exact else ESTIMATED_FILL)
        try:
            for model_call in timeline.beyond(budget):
                needy = (call for call in model_call.calls if call.needs or call.same_as)
                if calls := [call for call in needy if call.enough > tokens]:
                    parts = replay.context(model_call.position).parts
                    if any(_lacked(c, parts, timeline) or _is_reread(c, parts) for c in calls):
                        return True
        except BudgetError:
            return True
        return False


def combined_score(scores: Sequence[Score]) -> Score:
    """Add up one policy's scores at one budget over several sessions."""
    error = next((score.error for score in scores if score.error), None)
    total = Score(scores[0].policy, scores[0].budget, sum(s.judged for s in scores), error=error)
    for score in () if error else scores:
        total.misses += score.misses
        total.rereads += score.rereads
        total.add(Billed(score.tokens_sent, score.tokens_cached, score.output))
        total.retention.kept += score.retention.kept
        total.retention.of += score.retention.of
    return total


def best(scores: Iterable[Score], prices: Prices) -> Score | None:
    """The policy that forgets least, and then costs least, of those that an agent can use."""
    usable = (s for s in scores if not s.error and s.policy not in ("recorded", AS_IT_RAN))
    return min(usable, key=lambda s: (len(s.misses), s.rereads, s.cost(prices)), default=None)


def recommended(scores: Sequence[Score], prices: Prices) -> Score | None:
    """The best of the scores at one budget, if enough calls were judged to tell."""
    return best(scores, prices) if scores and scores[0].judged >= ENOUGH_JUDGED else None


def _tallied(score: Score, timeline: Timeline, replay: Replay | AsRun) -> Score:
    """Judge the calls past the budget, and add up their contexts or else the whole bill."""
    cache, bill = PromptCache(timeline.sizer), timeline.bill
    model_calls = {each.position: each for each in timeline.beyond(score.budget)}
    first, last = min(model_calls, default=math.inf), max(model_calls, default=None)
    for position in sorted(model_calls.keys() | bill.requests.keys()):
        request = bill.requests.get(position)
        if request and position < first:  # All of the history still fits.
            score.add(request)
            continue
        context = replay.context(position)
        if not bill.requests:
            score.add(Billed(context.tokens, cache.send(context.parts, context.tokens)))
        elif request and isinstance(replay, AsRun):
            score.add(request)
        elif request:
            cached = cache.send(context.parts, context.tokens)
            score.add(bill.with_context(request, context.tokens, cached))
        for call in model_calls[position].calls if position in model_calls else ():
            score.rereads += _is_reread(call, context.parts)
            if lacked := _lacked(call, context.parts, timeline):
                score.misses.append(Miss(timeline.name, call.step, lacked))
        if position == last:
            score.retention = timeline.checklist(position).kept_in(context.parts)
    return score


def _lacked(call: CallNeeds, parts: Sequence[Part], timeline: Timeline) -> list[str]:
    return lacking(call.needs, parts, timeline.texts, timeline.turn_texts)


def _is_reread(call: CallNeeds, parts: Sequence[Part]) -> bool:
    return bool(call.same_as) and not any(
        step.step_number in call.same_as and step.step_number not in part.shortened
        for part in reversed(parts)
        if not part.text
        for step in part.steps
    )


class PromptCache:
    """Simulates a provider's cache of the leading messages that two requests in a row share.

    It compares parts, and renders as messages only the first part that differs.
    """

    def __init__(self, sizer: Sizer) -> None:
        self._sizer = sizer
        self._parts: tuple[Part, ...] = ()
        self._tokens = 0

    def send(self, parts: tuple[Part, ...], tokens: int) -> int:
        """Send a request, and return how many of its tokens were cached."""
        before, all_of_it = self._parts, self._tokens
        self._parts, self._tokens = parts, tokens
        if before and not before[-1].text and parts[: len(before)] == before:
            return all_of_it
        pairs = zip(before, parts, strict=False)
        same = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        differing = [*before[same : same + 1], *parts[same : same + 1]]
        if any(part.text for part in differing):
            while same and parts[same - 1].text:  # A run of texts is one message.
                same -= 1
        elif len(differing) == 2:
            return self._sizer.total(parts[:same]) + self._shared(differing)
        return self._sizer.total(parts[:same])

    def _shared(self, turns: Sequence[Part]) -> int:
        """The tokens that two forms of a turn start with: a call whose result alone has changed."""
        pairs = zip(*(to_openai([part.steps], {}) for part in turns), strict=False)
        return sum(self._size(one) for one, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))

    def _size(self, message: Json) -> int:
        asked = (text for c in message.get("tool_calls", ()) for text in c["function"].values())
        return MESSAGE_TOKENS + sum(map(self._sizer.count, (text_of(message["content"]), *asked)))
