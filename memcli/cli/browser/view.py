"""A session's panels, kept in step with the cursor and with what is known so far."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial
from time import monotonic

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.screen import Screen

from memcli.analysis.compare import CountedOnce
from memcli.cli.browser import detail, findings
from memcli.cli.browser.background import in_background, reporting
from memcli.cli.browser.bars import Bar, Hint, Keys, heading
from memcli.cli.browser.chart import Chart
from memcli.cli.browser.memory import ContextPanel, RollingPanel
from memcli.cli.browser.moment import Moment
from memcli.cli.browser.pager import Pager
from memcli.cli.browser.place import Place
from memcli.cli.browser.prompt import Prompt
from memcli.cli.browser.settings import Settings
from memcli.cli.browser.simulator import Simulator
from memcli.cli.browser.steps import StepList
from memcli.cli.output import one_line
from memcli.errors import MemcliError
from memcli.session import listing
from memcli.session.catalog import Catalog
from memcli.session.imports import Growth

_POLL_SECONDS = 0.3
_REST_PER_SECOND_OF_WORK = 2


class SessionView(Screen[None]):
    AUTO_FOCUS = "StepList"

    def __init__(self, catalog: Catalog, name: str, settings: Settings) -> None:
        super().__init__()
        self.catalog, self.session = catalog, catalog.open(name)
        self.place = Place(findings.first_steps(self.session))
        self._counter = CountedOnce(self.session.counter)
        self.simulator = Simulator(settings, self._counter)
        self.simulating = settings.simulate or not self.place.found.info.imported
        self.following, self.sought = settings.follow, ""
        self._waiting: list[tuple[Callable[[], object], bool]] = []
        if settings.step:
            self._waiting.append((partial(self.place.go, settings.step), False))
        self._paged: tuple[int, str] | None = None
        self._loading = asyncio.Lock()
        moment = self.moment()
        self.steps, self.pager, self._keys = StepList(moment), Pager(), Keys()
        self._top, self._chart, self.prompt = Bar("top"), Chart(moment), Prompt()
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

    def moment(self) -> Moment:
        place, simulated = self.place, self.simulator.latest if self.simulating else None
        return Moment(place.found, place.held or place.number, simulated)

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
        while self._waiting and (found.occupancy if self._waiting[0][1] else found.presence):
            self._waiting.pop(0)[0]()
        self.show()

    async def load(self) -> None:
        async with self._loading:
            with reporting(self):
                found = await in_background(partial(findings.all_steps, self.session))
                if not self.place.found.occupancy:
                    self._learn(found)
                self._learn(await in_background(partial(findings.analysed, found, self._counter)))

    def follow(self, wanted: bool) -> None:
        self.following = wanted
        self.workers.cancel_group(self, "follow")
        if wanted:
            self.place.move(len(self.place.found.steps))
            self.run_worker(self._follow(), group="follow")
        self.show()

    async def _follow(self) -> None:
        growth = Growth(self.catalog, self.session.name)
        complaint = None
        while True:
            started = monotonic()
            try:
                info = await in_background(growth.catch_up)
                if info != self.place.found.info:
                    self.session = self.catalog.open(info.name)
                    await self.load()
            except MemcliError as error:
                if complaint != str(error):
                    self.say(f"{(complaint := str(error))} Waiting for more.")
            await asyncio.sleep(_POLL_SECONDS + (monotonic() - started) * _REST_PER_SECOND_OF_WORK)

    def _learn(self, found: findings.Findings) -> None:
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
