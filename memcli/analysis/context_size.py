"""What was in the agent's own context at each step, and how large it was.

`ContextHistory` reads a log once and notes what entered and left the context. Everything else is
built on those notes. Sizes come from the `Sizer` that policies use, so they are what
`memcli context --policy recorded` shows.

A provider reports only a prompt's total. To break that down, memcli's counts are scaled by how the
session's own prompts grew, and what is left over is shown as not being in the transcript.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from statistics import median
from typing import Literal, NamedTuple, TypeVar

from memcli.analysis.usage import prompt_size, tool_of
from memcli.context.parts import Part, Sizer
from memcli.context.turns import Transcript, Turn, same_batch
from memcli.log.events import Entry, Mark, Request
from memcli.log.fold import Change, Removal
from memcli.log.prompt_parts import PART_KINDS, PromptParts, parse_parts
from memcli.messages import write
from memcli.messages.fields import objects
from memcli.messages.read import MESSAGE_TOKENS
from memcli.steps import CompactionStep, MessageStep, Outgoing, Step
from memcli.values import to_json

K = TypeVar("K")

Sizes = Counter[str]
"""Tokens by kind of content: `system`, `task`, `message`, `call`, `result` or `summary`."""
Point = tuple[int, Sizes]
"""A step's number, and the size of the context after it."""
Category = tuple[str, str]
"""A row in a prompt's breakdown: its kind, and the name of a tool, a file or an MCP server."""

CONVERSATION: Category = ("conversation", "")
UNSEEN: Category = ("unseen", "")
"""What the transcript doesn't hold: hidden reasoning, images, and any of the fixed prompt."""

BY_FIT = {"by": "fit"}
"""The `extra` of a compaction that stands for a cut of `fit`. It is no step of the log."""

_DIGEST = -1
"""The key of `fit`'s digest among the turns of a context."""
_SMALLEST_GROWTH = 100
"""When a prompt grows by fewer tokens, the overhead of its messages outweighs their text."""
_LIKELY_RATIOS = 0.5, 2.5
_MOST_OVERHEAD = 100
"""More tokens than this for each step are hidden reasoning, which is no part of the steps."""


class Absence(NamedTuple):
    """Why a step is out of the context, and the number of the step at which it left."""

    since: int
    why: Literal["compaction"] | Removal


class CompactedSteps(NamedTuple):
    """A compaction, with the steps that it dropped and kept, as they stood at that time."""

    step: Step
    dropped: list[Step]
    kept: list[Step]


class _EntryEffect(NamedTuple):
    """What one entry of the log did to the context."""

    newest: int
    """The number of the newest step so far."""
    turns: dict[int, Turn]
    """The turns that it changed, by the number of their first step. One that left is empty."""
    rewrote: bool
    """Whether it did more than add or update a step: something left, or came back."""


