"""The widgets that the screens share, and their work in the background."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from itertools import islice
from threading import Thread
from typing import ClassVar, TypeVar

from rich.style import Style
from rich.text import Text
from textual.binding import Binding, BindingType
from textual.events import Click
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.timer import Timer
from textual.widget import Widget
from textual.widgets import Input

from memcli.cli.output import one_line
from memcli.cli.views.table import fit_width
from memcli.errors import MemcliError


class Lines(ScrollView, can_focus=True):
    ALLOW_SELECT = False

    @property
    def width(self) -> int:
        return self.scrollable_content_region.width

    def strip(self, text: Text, style: Style | None = None) -> Strip:
        base = self.rich_style + style
        return (
            Strip(text.render(self.app.console))
            .apply_style(base)
            .adjust_cell_length(self.width, base)
        )


def spread(left: Text, right: Text, width: int) -> Text:
    """One line, with a text at each end. The left one gives way."""
    left = fitted(left, width - right.cell_len - bool(right))
    return Text.assemble(left, " " * (width - left.cell_len - right.cell_len), right)


def fitted(text: Text, width: int) -> Text:
    """In at most `width` cells. A path keeps its file name."""
    text = text.copy()
    text.plain = fit_width(text.plain, width)
    return text


Hint = tuple[str, str]
"""A key, and what it does."""

_ALWAYS = (("?", "help"), ("q", "quit"))
_KEY_NAMES = {"esc": "escape", "?": "question_mark", "/": "slash"}


class StatusBar(Widget):
    """A text at each end."""

    ALLOW_SELECT = False

    def __init__(self, id: str) -> None:
        super().__init__(id=id)
        self._ends = Text(), Text()

    def show(self, left: Text, right: Text) -> None:
        self._ends = left, right
        self.refresh()

    def render(self) -> Text:
        return spread(*self._ends, self.size.width)


def heading(name: str, about: str) -> Text:
    return Text.assemble(
        (" memcli ", "bold reverse magenta"), " ", (name, "bold"), (f"  {about}", "dim")
    )


class KeyHints(Widget):
    """As many hints as fit. A click on one presses its key."""

    ALLOW_SELECT = False

    def __init__(self, hints: Sequence[Hint] = ()) -> None:
        super().__init__()
        self._hints = hints

    def show(self, hints: Sequence[Hint]) -> None:
        if hints != self._hints:
            self._hints = hints
            self.refresh()

    def on_click(self, event: Click) -> None:
        if key := event.style.meta.get("key"):
            self.app.simulate_key(_KEY_NAMES.get(key, key))

    def render(self) -> Text:
        left, right = Text(), Text().join(map(_hint, _ALWAYS))
        for hint in map(_hint, self._hints):
            if left.cell_len + hint.cell_len + right.cell_len >= self.size.width:
                break
            left += hint
        return spread(left, right, self.size.width)


def _hint(hint: Hint) -> Text:
    key, does = hint
    text = Text.assemble((f" {key}", "bold yellow"), f" {does} ")
    text.stylize(Style(meta={"key": key}))
    return text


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


class InputLine(Input):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "close")]

    def __init__(self) -> None:
        super().__init__(compact=True)
        self._answer: Callable[[str], None] | None = None
        self._came_from: Widget | None = None
        self.display = False

    def ask(self, placeholder: str, answer: Callable[[str], None]) -> None:
        """It takes the focus at once, so that no letter typed next can act as a key."""
        self.value, self.placeholder, self.display = "", placeholder, True
        self._answer, self._came_from = answer, self.screen.focused
        self.screen.set_focus(self)

    def action_close(self) -> None:
        self.screen.set_focus(self._came_from)

    def on_blur(self) -> None:
        self.display = self.screen.focused is self

    def on_input_submitted(self) -> None:
        self.action_close()
        if self._answer:
            self._answer(self.value.strip())


T = TypeVar("T")


async def in_background(work: Callable[[], T]) -> T:
    """As `asyncio.to_thread`, but quitting does not wait for the work to end."""
    future = Future[T]()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)


@contextmanager
def reporting(screen: Widget) -> Iterator[None]:
    """An expected failure becomes a notice, and the browser goes on."""
    try:
        yield
    except MemcliError as error:
        screen.notify(one_line(str(error)), severity="error", markup=False)
