"""The lines at the top and the bottom of a screen."""

from __future__ import annotations

from collections.abc import Sequence

from rich.style import Style
from rich.text import Text
from textual.events import Click
from textual.widget import Widget

from memcli.cli.browser.lines import spread

Hint = tuple[str, str]
"""A key, and what it does."""

_ALWAYS = (("?", "help"), ("q", "quit"))
_KEY_NAMES = {"esc": "escape", "?": "question_mark", "/": "slash"}


class Bar(Widget):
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


class Keys(Widget):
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
