"""What was in the agent's own context at each step, and how large that was.

The provider gives only a total. So the steps are counted here, scaled by how the session's own
prompts grew, and whatever is left of the total is shown as not being in the transcript.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate, islice, pairwise
from statistics import median
from typing import Literal, NamedTuple, cast

from memcli.analysis.usage import prompt_size, tool_of
from memcli.context.parts import Part, Sizer
from memcli.context.turns import Transcript, same_batch
from memcli.log.events import Entry, Request, steps_in
from memcli.log.fold import Change, LogState, Removal
from memcli.log.window import Limits, Playback
from memcli.messages.fields import objects
from memcli.messages.read import MESSAGE
from memcli.steps import MessageStep, Outgoing, Step
from memcli.text import Count

_SMALLEST_TELLING = 100
"""In a smaller growth, the wrapping of messages outweighs the text."""
_LIKELY_RATIOS = 0.5, 2.5
_MOST_WRAPPING = 100
"""More than this for each step is hidden reasoning, which is no part of the steps."""


class PromptGrowth(NamedTuple):
    """From one prompt to the next, where steps were only added."""

    theirs: int
    ours: int
    steps: int


class Scale(NamedTuple):
    ratio: float = 1
    wrapping: float = 0
    """The tokens that the provider adds to each step, such as a call's id."""

    def __call__(self, tokens: int, steps: int = 0) -> float:
        return self.ratio * tokens + self.wrapping * steps


