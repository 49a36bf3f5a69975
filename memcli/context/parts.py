"""The pieces that a context is made of."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Literal, NamedTuple

from memcli.messages.write import DIGEST_TOOL
from memcli.steps import ActionStep, Step
from memcli.text.units import plural

Form = Literal["whole", "excerpt", "compressed", "gap"]


COMPRESSED = "[COMPRESSED]"


class Summary(NamedTuple):
    """What stands in for some steps: a heading under their ids, and any lines kept of them."""

    ids: tuple[str, ...]
    heading: str
    lines: tuple[str, ...] = ()

    def text(self, *, marked: bool) -> str:
        mark = f" {COMPRESSED}" if marked else ""
        return "\n".join([f"[{', '.join(self.ids)}] {self.heading}{mark}", *self.lines])


def label(step: Step) -> str:
    """What each shortened text of a step starts with."""
    return f"[{step.handle}] "


def gap_marker(omitted: int) -> str:
    return f"[… {plural(omitted, 'step')} omitted]"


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
    summaries: tuple[Summary, ...] = ()
    """What a compressed part's text is made of."""
    omitted: int = 0
    """How many steps a gap stands for."""

    def because(self, why: str) -> Part:
        copy = object.__new__(Part)  # `replace` costs several times as much, for every part.
        copy.__dict__.update(self.__dict__, why=why)
        return copy

    def lacking(self, numbers: set[int]) -> Part:
        """The part as an excerpt, if it shows any of these steps, whose media were left out."""
        short = numbers.intersection(step.step_number for step in self.steps)
        if self.text or not short:
            return self
        why = f"{self.why}; its images and files do not fit"
        return replace(self, form="excerpt", shortened=self.shortened | short, why=why)


def pieces(parts: Sequence[Part]) -> Iterator[Part | str]:
    """Each part that has messages of its own, a marker as its text, and each digest as a call.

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
