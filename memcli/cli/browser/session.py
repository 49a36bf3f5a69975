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
from memcli.cli.browser import detail, state
from memcli.cli.browser.panels import Chart, ContextPanel, RollingPanel
from memcli.cli.browser.state import Selection, Simulated, ViewSettings
from memcli.cli.browser.steps import Navigator, StepList, Wanted, holds, marks_of
from memcli.cli.browser.widgets import (
    Hint,
    InputLine,
    KeyHints,
    Pager,
    StatusBar,
    heading,
    in_background,
    reporting,
)
from memcli.cli.output import one_line
from memcli.context.builder import CountsTokens, Seeker
from memcli.errors import MemcliError
from memcli.log.events import Entry, MarkName
from memcli.session import listing
from memcli.session.catalog import Catalog
from memcli.session.follow import FileFollower
from memcli.steps import DelegationStep, Step


class Simulator:
    def __init__(self, settings: ViewSettings, counter: CountsTokens) -> None:
        self.policy, self.budget, self._counter = settings.policy, settings.budget, counter
        self.latest = Simulated(0)
        self._seeker: Seeker | None = None
        self._done: tuple[Seeker, int] | None = None
        self._at = 0
        self._lock = asyncio.Lock()

    def restart(self, entries: Sequence[Entry]) -> None:
        """For a log or a budget that has changed."""
        self._seeker = Seeker(entries, self.policy, self.budget, self._counter)

    def want(self, at: int) -> bool:
        """Whether that needs a call of `catch_up`."""
        self._at = at
        return bool(self._seeker) and not self._lock.locked() and self._done != (self._seeker, at)

    async def catch_up(self, show: Callable[[], None]) -> None:
        async with self._lock:
            while self._seeker and self._done != (self._seeker, self._at):
                self._done = self._seeker, self._at
                self.latest = await in_background(partial(_simulate, *self._done))
                show()


def _simulate(seeker: Seeker, at: int) -> Simulated:
    try:
        return Simulated(at, seeker.context(at))
    except MemcliError as error:
        return Simulated(at, problem=str(error))


