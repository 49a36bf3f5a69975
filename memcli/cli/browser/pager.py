"""The panel that shows a step in full. It lays out one screenful first, and the rest when idle."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType
from textual.events import Click
from textual.geometry import Size
from textual.strip import Strip
from textual.timer import Timer

from memcli.cli.browser.lines import Lines, fitted

_ROWS_AT_A_TIME, _REST_SECONDS = 300, 0.01
_WAIT_SECONDS = 0.12
"""After the first screenful, since a key that is held down moves on sooner."""
_HIT = "reverse yellow"
_LONGEST_PIECE = 4_000
_ROOM_FOR_LISTS = 60
"""In fewer columns, a line that is `no_wrap` is cut, so that more of its list shows."""
_MARGIN = re.compile(r" *(?:TR-\d+ |step-\d+ |\d+\.? |[-+*] )? *")


class Pager(Lines):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("j", "scroll_down", show=False),
        Binding("k", "scroll_up", show=False),
        Binding("left", "screen.move(-1)", show=False),
        Binding("right", "screen.move(1)", show=False),
        Binding("g", "scroll_home", show=False),
        Binding("G", "scroll_end", show=False),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._lines: Callable[[], Iterable[Text]] = tuple
        self._sought, self._seeking = "", False
        self._rows: list[Text] = []
        self._rest: Iterator[Text] = iter(())
        self._timer: Timer | None = None

    def show(self, lines: Callable[[], Iterable[Text]], sought: str, *, from_top: bool) -> None:
        """From the top, it goes on down to the first line that has what is `sought`."""
        self._lines, self._sought = lines, sought
        if from_top:
            self._seeking = True
            self.scroll_to(y=0, animate=False, immediate=True)
        self._rows, self._rest = [], self._wrapped()
        self._lay_out(self.scroll_offset.y + self.size.height + 1)

    def on_resize(self) -> None:
        self.show(self._lines, self._sought, from_top=False)

    async def on_click(self, event: Click) -> None:
        if number := event.style.meta.get("step"):
            await self.run_action(f"screen.go({number})")

    def render_line(self, y: int) -> Strip:
        index = self.scroll_offset.y + y
        return self.strip(self._rows[index] if index < len(self._rows) else Text())

    def _lay_out(self, count: int = _ROWS_AT_A_TIME) -> None:
        if self._timer:
            self._timer.stop()
        start = len(self._rows)
        self._rows += islice(self._rest, count)
        self.virtual_size = Size(0, len(self._rows))
        if len(self._rows) == start + count:
            self._timer = self.set_timer(_REST_SECONDS if start else _WAIT_SECONDS, self._lay_out)
        if self._seeking and self._sought:
            self._seek(start)
        self.refresh()

    def _seek(self, start: int) -> None:
        for index, row in enumerate(self._rows[start:], start):
            if any(span.style == _HIT for span in row.spans):
                self._seeking = False
                if index >= self.size.height:
                    self.scroll_to(y=index - self.size.height // 3, animate=False, force=True)
                return

    def _wrapped(self) -> Iterator[Text]:
        width = max(self.width, 10)
        for line in self._lines():
            if self._sought:
                line.highlight_regex(f"(?i){re.escape(self._sought)}", _HIT)
            if line.no_wrap and width < _ROOM_FOR_LISTS:
                line = fitted(line, width)
            yield from [line] if line.cell_len <= width else self._folded(line, width)

    def _folded(self, line: Text, width: int) -> Iterator[Text]:
        """Later rows hang under the first one's words, clear of a line number or a bullet."""
        hang = min(len(found[0]) if (found := _MARGIN.match(line.plain)) else 0, width // 3)
        margin, *pieces = line.divide(range(hang, len(line), _LONGEST_PIECE))
        for piece in pieces:
            for row in piece.wrap(self.app.console, width - hang, no_wrap=False):
                yield margin + row
                margin = Text(" " * hang)
