"""The list of steps: its rows, its cursor, and the ways to move."""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType
from textual.events import Click
from textual.geometry import Region, Size
from textual.message import Message
from textual.strip import Strip

from memcli.analysis.repeats import WASTEFUL
from memcli.calls.describe import gist, short_paths
from memcli.cli.browser.state import Findings, Selection
from memcli.cli.browser.widgets import Lines, spread
from memcli.cli.output import one_line
from memcli.log.fold import LogState
from memcli.steps import ActionStep, Step
from memcli.text.words import leaves

SIGNS = {
    "task": ("»", "bold blue", "user message or task"),
    "message": ("·", "", "message"),
    "call": ("•", "green", "tool call"),
    "delegation": ("→", "cyan", "task for an agent"),
    "failed": ("✗", "bold red", "error"),
    "compaction": ("▲", "bold magenta", "compaction"),
    "system": ("§", "magenta", "system prompt"),
    "note": ("¶", "yellow", "note"),
}
"""For each kind of step, and for a failure: its sign, its style and what the help calls it."""

_ROOM_FOR_IDS = 52
_SCROLL_MARGIN = 3
StepTest = Callable[[Step], bool]


class Navigator:
    """The cursor in a session's steps, with the jumps that led to it."""

    def __init__(self, found: Findings) -> None:
        self.found, self.index = found, 0
        self.held_at: int | None = None
        """The step at which the memory stays, wherever the cursor goes."""
        self._jumps: list[int] = []

    @property
    def step(self) -> Step | None:
        return self.found.steps[self.index] if self.found.steps else None

    @property
    def number(self) -> int:
        return self.step.step_number if self.step else 0

    @property
    def at_end(self) -> bool:
        return self.index >= len(self.found.steps) - 1

    def update(self, found: Findings) -> None:
        """Take newer findings, and stay at the same step."""
        self.index, self.found = found.index(self.number), found

    def move(self, steps: int) -> None:
        self.index = max(min(self.index + steps, len(self.found.steps) - 1), 0)

    def go(self, number: int) -> None:
        """Jump to a step, so that `back` returns here."""
        if (index := self.found.index(number)) != self.index:
            self._jumps.append(self.number)
            self.index = index

    def back(self) -> None:
        if self._jumps:
            self.index = self.found.index(self._jumps.pop())

    def seek(self, wanted: StepTest, direction: int = 1) -> bool:
        """Jump to the next wanted step, wrapping round at the end. False if there is none."""
        steps = self.found.steps
        split = self.index + 1 if direction > 0 else self.index
        order = [*steps[split:], *steps[:split]][::direction]
        if step := next(filter(wanted, order), None):
            self.go(step.step_number)
        return step is not None

    def landmark(self, name: str) -> StepTest:
        """The test for a kind of step that has a key to jump to it."""
        landmarks: dict[str, StepTest] = {
            "compaction": self.found.is_compaction,
            "error": lambda step: step.failed,
            "repeat": lambda step: step.step_number in self.found.repeats,
            "user message": lambda step: step.kind == "task",
        }
        return landmarks[name]

    def link(self) -> tuple[str, Step] | None:
        """The step that `o` leads to from here, and what it is to this one."""
        found, number = self.found, self.number
        if repeat := found.repeats.get(number):
            return "original", repeat.of
        if (compaction := found.compactions.get(number)) and compaction.rereads:
            return "re-read", max(compaction.rereads, key=lambda each: each.tokens).step
        if again := found.repeated_by.get(number):
            return "its repeat", again[0].step
        return None


def contains(step: Step, search_text: str) -> bool:
    """Whether the step has this text anywhere. Case does not count."""
    who = step.who or ""
    values = leaves(step.tool_args) if isinstance(step, ActionStep) else ()
    texts = chain(step.parts, [who], (value for value in values if isinstance(value, str)))
    return any(search_text.lower() in text.lower() for text in texts)