def fit_scale(growths: Iterable[PromptGrowth]) -> Scale:
    """The largest fifth tell the ratio, and what that leaves of all tells the wrapping."""
    usable = sorted((each for each in growths if min(each) > 0), key=lambda each: -each.ours)
    largest = [g for g in usable[: max(len(usable) // 5, 1)] if g.ours >= _SMALLEST_TELLING]
    if not largest:
        return Scale()
    wrapping = 0.0
    for _ in range(3):
        ratio = median((g.theirs - wrapping * g.steps) / g.ours for g in largest)
        ratio = min(max(ratio, _LIKELY_RATIOS[0]), _LIKELY_RATIOS[1])
        left = median((g.theirs - ratio * g.ours) / g.steps for g in usable)
        wrapping = min(max(left, 0), _MOST_WRAPPING)
    return Scale(ratio, wrapping)


Category = tuple[str, str]
"""A kind of content, and for `tool` the tool's name."""

UNSEEN: Category = ("unseen", "")
"""What the transcript doesn't hold: a system prompt, tool schemas, hidden reasoning, images."""


@dataclass(frozen=True)
class PromptSize:
    step: int
    """The number of the last step before it."""
    request: Request
    counted: Counter[Category]
    """What the transcript holds of it, by our count."""
    steps: Counter[Category]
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


class ContextSizes:
    """Where no prompt's size was reported, it is `estimated`: a request a reply, by our count."""

    def __init__(self, entries: Sequence[Entry], count: Count) -> None:
        self.estimated = not any(isinstance(e, Request) and prompt_size(e) for e in entries)
        self._count, self._state = cache(count), LogState()
        self.prompts: list[PromptSize] = []
        self._sizes: dict[int, Counter[Category]] = {}
        self._held, self._steps = Counter[Category](), Counter[Category]()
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
    def peak(self) -> PromptSize | None:
        return max(self.prompts, key=lambda prompt: prompt.tokens, default=None)

    def at(self, step: int) -> PromptSize | None:
        """The prompt that ended with this step, or else the last before it; or the very first."""
        index = bisect_right(self.prompts, step, key=lambda prompt: prompt.step)
        return self.prompts[max(index - 1, 0)] if self.prompts else None

    def holding(self, step: int) -> PromptSize | None:
        """The first prompt to have this step. If a compaction or the end came first, as `at`."""
        index = bisect_left(self.prompts, step, key=lambda prompt: prompt.step)
        for prompt in self.prompts[index : index + 1]:
            if bisect_right(self.compactions, prompt.step) == bisect_right(self.compactions, step):
                return prompt
        return self.at(step)

    def scale(self, prompt: PromptSize) -> Scale:
        return self._scales.get(prompt.model, Scale())

    def bands(self, prompt: PromptSize) -> Counter[Category]:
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

    def growths(self, model: str | None) -> Iterator[PromptGrowth]:
        for before, after in pairwise(self.prompts):
            if after.grew and before.model == after.model == model:
                yield PromptGrowth(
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
            self.prompts.append(PromptSize(last, request, +self._held, +self._steps, self._grew))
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


def _band_of(step: Step) -> Category:
    if isinstance(step, Outgoing):
        return "tool", tool_of(step)
    return {"system": "system", "compaction": "summary"}.get(step.kind, "conversation"), ""


def _sizes_of(step: Step, count: Count) -> Counter[Category]:
    extra = step.extras
    thoughts = [extra.get("thought"), *(b.get("thinking") for b in objects(extra.get("reasoning")))]
    thinking = sum(count(text) for text in thoughts if isinstance(text, str))
    if not isinstance(step, Outgoing):
        return Counter({_band_of(step): MESSAGE + thinking + sum(map(count, step.parts))})
    thought, request, result = map(count, step.parts)
    tool = 2 * MESSAGE + count(step.peer or "") + request + result
    return Counter({("conversation", ""): thought + thinking, _band_of(step): tool})


Sizes = Counter[str]
"""Tokens by kind of content."""
Point = tuple[int, Sizes]
"""A step's number, and the context after it."""

_KIND_OF = {"note": "message", "compaction": "summary"}


def sizes_of(step: Step, count: Count) -> Sizes:
    if isinstance(step, Outgoing):
        thought, request, result = map(count, step.parts)
        return Sizes(call=thought + request, result=result)
    return Sizes({_KIND_OF.get(step.kind, step.kind): sum(map(count, step.parts))})


def total(many: Iterable[Sizes]) -> Sizes:
    found = Sizes()
    for sizes in many:
        found.update(sizes)
    return found


def growth(entries: Sequence[Entry], count: Count) -> Iterator[Point]:
    """Each step counts with its last result, and a system prompt that is repeated only once."""
    state, held, prompts = LogState(), Sizes(), dict[str, int]()
    sizes = {number: sizes_of(step, count) for number, step in LogState(entries).steps.items()}
    for entry in entries:
        change = state.feed(entry)
        if change.is_new and (step := change.step):
            number = step.step_number
            if step.kind == "system" and prompts.get(step.text) in state.in_context:
                sizes[number] = Sizes()
            elif step.kind == "system":
                prompts[step.text] = number
            held = held + sizes[number]
        if change.left or change.returned:
            held = held + total(sizes[each] for each in change.returned)
            held = held - total(sizes[each] for each in change.left)
        if change.is_new:
            yield number, held


class AgentContext(NamedTuple):
    parts: tuple[Part, ...]
    tokens: int


class AsRun:
    """Like a `Replay` of `recorded`, but its work does not grow with a context that has no end."""

    def __init__(self, entries: Sequence[Entry], sizer: Sizer) -> None:
        self._entries, self._fed, self._sizer = entries, 0, sizer
        self._transcript = Transcript()
        self._parts: dict[int | None, Part] = {}
        """By turn. The agent's summary has none."""
        self._tokens = 0

    def context(self, position: int) -> AgentContext:
        """After the first `position` entries. Positions must not go back."""
        is_stale = False
        for entry in self._entries[self._fed : position]:
            change, turn = self._transcript.feed(entry)
            is_stale |= bool(change.left or change.returned)
            is_stale |= change.step is not None and change.step.kind == "compaction"
            if turn is not None:
                self._hold(turn)
        self._fed = position
        if is_stale:
            self._start_again()
        return AgentContext(tuple(self._parts.values()), self._tokens)

    def _start_again(self) -> None:
        transcript, had = self._transcript, self._transcript.state.in_context
        self._parts, self._tokens = {}, 0
        for turn in transcript.systems.values():
            self._hold(turn)
        for _, summary in transcript.compactions:
            if summary.text and summary.step_number in had:
                self._put(None, self._sizer.whole((summary,)))
        for turn in sorted(set(transcript.turns_of(had))):
            self._hold(turn)

    def _hold(self, turn: int) -> None:
        had = self._transcript.state.in_context
        if steps := tuple(s for s in self._transcript.turns[turn] if s.step_number in had):
            self._put(turn, self._sizer.whole(steps))

    def _put(self, turn: int | None, part: Part) -> None:
        self._tokens += part.tokens - (self._parts[turn].tokens if turn in self._parts else 0)
        self._parts[turn] = part


_NEWEST = 12


class Absence(NamedTuple):
    since: int
    """The number of the step at which it left."""
    why: Literal["compaction"] | Removal


class RollingAtStep(NamedTuple):
    """The rolling memory after a step."""

    newest: tuple[Outgoing, ...]
    """A dozen at most, newest first, each in the state that it had then."""
    size: int
    pruned: int


class ContextHistory:
    """It reads the log once. After that, no answer costs more in a longer log."""

    def __init__(self, entries: Iterable[Entry], limits: Limits) -> None:
        playback = Playback(limits)
        self.state = playback.state
        """As it is at the end."""
        self.held: dict[int, RollingAtStep] = {}
        self._moves: defaultdict[int, dict[int, Absence | None]] = defaultdict(dict)
        """For each step, when it left the context and when it came back, as None."""
        now, window = 0, dict[int, None]()
        for entry in entries:
            change, gone = playback.feed(entry)
            if change.is_new and change.step:
                now = change.step.step_number
                if isinstance(change.step, Outgoing):
                    window[now] = None
            for number, _ in gone:
                del window[number]
            self._note(change, now)
            if change.step:
                newest = (self.state.steps[n] for n in islice(reversed(window), _NEWEST))
                tasks = cast(tuple[Outgoing, ...], tuple(newest))
                self.held[now] = RollingAtStep(tasks, len(window), len(playback.pruned))

    def absence(self, number: int, at: int) -> Absence | None:
        """Why a step was out of the context after step `at`. None if it was in, or yet to come."""
        moves = self._moves.get(number, {})
        return next((moves[when] for when in reversed(moves) if when <= at), None)

    def _note(self, change: Change, now: int) -> None:
        for number in change.left:
            self._moves[number][now] = Absence(now, "compaction")
        for number in change.removed:
            self._moves[number][now] = Absence(now, self.state.removed[number])
        for number in change.returned:
            self._moves[number][now] = None