class SessionView(Screen[None]):
    AUTO_FOCUS = "StepList"

    def __init__(self, catalog: Catalog, name: str, settings: ViewSettings) -> None:
        super().__init__()
        self.catalog, self.session = catalog, catalog.open(name)
        self.place = Navigator(state.first_steps(self.session))
        self._counter = CachedCounter(self.session.counter)
        self.simulator = Simulator(settings, self._counter)
        self.simulating = settings.simulate or not self.place.found.info.imported
        self.following, self.sought = settings.follow, ""
        self._waiting: list[tuple[Callable[[], object], bool]] = []
        if settings.step:
            self._waiting.append((partial(self.place.go, settings.step), False))
        self._paged: tuple[int, str] | None = None
        self._loading = asyncio.Lock()
        moment = self.moment()
        self.steps, self.pager, self._keys = StepList(moment), Pager(), KeyHints()
        self._top, self._chart, self.prompt = StatusBar("top"), Chart(moment), InputLine()
        self._panels = ContextPanel(moment), RollingPanel(moment)

    def compose(self) -> ComposeResult:
        yield from (self._top, self._chart, Horizontal(self.steps, self.pager, id="body"))
        yield from (Horizontal(*self._panels, id="memory"), self._keys, self.prompt)

    def on_mount(self) -> None:
        self.show()
        self.call_after_refresh(self._start)

    def _start(self) -> None:
        self.run_worker(self.load())
        self.follow(self.following)

    def moment(self) -> Selection:
        place, simulated = self.place, self.simulator.latest if self.simulating else None
        return Selection(place.found, place.held or place.number, simulated)

    def hints(self) -> list[Hint]:
        return []

    def show(self) -> None:
        moment, place, step = self.moment(), self.place, self.place.step
        self.steps.show(moment, place.index)
        self.steps.border_subtitle = f"{place.number:,} of {moment.found.info.steps:,}"
        for panel in (self._chart, *self._panels):
            panel.show(moment)
        self._top.show(self._heading(), self._modes())
        self._keys.show(self.hints())
        paged, self._paged = self._paged, (place.number, self.sought)
        lines = partial(detail.lines, step, moment) if step else lambda: [Text("No steps yet.")]
        self.pager.show(lines, self.sought, from_top=paged != self._paged)
        if step:
            self.pager.border_title = detail.title(step)
            self.pager.border_subtitle = detail.subtitle(step)
        if self.simulating and self.simulator.want(moment.at):
            self.run_worker(self.simulator.catch_up(self.show))

    def say(self, message: str) -> None:
        self.app.clear_notifications()
        self.notify(one_line(message), markup=False, timeout=3)

    def when_known(self, do: Callable[[], object], *, needs_repeats: bool = False) -> None:
        """Keys that are pressed before enough is known take effect then, in their order."""
        self._waiting.append((do, needs_repeats))
        self._catch_up()

    def _catch_up(self) -> None:
        found = self.place.found
        while self._waiting and (found.sizes if self._waiting[0][1] else found.analysis):
            self._waiting.pop(0)[0]()
        self.show()

    async def load(self) -> None:
        async with self._loading:
            with reporting(self):
                found = await in_background(partial(state.all_steps, self.session, self._counter))
                if not self.place.found.sizes:
                    self._learn(found)
                self._learn(await in_background(partial(state.analysed, found)))

    def follow(self, wanted: bool) -> None:
        self.following = wanted
        self.workers.cancel_group(self, "follow")
        if wanted:
            self.place.move(len(self.place.found.steps))
            self.run_worker(self._follow(), group="follow")
        self.show()

    async def _follow(self) -> None:
        follower = FileFollower(self.say)
        while True:
            with follower.attempt():
                catch_up = partial(follower.catch_up, self.catalog, self.session.name)
                if (info := await in_background(catch_up)) != self.place.found.info:
                    self.session = self.catalog.open(info.name)
                    await self.load()
            await asyncio.sleep(follower.pause)

    def _learn(self, found: state.Findings) -> None:
        keeps_up = self.following and self.place.at_end
        if found.entries is not self.place.found.entries:
            self.simulator.restart(found.entries)
        self.place.learn(found)
        self.place.move(len(found.steps) * keeps_up)
        self._catch_up()

    def _heading(self) -> Text:
        info = self.place.found.info
        about = filter(None, (listing.project_name(info), info.branch, self.place.found.title))
        return heading(one_line(info.name), one_line(" · ".join(about)))

    def _modes(self) -> Text:
        held, policy = self.place.held, one_line(self.simulator.policy.name, 24)
        modes = [
            ("partial" * self.place.found.info.partial, "yellow"),
            ("following" * self.following, "green"),
            (f"held at {held:,}" if held else "", "yellow"),
            (policy, "cyan") if self.simulating else ("recorded", "blue"),
        ]
        return Text(" ").join(Text(f" {word} ", f"reverse {ink}") for word, ink in modes if word)


_LANDMARKS = {"c": "compaction", "e": "error", "r": "repeat", "u": "user message"}
# The mark that sets each, and the one that takes it away.
_MARKS: dict[str, tuple[MarkName, MarkName]] = {
    "pinned": ("pin", "unpin"),
    "compressed": ("compress", "release"),
    "expanded": ("expand", "release"),
}
_SMALLEST_BUDGET = 250


