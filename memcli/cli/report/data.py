"""The figures that the page shows. Nothing here is masked or marked up yet."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from memcli.analysis.compare import Comparison, Score
from memcli.analysis.context_size import Point, Sizes, kind_of_content, tokens_by_kind
from memcli.analysis.debate import LEFT_OUT, Embed, RatedStatement, rate_statements
from memcli.analysis.session import SessionAnalysis
from memcli.context.builder import CountsTokens, Replay
from memcli.context.policies import adaptive
from memcli.errors import BudgetError
from memcli.log.events import Entry, up_to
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


class ReportFigures:
    """A session's analysis, with the figures that only the report shows."""

    def __init__(
        self,
        entries: Sequence[Entry],
        counter: CountsTokens,
        budget: int,
        embedder: EmbedderLoader = lambda: None,
    ) -> None:
        self.budget, self.estimated = budget, not counter.exact
        self.analysis = analysis = SessionAnalysis(entries, counter)
        self.steps, self.repeats = analysis.steps, analysis.repeats
        self.debate = _debate(analysis.history.state.conversation(), embedder)
        self.calls = [step for step in self.steps if isinstance(step, Outgoing)]
        self.compactions = analysis.sizes.compactions
        self._text_sizes = {step.step_number: self._text_size(step) for step in self.steps}
        self.totals = total(self._text_sizes.values())
        self.replay = self._replay()

    def tokens(self, step: Step) -> int:
        """The tokens of a step's own texts, without the overhead of messages."""
        return self._text_sizes[step.step_number].total()

    def _text_size(self, step: Step) -> Sizes:
        sizes = list(map(self.analysis.counter, step.parts))
        if isinstance(step, Outgoing):
            thought, request, result = sizes
            return Sizes(call=thought + request, result=result)
        return Sizes({kind_of_content(step): sum(sizes)})

    def _replay(self) -> Simulation:
        """Score the policies as `compare` does, over as many steps as keeps the report quick."""
        history = list(accumulate(map(self.tokens, self.steps)))
        fitting = bisect_right(history, self.budget)
        end = min(
            fitting + REPLAYED_STEPS, bisect_right(history, self.budget + REPLAYED_TOKENS) + 1
        )
        steps = self.steps[:end]
        entries = up_to(self.analysis.entries, steps[-1].step_number) if steps else []
        comparison = Comparison([("", entries)], self.analysis.counter)
        outgrown = comparison.longest_history > self.budget
        policies = [*comparison.default_policies(), None] if outgrown else []
        scores = [comparison.score(policy, self.budget) for policy in policies]
        try:
            points = list(self._under_adaptive(entries, steps)) if fitting < len(steps) else []
        except BudgetError:
            points = []
        return Simulation(len(steps), scores, points)

    def _under_adaptive(self, entries: Sequence[Entry], steps: Sequence[Step]) -> Iterator[Point]:
        stride = math.ceil(len(steps) / _SAMPLES)
        sampled = {step.step_number for step in (*steps[::stride], steps[-1])}
        replay = Replay(entries, adaptive(), self.budget, self.analysis.counter)
        for number, end in self.analysis.history.ends.items():
            if number in sampled:
                context = replay.context(end)
                turns = (part.steps for part in context.parts if not part.text)
                sizes = total(tokens_by_kind(turn, self.analysis.sizer) for turn in turns)
                sizes["summary"] += context.tokens - sizes.total()
                yield number, sizes


def total(many: Iterable[Sizes]) -> Sizes:
    """Add up sizes, kind by kind."""
    found = Sizes()
    for sizes in many:
        found.update(sizes)
    return found


def thinned(points: Sequence[Point]) -> list[Point]:
    """Pick few enough points to draw. Each stretch keeps its lowest and its highest."""
    stride = math.ceil(len(points) / _SAMPLES) or 1
    kept = dict([*points[:1], *points[-1:]])
    for start in range(0, len(points), stride):
        stretch = sorted(points[start : start + stride], key=lambda point: point[1].total())
        kept.update([stretch[0], stretch[-1]])
    return [(number, kept[number]) for number in sorted(kept)]


def _debate(steps: Sequence[Step], embedder: EmbedderLoader) -> list[RatedStatement]:
    """The messages of a session that has rounds or several named speakers, and else none."""
    said = [step for step in steps if isinstance(step, MessageStep)]
    if len({each.speaker for each in said} - {None}) < 2 and all(m.round is None for m in said):
        return []
    return rate_statements(said, LEFT_OUT, embedder())
