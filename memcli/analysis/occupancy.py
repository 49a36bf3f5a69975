"""What filled the agent's context at each request, in the provider's tokens.

The provider gives only a total. So the steps are counted here, scaled by how the session's own
prompts grew, and whatever is left of the total is shown as not being in the transcript.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate, pairwise
from typing import NamedTuple

from memcli.analysis.scaling import Growth, Scale, fit_scale
from memcli.analysis.usage import prompt_size, tool_of
from memcli.context.turns import same_batch
from memcli.log.events import Entry, Request, steps_in
from memcli.log.fold import LogState
from memcli.messages.content import objects
from memcli.messages.read import MESSAGE
from memcli.steps import MessageStep, Outgoing, Step

Count = Callable[[str], int]
Band = tuple[str, str]
"""A kind of content, and for `tool` the tool's name."""

UNSEEN: Band = ("unseen", "")
"""What the transcript doesn't hold: a system prompt, tool schemas, hidden reasoning, images."""


@dataclass(frozen=True)
class Prompt:
    step: int
    """The number of the last step before it."""
    request: Request
    counted: Counter[Band]
    """What the transcript holds of it, by our count."""
    steps: Counter[Band]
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
        self._held, self._steps = Counter[Band](), Counter[Band]()
        self._spans: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        """For each step, the ranges of the prompts that held it."""
        self._entered: dict[int, int] = {}
        self._grew = False
        marked = _with_replies_marked(entries, self._count) if self.estimated else entries
        self.entries = [self._take(entry) for entry in marked]
        """The log, with the estimated requests if there are any."""
        self._leave(list(self._entered))
        self.compactions = [n for n, s in self._state.steps.items() if s.kind == "compaction"]
        models = {prompt.model for prompt in self.prompts}
        self._scales = {model: fit_scale(self.growths(model)) for model in models}

    @property
    def peak(self) -> Prompt | None:
        return max(self.prompts, key=lambda prompt: prompt.tokens, default=None)

    def at(self, step: int) -> Prompt | None:
        """The prompt that ended with this step, or else the last before it; or the very first."""
        index = bisect_right(self.prompts, step, key=lambda prompt: prompt.step)
        return self.prompts[max(index - 1, 0)] if self.prompts else None

    def holding(self, step: int) -> Prompt | None:
        """The first prompt to have this step. If a compaction or the end came first, as `at`."""
        index = bisect_left(self.prompts, step, key=lambda prompt: prompt.step)
        for prompt in self.prompts[index : index + 1]:
            if bisect_right(self.compactions, prompt.step) == bisect_right(self.compactions, step):
                return prompt
        return self.at(step)

    def scale(self, prompt: Prompt) -> Scale:
        return self._scales.get(prompt.model, Scale())

    def bands(self, prompt: Prompt) -> Counter[Band]:
        """They add up to the prompt's tokens, shrunk if the agent dropped text without saying."""
        scale = self.scale(prompt)
        sizes = {band: scale(size, prompt.steps[band]) for band, size in prompt.counted.items()}
        share = min(prompt.tokens / (sum(sizes.values()) or 1), 1)
        bands = Counter({band: int(size * share) for band, size in sizes.items()})
        bands[UNSEEN] = prompt.tokens - bands.total()
        return +bands

    def carried(self, only: Container[Request] | None = None) -> list[Carried]:
        """Every result that some of these requests had, the costliest over its lifetime first."""
        counted = [0, *accumulate(only is None or each.request in only for each in self.prompts)]
        scale = self.scale(peak) if (peak := self.peak) else Scale()
        found = (
            Carried(call, round(scale(self._count(call.result))), requests)
            for number, spans in self._spans.items()
            if isinstance(call := self._state.steps[number], Outgoing)
            and (requests := sum(counted[end] - counted[start] for start, end in spans))
        )
        return sorted(found, key=lambda each: -each.tokens)

    def growths(self, model: str | None) -> Iterator[Growth]:
        for before, after in pairwise(self.prompts):
            if after.grew and before.model == after.model == model:
                yield Growth(
                    after.tokens - before.tokens,
                    after.counted.total() - before.counted.total(),
                    after.steps.total() - before.steps.total(),
                )

    def _take(self, entry: Entry) -> Entry:
        change = self._state.feed(entry)
        self._leave(change.left)
        self._grew &= not (change.left or change.returned)
        if step := change.step:
            self._leave([step.step_number])
            self._sizes[step.step_number] = _sizes_of(step, self._count)
        for number in (*change.returned, *([step.step_number] if step else ())):
            if number in self._state.in_context:
                self._held.update(self._sizes[number])
                self._steps[_band_of(self._state.steps[number])] += 1
                self._entered[number] = len(self.prompts)
        if (request := change.request) and (self.estimated or prompt_size(request)):
            last = next(reversed(self._state.steps), 0)
            if self.estimated:
                entry = request = replace(request, input_tokens=self._held.total())
            self.prompts.append(Prompt(last, request, +self._held, +self._steps, self._grew))
            self._grew = True
        return entry

    def _leave(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            if number in self._entered:
                self._spans[number].append((self._entered.pop(number), len(self.prompts)))
                self._held.subtract(self._sizes[number])
                self._steps[_band_of(self._state.steps[number])] -= 1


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


def _band_of(step: Step) -> Band:
    if isinstance(step, Outgoing):
        return "tool", tool_of(step)
    return {"system": "system", "compaction": "summary"}.get(step.kind, "conversation"), ""


def _sizes_of(step: Step, count: Count) -> Counter[Band]:
    extra = step.extra or {}
    thoughts = [extra.get("thought"), *(b.get("thinking") for b in objects(extra.get("reasoning")))]
    thinking = sum(count(text) for text in thoughts if isinstance(text, str))
    if not isinstance(step, Outgoing):
        return Counter({_band_of(step): MESSAGE + thinking + sum(map(count, step.parts))})
    thought, request, result = map(count, step.parts)
    tool = 2 * MESSAGE + count(step.peer or "") + request + result
    return Counter({("conversation", ""): thought + thinking, _band_of(step): tool})
