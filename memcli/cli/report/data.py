"""The figures that the page shows. Nothing here is masked or marked up yet."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from memcli.analysis.compare import Comparison, Score
from memcli.analysis.context_size import ContextSizes, Point, Sizes, growth, sizes_of, total
from memcli.analysis.debate import LEFT_OUT, Embed, Novelty, of_each, said_by, with_rounds
from memcli.analysis.repeats import find_repeats
from memcli.analysis.transcript import last_reply
from memcli.context.builder import CountsTokens, Replay
from memcli.context.context import Context
from memcli.context.policies import adaptive
from memcli.errors import BudgetError
from memcli.log.events import Entry, up_to
from memcli.log.fold import LogState
from memcli.steps import MessageStep, Outgoing, Step

KINDS = {
    "system": "System prompt",
    "task": "Tasks",
    "message": "Messages and notes",
    "call": "Calls and thoughts",
    "result": "Results",
    "summary": "Summaries",
}
"""The kinds of content, from the bottom of a chart up."""

REPORTED_KINDS = {
    "unseen": "Not in the transcript",
    "system": "System prompt",
    "summary": "Summary",
    "conversation": "Conversation",
    "tool": "Calls and results",
}

REPLAYED_STEPS = 200
REPLAYED_TOKENS = 400_000
"""How far policies are replayed past the point where the history outgrows the budget."""

_SAMPLES = 200

EmbedderLoader = Callable[[], Embed | None]
"""Loads the embedding model, if there is one. Only a debate needs it."""


@dataclass(frozen=True)
class Simulation:
    """What the policies make of the first `steps` steps."""

    steps: int
    scores: list[Score]
    """The last is of the session as it ran."""
    adaptive: list[Point]
    """Empty if the history never outgrew the budget, or the policy could not keep to it."""


class Statement(NamedTuple):
    round: int
    step: MessageStep
    novelty: Novelty | None
    """None for a moderator or a judge."""


def _debate(steps: Sequence[Step], embedder: EmbedderLoader) -> list[Statement]:
    """What was said, if it has rounds or several named speakers."""
    said = [step for step in steps if isinstance(step, MessageStep)]
    if len({each.speaker for each in said} - {None}) < 2 and all(m.round is None for m in said):
        return []
    heard = [each for each in said if not any(said_by(each, who) for who in LEFT_OUT)]
    novelties = dict(zip((m.step_number for m in heard), of_each(heard, embedder()), strict=True))
    return [Statement(n, each, novelties.get(each.step_number)) for n, each in with_rounds(said)]


class ReportFigures:
    def __init__(
        self,
        entries: Sequence[Entry],
        counter: CountsTokens,
        budget: int,
        embedder: EmbedderLoader = lambda: None,
    ) -> None:
        self.budget, self.estimated = budget, not counter.exact
        self._entries, self._counter, self._count = entries, counter, cache(counter)
        state = LogState(entries)
        self.steps = list(state.steps.values())
        self.replied_at = last_reply(self.steps)
        self.debate = _debate(state.conversation(), embedder)
        self.calls = [step for step in self.steps if isinstance(step, Outgoing)]
        self.compactions = [step.step_number for step in self.steps if step.kind == "compaction"]
        self.sizes = {step.step_number: sizes_of(step, self._count) for step in self.steps}
        self.totals = total(self.sizes.values())
        self.held = list(growth(entries, self._count))
        self.occupancy = ContextSizes(entries, self._count)
        self.repeats = find_repeats(entries, counter)
        self.replay = self._replay()

    def tokens(self, step: Step) -> int:
        return self.sizes[step.step_number].total()

    def _replay(self) -> Simulation:
        history = list(accumulate(map(self.tokens, self.steps)))
        fitting = bisect_right(history, self.budget)
        end = min(
            fitting + REPLAYED_STEPS, bisect_right(history, self.budget + REPLAYED_TOKENS) + 1
        )
        steps = self.steps[:end]
        entries = up_to(self._entries, steps[-1].step_number) if steps else []
        comparison = Comparison([("", entries)], self._counter)
        pressed = any(moment.history > self.budget for moment in comparison.moments)
        policies = [*comparison.default_policies(), None] if pressed else []
        scores = [comparison.score(policy, self.budget) for policy in policies]
        try:
            simulated = list(self._simulated(entries, steps)) if fitting < len(steps) else []
        except BudgetError:
            simulated = []
        return Simulation(len(steps), scores, simulated)

    def _simulated(self, entries: Sequence[Entry], steps: Sequence[Step]) -> Iterator[Point]:
        stride = math.ceil(len(steps) / _SAMPLES)
        sampled = {step.step_number for step in (*steps[::stride], steps[-1])}
        replay = Replay(entries, adaptive(), self.budget, self._counter)
        for position, entry in enumerate(entries, 1):
            if isinstance(entry, Step) and entry.step_number in sampled:
                yield entry.step_number, self._shown(replay.context(position))

    def _shown(self, context: Context) -> Sizes:
        return total(
            sizes
            for part in context.parts
            for sizes in (
                [Sizes(summary=part.tokens)]
                if part.text
                else (sizes_of(step, self._count) for step in part.steps)
            )
        )


def thinned(points: Sequence[Point]) -> list[Point]:
    """Few enough points to draw. Each stretch keeps its lowest and highest, so no peak is lost."""
    stride = math.ceil(len(points) / _SAMPLES) or 1
    kept = dict([*points[:1], *points[-1:]])
    for start in range(0, len(points), stride):
        stretch = sorted(points[start : start + stride], key=lambda point: point[1].total())
        kept.update([stretch[0], stretch[-1]])
    return [(number, kept[number]) for number in sorted(kept)]
