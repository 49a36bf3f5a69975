"""What a digest could keep of one step."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from memcli.calls import describe
from memcli.calls.describe import headline
from memcli.calls.effects import Effects
from memcli.calls.results import still_running
from memcli.context.adaptive import text
from memcli.context.adaptive.text import Line
from memcli.steps import Outgoing, Step
from memcli.text.quoting import indented

Section = Literal["thought", "asked", "written", "shown", "answer"]
"""Where in a step's entry a snippet stands."""


@dataclass(slots=True, eq=False)
class Snippet:
    """A sentence, or a few lines: the least that is kept or dropped."""

    notes: Notes
    section: Section
    order: int
    """Neighbours in the step's text differ by 1."""
    lines: list[Line]
    story: float = 0.0
    """Its worth for knowing what happened."""
    need: float = 1.0
    """How much likelier than other lines it is to be quoted."""
    is_code: bool = False
    starts_line: bool = True
    path: str | None = None
    keys: frozenset[str] = frozenset()
    """What tells that the same has been said elsewhere."""
    _names: list[str] | None = None
    _indented: list[str] | None = None

    def indented(self) -> list[str]:
        if self._indented is None:
            self._indented = indented("\n".join(line.text for line in self.lines))
        return self._indented

    def names(self) -> list[str]:
        if self._names is None:
            self._names = text.names("\n".join(line.text for line in self.lines))
        return self._names


@dataclass(eq=False)
class Notes:
    step: Step
    snippets: list[Snippet] = field(default_factory=list)
    told: list[Snippet] = field(default_factory=list)
    quotable: list[Snippet] = field(default_factory=list)
    """Those with a worth for the story, and those that the next calls may quote."""
    did: Effects = field(default_factory=Effects)
    said: list[str] = field(default_factory=list)
    asked: list[str] = field(default_factory=list)
    shown: list[str] = field(default_factory=list)
    """The names in its words, in its arguments and in its result."""
    purpose: describe.Purpose | None = None
    has_failed: bool = False
    values: dict[str, tuple[str, int, list[str]]] = field(default_factory=dict)
    """Names as they have been kept: with their path, its tokens, and the names in it."""

    @cached_property
    def whole_text(self) -> str:
        step = self.step
        if not isinstance(step, Outgoing):
            return step.text
        return "\n".join((text.shown(step), text.asked(step), step.thought or ""))

    @cached_property
    def by_order(self) -> dict[int, Snippet]:
        return {snippet.order: snippet for snippet in self.snippets}

    @cached_property
    def aim(self) -> str:
        """The same for a call that tries the same again."""
        edited = [edit.path for edit in self.did.edits]
        return edited[0] if edited else headline(self.step)[: text.HEADING]

    @cached_property
    def keys(self) -> frozenset[str]:
        return frozenset().union(*(snippet.keys for snippet in self.snippets))

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset((*self.said, *self.asked, *self.shown))

    @cached_property
    def quoted(self) -> frozenset[str]:
        """The lines that its edits had to get right."""
        old = (line for edit in self.did.edits for line in edit.old)
        return frozenset(filter(None, map(text.key, old)))

    @cached_property
    def holds(self) -> dict[str, Notes]:
        return dict.fromkeys(self.names, self)

    @cached_property
    def origins(self) -> dict[str, bool]:
        """For each name, whether the agent or the user had it before any result."""
        return dict.fromkeys(self.shown, False) | dict.fromkeys((*self.said, *self.asked), True)

    @cached_property
    def shows_all(self) -> bool:
        shown = getattr(self.step, "result", "")
        return len(self.snippets) > 2 and "truncated" not in shown and shown.count("\n") < 2000

    @cached_property
    def has_worked(self) -> bool:
        step = self.step
        is_done = isinstance(step, Outgoing) and step.state == "completed"
        return is_done and not self.has_failed and not still_running(step.parts[-1])

    def add(
        self, section: Section, lines: list[Line], story: float, quotable: bool = False
    ) -> Snippet:
        order = self.snippets[-1].order + 1 if self.snippets else 0
        order += not (lines[0].follows and self.snippets and self.snippets[-1].section == section)
        keys = frozenset(filter(None, (text.key(line.text) for line in lines)))
        snippet = Snippet(self, section, order, lines, story, keys=keys)
        if quotable:
            self.quotable.append(snippet)
        if story:
            self.told.append(snippet)
        self.snippets.append(snippet)
        return snippet