class ContextHistory:
    """What was in the agent's own context after each entry of a log. It counts no tokens.

    A *position* is a number of entries: the context at position 3 is the one after the first three.
    """

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._transcript = Transcript()
        self.entries, self.state = entries, self._transcript.state
        self.compactions: list[CompactedSteps] = []
        self.starts: dict[int, int] = {}
        """The position just before each step."""
        self.openings: dict[int, PromptParts] = {0: PromptParts()}
        """By position, the system prompt and tools from there on, where no step holds them."""
        self.attached: defaultdict[int, PromptParts] = defaultdict(PromptParts)
        """By step, the parts of the fixed prompt that are sent beside it."""
        self.labels: dict[int, PromptParts] = {}
        """By step, the parts of the fixed prompt that it consists of."""
        self._effects: list[_EntryEffect] = []
        self._moves: defaultdict[int, dict[int, Absence | None]] = defaultdict(dict)
        """For each step, the positions at which it left, and those at which it entered, as None."""
        self._system_prompts: defaultdict[str, list[int]] = defaultdict(list)
        self._cut_away: set[int] = set()
        """The steps that a digest of `fit` stands in for."""
        for entry in entries:
            self._feed(entry)
        self.ends = dict(zip(self.starts, [*self.starts.values(), len(entries)][1:], strict=True))
        """The position after each step and the events that follow it, as `--at` has it."""

    def absence(self, number: int, at: int) -> Absence | None:
        """Why a step was out of the context after step `at`. None if it was in, or yet to come."""
        moves = reversed(self._moves.get(number, {}).items())
        return next((move for position, move in moves if self.newest(position) <= at), None)

    def stays(self, number: int) -> Iterator[range]:
        """The ranges of positions at which a step was in the context."""
        moves = self._moves[number]
        for start, end in pairwise([*moves, len(self.entries) + 1]):
            if moves[start] is None:
                yield range(start, end)

    def newest(self, position: int) -> int:
        """The number of the newest step at a position, or 0."""
        return self._effects[position - 1].newest if position else 0

    def changed(self, start: int, end: int) -> dict[int, Turn]:
        """The turns that changed between two positions, as in `_EntryEffect.turns`."""
        return {key: turn for each in self._effects[start:end] for key, turn in each.turns.items()}

    def only_grew(self, start: int, end: int) -> bool:
        """Whether no step left or came back between two positions."""
        return not any(each.rewrote for each in self._effects[start:end])

    def totals(
        self, positions: Iterable[int], weigh: Callable[[Turn], Counter[K]]
    ) -> Iterator[Counter[K]]:
        """For each of some rising positions, the sum of `weigh` over the turns in the context."""
        total, weights = Counter[K](), dict[int, Counter[K]]()
        for start, end in pairwise([0, *positions]):
            for key, turn in self.changed(start, end).items():
                if key in weights:
                    total.subtract(weights.pop(key))
                if turn:
                    weights[key] = weigh(turn)
                    total.update(weights[key])
            yield +total

    def _feed(self, entry: Entry) -> None:
        change, _ = self._transcript.feed(entry)
        step, position = change.step, len(self._effects) + 1
        newest = self.newest(position - 1)
        if step and change.is_new:
            newest = step.step_number
            self.starts[newest], self._moves[newest][position] = position - 1, None
            if step.kind == "system":
                self._system_prompts[step.text].append(newest)
        for number in change.left:
            self._moves[number][position] = Absence(newest, "compaction")
        for number in change.removed:
            self._moves[number][position] = Absence(newest, self.state.removed[number])
        for number in change.returned:
            self._moves[number][position] = None
        self._note_compaction(change)
        if isinstance(entry, Mark) and entry.targets and entry.text:
            self._note_parts(entry.name, entry.targets[0], entry.text, position)
        digest = self._note_cut(entry, change, newest)
        moved = (*change.left, *change.returned)
        touched = (*moved, step.step_number) if step else moved
        turns = dict(map(self._turn_of, touched)) | digest
        self._effects.append(_EntryEffect(newest, turns, bool(moved or digest)))

    def _note_parts(self, mark: str, number: int, text: str, position: int) -> None:
        if mark == "prompt":
            self.openings[position] = parse_parts(text)
        elif mark == "attach":
            self.attached[number] += parse_parts(text)
        elif mark == "label":
            self.labels[number] = parse_parts(text)

    def _note_cut(self, entry: Entry, change: Change, newest: int) -> dict[int, Turn]:
        """Note a cut of `fit` as a compaction, and return its digest as a turn, if that changed."""
        if isinstance(entry, Mark) and entry.name == "cut":
            steps, in_context = self.state.steps, sorted(self.state.in_context)
            digest = CompactionStep(
                entry.text or "", step_number=newest, timestamp=entry.timestamp, extra=BY_FIT
            )
            kept = [steps[number] for number in in_context if steps[number].kind != "system"]
            self.compactions.append(CompactedSteps(digest, [steps[n] for n in change.left], kept))
            self._cut_away.update(change.left)
            return {_DIGEST: (digest,) if digest.text else ()}
        had_digest = bool(self._cut_away)
        self._cut_away.difference_update(change.returned, change.removed)
        return {_DIGEST: ()} if had_digest and not self._cut_away else {}

    def _note_compaction(self, change: Change) -> None:
        steps, in_context = self.state.steps, self.state.in_context
        if change.step and change.step.kind == "compaction":
            dropped = [steps[number] for number in sorted(change.left)]
            self.compactions.append(CompactedSteps(change.step, dropped, []))
        elif self.compactions and change.returned and not (change.removed or self._cut_away):
            _, dropped, kept = self.compactions[-1]
            kept += (steps[number] for number in change.returned)
            dropped[:] = [step for step in dropped if step.step_number not in in_context]

    def _turn_of(self, number: int) -> tuple[int, Turn]:
        """The number of the first step of a step's turn, and what the context has of that turn."""
        step, in_context = self.state.steps[number], self.state.in_context
        if step.kind == "system":  # However often a prompt is repeated, it is sent once.
            copies = self._system_prompts[step.text]
            sent = next((each for each in copies if each in in_context), None)
            return copies[0], () if sent is None else (self.state.steps[sent],)
        if step.kind == "compaction":
            return number, (step,) if step.text and number in in_context else ()
        turn = self._transcript.turns[self._transcript.turn_of[number]]
        return turn[0].step_number, tuple(each for each in turn if each.step_number in in_context)


