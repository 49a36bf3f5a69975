"""The figures that the page shows. Nothing here is masked or marked up yet."""

from __future__ import annotations

import collections
import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate

from memcli.analysis.compare import Comparison, Score
from memcli.analysis.repeats import find_repeats
from memcli.context.builder import Builder, Counter
from memcli.context.context import Context
from memcli.errors import BudgetError
from memcli.log.events import Entry, Mark, Update, up_to
from memcli.steps import Exchange, Outgoing, Step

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
_KIND_OF = {"note": "message", "compaction": "summary"}

Sizes = collections.Counter[str]
"""Tokens by kind of content."""
Point = tuple[int, Sizes]
"""A step's number, and the context after it."""


@dataclass(frozen=True)
class Replay:
    """What the policies make of the first `steps` steps."""

    steps: int
    scores: list[Score]
    adaptive: list[Point]
    """Empty if the history never outgrew the budget, or the policy could not keep to it."""


class Figures:
    def __init__(self, entries: Sequence[Entry], counter: Counter, budget: int) -> None:
        self.budget, self.estimated = budget, not counter.exact
        self._entries, self._counter, self._count = entries, counter, cache(counter)
        self.steps = _settled(entries)
        self.calls = [step for step in self.steps if isinstance(step, Outgoing)]
        self.compactions = [step.step_number for step in self.steps if step.kind == "compaction"]
        self.sizes = {step.step_number: _sizes(step, self._count) for step in self.steps}
        self.totals = _sum(self.sizes.values())
        self.held = list(self._held())
        self.repeats = find_repeats(entries, counter)
        self.replay = self._replay()

    def tokens(self, step: Step) -> int:
        return self.sizes[step.step_number].total()

    def _held(self) -> Iterator[Point]:
        """Everything since the last compaction or reset, which only the system prompt outlasts."""
        held, prompts = Sizes(), set[str]()
        kept: dict[int, Sizes] = {}
        for entry in self._entries:
            if _starts_afresh(entry):
                held, kept = Sizes(system=held["system"]), {}
            if isinstance(entry, Mark) and entry.name == "hide":
                held = held - _sum(kept.pop(number, Sizes()) for number in entry.targets)
            elif isinstance(entry, Step):
                if entry.kind != "system" or entry.text not in prompts:
                    kept[entry.step_number] = self.sizes[entry.step_number]
                    held = held + kept[entry.step_number]
                if entry.kind == "system":
                    prompts.add(entry.text)
                yield entry.step_number, held

    def _replay(self) -> Replay:
        history = list(accumulate(map(self.tokens, self.steps)))
        fitting = bisect_right(history, self.budget)
        end = min(
            fitting + REPLAYED_STEPS, bisect_right(history, self.budget + REPLAYED_TOKENS) + 1
        )
        steps = self.steps[:end]
        entries = list(up_to(self._entries, steps[-1].step_number)) if steps else []
        comparison = Comparison([("", entries)], self._counter)
        pressed = any(moment.history > self.budget for moment in comparison.moments)
        policies = comparison.default_policies() if pressed else []
        scores = [comparison.score(policy, self.budget) for policy in policies]
        try:
            simulated = list(self._simulated(entries, steps)) if fitting < len(steps) else []
        except BudgetError:
            simulated = []
        return Replay(len(steps), scores, simulated)

    def _simulated(self, entries: Iterable[Entry], steps: Sequence[Step]) -> Iterator[Point]:
        stride = math.ceil(len(steps) / _SAMPLES)
        sampled = {step.step_number for step in (*steps[::stride], steps[-1])}
        builder = Builder("adaptive", self.budget, self._counter)
        for entry in entries:
            builder.feed(entry)
            if isinstance(entry, Step) and entry.step_number in sampled:
                yield entry.step_number, self._shown(builder.context())

    def _shown(self, context: Context) -> Sizes:
        return _sum(
            sizes
            for part in context.parts
            for sizes in (
                [Sizes(summary=part.tokens)]
                if part.text
                else (_sizes(step, self._count) for step in part.steps)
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


def _settled(entries: Iterable[Entry]) -> list[Step]:
    steps: dict[int, Step] = {}
    for entry in entries:
        if isinstance(entry, Step):
            steps[entry.step_number] = entry
        elif isinstance(entry, Update) and isinstance(step := steps.get(entry.target), Exchange):
            steps[entry.target] = entry.apply(step)
    return list(steps.values())


def _starts_afresh(entry: Entry) -> bool:
    if isinstance(entry, Mark):
        return entry.name == "reset"
    return isinstance(entry, Step) and entry.kind == "compaction"


def _sizes(step: Step, count: Callable[[str], int]) -> Sizes:
    if isinstance(step, Outgoing):
        thought, request, result = map(count, step.parts)
        return Sizes(call=thought + request, result=result)
    return Sizes({_KIND_OF.get(step.kind, step.kind): sum(map(count, step.parts))})


def _sum(many: Iterable[Sizes]) -> Sizes:
    total = Sizes()
    for sizes in many:
        total.update(sizes)
    return total
