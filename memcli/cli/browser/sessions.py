"""The screen that lists sessions."""

from __future__ import annotations

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.screen import Screen
from textual.widgets import DataTable, Input

from memcli.cli.browser.widgets import (
    KeyHints,
    StatusBar,
    errors_as_notices,
    heading,
    in_background,
)
from memcli.cli.output import one_line
from memcli.cli.views.table import fit_width
from memcli.session import listing
from memcli.session.catalog import Catalog, SessionInfo
from memcli.text.shorten import shorten, without_middle
from memcli.text.units import format_tokens, plural

# Each with its width, and the width of screen from which it is shown. The title takes the rest.
_COLUMNS = {
    "Session": (20, 0),
    "Title": (0, 0),
    "Project": (14, 100),
    "Agent": (12, 120),
    "Last step": (10, 0),
    "Steps": (6, 110),
    "Cost": (7, 0),
    "Peak": (5, 0),
    "▲": (2, 0),
}
_NUMBERS = ("Steps", "Cost", "Peak", "▲")


class SessionsScreen(Screen[None]):
    """A table of all sessions, with a filter. Costs and peaks are added as they are counted."""

    AUTO_FOCUS = "DataTable"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("slash", "filter", priority=True),
        Binding("escape", "clear"),
        Binding("down,j", "move(1)"),
        Binding("up,k", "move(-1)"),
    ]

    class Chosen(Message):
        """The user chose a session to open."""

        def __init__(self, name: str) -> None:
            super().__init__()
            self.name = name

    def __init__(self, catalog: Catalog, selected: str | None = None) -> None:
        super().__init__()
        self._catalog, self._selected = catalog, selected
        self._sessions: list[SessionInfo] = []
        self._shown: list[str] = []
        self._figures: dict[str, listing.SessionFigures] = {}
        self._table = DataTable[Text](cursor_type="row", cursor_foreground_priority="renderable")
        self._filter = Input(id="filter", compact=True, select_on_focus=False)
        self._filter.placeholder = "/ filters by title, project, branch, agent or date (2026-03)"

    def compose(self) -> ComposeResult:
        yield from (StatusBar("top"), self._filter, self._table)
        yield KeyHints([("enter", "open"), ("/", "filter"), ("esc", "clear")])

    def on_screen_resume(self) -> None:
        self.run_worker(self._load(), exclusive=True)

    async def _load(self) -> None:
        with errors_as_notices(self):
            self._sessions = await in_background(
                lambda: listing.with_shown_titles(self._catalog, self._catalog.every())
            )
            self._fill_table()
            self._figures = await in_background(
                lambda: listing.figures(self._catalog, self._sessions)
            )
            self._fill_table()

    def on_resize(self) -> None:
        self._fill_table()

    def on_input_changed(self) -> None:
        self._fill_table()

    def on_input_submitted(self) -> None:
        self._table.focus()
        self._table.action_select_cursor()

    def on_data_table_row_selected(self, event: DataTable.RowSelected) -> None:
        self.post_message(self.Chosen(self._shown[event.cursor_row]))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """While the user types, `/` is text."""
        return action != "filter" or self.focused is not self._filter

    def action_filter(self) -> None:
        self.set_focus(self._filter)

    def action_clear(self) -> None:
        self._filter.clear()
        self._table.focus()

    def action_move(self, rows: int) -> None:
        self._table.move_cursor(row=max(self._table.cursor_row + rows, 0))

    def _fill_table(self) -> None:
        table, widths = self._table, _widths(self.size.width)
        selected = self._shown[table.cursor_row] if self._shown else self._selected
        found = list(listing.nested(filter(listing.Filter(self._filter.value), self._sessions)))
        self._shown = [session.name for session, _ in found]
        table.clear(columns=True)
        for name, width in widths.items():
            table.add_column(_cell(name, Text(name), width), width=width)
        for session, depth in found:
            cells = _cells(session, depth, self._figures.get(session.name))
            table.add_row(*(_cell(name, cells[name], width) for name, width in widths.items()))
        table.move_cursor(row=self._shown.index(selected) if selected in self._shown else 0)
        count = plural(len(self._sessions), "session")
        if self._filter.value:
            count = f"{len(found):,} of {count}"
        advice = "None yet. Quit, and try: memcli replay sample:checkout"
        legend = Text("Peak: largest context  ▲ compactions " if self._sessions else "", "dim")
        self.query_one(StatusBar).show(heading(count, "" if self._sessions else advice), legend)


def _widths(screen: int) -> dict[str, int]:
    widths = {name: width for name, (width, least) in _COLUMNS.items() if screen >= least}
    widths["Session"] += max(screen - 100, 0) // 4
    return widths | {"Title": max(screen - sum(widths.values()) - 2 * len(widths) - 3, 8)}


def _cell(column: str, text: Text, width: int) -> Text:
    text.plain = fit_width(text.plain, width, without_middle if column == "Session" else shorten)
    text.align("right" if column in _NUMBERS else "left", width)
    return text


def _cells(
    session: SessionInfo, depth: int, figures: listing.SessionFigures | None
) -> dict[str, Text]:
    cost, peak, compactions = figures or (None, None, 0)
    name = session.name.removeprefix(f"{session.parent}/") if depth else session.name
    indent = "  " * (depth - 1) + "└ " if depth else ""
    time = session.newest_time
    return {
        "Session": Text(indent + one_line(name), "cyan"),
        "Title": Text(one_line(("(partial) " if session.partial else "") + (session.title or ""))),
        "Project": Text(one_line(listing.project_name(session)), "blue"),
        "Agent": Text(one_line(listing.agent_of(session)), "dim"),
        "Last step": Text(f"{time:%Y-%m-%d}" if time else "", "dim"),
        "Steps": Text(f"{session.steps:,}"),
        "Cost": Text("" if cost is None else f"${cost:,.2f}", "green"),
        "Peak": Text(format_tokens(peak) if peak else ""),
        "▲": Text(str(compactions or ""), "magenta"),
    }
