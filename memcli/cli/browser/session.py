"""The screen of one session: what each key does."""

from __future__ import annotations

from functools import partial
from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.message import Message

from memcli.cli.browser.background import in_background, reporting
from memcli.cli.browser.bars import Hint
from memcli.cli.browser.place import Wanted, holds
from memcli.cli.browser.rows import marks_of
from memcli.cli.browser.steps import StepList
from memcli.cli.browser.view import SessionView
from memcli.log.events import MarkName
from memcli.steps import DelegationStep, Step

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