class AgentContext(NamedTuple):
    """The agent's own context at one position, in the parts that a policy's context has."""

    parts: tuple[Part, ...]
    tokens: int


class AsRun:
    """Steps through the agent's own contexts, as a `Replay` does through a policy's."""

    def __init__(self, history: ContextHistory, sizer: Sizer) -> None:
        self._history, self._sizer = history, sizer
        self._parts: dict[int, Part] = {}
        self._position = self._tokens = 0

    def context(self, position: int) -> AgentContext:
        """The context at a position. Positions must not go back."""
        start, self._position, parts = self._position, position, self._parts
        for key, turn in self._history.changed(start, position).items():
            self._tokens -= parts[key].tokens if key in parts else 0
            if turn:
                parts[key] = self._sizer.whole(turn)
                self._tokens += parts[key].tokens
            else:
                parts.pop(key, None)
        if not self._history.only_grew(start, position):
            first = {"system": 0, "compaction": 1}
            order = sorted(parts, key=lambda key: (first.get(parts[key].steps[0].kind, 2), key))
            self._parts = {key: parts[key] for key in order}
        return AgentContext(tuple(self._parts.values()), self._tokens)


@dataclass(frozen=True)
class PromptSize:
    """One request's prompt: its reported or estimated total, and what memcli counts in it."""

    step: int
    """The number of the last step before it."""
    request: Request
    counted: Counter[Category]
    """The tokens of its steps, by memcli's count."""
    steps: Counter[Category]
    """How many steps it holds."""
    grew: bool
    """Whether it is the prompt before it with steps added, and none taken away."""
    beside: PromptParts
    """The parts of the fixed prompt that the transcript has, but not as steps."""

    @property
    def tokens(self) -> int:
        return self.request.input_tokens or 0

    @property
    def model(self) -> str | None:
        return self.request.model


class CarriedResult(NamedTuple):
    """A call's result with its size, and how many requests had it in their prompt."""

    call: Outgoing
    size: int
    requests: int

    @property
    def tokens(self) -> int:
        return self.size * self.requests


