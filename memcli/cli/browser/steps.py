"""The list of steps, and its cursor."""

from __future__ import annotations

from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType
from textual.events import Click
from textual.geometry import Region, Size
from textual.message import Message
from textual.strip import Strip

from memcli.cli.browser.lines import Lines
from memcli.cli.browser.moment import Moment
from memcli.cli.browser.rows import row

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

    def __init__(self, moment: Moment) -> None:
        super().__init__()
        self._moment, self._cursor = moment, 0
        self.border_title = "Steps"

    def show(self, moment: Moment, cursor: int) -> None:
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
