"""The screen that lists sessions."""

from __future__ import annotations

import asyncio
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.screen import Screen
from textual.widgets import DataTable, Input, Static

from memcli.analysis.search import Hit
from memcli.cli.browser import rows
from memcli.cli.browser.rows import Row, SessionList
from memcli.cli.browser.widgets import (
    IDLE_SECONDS,
    KeyHints,
    StatusBar,
    errors_as_notices,
    heading,
    in_background,
)
from memcli.cli.output import one_line
from memcli.session import listing, watch
from memcli.session.catalog import DEFAULT_SESSION, Catalog, SessionInfo
from memcli.session.follow import FileFollower
from memcli.session.search import search
from memcli.text.units import plural

_TYPING_SECONDS = 0.25
"""A search starts once no key has been pressed for this long."""
_MOST_HITS = 100


class SessionsScreen(Screen[None]):
    """A table of all sessions, which keeps up with them, and a line that filters and searches."""

    AUTO_FOCUS = "DataTable"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("slash", "filter", priority=True),
        Binding("escape", "clear"),
        Binding("down,j", "move(1)"),
        Binding("up,k", "move(-1)"),
        Binding("y", "copy"),
    ]

    class Chosen(Message):
        """The user chose a session to open, perhaps for a hit of a search for `text`."""

        def __init__(self, name: str, hit: Hit | None, text: str) -> None:
            super().__init__()
            self.name, self.hit, self.text = name, hit, text

    def __init__(self, catalog: Catalog, refreshes: bool, selected: str | None = None) -> None:
        super().__init__()
        self._catalog, self._refreshes, self._selected = catalog, refreshes, selected
        self._list = SessionList()
        self._rows: list[Row] = []
        self._figures: dict[str, listing.SessionFigures] = {}
        self._hits: list[Hit] = []
        self._is_searching = False
        self._loading, self._searching = asyncio.Lock(), asyncio.Lock()
        self._table = DataTable[Text](cursor_type="row", cursor_foreground_priority="renderable")
        self._filter = Input(id="filter", compact=True, select_on_focus=False)
        self._filter.placeholder = "/ finds a title, project, branch, agent, date, or what was said"
        self._about = Static(id="about")

    def compose(self) -> ComposeResult:
        yield from (StatusBar("top"), self._filter, self._table, self._about)
        hints = [("enter", "open"), ("/", "find"), ("esc", "clear"), ("y", "copy command")]
        yield KeyHints([*hints, ("S", "resume"), ("H", "hand off")])

    def on_mount(self) -> None:
        self.run_worker(self._keep_up(), group="follow")

    def on_screen_resume(self) -> None:
        self.run_worker(self._load())

    async def _keep_up(self) -> None:
        follower = FileFollower(lambda problem: self.notify(one_line(problem), markup=False))
        while True:
            await asyncio.sleep(max(follower.pause, IDLE_SECONDS))
            with follower.attempt():
                if self.is_current and self._refreshes:
                    await in_background(partial(watch.refresh, self._catalog))
                if self.is_current:
                    await self._load()

    async def _load(self) -> None:
        """Show the sessions if they have changed. Costs and peaks are added once counted."""
        async with self._loading:
            with errors_as_notices(self):
                found = await in_background(partial(self._list.reread, self._catalog))
                if found is self._list:
                    return
                self._list = found
                self._fill_table()
                self._figures = await in_background(
                    partial(listing.figures, self._catalog, found.stored)
                )
                self._fill_table()
                if self._filter.value:
                    self.run_worker(self._search(self._filter.value))

    async def _search(self, text: str) -> None:
        """Search what was said, unless the user has typed on. The first search builds the index."""
        await asyncio.sleep(_TYPING_SECONDS)
        async with self._searching:
            if text != self._filter.value:
                return
            hits: list[Hit] = []
            with errors_as_notices(self):
                hits = await in_background(partial(_best_hits, self._catalog, text))
            if text == self._filter.value:
                self._hits, self._is_searching = hits, False
                self._fill_table()

    def on_resize(self) -> None:
        self._fill_table()

    def on_input_changed(self) -> None:
        text = self._filter.value
        self._hits, self._is_searching = [], bool(text.strip())
        self._fill_table()
        if self._is_searching:
            self._table.move_cursor(row=0)
            self.run_worker(self._search(text))

    def on_input_submitted(self) -> None:
        self._table.focus()
        self._table.action_select_cursor()

    def on_data_table_row_selected(self) -> None:
        if row := self._row:
            self.post_message(self.Chosen(row.session.name, row.hit, self._filter.value.strip()))

    def on_data_table_row_highlighted(self) -> None:
        self._describe()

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

    def action_copy(self) -> None:
        if command := self._row and self._list.resume_command(self._row.session):
            self.app.copy_to_clipboard(command)
            self.notify("Sent to the terminal's clipboard.", timeout=2)
        else:
            self.notify("No client can resume this session.", timeout=2)

    @property
    def selected(self) -> SessionInfo | None:
        return self._row.session if self._row else None

    @property
    def _row(self) -> Row | None:
        return self._rows[self._table.cursor_row] if self._rows else None

    def _describe(self) -> None:
        self._about.update(self._list.about(self._row.session) if self._row else "")

    def _fill_table(self) -> None:
        table, scrolled = self._table, self._table.scroll_y
        selected = self._row.session.name if self._row else self._selected
        self._rows = self._list.rows(self._filter.value, self._hits)
        widths = rows.widths(self.size.width, self._rows)
        table.clear(columns=True)
        for name, width in widths.items():
            table.add_column(rows.cell(name, Text(name), width), width=width)
        for row in self._rows:
            cells = rows.cells(row, widths, self._figures.get(row.session.name))
            table.add_row(*cells, height=2 if row.hit else 1)
        names = [row.session.name for row in self._rows]
        table.scroll_y = table.scroll_target_y = scrolled
        table.move_cursor(row=names.index(selected) if selected in names else 0)
        self._describe()
        self._show_status("Peak" in widths)

    def _show_status(self, has_figures: bool) -> None:
        count, note = plural(len(self._list.stored), "session"), ""
        if self._filter.value:
            count = f"{len(self._rows):,} of {count}"
        if not self._list.stored:
            note = "None yet. Quit, and try: memcli import"
        elif self._is_searching:
            note = "Searching what was said…"
        elif any(row.is_loose for row in self._rows):
            note = "~ marks a loose match"
        legend = "Peak: largest context  ▲ compactions " if has_figures and not note else ""
        self.query_one(StatusBar).show(heading(count, note), Text(legend, "dim"))


def _best_hits(catalog: Catalog, text: str) -> list[Hit]:
    session = catalog.open(DEFAULT_SESSION)
    return search(session, text, _MOST_HITS, all_sessions=True, per_session=1, semantic=False)