class ContextSizes:
    """The size of the agent's own context at each request and after each step.

    If the trace reports the size of no prompt, the sizes are `estimated`: each reply is taken to
    follow a request, whose size is memcli's count.
    """

    def __init__(self, history: ContextHistory, sizer: Sizer) -> None:
        self._history, self._sizer = history, sizer
        self.compactions = [each.step.step_number for each in history.compactions]
        reported = {
            position: entry
            for position, entry in enumerate(history.entries)
            if isinstance(entry, Request) and prompt_size(entry)
        }
        self.estimated = not reported
        self._requests = reported or self._requests_before_replies()
        self.positions = list(self._requests)

    @cached_property
    def prompts(self) -> list[PromptSize]:
        return list(self._prompts(self._requests))

    @cached_property
    def totals(self) -> list[tuple[int, int]]:
        """Each prompt's `step` and `tokens`. It counts nothing if the trace reports them."""
        if self.estimated:
            return [(prompt.step, prompt.tokens) for prompt in self.prompts]
        newest = self._history.newest
        return [(newest(at), each.input_tokens or 0) for at, each in self._requests.items()]

    @cached_property
    def _scales(self) -> dict[str | None, Scale]:
        models = {prompt.model for prompt in self.prompts}
        return {model: fit_scale(self.growths(model)) for model in models}

    @property
    def peak(self) -> PromptSize | None:
        """The largest prompt."""
        return max(self.prompts, key=lambda prompt: prompt.tokens, default=None)

    @cached_property
    def after_each_step(self) -> list[Point]:
        """memcli's count of the context after each step."""
        ends = self._history.ends
        sizes = self._history.totals(ends.values(), lambda turn: tokens_by_kind(turn, self._sizer))
        return list(zip(ends, sizes, strict=True))

    @property
    def largest_count(self) -> int:
        """The most tokens that the context held after any step, by memcli's count."""
        return max((sizes.total() for _, sizes in self.after_each_step), default=0)

    def entries_with_estimates(self) -> list[Entry]:
        """The log with the estimated requests in place of its own."""
        requests = dict(zip(self.positions, self.prompts, strict=True))
        entries: list[Entry] = []
        for position, entry in enumerate(self._history.entries):
            if position in requests:
                entries.append(requests[position].request)
            if not isinstance(entry, Request):
                entries.append(entry)
        return entries

    def at(self, step: int) -> PromptSize | None:
        """The last prompt that ended at or before this step, or else the very first."""
        index = bisect_right(self.prompts, step, key=lambda prompt: prompt.step)
        return self.prompts[max(index - 1, 0)] if self.prompts else None

    def holding(self, step: int) -> PromptSize | None:
        """The first prompt that held this step. If a compaction or the end came first, as `at`."""
        index = bisect_left(self.prompts, step, key=lambda prompt: prompt.step)
        for prompt in self.prompts[index : index + 1]:
            if bisect_right(self.compactions, prompt.step) == bisect_right(self.compactions, step):
                return prompt
        return self.at(step)

    def scale(self, prompt: PromptSize) -> Scale:
        """How memcli's counts convert to those of this prompt's model."""
        return self._scales.get(prompt.model, Scale())

    def breakdown(self, prompt: PromptSize) -> Counter[Category]:
        """A prompt's tokens by category, shrunk to fit if the agent dropped text silently.

        The fixed prompt is given by kind. `fixed` has it by name.
        """
        sizes = Counter[Category]()
        for (kind, _), size in self.fixed(prompt).items():
            sizes[kind, ""] += size
        sizes += _within(self._scaled(prompt, fixed=False), prompt.tokens - sizes.total())
        sizes[UNSEEN] = prompt.tokens - sizes.total()
        return +sizes

    def fixed(self, prompt: PromptSize) -> Counter[Category]:
        """The tokens of the parts of the fixed prompt that the transcript has."""
        return _within(self._scaled(prompt, fixed=True), prompt.tokens, self._fixed_share)

    @cached_property
    def _fixed_share(self) -> float:
        """How far the first prompt must shrink to fit. The scale was fitted to other text."""
        first = self.prompts[0]
        scaled = self._scaled(first, fixed=True) | self._scaled(first, fixed=False)
        return min(first.tokens / (sum(scaled.values()) or 1), 1)

    def _scaled(self, prompt: PromptSize, *, fixed: bool) -> dict[Category, float]:
        scale, counts = self.scale(prompt), prompt.counted + prompt.beside
        return {
            each: scale(size, prompt.steps[each])
            for each, size in counts.items()
            if (each[0] in PART_KINDS) == fixed
        }

    def carried(self) -> list[CarriedResult]:
        """Every result that was in a request, the costliest in all first."""
        scale = self.scale(peak) if (peak := self.peak) else Scale()

        def requests_in(stay: range) -> int:
            first, last = (bisect_left(self.positions, end) for end in (stay.start, stay.stop))
            return last - first

        results = (
            CarriedResult(call, round(scale(self._sizer.count(call.result))), requests)
            for number, call in self._history.state.steps.items()
            if isinstance(call, Outgoing)
            and (requests := sum(map(requests_in, self._history.stays(number))))
        )
        return sorted(results, key=lambda each: -each.tokens)

    def growths(self, model: str | None) -> Iterator[PromptGrowth]:
        """How each of a model's prompts grew from the one before, where steps were only added."""
        for before, after in pairwise(self.prompts):
            if after.grew and before.model == after.model == model:
                yield PromptGrowth(
                    after.tokens - before.tokens,
                    after.counted.total() - before.counted.total(),
                    after.steps.total() - before.steps.total(),
                )

    def _requests_before_replies(self) -> dict[int, Request]:
        """By position, a request for each reply. Each has only its output tokens so far."""
        history, replies = self._history, list[list[Step]]()
        for step in filter(_is_reply, history.state.steps.values()):
            if not (replies and same_batch(replies[-1][-1], step)):
                replies.append([])
            replies[-1].append(step)
        return {
            history.starts[reply[0].step_number]: Request(
                output_tokens=sum(self._sizer.count(t) for step in reply for t in step.parts[:2]),
                timestamp=reply[0].timestamp,
            )
            for reply in replies
        }

    def _prompts(self, requests: dict[int, Request]) -> Iterator[PromptSize]:
        history, previous = self._history, None
        tokens = history.totals(requests, self._tokens_by_category)
        steps = history.totals(requests, lambda turn: Counter(map(_category_of, turn)))
        attached, openings = history.totals(requests, self._attached), list(history.openings)
        for (position, request), counted, held, beside in zip(
            requests.items(), tokens, steps, attached, strict=True
        ):
            beside += history.openings[openings[bisect_right(openings, position) - 1]]
            if self.estimated:
                request = replace(request, input_tokens=counted.total())
                beside.clear()
            grew = previous is not None and history.only_grew(previous, position)
            yield PromptSize(history.newest(position), request, counted, held, grew, beside)
            previous = position

    def _attached(self, turn: Turn) -> PromptParts:
        attached = self._history.attached
        found = (attached[step.step_number] for step in turn if step.step_number in attached)
        return sum(found, PromptParts())

    def _tokens_by_category(self, turn: Turn) -> Counter[Category]:
        if parts := +self._history.labels.get(turn[0].step_number, PromptParts()):
            tokens = self._sizer.tokens(turn)
            sizes = Counter({part: size * tokens // parts.total() for part, size in parts.items()})
            sizes[max(parts, key=parts.__getitem__)] += tokens - sizes.total()
            return sizes
        sizes = Counter[Category]()
        for step, kind, tokens in _pieces(turn, self._sizer):
            sizes[CONVERSATION if kind == "thought" else _category_of(step)] += tokens
        if not self.estimated:  # A reported total includes reasoning, which memcli's sizes do not.
            sizes[CONVERSATION] += sum(self._sizer.count(t) for s in turn for t in _reasoning(s))
        return sizes


def _within(sizes: dict[Category, float], room: int, most: float = 1) -> Counter[Category]:
    """Sizes in whole tokens, shrunk alike to fit the room, and to the share `most` or less."""
    share = min(room / (sum(sizes.values()) or 1), most)
    return Counter({category: int(size * share) for category, size in sizes.items()})


def kind_of_content(step: Step) -> str:
    """The key in `Sizes` for a step that is not a call."""
    return {"note": "message", "compaction": "summary"}.get(step.kind, step.kind)


def tokens_by_kind(turn: Turn, sizer: Sizer) -> Sizes:
    """The tokens that a turn takes in a context, by kind of content."""
    sizes = Sizes()
    for _, kind, tokens in _pieces(turn, sizer):
        sizes["call" if kind == "thought" else kind] += tokens
    return sizes


def _pieces(turn: Turn, sizer: Sizer) -> Iterator[tuple[Step, str, int]]:
    """Share out the sizer's count of a turn: to each step, its tokens of each kind of content."""
    first, rest = turn[0], sizer.tokens(turn)
    if not isinstance(first, Outgoing):
        yield first, kind_of_content(first), rest
        return
    calls = write.calls_in(turn)
    pieces = [(first, "thought", sizer.count(write.thoughts(calls)))]
    pieces += ((call, "result", MESSAGE_TOKENS + sizer.count(write.result(call))) for call in calls)
    for call in calls[1:]:
        asked = write.tool_name(call), to_json(write.arguments(call))
        pieces.append((call, "call", sum(map(sizer.count, asked))))
    yield from pieces
    yield first, "call", rest - sum(tokens for *_, tokens in pieces)


def _category_of(step: Step) -> Category:
    if isinstance(step, Outgoing):
        return "tool", tool_of(step)
    return (kind_of_content(step), "") if step.kind in ("system", "compaction") else CONVERSATION


def _reasoning(step: Step) -> list[str]:
    extra = step.extras
    texts = [extra.get("thought"), *(b.get("thinking") for b in objects(extra.get("reasoning")))]
    return [text for text in texts if isinstance(text, str)]


def _is_reply(step: Step) -> bool:
    return isinstance(step, Outgoing) or (isinstance(step, MessageStep) and not step.speaker)


class PromptGrowth(NamedTuple):
    """How much a prompt grew from the one before: in tokens by each count, and in steps."""

    reported: int
    counted: int
    steps: int


class Scale(NamedTuple):
    """Converts memcli's count of some steps to the provider's."""

    ratio: float = 1
    overhead: float = 0
    """The tokens that the provider adds to each step, such as a call's id."""

    def __call__(self, tokens: int, steps: int = 0) -> float:
        return self.ratio * tokens + self.overhead * steps


def fit_scale(growths: Iterable[PromptGrowth]) -> Scale:
    """Fit the ratio to the largest fifth of the growths, and the overhead to all of them."""
    usable = sorted((each for each in growths if min(each) > 0), key=lambda each: -each.counted)
    largest = [g for g in usable[: max(len(usable) // 5, 1)] if g.counted >= _SMALLEST_GROWTH]
    if not largest:
        return Scale()
    overhead = 0.0
    for _ in range(3):
        ratio = median((g.reported - overhead * g.steps) / g.counted for g in largest)
        ratio = min(max(ratio, _LIKELY_RATIOS[0]), _LIKELY_RATIOS[1])
        left = median((g.reported - ratio * g.counted) / g.steps for g in usable)
        overhead = min(max(left, 0), _MOST_OVERHEAD)
    return Scale(ratio, overhead)
