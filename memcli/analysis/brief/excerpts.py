"""Excerpts: what a brief could give of a step, and how the chosen ones are written."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property

from memcli.analysis.summary import AgentSummary
from memcli.calls.describe import describe
from memcli.steps import Outgoing, Step
from memcli.text.colours import uncoloured
from memcli.text.masking import masked, redact
from memcli.text.quoting import CONTROL, harmless, indented
from memcli.text.sentences import telling_words
from memcli.text.shorten import GAP

_SENTENCE_END = re.compile(
    r"(?<=[^\d\s][.!?])(?<!e\.g\.)(?<!i\.e\.)(?<!\bvs\.)(?<!^\w\.)\s+(?=\S)"
    r"|(?<=[\u3002\uff01\uff1f])(?=.)"
)
_LONGEST_PIECE = 500
_LONGEST_TEXT = 30_000


class Section(Enum):
    """The parts of a brief, in order, each with its heading."""

    GOAL = "The goal, as the user first put it"
    USER = "What the user said. Requests may be long done, and later words override earlier ones"
    PINS = "Pinned"
    STATE = "Working state, as last seen"
    SUMMARY = "Lines from your summary at the last compaction, which later work may overturn"
    SAID = "Lines from your replies: findings, options and reasons, which later work may overturn"
    REPORTS = "Lines from other agents' reports, as they stood then"
    PLAN = "Your plan, as last written"
    LAST = "Where you left off"


@dataclass(eq=False)
class Piece:
    """A sentence or a line: the least that a brief keeps or drops."""

    text: str
    weight: float = 1.0
    """How much it is likely to matter, if it is new to the agent."""
    line: int | None = None
    """Sentences of one line have the same number, and are joined again."""
    needs: tuple[int, ...] = ()
    """The indexes of those without which it could be misread: headings, and other options."""

    @cached_property
    def words(self) -> set[str]:
        return telling_words(self.text)

    def is_in(self, summary: AgentSummary) -> bool:
        """Whether a summary says this. A word or two must be there as they are."""
        return (summary.says if len(self.words) > 2 else summary.quotes)(self.text)


@dataclass(eq=False)
class Excerpt:
    """The pieces of one step that belong in one section. All of its text is masked."""

    section: Section
    step: Step
    label: str
    """What stands between its id and its pieces, and says whose they are."""
    pieces: list[Piece] = field(default_factory=list)
    is_quoted: bool = True
    """False only for the words of the user, or of the agent itself."""
    part: int = 0
    """Its place among the excerpts of its step."""

    @property
    def order(self) -> tuple[int, int]:
        return self.step.step_number, self.part

    def written(self, chosen: Collection[int]) -> str:
        """Return its entry in a brief, with the pieces at these indexes.

        A gap is marked inside a line, and anywhere in a text that might be taken for whole.
        """
        lines: list[str] = []
        last, is_whole = -1, self.section in (Section.GOAL, Section.USER, Section.PINS)
        for at in sorted(chosen):
            piece, gap = self.pieces[at], f"{GAP} " * (at > last + 1)
            if lines and piece.line is not None and piece.line == self.pieces[last].line:
                lines[-1] += f" {gap}{piece.text}"
            else:
                lines.append(gap * is_whole + piece.text)
            last = at
        if lines and is_whole and last < len(self.pieces) - 1:
            lines[-1] += f" {GAP}"
        text = "\n".join(lines)
        body = [quoted(text)] if self.is_quoted else indented(text)
        entry = "\n".join(filter(None, [f"[{self.step.handle}] {self.label}", *body]))
        return harmless(entry)


Chosen = Mapping[Excerpt, Collection[int]]
"""Excerpts, each with the indexes of the pieces to give."""


def written(chosen: Chosen) -> Iterator[str]:
    """Yield the headings and entries of a brief. In each section, the oldest comes first."""
    for section in Section:
        if excerpts := [each for each in chosen if each.section is section]:
            yield heading(section)
            excerpts.sort(key=lambda each: each.order)
            yield from (each.written(chosen[each]) for each in excerpts)


def heading(section: Section) -> str:
    return f"\n## {section.value}"


def size(text: str) -> int:
    """Return the UTF-8 bytes of a text and of the line break after it."""
    return len(text.encode(errors="replace")) + 1


def cleaned(text: str) -> str:
    """Mask a whole text. A secret that has been cut would no longer be recognised."""
    return redact(CONTROL.sub("", "\n".join(uncoloured(text).splitlines())))


def quoted(text: str) -> str:
    return "\n".join(f"\t> {line.strip()}" for line in text.splitlines() if line.strip())


def quoted_call(step: Outgoing, width: int = 100) -> str:
    return quoted(describe(masked(step.with_result(""), cleaned), width))


def lines_of(text: str) -> list[str]:
    """Return the masked lines of a text, or of its two ends if it is very long."""
    text, half = cleaned(text), _LONGEST_TEXT // 2
    return (f"{text[:half]}{GAP}\n{GAP}{text[-half:]}" if text[2 * half :] else text).split("\n")


def sentences(line: str) -> Iterator[str]:
    for each in filter(None, _SENTENCE_END.split(line.strip())):
        yield from textwrap.wrap(each, _LONGEST_PIECE) if each[_LONGEST_PIECE:] else [each]


def pieces_of(text: str) -> list[Piece]:
    """Return all of a text, sentence by sentence. What is between code fences needs them."""
    lines = enumerate(lines_of(text))
    pieces = [Piece(each, line=number) for number, line in lines for each in sentences(line)]
    fences = [at for at, each in enumerate(pieces) if each.text.count("```") == 1]
    for start, end in zip(fences[::2], fences[1::2], strict=False):
        for each in pieces[start : end + 1]:
            each.needs = (start, end)
    return pieces
