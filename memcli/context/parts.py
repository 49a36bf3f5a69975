"""The parts that a context is made of, and making them to a size."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import groupby
from typing import Any, Literal, NamedTuple

from memcli.calls.describe import describe, summarize
from memcli.context.turns import Turn
from memcli.messages import write
from memcli.messages.content import WEIGHT, is_media, media_of, placeholder, without_media
from memcli.messages.read import MESSAGE_TOKENS, size_of
from memcli.messages.write import DIGEST_TOOL
from memcli.steps import ActionStep, DelegationStep, Outgoing, Step, TaskStep
from memcli.text import Count
from memcli.text.quoting import lookalikes
from memcli.text.shorten import excerpt
from memcli.text.units import plural
from memcli.values import to_json

Form = Literal["whole", "excerpt", "compressed", "gap"]
COMPRESSED = "[COMPRESSED]"
_PLAIN_LABELS = 5
"""What the plain style adds to a call: `Observation:`, and the breaks between its texts."""
_LINE_BREAK = 2
_QUOTE = 2
_SHORTEST_CUT = 12
_REMARK = 40


class StepSummary(NamedTuple):
    """What stands in for some steps: a heading under their ids, and any lines kept of them."""

    ids: tuple[str, ...]
    heading: str
    lines: tuple[str, ...] = ()

    def text(self, *, marked: bool) -> str:
        mark = f" {COMPRESSED}" if marked else ""
        return "\n".join([f"[{', '.join(self.ids)}] {self.heading}{mark}", *self.lines])


@dataclass(frozen=True)
class Part:
    """A turn as messages of its own (whole, or an excerpt), or a text that stands in for steps."""

    form: Form
    steps: tuple[Step, ...]
    """Its steps as they are shown, or the stored steps that its text stands in for."""
    tokens: int
    cost: int
    """The most tokens that it takes in any style of messages."""
    text: str = ""
    why: str = field(default="", compare=False)
    shortened: frozenset[int] = frozenset()
    """The numbers of those steps of an excerpt that are not whole."""
    summaries: tuple[StepSummary, ...] = ()
    """What a compressed part's text is made of."""
    omitted: int = 0
    """How many steps a gap stands for."""

    def because(self, why: str) -> Part:
        copy = object.__new__(Part)  # `replace` costs several times as much, for every part.
        copy.__dict__.update(self.__dict__, why=why)
        return copy

    def lacking(self, numbers: set[int]) -> Part:
        """Return the part marked as an excerpt, if it shows any of these steps without media."""
        short = numbers.intersection(step.step_number for step in self.steps)
        if self.text or not short:
            return self
        why = f"{self.why}; its images and files do not fit"
        return replace(self, form="excerpt", shortened=self.shortened | short, why=why)


def label(step: Step) -> str:
    """Return the label that each shortened text of a step starts with."""
    return f"[{step.handle}] "


def gap_marker(omitted: int) -> str:
    return f"[… {plural(omitted, 'step')} omitted]"


def pieces(parts: Sequence[Part]) -> Iterator[Part | str]:
    """Yield the parts as they are sent: a marker as its text, and each digest as a call.

    A digest is a run of texts. They quote tools, so they must not stand as the user's words.
    """
    for is_text, run in groupby(parts, key=lambda part: bool(part.text)):
        if is_text:
            yield _as_one(list(run))
        else:
            yield from run


def _as_one(texts: list[Part]) -> Part | str:
    first = next((part.steps[0] for part in texts if part.steps), None)
    if first is None:
        return "\n".join(part.text for part in texts)
    lines = "".join([f"{part.text}\n" for part in texts])
    call = ActionStep(DIGEST_TOOL, observation=lines, step_number=-first.step_number)
    return Part("compressed", (call,), sum(part.tokens for part in texts), 0)


