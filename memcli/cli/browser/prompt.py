"""A line to type in, at the bottom of the screen."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.widget import Widget
from textual.widgets import Input


class Prompt(Input):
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
