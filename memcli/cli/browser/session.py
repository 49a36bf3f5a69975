"""The screen of one session: its panels, and what each key does."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.message import Message
from textual.screen import Screen

from memcli.analysis.session import CachedCounter
from memcli.analysis.status import Status
from memcli.cli.browser import detail, state, status
from memcli.cli.browser.panels import Chart, ContextPanel, RollingPanel
from memcli.cli.browser.state import Selection, Simulated, ViewSettings
from memcli.cli.browser.steps import Navigator, StepList, StepTest, contains, marks_of
from memcli.cli.browser.widgets import (
    IDLE_SECONDS,
    Hint,
    InputLine,
    KeyHints,
    Pager,
    StatusBar,
    errors_as_notices,
    heading,
    in_background,
)
from memcli.cli.output import one_line
from memcli.cli.views.why import why_lines
from memcli.context.builder import CountsTokens, Seeker
from memcli.errors import MemcliError
from memcli.log.events import Entry, MarkName
from memcli.session import listing, watch
from memcli.session.catalog import Catalog, SessionInfo
from memcli.session.follow import FileFollower
from memcli.session.why import explain
from memcli.steps import DelegationStep, Step
from memcli.values import wall_clock

_LANDMARKS = {"c": "compaction", "e": "error", "r": "repeat", "u": "user message"}
# For each of the words: the mark that sets it, and the mark that takes it away.
_MARKS: dict[str, tuple[MarkName, MarkName]] = {
    "pinned": ("pin", "unpin"),
    "compressed": ("compress", "release"),
    "expanded": ("expand", "release"),
}
_SMALLEST_BUDGET = 250


class SessionScreen(Screen[None]):
    """Shows one session. It draws the first steps at once, and loads the rest in the background."""

    AUTO_FOCUS = "StepList"
    BINDINGS: ClassVar[list[BindingType]] = [
        *(Binding(key, f"next({name!r}, 1)") for key, name in _LANDMARKS.items()),
        *(Binding(key.upper(), f"next({name!r}, -1)") for key, name in _LANDMARKS.items()),
        Binding("o", "link"),
        Binding("b", "back"),
        Binding("colon", "ask_step", priority=True),
        Binding("slash", "search", priority=True),
        Binding("w", "why"),
        Binding("n", "match(1)"),
        Binding("N", "match(-1)"),
        Binding("enter", "enter"),
        Binding("escape,backspace", "leave"),
        Binding("v", "zoom"),
        Binding("J,space", "read(1)"),
        Binding("K", "read(-1)"),
        Binding("m", "mode"),
        Binding("plus,equals_sign", "budget(2)"),
        Binding("minus", "budget(0.5)"),
        Binding("h", "hold"),
        Binding("p", "mark('pinned')"),
        Binding("z", "mark('compressed')"),
        Binding("x", "mark('expanded')"),
        Binding("f", "follow"),
    ]

    class Entered(Message):
        """The user asked to open a sub-agent's session."""

        def __init__(self, name: str) -> None:
            super().__init__()
            self.name = name

    def __init__(self, catalog: Catalog, name: str, settings: ViewSettings) -> None:
        super().__init__()
        self.catalog, self.session = catalog, catalog.open(name)
        self.navigator = Navigator(state.first_steps(self.session))
        self._counter = CachedCounter(self.session.counter)
        self.simulator = Simulator(settings, self._counter)
        is_recorded = self.navigator.found.info.imported or self.session.has_sent()
        self.simulating = settings.simulate or not is_recorded
        self.following, self.search_text = settings.follow, settings.search_text
        self._refreshes, self._ids = settings.refreshes, listing.short_ids(catalog.every())
        self._waiting: list[tuple[Callable[[], object], bool]] = []
        if settings.step:
            self._waiting.append((partial(self.navigator.go, settings.step), False))
        self._pager_shows: tuple[int, str] | None = None
        self._explained: dict[int, list[Text]] = {}
        """The last answer to "why", by the number of the step that it stands above."""
        self._loading = asyncio.Lock()
        selection = self._selection()
        self.steps, self.pager, self._keys = StepList(selection), Pager(), KeyHints()
        self._top, self._chart, self.input_line = StatusBar("top"), Chart(selection), InputLine()
        self._panels = ContextPanel(selection), RollingPanel(selection)
        self._status, self._status_bar = Status(), StatusBar("status")
        self._status_from: Sequence[Entry] = ()

    def compose(self) -> ComposeResult:
        yield from (
            self._top,
            self._status_bar,
            self._chart,
            Horizontal(self.steps, self.pager, id="body"),
        )
        yield from (Horizontal(*self._panels, id="memory"), self._keys, self.input_line)

    def on_mount(self) -> None:
        self.show()
        self.call_after_refresh(self._start)

    def _start(self) -> None:
        self.run_worker(self.load())
        self.follow(self.following)

    def _selection(self) -> Selection:
        navigator, simulated = self.navigator, self.simulator.latest if self.simulating else None
        return Selection(navigator.found, navigator.held_at or navigator.number, simulated)

    def show(self) -> None:
        """Redraw every panel for the selected step."""
        selection, navigator, step = self._selection(), self.navigator, self.navigator.step
        self.steps.show(selection, navigator.index)
        self.steps.border_subtitle = f"{navigator.number:,} of {selection.found.info.steps:,}"
        for panel in (self._chart, *self._panels):
            panel.show(selection)
        self._top.show(self._heading(), self._modes())
        self._show_status()
        self._keys.show(self._hints())
        before, self._pager_shows = self._pager_shows, (navigator.number, self.search_text)
        above = self._explained.get(navigator.number, [])
        lines = (
            partial(detail.lines, step, selection, above)
            if step
            else lambda: [Text("No steps yet.")]
        )
        self.pager.show(lines, self.search_text, from_top=before != self._pager_shows)
        if step:
            self.pager.border_title = detail.title(step)
            self.pager.border_subtitle = detail.subtitle(step)
        if self.simulating and self.simulator.request(selection.at):
            self.run_worker(self.simulator.catch_up(self.show))

    def _show_status(self) -> None:
        self._status_bar.display = self.following and self._status != Status()
        self._status_bar.show(status.status_line(self._status, wall_clock()), Text())

    def say(self, message: str) -> None:
        self.app.clear_notifications()
        self.notify(one_line(message), markup=False, timeout=3)

    def _when_loaded(self, action: Callable[[], object], *, needs_repeats: bool = False) -> None:
        """Run an action once enough is loaded. Actions that must wait keep their order."""
        self._waiting.append((action, needs_repeats))
        self._run_waiting()

    def _run_waiting(self) -> None:
        found = self.navigator.found
        while self._waiting and (found.sizes if self._waiting[0][1] else found.analysis):
            self._waiting.pop(0)[0]()
        self.show()

    async def load(self) -> None:
        """Read and analyse the whole session, showing each stage as it ends."""
        async with self._loading:
            with errors_as_notices(self):
                found = await in_background(partial(state.all_steps, self.session, self._counter))
                if not self.navigator.found.sizes:
                    self._update(found)
                self._update(await in_background(partial(state.analysed, found)))

    def follow(self, wanted: bool) -> None:
        """Start or stop following the session. New steps appear either way, but then sooner."""
        self.following = wanted
        self.workers.cancel_group(self, "follow")
        if wanted:
            self.navigator.move(len(self.navigator.found.steps))
        self.run_worker(self._keep_up(), group="follow")
        self.show()

    async def _keep_up(self) -> None:
        follower = FileFollower(self.say)
        while True:
            if self.is_current:
                with follower.attempt():
                    info = await in_background(partial(self._catch_up, follower))
                    if info != self.navigator.found.info:
                        self.session = self.catalog.open(info.name)
                        await self.load()
                    await self._update_status()
            await asyncio.sleep(max(follower.pause, 0 if self.following else IDLE_SECONDS))

    async def _update_status(self) -> None:
        found = self.navigator.found
        if self.following and found.entries and found.entries is not self._status_from:
            self._status = await in_background(partial(status.status_of, self.catalog, found))
            self._status_from = found.entries
        self._show_status()  # Even so: the cache goes cold while nothing happens.

    def _catch_up(self, follower: FileFollower) -> SessionInfo:
        """Read what is new in the watched folders. Following reads the session's file anywhere."""
        name = self.session.name
        if self._refreshes and self.navigator.found.info.imported:
            for imported in watch.refresh(self.catalog, name):
                name = dict(imported.superseded).get(name, name)
            if self.following:
                return follower.catch_up(self.catalog, name)
        return self.catalog.open(name).info()

    def _update(self, found: state.Findings) -> None:
        keeps_up = self.following and self.navigator.at_end
        if found.entries is not self.navigator.found.entries:
            self.simulator.restart(found.entries)
        self.navigator.update(found)
        if keeps_up:
            self.navigator.move(len(found.steps))
        self._run_waiting()

    def _heading(self) -> Text:
        info = self.navigator.found.info
        about = filter(None, (self.navigator.found.title, listing.project_name(info), info.branch))
        return heading(one_line(self._ids.get(info.name, info.name)), one_line(" · ".join(about)))

    def _modes(self) -> Text:
        held, policy = self.navigator.held_at, one_line(self.simulator.policy.name, 24)
        modes = [
            ("partial" if self.navigator.found.info.partial else "", "yellow"),
            ("following" if self.following else "", "green"),
            (f"held at {held:,}" if held else "", "yellow"),
            (policy, "cyan") if self.simulating else ("recorded", "blue"),
        ]
        return Text(" ").join(
            Text(f" {word} ", f"reverse {colour}") for word, colour in modes if word
        )

    def _hints(self) -> list[Hint]:
        link = self.navigator.link()
        here: dict[Hint, object] = {
            ("enter", "sub-agent"): isinstance(self.navigator.step, DelegationStep),
            ("o", link[0] if link else ""): link,
            ("n", "next match"): self.search_text,
            ("esc", "back"): self.navigator.found.info.parent or self.has_class("zoomed"),
        }
        usual = [("c", "compaction"), ("r", "repeat"), ("e", "error"), ("/", "search")]
        usual += [("w", "why")]
        usual += [("m", "recorded" if self.simulating else "policy"), ("u", "user"), ("v", "view")]
        usual += [("p", "pin"), ("h", "hold"), ("f", "follow")]
        return [*(hint for hint, applies in here.items() if applies), *usual]

    # What follows handles the keys and the mouse.

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """While the user types, `/` and `:` are text."""
        return self.focused is not self.input_line

    def on_step_list_clicked(self, click: StepList.Clicked) -> None:
        self.action_move(click.index - self.navigator.index)
        if click.twice:
            self.action_enter()

    def action_move(self, steps: int) -> None:
        self.navigator.move(steps)
        self.show()

    def action_page(self, pages: int) -> None:
        self.action_move(pages * max(self.steps.size.height - 1, 1))

    def action_go(self, number: int) -> None:
        self._when_loaded(partial(self.navigator.go, number))

    def action_last(self) -> None:
        self.action_go(self.navigator.found.info.steps)

    def action_back(self) -> None:
        self._when_loaded(self.navigator.back)

    def action_next(self, name: str, direction: int) -> None:
        wanted, otherwise = self.navigator.landmark(name), f"This session has no {name}."
        self._when_loaded(
            partial(self._seek, wanted, direction, otherwise), needs_repeats=name == "repeat"
        )

    def _seek(self, wanted: StepTest, direction: int, otherwise: str) -> None:
        if not self.navigator.seek(wanted, direction):
            self.say(otherwise)

    def action_link(self) -> None:
        def go() -> None:
            if link := self.navigator.link():
                self.navigator.go(link[1].step_number)
            else:
                self.say("This step repeats no other, and none repeats it.")

        self._when_loaded(go, needs_repeats=True)

    def action_ask_step(self) -> None:
        def go(typed: str) -> None:
            with errors_as_notices(self):
                if typed:
                    name = f"step-{typed}" if typed.isdecimal() else typed
                    self.action_go(self.session.get(name).step_number)

        self.input_line.ask("Go to a step number, or an id such as TR-7", go)

    def action_search(self) -> None:
        def search(typed: str) -> None:
            self.search_text = typed
            if typed:
                self.action_match(1)
            self.show()

        self.input_line.ask("Search for any text in a step", search)

    def action_why(self) -> None:
        def ask(typed: str) -> None:
            if typed.strip():
                self._when_loaded(lambda: self.run_worker(self._why(typed)), needs_repeats=True)

        self.input_line.ask("What did the agent forget?", ask)

    async def _why(self, text: str) -> None:
        analysis = self.navigator.found.analysis
        with errors_as_notices(self):
            if found := await in_background(partial(explain, self.session, text, analysis)):
                number = found.fate.origin.step.step_number
                self._explained = {number: list(why_lines(found, "p pins it."))}
                self._pager_shows = None
                self.action_go(number)
            else:
                self.say(f"No step has {text!r}, or most of its words.")

    def action_match(self, direction: int) -> None:
        if search_text := self.search_text:
            wanted = partial(contains, search_text=search_text)
            self._when_loaded(
                partial(self._seek, wanted, direction, f"No step has {search_text!r}.")
            )
        else:
            self.action_search()

    def action_enter(self) -> None:
        with errors_as_notices(self):
            if not isinstance(step := self.navigator.step, DelegationStep):
                self.action_zoom()
            elif child := self.catalog.answering(self.session.name, step):
                self.post_message(self.Entered(child.name))
            else:
                self.say("That agent's own steps were not recorded, or not imported.")

    async def action_leave(self) -> None:
        if self.has_class("zoomed"):
            self.action_zoom()
        elif self.search_text:
            self.search_text = ""
            self.show()
        else:
            await self.run_action("app.leave")

    def action_zoom(self) -> None:
        self.toggle_class("zoomed")
        (self.pager if self.has_class("zoomed") else self.steps).focus()
        self.show()

    def action_read(self, direction: int) -> None:
        self.pager.scroll_relative(y=direction * self.pager.size.height // 2, animate=False)

    def action_mode(self) -> None:
        self.simulating = not self.simulating
        self.show()

    def action_budget(self, factor: float) -> None:
        simulator, self.simulating = self.simulator, True
        if simulator.budget:
            simulator.budget = max(int(simulator.budget * factor), _SMALLEST_BUDGET)
        self._when_loaded(lambda: simulator.restart(self.navigator.found.entries))

    def action_hold(self) -> None:
        self.navigator.held_at = None if self.navigator.held_at else self.navigator.number
        self.show()

    def action_follow(self) -> None:
        self.follow(not self.following)

    def action_mark(self, word: str) -> None:
        self._when_loaded(
            lambda: (step := self.navigator.step) and self.run_worker(self._mark(step, word))
        )

    async def _mark(self, step: Step, word: str) -> None:
        def toggle() -> bool:
            with self.session.atomic():
                undo = word in marks_of(step, self.session.marks())
                self.session.mark(_MARKS[word][undo], [step])
            return undo

        with errors_as_notices(self):
            undone = await in_background(toggle)
            aside = "" if undone or self.simulating else " Press m for the policy's context."
            self.say(f"{step.handle} is {'no longer ' if undone else ''}{word}.{aside}")
            await self.load()


class Simulator:
    """Builds a policy's context in the background, always for the step last asked for."""

    def __init__(self, settings: ViewSettings, counter: CountsTokens) -> None:
        self.policy, self.budget, self._counter = settings.policy, settings.budget, counter
        self.latest = Simulated(0)
        self._seeker: Seeker | None = None
        self._simulated: tuple[Seeker, int] | None = None
        self._at = 0
        self._lock = asyncio.Lock()

    def restart(self, entries: Sequence[Entry]) -> None:
        """Start again, as the log or the budget has changed."""
        self._seeker = Seeker(entries, self.policy, self.budget, self._counter)

    def request(self, at: int) -> bool:
        """Ask for the context after a step. True if the caller must now run `catch_up`."""
        self._at = at
        return (
            bool(self._seeker) and not self._lock.locked() and self._simulated != (self._seeker, at)
        )

    async def catch_up(self, show: Callable[[], None]) -> None:
        """Build contexts until the one last asked for is done, and call `show` after each."""
        async with self._lock:
            while self._seeker and self._simulated != (self._seeker, self._at):
                self._simulated = self._seeker, self._at
                self.latest = await in_background(partial(_simulate, *self._simulated))
                show()


def _simulate(seeker: Seeker, at: int) -> Simulated:
    try:
        return Simulated(at, seeker.context(at))
    except MemcliError as error:
        return Simulated(at, problem=str(error))
