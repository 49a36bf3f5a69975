"""The pieces that a context is made of."""

from __future__ import annotations

from dataclasses import dataclass, field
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
