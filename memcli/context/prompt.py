"""A caller's messages with their step numbers, and the prompt that `fit` makes of them."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from memcli.context.compaction import Cut
from memcli.context.made_up import made_up
from memcli.context.parts import Part
from memcli.context.turns import Turn
from memcli.log.matching import hashes_of
from memcli.messages.content import PLACEHOLDERS, WEIGHT, media_of, named_placeholders
from memcli.messages.fields import Json
from memcli.messages.read import Message, MessageGroup, plain
from memcli.messages.rewrite import rewritten, weights, without_thinking
from memcli.steps import Outgoing, Step
from memcli.text import Count


class NumberedGroup:
    """Some of the caller's messages, with the step numbers under which they are stored.

    Their text comes from the messages alone, so nothing that the caller removed can come back.
    """

    def __init__(
        self,
        turn: MessageGroup | None,
        stored: Sequence[Step | None],
        count: Count,
        quoted_in: Step | None = None,
    ) -> None:
        """`turn` is None for a note. A step in `stored` is None if it was erased or hidden."""
        self.turn, self._stored, self._count = turn, stored, count
        self.quoted_in = quoted_in
        """For a model's note, the call that wrote it. The note is sent only if that call is cut."""
        self.role = turn.role if turn else "note"
        self.numbers = tuple(step.step_number for step in stored if step)
        self.request_hash = hashes_of(stored[0]).get("born") if stored[0] else ""
        self.notable = turn.notable if turn else ()
        self.key = f"{self.numbers}{turn and turn.content_key}"

    @cached_property
    def messages(self) -> list[Message]:
        if self.quoted_in:
            return []
        if self.turn and len(self.numbers) == len(self._stored):
            return list(self.turn.messages)
        return self.shown_as(self.steps) if self.numbers else []

    @cached_property
    def media(self) -> list[Json]:
        return [block for each in self.messages for block in each.media]

    @cached_property
    def least_size(self) -> int:
        """Its tokens without thinking."""
        return sum(each.size(self._count) for each in without_thinking(self.messages))

    @cached_property
    def steps(self) -> Turn:
        """The messages as the turn that a policy works on."""
        if self.turn is None:
            return tuple(filter(None, self._stored))
        steps = []
        heavy = weights(self.turn, self._count)
        for step, stored, weight in zip(self.turn.steps, self._stored, heavy, strict=True):
            if stored:
                own = {name: stored.__dict__[name] for name in ("step_number", "id", "timestamp")}
                if isinstance(step, Outgoing):
                    own["batch"] = f"b{self.numbers[0]}"
                extra = {WEIGHT: weight, PLACEHOLDERS: named_placeholders(media_of(step))}
                steps.append(step.unchecked_copy(**own, extra=extra if weight > 0 else None))
        return tuple(steps)

    def shown_as(self, steps: Turn) -> list[Message]:
        """Return the messages, rewritten to say what these shortened steps do."""
        if self.turn is None:
            return made_up(steps)
        by_number = {step.step_number: step for step in steps}
        heavy = {step.step_number for step in self.steps if step.extra}
        shown = [stored and by_number.get(stored.step_number) for stored in self._stored]
        light = [bool(step and step.step_number in heavy and not step.extra) for step in shown]
        return rewritten(self.turn, shown, light)


class MessageSpan(NamedTuple):
    """Messages that stay together, with the request that their thinking was written for."""

    place: int
    messages: list[Message]
    request_hash: str | None = ""
    numbers: tuple[int, ...] = ()
    """The steps whose text they may hold."""


class Sent(NamedTuple):
    """A message to send: the caller's from `source`, unless there is a `body` in its place."""

    source: int | None
    body: Json | None


class SentMessage(NamedTuple):
    """A message to send, as `Sent`, with what the record of requests needs to know of it."""

    source: int | None
    body: Json | None
    numbers: tuple[int, ...]
    key: Message | None
    """An object that stays the same for as long as the message does, if there is one."""


class Prompt:
    """The messages of one request, with only such thinking as the provider still takes.

    Claude binds each thinking block to all that was sent before it. So a block is kept only if
    that is what comes before it now, or if that is unknown and nothing before it has changed.
    """

    def __init__(
        self,
        spans: Iterable[MessageSpan],
        apart_hash: str,
        count: Count,
        parts: list[Part],
        unplanned: list[NumberedGroup],
        restored: int = 0,
    ) -> None:
        """`parts` are what the policy made, and `unplanned` the messages that are sent beside."""
        self.parts, self.unplanned = parts, unplanned
        self.cut: Cut | None = None
        """The cut whose parts those are, unless they are more than that."""
        self.lacking_media: set[int] = set()
        """The steps that lost an image or a file after they were planned."""
        self.restored = restored
        """The tokens of the provider's items that are sent although the policy left them out."""
        self.messages: list[Message] = []
        self._numbers: dict[Message, tuple[int, ...]] = {}
        so_far, last = hashlib.sha256(apart_hash.encode()), -1
        untouched = True
        for _, messages, request_hash, numbers in spans:
            if not (
                untouched
                if request_hash is None
                else request_hash and request_hash == so_far.hexdigest()[:16]
            ):
                messages = without_thinking(messages)
            for each in messages:
                so_far.update(each.hash)
                self._numbers[each] = numbers
                if untouched := untouched and each.intact and each.index in (last, last + 1):
                    last = each.index or 0
            self.messages += messages
        self.hash = so_far.hexdigest()[:16]
        self.size = sum(each.size(count) for each in self.messages)

    def sent(self) -> list[SentMessage]:
        messages = self.messages
        if all(each.intact for each in messages):  # A late result goes back to where it stood.
            messages = sorted(messages, key=lambda each: each.index or 0)
        return [
            one
            for _, run in groupby(messages, lambda m: m.index)
            for one in _sent(list(run), self._numbers)
        ]


def _sent(
    messages: list[Message], numbers: dict[Message, tuple[int, ...]]
) -> Iterator[SentMessage]:
    """Yield what to send for made-up messages, or for the halves of one of the caller's."""
    first = messages[0]
    quoted = numbers[first] if len(messages) == 1 else numbers[first] + numbers[messages[-1]]
    if first.index is None:
        yield from (SentMessage(None, plain(each.body), numbers[each], each) for each in messages)
    elif all(each.intact for each in messages) and len(messages) == 1 + first.halved:
        yield SentMessage(first.index, None, quoted, None if first.halved else first)
    elif len(messages) == 1:
        yield SentMessage(first.index, plain(first.body), quoted, None if first.intact else first)
    else:
        content = [block for each in messages for block in each.body["content"]]
        yield SentMessage(first.index, plain(first.body | {"content": content}), quoted, None)
