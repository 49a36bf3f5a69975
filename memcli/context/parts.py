"""The pieces that a context is made of."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal

from memcli.steps import Step

Form = Literal["whole", "excerpt", "compressed", "gap"]


@dataclass(frozen=True)
class Part:
    """A turn as messages of its own (whole, or an excerpt), or a text that stands in for steps."""

    form: Form
    steps: tuple[Step, ...]
    """As they are shown; for a text, as they are stored."""
    tokens: int
    cost: int
    """The most tokens that it takes in any style of messages."""
    text: str = ""
    why: str = field(default="", compare=False)
    shortened: frozenset[int] = frozenset()
    """The numbers of those steps of an excerpt that are not whole."""

    def because(self, why: str) -> Part:
        return Part(self.form, self.steps, self.tokens, self.cost, self.text, why, self.shortened)


def pieces(parts: Sequence[Part]) -> Iterator[Part | str]:
    """Each part that has messages of its own; and each run of the others, as one text."""
    for is_text, run in groupby(parts, key=lambda part: bool(part.text)):
        if is_text:
            yield "\n".join(part.text for part in run)
        else:
            yield from run
