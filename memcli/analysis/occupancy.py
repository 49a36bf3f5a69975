"""What filled the agent's context at each request, in the provider's tokens.

The provider gives only a total. So the steps are counted here, scaled by how the session's own
prompts grew, and whatever is left of the total is shown as not being in the transcript.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate, pairwise
from statistics import median
from typing import NamedTuple

from memcli.analysis.usage import prompt_size, tool_of
from memcli.context.sizer import MESSAGE
from memcli.context.transcript import same_batch
from memcli.log.events import Entry, Request, steps_in
from memcli.log.fold import LogState
from memcli.steps import MessageStep, Outgoing, Step
from memcli.wire.fields import objects

Count = Callable[[str], int]
Band = tuple[str, str]
"""A kind of content, and for `tool` the tool's name."""

UNSEEN: Band = ("unseen", "")
"""What the transcript doesn't hold: a system prompt, tool schemas, hidden reasoning, images."""

_TELLING_GROWTH = 300
"""In a smaller step from one prompt to the next, the wrapping of messages outweighs the text."""
_LIKELY_SCALES = 0.5, 2.5


@dataclass(frozen=True)
class Prompt:
    step: int
    """The number of the last step before it."""
    request: Request
    counted: Counter[Band]
    """What the transcript holds of it, by our count."""
    grew: bool
    """Whether it is the prompt before it with steps added, and none taken away."""

    @property
    def tokens(self) -> int:
        return self.request.input_tokens or 0

    @property
    def model(self) -> str | None:
        return self.request.model


class Carried(NamedTuple):
    """A result, and how many requests had it in their prompt."""

    call: Outgoing
    size: int
    requests: int

    @property
    def tokens(self) -> int:
        return self.size * self.requests


class Occupancy:
    """Where no prompt's size was reported, it is `estimated`: a request a reply, by our count."""

    def __init__(self, entries: Sequence[Entry], count: Count) -> None:
        self.estimated = not any(isinstance(e, Request) and prompt_size(e) for e in entries)
        self._count, self._state = cache(count), LogState()
        self.prompts: list[Prompt] = []
        self._sizes: dict[int, Counter[Band]] = {}
        self._held = Counter[Band]()
        self._spans: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        """For each step, the ranges of the prompts that held it."""
        self._entered: dict[int, int] = {}
        self._grew = False
        marked = _with_replies_marked(entries, self._count) if self.estimated else entries
        self.entries = [self._take(entry) for entry in marked]
        """The log, with the estimated requests if there are any."""
        self._leave(list(self._entered))
        self.compactions = [n for n, s in self._state.steps.items() if s.kind == "compaction"]
        self._scales = self._fit_scales()

    @property
    def peak(self) -> Prompt | None:
        return max(self.prompts, key=lambda prompt: prompt.tokens, default=None)

    def at(self, step: int) -> Prompt | None:
        """The prompt that ended with this step, or else the last before it; or the very first."""
        index = bisect_right(self.prompts, step, key=lambda prompt: prompt.step)
        return self.prompts[max(index - 1, 0)] if self.prompts else None

    def scale(self, prompt: Prompt) -> float:
        """How many tokens the provider counts for one of ours, and never more than would fit."""
        return min(self._scales.get(prompt.model, 1), prompt.tokens / (prompt.counted.total() or 1))

    def bands(self, prompt: Prompt) -> Counter[Band]:
        """They add up to the prompt's tokens."""
        scale = self.scale(prompt)
        bands = Counter({band: int(size * scale) for band, size in prompt.counted.items()})
        bands[UNSEEN] = prompt.tokens - bands.total()
        return +bands

    def carried(self, only: Container[Request] | None = None) -> list[Carried]:
        """Every result that some of these requests had, the costliest over its lifetime first."""
        counted = [0, *accumulate(only is None or each.request in only for each in self.prompts)]
        scale = self.scale(peak) if (peak := self.peak) else 1
        found = (
            Carried(call, round(self._count(call.result) * scale), requests)
            for number, spans in self._spans.items()
            if isinstance(call := self._state.steps[number], Outgoing)
            and (requests := sum(counted[end] - counted[start] for start, end in spans))
        )
        return sorted(found, key=lambda each: -each.tokens)

    def growths(self) -> Iterator[tuple[Prompt, int, int]]:
        """Each prompt that only grew, with its growth by the provider's count and by ours."""
        for before, prompt in pairwise(self.prompts):
            if prompt.grew and prompt.model == before.model:
                ours = prompt.counted.total() - before.counted.total()
                yield prompt, prompt.tokens - before.tokens, ours

    def _fit_scales(self) -> dict[str | None, float]:
        ratios: dict[str | None, list[float]] = {}
        for prompt, theirs, ours in self.growths():
            if min(theirs, ours) >= _TELLING_GROWTH:
                ratios.setdefault(prompt.model, []).append(theirs / ours)
        least, most = _LIKELY_SCALES
        return {model: min(max(median(each), least), most) for model, each in ratios.items()}

    def _take(self, entry: Entry) -> Entry:
        change = self._state.feed(entry)
        self._leave(change.left)
        self._grew &= not (change.left or change.returned)
        if step := change.step:
            self._leave([step.step_number])
            self._sizes[step.step_number] = _bands_of(step, self._count)
        for number in (*change.returned, *([step.step_number] if step else ())):
            if number in self._state.in_context:
                self._held.update(self._sizes[number])
                self._entered[number] = len(self.prompts)
        if (request := change.request) and (self.estimated or prompt_size(request)):
            last = next(reversed(self._state.steps), 0)
            if self.estimated:
                entry = request = replace(request, input_tokens=self._held.total())
            self.prompts.append(Prompt(last, request, +self._held, self._grew))
            self._grew = True
        return entry

    def _leave(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            if number in self._entered:
                self._spans[number].append((self._entered.pop(number), len(self.prompts)))
                self._held.subtract(self._sizes[number])


def _with_replies_marked(entries: Sequence[Entry], count: Count) -> Iterator[Entry]:
    """The log with a request before each reply, in place of its own. It has only the output."""
    replies: list[list[Step]] = []
    for step in filter(_is_reply, steps_in(entries)):
        if not (replies and same_batch(replies[-1][-1], step)):
            replies.append([])
        replies[-1].append(step)
    outputs = {r[0].step_number: sum(count(t) for s in r for t in s.parts[:2]) for r in replies}
    for entry in entries:
        if isinstance(entry, Step) and entry.step_number in outputs:
            yield Request(output_tokens=outputs[entry.step_number], timestamp=entry.timestamp)
        if not isinstance(entry, Request):
            yield entry


def _is_reply(step: Step) -> bool:
    return isinstance(step, Outgoing) or (isinstance(step, MessageStep) and not step.speaker)


def _bands_of(step: Step, count: Count) -> Counter[Band]:
    extra = step.extra or {}
    thoughts = [extra.get("thought"), *(b.get("thinking") for b in objects(extra.get("reasoning")))]
    thinking = sum(count(text) for text in thoughts if isinstance(text, str))
    if not isinstance(step, Outgoing):
        kind = {"system": "system", "compaction": "summary"}.get(step.kind, "conversation")
        return Counter({(kind, ""): MESSAGE + thinking + sum(map(count, step.parts))})
    thought, request, result = map(count, step.parts)
    tool = 2 * MESSAGE + count(step.peer or "") + request + result
    return Counter({("conversation", ""): thought + thinking, ("tool", tool_of(step)): tool})
