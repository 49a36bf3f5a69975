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
_ROOM_FOR_IDS = 52


def label(step: Step) -> Text:
    """Its sign, who it is from or for, and its gist."""
    sign, style, _ = SIGNS["failed" if step.failed else step.kind]
    if step.kind == "compaction":
        return Text(f"{sign} Compaction", style)
    who = one_line(step.who or "", 24)
    words = short_paths(one_line(gist(step), 240)), style if step.kind == "task" else ""
    return Text.assemble((f"{sign} {who}".rstrip(), style), " ", words)


def row(step: Step, moment: Selection, width: int, selected: bool) -> Text:
    number, info = step.step_number, moment.found.info
    standing = moment.standing(number)
    is_out = bool(standing and standing.is_out)
    left = Text.assemble(
        ("┃", "green") if number <= moment.at and not is_out else " ",
        (f"{number:>{len(str(info.steps))}} ", "" if selected else "dim"),
        (f"{step.id or '':{len(str(info.calls)) + 4}}" * (width >= _ROOM_FOR_IDS), "cyan"),
        label(step),
    )
    tag = Text(standing.word, "italic") if standing else _tag(step, moment)
    line = spread(left, tag, width - 1)
    return Text.assemble((line.plain, "dim")) if is_out else line


def _tag(step: Step, moment: Selection) -> Text:
    if mark := marked(step, moment):
        return Text(mark, "bold cyan")
    if repeat := moment.found.repeats.get(step.step_number):
        return Text(f"↻ {repeat.cause}", "yellow" if repeat.cause in WASTEFUL else "dim")
    return Text()


def marks_of(step: Step, state: LogState) -> list[str]:
    """What the user has asked for this step."""
    marks = {"pinned": state.pinned, "compressed": state.compressed, "expanded": state.expanded}
    return [word for word, numbers in marks.items() if step.step_number in numbers]


def marked(step: Step, moment: Selection) -> str:
    analysis = moment.found.analysis
    return ", ".join(marks_of(step, analysis.history.state)) if analysis else ""


_MARGIN = 3


class StepList(Lines):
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
        def __init__(self, index: int, twice: bool) -> None:
            super().__init__()
            self.index, self.twice = index, twice

    def __init__(self, moment: Selection) -> None:
        super().__init__()
        self._moment, self._cursor = moment, 0
        self.border_title = "Steps"

    def show(self, moment: Selection, cursor: int) -> None:
        moved, count = abs(cursor - self._cursor), len(moment.found.steps)
        self._moment, self._cursor = moment, cursor
        self.virtual_size = Size(0, count)
        if moved:
            self._reveal(centre=moved > 1)
        self.refresh()

    def _reveal(self, centre: bool) -> None:
        margin = self.size.height // 2 if centre else min(_MARGIN, self.size.height // 3)
        if not (centre and 0 < self._cursor - self.scroll_offset.y < self.size.height - _MARGIN):
            around = Region(0, self._cursor - margin, 1, min(2 * margin + 1, self.size.height))
            self.scroll_to_region(around, animate=False, force=True, immediate=True, x_axis=False)

    def on_resize(self) -> None:
        self._reveal(centre=False)

    def on_click(self, event: Click) -> None:
        if offset := event.get_content_offset(self):
            self.post_message(self.Clicked(self.scroll_offset.y + offset.y, event.chain > 1))

    def render_line(self, y: int) -> Strip:
        index, steps = self.scroll_offset.y + y, self._moment.found.steps
        if index >= len(steps):
            return self.strip(Text())
        selected = index == self._cursor
        style = self.get_component_rich_style("cursor") if selected else None
        return self.strip(row(steps[index], self._moment, self.width, selected), style)


Wanted = Callable[[Step], bool]


class Navigator:
    def __init__(self, found: Findings) -> None:
        self.found, self.index = found, 0
        self.held: int | None = None
        """The step at which the memory stays, wherever the cursor goes."""
        self._trail: list[int] = []

    @property
    def step(self) -> Step | None:
        return self.found.steps[self.index] if self.found.steps else None

    @property
    def number(self) -> int:
        return self.step.step_number if self.step else 0

    @property
    def at_end(self) -> bool:
        return self.index >= len(self.found.steps) - 1

    def learn(self, found: Findings) -> None:
        self.index, self.found = found.index(self.number), found

    def move(self, steps: int) -> None:
        self.index = max(min(self.index + steps, len(self.found.steps) - 1), 0)

    def go(self, number: int) -> None:
        if (index := self.found.index(number)) != self.index:
            self._trail.append(self.number)
            self.index = index

    def back(self) -> None:
        if self._trail:
            self.index = self.found.index(self._trail.pop())

    def seek(self, wanted: Wanted, direction: int = 1) -> bool:
        """Go to the next such step, round the end if need be. False if there is none."""
        steps = self.found.steps
        split = self.index + (direction > 0)
        order = [*steps[split:], *steps[:split]][::direction]
        if step := next(filter(wanted, order), None):
            self.go(step.step_number)
        return step is not None

    def landmark(self, name: str) -> Wanted:
        landmarks: dict[str, Wanted] = {
            "compaction": lambda step: step.kind == "compaction",
            "error": lambda step: step.failed,
            "repeat": lambda step: step.step_number in self.found.repeats,
            "user message": lambda step: step.kind == "task",
        }
        return landmarks[name]

    def link(self) -> tuple[str, Step] | None:
        """The step that this one leads to, and what it is to this one."""
        found, number = self.found, self.number
        if repeat := found.repeats.get(number):
            return "original", repeat.of
        if (compaction := found.compactions.get(number)) and compaction.rereads:
            return "re-read", max(compaction.rereads, key=lambda each: each.tokens).step
        if again := found.repeated_by.get(number):
            return "its repeat", again[0].step
        return None


def holds(step: Step, sought: str) -> bool:
    """Whether the step has this text anywhere. Case does not count."""
    who = step.who or ""
    values = leaves(step.tool_args) if isinstance(step, ActionStep) else ()
    texts = chain(step.parts, [who], (value for value in values if isinstance(value, str)))
    return any(sought.lower() in text.lower() for text in texts)
