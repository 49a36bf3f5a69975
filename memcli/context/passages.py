"""A caller's turns under the numbers that the log gave them, ready to be planned and sent."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from memcli.context.parts import Part, gap_marker
from memcli.context.transcript import Turn as Steps
from memcli.log.matching import prints_of
from memcli.messages.content import WEIGHT, Json
from memcli.messages.read import MESSAGE, Count, Message, Turn, plain
from memcli.messages.rewrite import rewritten, weights, without_thinking
from memcli.messages.write import STYLES, UNSIGNED, calls_in, sendable, to_openai, to_plain
from memcli.steps import Outgoing, Step, is_models_note


class Passage:
    """Words come from the caller's messages alone. The log only lends its numbers."""

    def __init__(
        self,
        turn: Turn | None,
        stored: Sequence[Step | None],
        count: Count,
        quoted_in: Step | None = None,
    ) -> None:
        """Without a turn it is a note. A step that is None has been erased or hidden."""
        self.turn, self._stored, self._count = turn, stored, count
        self.quoted_in = quoted_in
        """For a model's note, the call that has its text. While that is sent whole, it is not."""
        self.role = turn.role if turn else "note"
        self.numbers = tuple(step.step_number for step in stored if step)
        self.born = prints_of(stored[0]).get("born") if stored[0] else ""
        self.key = f"{self.numbers}{turn and turn.wording}"

    @cached_property
    def messages(self) -> list[Message]:
        if self.quoted_in:
            return []
        if self.turn and len(self.numbers) == len(self._stored):
            return list(self.turn.messages)
        return self.shown_as(self.steps) if self.numbers else []

    @cached_property
    def least_size(self) -> int:
        return sum(each.size(self._count) for each in without_thinking(self.messages))

    @cached_property
    def steps(self) -> Steps:
        if self.turn is None:
            return tuple(filter(None, self._stored))
        steps = []
        heavy = weights(self.turn, self._count)
        for step, stored, weight in zip(self.turn.steps, self._stored, heavy, strict=True):
            if stored:
                own = {name: stored.__dict__[name] for name in ("step_number", "id", "timestamp")}
                if isinstance(step, Outgoing):
                    own["batch"] = f"b{self.numbers[0]}"
                steps.append(step._with(**own, extra={WEIGHT: weight} if weight > 0 else None))
        return tuple(steps)

    def shown_as(self, steps: Steps) -> list[Message]:
        if self.turn is None:
            return made_up(steps, "openai")
        by_number = {step.step_number: step for step in steps}
        heavy = {step.step_number for step in self.steps if step.extra}
        shown = [stored and by_number.get(stored.step_number) for stored in self._stored]
        light = [bool(step and step.step_number in heavy and not step.extra) for step in shown]
        return rewritten(self.turn, shown, light)


class Run(NamedTuple):
    """Messages that stay together, with the request that their thinking was written for."""

    place: int
    messages: list[Message]
    born: str | None = ""


class Sent(NamedTuple):
    """A message to send: the caller's from `source`, unless there is a `body` in its place."""

    source: int | None
    body: Json | None


class Prompt:
    """The messages of one request, with only such thinking as the provider still takes.

    Claude binds each thinking block to all that was sent before it. So a block is kept only if
    that is what comes before it now, or if that is unknown and nothing before it has changed.
    """

    def __init__(self, runs: Iterable[Run], sent_apart: str, count: Count) -> None:
        self.messages: list[Message] = []
        chain, last = hashlib.sha256(sent_apart.encode()), -1
        untouched = True
        for _, messages, born in runs:
            if not (untouched if born is None else born and born == chain.hexdigest()[:16]):
                messages = without_thinking(messages)
            for each in messages:
                chain.update(each.digest)
                if untouched := untouched and each.intact and each.index in (last, last + 1):
                    last = each.index or 0
            self.messages += messages
        self.fingerprint = chain.hexdigest()[:16]
        self.size = sum(each.size(count) for each in self.messages)

    def sent(self) -> list[Sent]:
        messages = self.messages
        if all(each.intact for each in messages):  # A late result goes back to where it stood.
            messages = sorted(messages, key=lambda each: each.index or 0)
        return [one for _, run in groupby(messages, lambda m: m.index) for one in _sent(list(run))]


def made_up(shown: Steps | str, dialect: str = "openai") -> list[Message]:
    """A note or a marker. A text alone has the same form in every style."""
    if not isinstance(shown, str) and is_models_note(shown[0]):
        return list(map(Message, _call_and_result(calls_in(shown)[0], dialect)))
    bodies = to_plain([shown], {})
    return [
        Message({"role": each["role"], "content": sendable(each["content"])}) for each in bodies
    ]


def digest(piece: Part, dialect: str) -> list[Message]:
    """The call that memcli makes up, and its result, which has been counted already."""
    asked, answer = _call_and_result(piece.steps[0], dialect)
    return [Message(asked), Message(answer, _size=MESSAGE + piece.tokens)]


def _call_and_result(call: Step, dialect: str) -> list[Json]:
    if dialect == "gemini":
        call = call._with(extra={"extra_content": UNSIGNED})
    return list(map(sendable, STYLES.get(dialect, to_openai)([(call,)], {})))[-2:]


def marker(passages: Sequence[Passage]) -> list[Message]:
    """What stands for turns that must not be sent."""
    return made_up(gap_marker(sum(len(each.turn.steps) for each in passages if each.turn)))


def _sent(messages: list[Message]) -> Iterator[Sent]:
    first = messages[0]
    if first.index is None:
        yield from (Sent(None, plain(each.body)) for each in messages)
    elif all(each.intact for each in messages) and len(messages) == 1 + first.halved:
        yield Sent(first.index, None)
    elif len(messages) == 1:
        yield Sent(first.index, plain(first.body))
    else:
        content = [block for each in messages for block in each.body["content"]]
        yield Sent(first.index, plain(first.body | {"content": content}))
