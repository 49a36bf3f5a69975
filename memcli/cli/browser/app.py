"""The browser's application: its theme, its help, and which screen leads to which."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, NamedTuple

from rich.terminal_theme import TerminalTheme
from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Static

from memcli.cli.browser.session import SessionScreen
from memcli.cli.browser.sessions import SessionsScreen
from memcli.cli.browser.state import ViewSettings
from memcli.cli.browser.steps import SIGNS
from memcli.integrations.hooks.clients import CLIENTS
from memcli.session import listing
from memcli.session.catalog import Catalog, SessionInfo

KEYS = {
    "↑ ↓ j k": "Move by a step. PgUp PgDn: a page. g G: first, last",
    "c e r u": "Next compaction, error, repeat, user message. Capitals: back",
    "o": "From a repeat to its original; from a compaction to a re-read",
    ":": "Go to a step number or an id",
    "b": "Back to where you were before a jump",
    "/ n N": "Search; the next match; the one before",
    "w": "Why did it forget this? Finds a text, and tells what became of it",
    "enter esc": "Into a sub-agent, and back. From the top, esc lists sessions",
    "v tab J K": "See the step full-screen; focus it (← → move on); scroll it",
    "m + -": "Recorded context or a policy's; double or halve its budget",
    "h": "Hold the memory at this step, while you look at others",
    "p z x": "Pin, compress or expand the step for a policy. Again: undo",
    "f": "Follow the session as it grows",
    "H S": "Leave for a client: hand the work to a new session; resume this one",
    "q": "Quit",
}
# Black, red, green, yellow, blue, magenta, cyan and white, to go with the theme; then the bright.
_COLOURS = "15161e f7768e 9ece6a e0af68 7aa2f7 bb9af7 7dcfff a9b1d6"
_BRIGHT = "414868 ff899d a9e06f ff9e64 8db0ff c7a9ff b4f9f8 c0caf5"
_RGB = [(r, g, b) for r, g, b in map(bytes.fromhex, f"{_COLOURS} {_BRIGHT}".split())]
PALETTE = TerminalTheme((26, 27, 38), (169, 177, 214), _RGB[:8], _RGB[8:])


class Departure(NamedTuple):
    """The session that the user left the browser to work on."""

    session: str
    to: str | None
    """The client to hand it over to. None resumes it."""


class Browser(App[Departure]):
    """The full-screen browser. It opens on a `session`, or else on the list of them."""

    TITLE = "memcli"
    CSS_PATH = Path(__file__).with_name("browser.tcss")
    ENABLE_COMMAND_PALETTE = False
    VERTICAL_BREAKPOINTS = [(0, "-short"), (34, "-tall")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("question_mark,f1", "help", show=False),
        Binding("H", "hand_off", show=False),
        Binding("S", "resume", show=False),
        Binding("q", "quit", show=False),
        Binding("ctrl+c", "quit", show=False, priority=True),
    ]

    def __init__(self, catalog: Catalog, session: str | None, settings: ViewSettings) -> None:
        super().__init__(ansi_color=True if "NO_COLOR" in os.environ else None)
        self._catalog, self._first_session, self._settings = catalog, session, settings
        self.theme = "ansi-dark" if self.no_color else "tokyo-night"
        self.ansi_theme_dark = PALETTE

    def on_mount(self) -> None:
        if self._first_session is None:
            self.push_screen(SessionsScreen(self._catalog, self._settings.refreshes))
        else:
            self.push_screen(SessionScreen(self._catalog, self._first_session, self._settings))

    def _open(self, name: str, step: int | None = None, search_text: str = "") -> None:
        settings = replace(self._settings, follow=False, step=step, search_text=search_text)
        self.push_screen(SessionScreen(self._catalog, name, settings))

    def on_sessions_screen_chosen(self, message: SessionsScreen.Chosen) -> None:
        if hit := message.hit:
            self._open(message.name, hit.step.step_number, message.text if hit.exact else "")
        else:
            self._open(message.name)

    def on_session_screen_entered(self, message: SessionScreen.Entered) -> None:
        self._open(message.name)

    def action_leave(self) -> None:
        """Go back to where this session was opened from, or else to the list."""
        if self.screen_stack[2:]:
            self.pop_screen()
        else:
            refreshes = self._settings.refreshes
            self.switch_screen(SessionsScreen(self._catalog, refreshes, self._first_session))

    @property
    def _shown(self) -> SessionInfo | None:
        """The session that is open, or selected in the list."""
        if isinstance(self.screen, SessionScreen):
            return self.screen.navigator.found.info
        return self.screen.selected if isinstance(self.screen, SessionsScreen) else None

    def action_hand_off(self) -> None:
        if session := self._shown:
            name = session.name
            self.push_screen(
                ClientChoice(), lambda to: self.exit(Departure(name, to)) if to else None
            )

    def action_resume(self) -> None:
        """Resume the session, or for a sub-agent the one that the user started."""
        if session := self._shown:
            top = listing.top_sessions(self._catalog.every()).get(session.name, session)
            if listing.resume_arguments(top, self._catalog.files().get(top.source)):
                self.exit(Departure(top.name, None))
            else:
                self.notify("No client can resume this session. H hands it over.", timeout=3)

    def action_help(self) -> None:
        self.push_screen(Help())


class ClientChoice(ModalScreen[str]):
    """The box that asks which client is to take over."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,q", "dismiss"),
        *(Binding(str(key), f"dismiss({name!r})") for key, name in enumerate(CLIENTS, 1)),
    ]

    def compose(self) -> ComposeResult:
        clients = enumerate(CLIENTS.values(), 1)
        keys = (Text.assemble((f"{key}  ", "bold yellow"), each.title) for key, each in clients)
        with VerticalScroll() as box:
            box.border_title, box.border_subtitle = "Hand over to a new session of", "esc closes"
            yield Static(Text("\n").join(keys))


class Help(ModalScreen[None]):
    """The box that lists the keys and the signs."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q,question_mark,f1,enter", "dismiss")]

    def compose(self) -> ComposeResult:
        keys = (Text.assemble((f"{key:11}", "bold yellow"), action) for key, action in KEYS.items())
        signs = [*SIGNS.values(), ("↻", "yellow", "repeat"), ("┃", "green", "in the context")]
        legend = [Text.assemble((sign, style), f" {words:21}") for sign, style, words in signs]
        rows = (Text().join(legend[at : at + 3]) for at in range(0, len(legend), 3))
        with VerticalScroll() as box:
            box.border_title, box.border_subtitle = "Keys and signs", "esc closes"
            yield Static(Text("\n").join([*keys, Text(), *rows]))

    def on_click(self) -> None:
        self.dismiss()
