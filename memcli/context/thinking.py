"""Which of the model's reasoning a context can send back."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence

from memcli.context.parts import Part
from memcli.log.events import Entry, Mark
from memcli.log.fold import Change
from memcli.messages.content import Json, first, text_of
from memcli.messages.read import MESSAGE, Count
from memcli.messages.write import reasoning
from memcli.steps import Exchange, Step
from memcli.values import as_text

_CIPHER_CHARACTERS = 4
"""How many characters of encrypted reasoning are taken for a token."""


class Prefixes:
    """Follows a log, to know whose thinking was signed under messages that have since changed."""

    def __init__(self) -> None:
        self.outdated: frozenset[int] = frozenset()
        self._thinkers: list[int] = []
        self._last = 0
        self._has_hole = False

    def notice(self, entry: Entry, change: Change) -> None:
        step = change.step
        if step and change.is_new:
            self._add(step)
        elif isinstance(step, Exchange) and (
            step.id or step.result
        ):  # A task's state is not shown.
            self._changed(step.step_number)
        elif change.removed:
            self._has_hole &= change.mark != "reset"
            self._changed(min(change.removed))
        elif isinstance(entry, Mark) and change.mark in ("compress", "expand", "release", "move"):
            self._changed(min(entry.targets, default=self._last))

    def _add(self, step: Step) -> None:
        # A missing number is an erased step, and the log does not say when that happened.
        self._has_hole |= step.step_number > self._last + 1
        self._last = step.step_number
        if step.kind == "system":  # Passed apart, it stands before every message.
            self._changed(0)
        elif reasoning([step], "anthropic"):
            self._thinkers.append(self._last)
            if self._has_hole:
                self._changed(self._last - 1)

    def _changed(self, number: int) -> None:
        start = bisect_right(self._thinkers, number)
        if self._thinkers[start:]:
            self.outdated = self.outdated.union(self._thinkers[start:])
            del self._thinkers[start:]


def left_out(
    parts: Sequence[Part], style: str, outdated: frozenset[int], room: int, count: Count
) -> set[int]:
    """The numbers of the steps that are sent without their reasoning, for the rest to fit `room`.

    Anthropic binds thinking to all that is before it, so there it ends at the first change or
    omission. OpenAI's items stand alone, and the newest are the most use.
    """
    is_bound, has_ended, numbers = style == "anthropic", False, set()
    for part in parts if is_bound else reversed(parts):
        has_ended |= is_bound and part.form != "whole"
        for step in part.steps if not part.text else ():
            if blocks := reasoning([step], style):
                room -= sum(_size(block, count) for block in blocks)
                has_ended |= room < 0 or (is_bound and step.step_number in outdated)
                if has_ended:
                    numbers.add(step.step_number)
    return numbers


def _size(block: Json, count: Count) -> int:
    said = sum(count(text_of(block.get(key))) for key in ("thinking", "summary", "content"))
    hidden = len(as_text(first(block, "data", "encrypted_content"))) // _CIPHER_CHARACTERS
    return MESSAGE + said + hidden
