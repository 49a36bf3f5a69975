"""Where the reader is in a session, and the ways to move. Nothing here draws."""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain

from memcli.cli.browser.findings import Findings
from memcli.cli.browser.rows import has_failed
from memcli.steps import ActionStep, Step
from memcli.text.words import leaves

Wanted = Callable[[Step], bool]


class Place:
    def __init__(self, found: Findings) -> None:
        self.found, self.index = found, 0
        self.held: int | None = None
        """The step at which the memory stays, wherever the cursor goes."""
        self._trail: list[int] = []

    @property
    def step(self) -> Step | None:
        return self.found.steps[self.index] if self.found.steps else None

    @property
    def number(self) -> int:
        return self.step.step_number if self.step else 0

    @property
    def at_end(self) -> bool:
        return self.index >= len(self.found.steps) - 1

    def learn(self, found: Findings) -> None:
        self.index, self.found = found.index(self.number), found

    def move(self, steps: int) -> None:
        self.index = max(min(self.index + steps, len(self.found.steps) - 1), 0)

    def go(self, number: int) -> None:
        if (index := self.found.index(number)) != self.index:
            self._trail.append(self.number)
            self.index = index

    def back(self) -> None:
        if self._trail:
            self.index = self.found.index(self._trail.pop())

    def seek(self, wanted: Wanted, direction: int = 1) -> bool:
        """Go to the next such step, round the end if need be. False if there is none."""
        steps = self.found.steps
        split = self.index + (direction > 0)
        order = [*steps[split:], *steps[:split]][::direction]
        if step := next(filter(wanted, order), None):
            self.go(step.step_number)
        return step is not None

    def landmark(self, name: str) -> Wanted:
        landmarks: dict[str, Wanted] = {
            "compaction": lambda step: step.kind == "compaction",
            "error": has_failed,
            "repeat": lambda step: step.step_number in self.found.repeats,
            "user message": lambda step: step.kind == "task",
        }
        return landmarks[name]

    def link(self) -> tuple[str, Step] | None:
        """The step that this one leads to, and what it is to this one."""
        found, number = self.found, self.number
        if repeat := found.repeats.get(number):
            return "original", repeat.of
        if (compaction := found.compactions.get(number)) and compaction.rereads:
            return "re-read", max(compaction.rereads, key=lambda each: each.tokens).step
        if again := found.repeated_by.get(number):
            return "its repeat", again[0].step
        return None


def holds(step: Step, sought: str) -> bool:
    """Whether the step has this text anywhere. Case does not count."""
    who = getattr(step, "peer", None) or getattr(step, "speaker", None) or ""
    values = leaves(step.tool_args) if isinstance(step, ActionStep) else ()
    texts = chain(step.parts, [who], (value for value in values if isinstance(value, str)))
    return any(sought.lower() in text.lower() for text in texts)
