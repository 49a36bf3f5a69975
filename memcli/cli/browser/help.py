"""What the keys and the signs mean."""

from __future__ import annotations

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Static

from memcli.cli.browser.rows import SIGNS

KEYS = {
    "↑ ↓ j k": "Move by a step. PgUp PgDn: a page. g G: first, last",
    "c e r u": "Next compaction, error, repeat, user message. Capitals: back",
    "o": "From a repeat to its original; from a compaction to a re-read",
    ":": "Go to a step number or an id",
    "b": "Back to where you were before a jump",
    "/ n N": "Search; the next match; the one before",
    "enter esc": "Into a sub-agent, and back. From the top, esc lists sessions",
    "v tab J K": "See the step full-screen; focus it (← → move on); scroll it",
    "m + -": "Recorded context or a policy's; double or halve its budget",
    "h": "Hold the memory at this step, while you look at others",
    "p z x": "Pin, compress or expand the step for a policy. Again: undo",
    "f": "Follow the session as it grows",
    "q": "Quit",
}


class Help(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q,question_mark,f1,enter", "dismiss")]

    def compose(self) -> ComposeResult:
        keys = (Text.assemble((f"{key:11}", "bold yellow"), does) for key, does in KEYS.items())
        signs = [*SIGNS.values(), ("↻", "yellow", "repeat"), ("┃", "green", "in the context")]
        legend = [Text.assemble((sign, style), f" {words:21}") for sign, style, words in signs]
        rows = (Text().join(legend[at : at + 3]) for at in range(0, len(legend), 3))
        with VerticalScroll() as box:
            box.border_title, box.border_subtitle = "Keys and signs", "esc closes"
            yield Static(Text("\n").join([*keys, Text(), *rows]))

    def on_click(self) -> None:
        self.dismiss()
