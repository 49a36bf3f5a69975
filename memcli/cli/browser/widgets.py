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

Hint = tuple[str, str]
"""A key, and what it does."""

IDLE_SECONDS = 1.0
"""How often a screen looks for what is new, unless it is following a session."""

_ALWAYS_SHOWN = (("?", "help"), ("q", "quit"))
_KEY_NAMES = {"esc": "escape", "?": "question_mark", "/": "slash"}
_ROWS_AT_A_TIME, _PAUSE_SECONDS = 300, 0.01
_WAIT_SECONDS = 0.12
"""The pause after the first screenful. A key that is held down moves on before it ends."""

_MATCH_STYLE = "reverse yellow"
_LONGEST_PIECE = 4_000
_ROOM_FOR_LISTS = 60
"""In fewer columns, a line that is `no_wrap` is cut, so that more of its list shows."""

_LINE_PREFIX = re.compile(r" *(?:TR-\d+ |step-\d+ |\d+\.? |[-+*] )? *")
T = TypeVar("T")


class Lines(ScrollView, can_focus=True):
    """A scrolling view whose subclasses draw one line at a time."""

    ALLOW_SELECT = False

    @property
    def width(self) -> int:
        return self.scrollable_content_region.width

    def strip(self, text: Text, style: Style | None = None) -> Strip:
        """Render a text as one line of the full width."""
        base = self.rich_style + style
        return (
            Strip(text.render(self.app.console))
            .apply_style(base)
            .adjust_cell_length(self.width, base)
        )


class Pager(Lines):
    """Shows a long text. It wraps the first screenful at once, and the rest bit by bit."""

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
        self._search_text, self._seeking = "", False
        self._rows: list[Text] = []
        self._pending: Iterator[Text] = iter(())
        self._timer: Timer | None = None

    def show(
        self, lines: Callable[[], Iterable[Text]], search_text: str, *, from_top: bool
    ) -> None:
        """Show these lines. With `from_top`, scroll to the top, or else to the first match."""
        self._lines, self._search_text = lines, search_text
        if from_top:
            self._seeking = True
            self.scroll_to(y=0, animate=False, immediate=True)
        self._rows, self._pending = [], self._wrapped()
        self._lay_out(self.scroll_offset.y + self.size.height + 1)

    def on_resize(self) -> None:
        self.show(self._lines, self._search_text, from_top=False)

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
        self._rows += islice(self._pending, count)
        self.virtual_size = Size(0, len(self._rows))
        if len(self._rows) == start + count:
            self._timer = self.set_timer(_PAUSE_SECONDS if start else _WAIT_SECONDS, self._lay_out)
        if self._seeking and self._search_text:
            self._seek(start)
        self.refresh()

    def _seek(self, start: int) -> None:
        for index, row in enumerate(self._rows[start:], start):
            if any(span.style == _MATCH_STYLE for span in row.spans):
                self._seeking = False
                if index >= self.size.height:
                    self.scroll_to(y=index - self.size.height // 3, animate=False, force=True)
                return

    def _wrapped(self) -> Iterator[Text]:
        width = max(self.width, 10)
        for line in self._lines():
            if self._search_text:
                line.highlight_regex(f"(?i){re.escape(self._search_text)}", _MATCH_STYLE)
            if line.no_wrap and width < _ROOM_FOR_LISTS:
                line = fit_text(line, width)
            yield from [line] if line.cell_len <= width else self._wrap_line(line, width)

    def _wrap_line(self, line: Text, width: int) -> Iterator[Text]:
        """Wrap a line, with its later rows indented past any line number or bullet."""
        hang = min(len(found[0]) if (found := _LINE_PREFIX.match(line.plain)) else 0, width // 3)
        margin, *pieces = line.divide(range(hang, len(line), _LONGEST_PIECE))
        for piece in pieces:
            for row in piece.wrap(self.app.console, width - hang, no_wrap=False):
                yield margin + row
                margin = Text(" " * hang)


class StatusBar(Widget):
    """A bar of one line, with a text at each end."""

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
    """The left end of the top bar: memcli's name, a screen's name, and details."""
    return Text.assemble(
        (" memcli ", "bold reverse magenta"), " ", (name, "bold"), (f"  {about}", "dim")
    )


class KeyHints(Widget):
    """The bottom line, with as many hints as fit. A click on one presses its key."""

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
        left, right = Text(), Text().join(map(_hint, _ALWAYS_SHOWN))
        for hint in map(_hint, self._hints):
            if left.cell_len + hint.cell_len + right.cell_len >= self.size.width:
                break
            left += hint
        return spread(left, right, self.size.width)


def _hint(hint: Hint) -> Text:
    key, action = hint
    text = Text.assemble((f" {key}", "bold yellow"), f" {action} ")
    text.stylize(Style(meta={"key": key}))
    return text


class InputLine(Input):
    """A line at the bottom in which the user types a search or a step. It is hidden until then."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "close")]

    def __init__(self) -> None:
        super().__init__(compact=True)
        self._answer: Callable[[str], None] | None = None
        self._came_from: Widget | None = None
        self.display = False

    def ask(self, placeholder: str, answer: Callable[[str], None]) -> None:
        """Open the line. It takes the focus at once, so that no letter typed can act as a key."""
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


def spread(left: Text, right: Text, width: int) -> Text:
    """Make one line with a text at each end. The left one is cut if need be."""
    left = fit_text(left, width - right.cell_len - 1 if right else width)
    return Text.assemble(left, " " * (width - left.cell_len - right.cell_len), right)


def fit_text(text: Text, width: int) -> Text:
    """Cut a styled text to at most `width` cells. A path keeps its file name."""
    text = text.copy()
    text.plain = fit_width(text.plain, width)
    return text


async def in_background(work: Callable[[], T]) -> T:
    """Run work in a thread. Unlike with `asyncio.to_thread`, quitting does not wait for it."""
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
def errors_as_notices(screen: Widget) -> Iterator[None]:
    """Show any of memcli's own errors as a notice, so that the browser goes on."""
    try:
        yield
    except MemcliError as error:
        screen.notify(one_line(str(error)), severity="error", markup=False)