class Sizer:
    """Makes parts of turns, whole or shortened, and remembers what it has counted."""

    def __init__(self, count: Count) -> None:
        self.count: Count = lru_cache(maxsize=50_000)(count)
        self._line = lru_cache(maxsize=50_000)(lambda line: count(f"{line}\n"))
        self._excerpt = lru_cache(maxsize=512)(lambda text, limit: excerpt(text, limit, self.count))
        self.wrapping = 2 * MESSAGE_TOKENS + self.count(write.DIGEST_TOOL) + self.count("{}")
        """The tokens of the call that carries a digest."""
        self.longest_gap = self.gap(10**6).cost
        self._descriptions: dict[tuple[int, int], str] = {}
        self._wholes: dict[int, Part] = {}

    def tokens(self, turn: Turn) -> int:
        """The tokens of a whole turn as messages."""
        if not (calls := write.calls_in(turn)):
            return sum(MESSAGE_TOKENS + self.count(text) for _, text in write.spoken(turn[0]))
        results = sum(MESSAGE_TOKENS + self.count(write.result(call)) for call in calls)
        return MESSAGE_TOKENS + self._asked(calls) + results

    def whole(self, turn: Turn) -> Part:
        known = self._wholes.get(turn[0].step_number)
        if known is None or known.steps is not turn:
            known = self._wholes[turn[0].step_number] = Part("whole", turn, *self._size(turn))
        return known

    def changed(self, turn: Turn, shown: Turn) -> Part:
        """Return a part for a turn, some of whose steps have been replaced by shorter ones."""
        short = frozenset(a.step_number for a, b in zip(turn, shown, strict=True) if a is not b)
        if not short:
            return self.whole(turn)
        return Part("excerpt", shown, *self._size(shown), shortened=short)

    def within(self, part: Part, limit: int, spare: frozenset[int] = frozenset()) -> Part | None:
        """Return the part with its longest texts cut to cost at most `limit`, or else None.

        The texts of steps whose numbers are in `spare` are left as they are. Images and files are
        left out if they would take more than half, those of spared steps last.
        """
        if part.cost <= limit or part.text:
            return part if part.cost <= limit else None
        if not self.media(part.steps):
            return self._with_cuts(part, limit, spare)
        cuts = (self._with_cuts(each, limit, spare) for each in self._lighter(part, limit, spare))
        return next(filter(None, cuts), None)

    def media(self, steps: Sequence[Step]) -> int:
        """Return what the steps' images and files cost."""
        weights: int = sum(step.extra.get(WEIGHT, 0) for step in steps if step.extra)
        return weights + sum(self._block(block) for step in steps for block in media_of(step))

    def _block(self, block: dict[str, Any]) -> int:
        """Return the tokens of an image or a file, or of its placeholder if that has more."""
        size = size_of(block, self.count) if is_media(block) else 0
        return max(size, self.count(placeholder(block)) + _LINE_BREAK)

    def _lighter(self, part: Part, limit: int, spare: frozenset[int]) -> Iterator[Part]:
        """Yield the part with less and less media, and at last without their placeholders."""
        if self.media([s for s in part.steps if s.step_number not in spare]) <= limit // 2:
            yield part
        for kept, marked in ((spare, True), ((), True), ((), False)):
            shown = tuple(
                step if step.step_number in kept else without_media(step, marked=marked)
                for step in part.steps
            )
            if (light := self.changed(part.steps, shown)).shortened:
                yield replace(light, why=part.why, shortened=light.shortened | part.shortened)

    def _with_cuts(self, part: Part, limit: int, spare: frozenset[int]) -> Part | None:
        if part.cost <= limit:
            return part
        cuttable = [step for step in part.steps if step.step_number not in spare]
        sizes = sorted(self.count(text) for step in cuttable for text in _texts(step))
        room = limit - (part.cost - sum(sizes))
        for _ in range(6):
            cap = _level(sizes, max(room, 0))
            shown = tuple(s if s.step_number in spare else self._cut(s, cap) for s in part.steps)
            cut = self.changed(part.steps, shown)
            if cut.cost <= limit:
                why, short = part.why, cut.shortened | part.shortened
                return Part(cut.form, shown, cut.tokens, cut.cost, why=why, shortened=short)
            if cap <= _SHORTEST_CUT:
                break
            room = min(room - (cut.cost - limit), room * 9 // 10)
        return None

    def text(
        self, steps: Sequence[Step], *summaries: StepSummary, marked: bool = False, why: str = ""
    ) -> Part:
        """Return a text that stands in for steps. Its cost includes a digest's call."""
        text = "\n".join(summary.text(marked=marked) for summary in summaries)
        size = self.lines(text.split("\n"))
        cost = size + self.wrapping + _PLAIN_LABELS
        return Part("compressed", tuple(steps), size, cost, text, why, summaries=summaries)

    def lines(self, lines: Iterable[str]) -> int:
        """Return the tokens of a digest's lines. No token spans two, so each is counted once."""
        return sum(map(self._line, lines))

    def gap(self, omitted: int) -> Part:
        size = self.count(text := gap_marker(omitted))
        return Part("gap", (), size, size + MESSAGE_TOKENS + 1, text, omitted=omitted)

    def described(self, call: Outgoing, width: int) -> str:
        """Return a call's description, which no update changes."""
        if (call.step_number, width) not in self._descriptions:
            self._descriptions[call.step_number, width] = describe(call, width)
        return self._descriptions[call.step_number, width]

    def summary(self, step: Step, summaries: Mapping[int, str]) -> str:
        if isinstance(step, Outgoing):
            return summarize(step, summaries.get(step.step_number))
        speaker = "task" if step.kind == "task" else step.who or step.kind
        return f"{speaker}: {' '.join(self._excerpt(step.text, _REMARK).split())}"

    def brief(self, steps: Sequence[Step], summaries: Mapping[int, str]) -> Part:
        """Return steps as one compressed entry."""
        said = "; ".join(self.summary(step, summaries) for step in steps)
        return self.text(
            steps, StepSummary(tuple(step.handle for step in steps), said), marked=True
        )

    def cost(self, parts: Sequence[Part]) -> int:
        """Return the most tokens that the parts take in any style, if the user speaks first."""
        runs = sum(is_text for is_text, _ in groupby(parts, key=lambda part: bool(part.text)))
        more = sum(part.cost - part.tokens for part in parts if not part.text)
        return self.total(parts) + more + runs * _PLAIN_LABELS

    def total(self, parts: Sequence[Part]) -> int:
        total = 0
        for is_text, run in groupby(parts, key=lambda part: bool(part.text)):
            members = list(run)
            total += sum([part.tokens for part in members])
            if is_text:
                total += self.wrapping if any(part.steps for part in members) else MESSAGE_TOKENS
        return total

    def _size(self, turn: Turn) -> tuple[int, int]:
        tokens, calls = self.tokens(turn), write.calls_in(turn)
        plain = sum(_PLAIN_LABELS + _QUOTE * lookalikes(call.result) for call in calls)
        if raw := write.raw_responses(calls):
            plain += max(self.count(raw) - self._asked(calls), 0)
        return tokens, tokens + plain + self.media(turn)

    def _asked(self, calls: Sequence[Outgoing]) -> int:
        return self.count(write.thoughts(calls)) + sum(
            self.count(write.tool_name(call)) + self.count(to_json(write.arguments(call)))
            for call in calls
        )

    def _cut(self, step: Step, cap: int) -> Step:
        """Return the step with no text much longer than `cap`. Each cut text starts with its id."""
        start = label(step)

        def cut(text: Any) -> Any:
            if not isinstance(text, str) or self.count(text) <= cap:
                return text
            return start + (self._excerpt(text, max(cap - self.count(start), 0)) or "…")

        if all(self.count(text) <= cap for text in _texts(step)):
            return step
        changes = {name: cut(step.__dict__[name]) for name in _cuttable(step)}
        if isinstance(step, ActionStep):
            args = {
                k: v if self.count(_flat(v)) <= cap else cut(_flat(v))
                for k, v in step.tool_args.items()
            }
            if len(args) > max(cap // 4, 8) and self.count(step.text) > cap:
                args = {"input": cut(step.text)}
            changes["tool_args"] = args
        return step.unchecked_copy(**changes)


def _cuttable(step: Step) -> tuple[str, ...]:
    if isinstance(step, ActionStep):
        return "thought", "observation", "error", "raw_llm_response"
    if isinstance(step, DelegationStep):
        return "thought", "request", "response", "error"
    return ("task", "response", "error") if isinstance(step, TaskStep) else step.text_fields[:1]


def _flat(value: object) -> str:
    return value if isinstance(value, str) else to_json(value)


def _texts(step: Step) -> list[str]:
    texts = [step.__dict__[name] for name in _cuttable(step) if step.__dict__[name]]
    if isinstance(step, ActionStep):
        texts += [step.text] if len(step.tool_args) > 8 else map(_flat, step.tool_args.values())
    return texts


def _level(sizes: Sequence[int], room: int) -> int:
    """Return the largest cap under which these rising sizes add up to at most `room`."""
    for index, size in enumerate(sizes):
        share = room // (len(sizes) - index)
        if size > share:
            return max(share, _SHORTEST_CUT)
        room -= size
    return max([*sizes, _SHORTEST_CUT])