class SessionScreen(SessionView):
    BINDINGS: ClassVar[list[BindingType]] = [
        *(Binding(key, f"next({name!r}, 1)") for key, name in _LANDMARKS.items()),
        *(Binding(key.upper(), f"next({name!r}, -1)") for key, name in _LANDMARKS.items()),
        Binding("o", "link"),
        Binding("b", "back"),
        Binding("colon", "ask_step", priority=True),
        Binding("slash", "search", priority=True),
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
        def __init__(self, name: str) -> None:
            super().__init__()
            self.name = name

    def hints(self) -> list[Hint]:
        link = self.place.link()
        here: dict[Hint, object] = {
            ("enter", "sub-agent"): isinstance(self.place.step, DelegationStep),
            ("o", link[0] if link else ""): link,
            ("n", "next match"): self.sought,
            ("esc", "back"): self.place.found.info.parent or self.has_class("zoomed"),
        }
        usual = [("c", "compaction"), ("r", "repeat"), ("e", "error"), ("/", "search")]
        usual += [("m", "recorded" if self.simulating else "policy"), ("u", "user"), ("v", "view")]
        usual += [("p", "pin"), ("h", "hold"), ("f", "follow")]
        return [*(hint for hint, applies in here.items() if applies), *usual]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """While the user types, `/` and `:` are text."""
        return self.focused is not self.prompt

    def on_step_list_clicked(self, click: StepList.Clicked) -> None:
        self.action_move(click.index - self.place.index)
        if click.twice:
            self.action_enter()

    def action_move(self, steps: int) -> None:
        self.place.move(steps)
        self.show()

    def action_page(self, pages: int) -> None:
        self.action_move(pages * max(self.steps.size.height - 1, 1))

    def action_go(self, number: int) -> None:
        self.when_known(partial(self.place.go, number))

    def action_last(self) -> None:
        self.action_go(self.place.found.info.steps)

    def action_back(self) -> None:
        self.when_known(self.place.back)

    def action_next(self, name: str, direction: int) -> None:
        wanted, otherwise = self.place.landmark(name), f"This session has no {name}."
        self.when_known(
            partial(self._seek, wanted, direction, otherwise), needs_repeats=name == "repeat"
        )

    def _seek(self, wanted: Wanted, direction: int, otherwise: str) -> None:
        if not self.place.seek(wanted, direction):
            self.say(otherwise)

    def action_link(self) -> None:
        def go() -> None:
            if link := self.place.link():
                self.place.go(link[1].step_number)
            else:
                self.say("This step repeats no other, and none repeats it.")

        self.when_known(go, needs_repeats=True)

    def action_ask_step(self) -> None:
        def go(typed: str) -> None:
            with reporting(self):
                if typed:
                    name = f"step-{typed}" if typed.isdecimal() else typed
                    self.action_go(self.session.get(name).step_number)

        self.prompt.ask("Go to a step number, or an id such as TR-7", go)

    def action_search(self) -> None:
        def search(typed: str) -> None:
            self.sought = typed
            if typed:
                self.action_match(1)
            self.show()

        self.prompt.ask("Search for any text in a step", search)

    def action_match(self, direction: int) -> None:
        if sought := self.sought:
            wanted = partial(holds, sought=sought)
            self.when_known(partial(self._seek, wanted, direction, f"No step has {sought!r}."))
        else:
            self.action_search()

    def action_enter(self) -> None:
        with reporting(self):
            if not isinstance(step := self.place.step, DelegationStep):
                self.action_zoom()
            elif child := self.catalog.answering(self.session.name, step):
                self.post_message(self.Entered(child.name))
            else:
                self.say("That agent's own steps were not recorded, or not imported.")

    async def action_leave(self) -> None:
        if self.has_class("zoomed"):
            self.action_zoom()
        elif self.sought:
            self.sought = ""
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
        self.when_known(lambda: simulator.restart(self.place.found.entries))

    def action_hold(self) -> None:
        self.place.held = None if self.place.held else self.place.number
        self.show()

    def action_follow(self) -> None:
        self.follow(not self.following)

    def action_mark(self, word: str) -> None:
        self.when_known(
            lambda: (step := self.place.step) and self.run_worker(self._mark(step, word))
        )

    async def _mark(self, step: Step, word: str) -> None:
        def toggle() -> bool:
            with self.session.atomic():
                undo = word in marks_of(step, self.session.marks())
                self.session.mark(_MARKS[word][undo], [step])
            return undo

        with reporting(self):
            undone = await in_background(toggle)
            aside = "" if undone or self.simulating else " Press m for the policy's context."
            self.say(f"{step.handle} is {'no longer ' * undone}{word}.{aside}")
            await self.load()