class StepList(Lines):
    """The left panel, with a row for each step. It draws only the rows in view."""

    COMPONENT_CLASSES: ClassVar[set[str]] = {"cursor"}
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "screen.move(1)", show=False),
        Binding("up,k", "screen.move(-1)", show=False),
        Binding("pagedown,ctrl+d", "screen.page(1)", show=False),
        Binding("pageup,ctrl+u", "screen.page(-1)", show=False),
        Binding("home,g", "screen.go(0)", show=False),
        Binding("end,G", "screen.last", show=False),
    ]

    class Clicked(Message):
        """A row was clicked, once or twice."""

        def __init__(self, index: int, twice: bool) -> None:
            super().__init__()
            self.index, self.twice = index, twice

    def __init__(self, selection: Selection) -> None:
        super().__init__()
        self._selection, self._cursor = selection, 0
        self.border_title = "Steps"

    def show(self, selection: Selection, cursor: int) -> None:
        moved, count = abs(cursor - self._cursor), len(selection.found.steps)
        self._selection, self._cursor = selection, cursor
        self.virtual_size = Size(0, count)
        if moved:
            self._reveal(centre=moved > 1)
        self.refresh()

    def _reveal(self, centre: bool) -> None:
        margin = self.size.height // 2 if centre else min(_SCROLL_MARGIN, self.size.height // 3)
        if not (
            centre and 0 < self._cursor - self.scroll_offset.y < self.size.height - _SCROLL_MARGIN
        ):
            around = Region(0, self._cursor - margin, 1, min(2 * margin + 1, self.size.height))
            self.scroll_to_region(around, animate=False, force=True, immediate=True, x_axis=False)

    def on_resize(self) -> None:
        self._reveal(centre=False)

    def on_click(self, event: Click) -> None:
        if offset := event.get_content_offset(self):
            self.post_message(self.Clicked(self.scroll_offset.y + offset.y, event.chain > 1))

    def render_line(self, y: int) -> Strip:
        index, steps = self.scroll_offset.y + y, self._selection.found.steps
        if index >= len(steps):
            return self.strip(Text())
        selected = index == self._cursor
        style = self.get_component_rich_style("cursor") if selected else None
        return self.strip(_row(steps[index], self._selection, self.width, selected), style)


def _row(step: Step, selection: Selection, width: int, selected: bool) -> Text:
    number, info = step.step_number, selection.found.info
    standing = selection.standing(number)
    is_out = bool(standing and standing.is_out)
    left = Text.assemble(
        ("┃", "green") if number <= selection.at and not is_out else " ",
        (f"{number:>{len(str(info.steps))}} ", "" if selected else "dim"),
        (f"{step.id or '':{len(str(info.calls)) + 4}}" if width >= _ROOM_FOR_IDS else "", "cyan"),
        label(step),
    )
    tag = Text(standing.word, "italic") if standing else _tag(step, selection)
    line = spread(left, tag, width - 1)
    return Text.assemble((line.plain, "dim")) if is_out else line


def label(step: Step) -> Text:
    """A step on one line: its sign, who it is from or for, and its gist."""
    sign, style, _ = SIGNS["failed" if step.failed else step.kind]
    if step.kind == "compaction":
        return Text(f"{sign} Compaction", style)
    who = one_line(step.who or "", 24)
    words = short_paths(one_line(gist(step), 240)), style if step.kind == "task" else ""
    return Text.assemble((f"{sign} {who}".rstrip(), style), " ", words)


def _tag(step: Step, selection: Selection) -> Text:
    if mark := marks_text(step, selection):
        return Text(mark, "bold cyan")
    if repeat := selection.found.repeats.get(step.step_number):
        return Text(f"↻ {repeat.cause}", "yellow" if repeat.cause in WASTEFUL else "dim")
    return Text()


def marks_of(step: Step, state: LogState) -> list[str]:
    """The marks that the user has put on a step: pinned, compressed or expanded."""
    marks = {"pinned": state.pinned, "compressed": state.compressed, "expanded": state.expanded}
    return [word for word, numbers in marks.items() if step.step_number in numbers]


def marks_text(step: Step, selection: Selection) -> str:
    """A step's marks, joined by commas."""
    analysis = selection.found.analysis
    return ", ".join(marks_of(step, analysis.history.state)) if analysis else ""
