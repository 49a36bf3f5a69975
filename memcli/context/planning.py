"""What a policy is."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Protocol

from memcli.context.frame import Frame
from memcli.context.parts import Part
from memcli.context.transcript import Transcript
from memcli.log.events import Entry
from memcli.steps import MessageStep, Outgoing, Step

NewFrame = Callable[[int], Frame]
"""Makes an empty frame over so many turns."""
Rule = Callable[[Frame], None]
"""Fills the room that the guarantees have left in a frame."""

NEWEST_SHARE = 1 / 3


class Planner(Protocol):
    """A policy at work on one transcript."""

    def notice(self, entry: Entry, turn: int | None) -> None:
        """Hear of an entry that the transcript has just taken, and of the turn that it touched."""

    def plan(self) -> list[Part]: ...


class _Characters:
    """Serves as a counter where there is no budget, so that no size decides anything."""

    exact = True

    def __call__(self, text: str) -> int:
        return len(text)


@dataclass(frozen=True)
class Policy:
    """A way to choose a context. Called on steps, it applies its own rule, with no budget."""

    name: str
    planner: Callable[[NewFrame, Transcript], Planner] = field(compare=False, repr=False)
    why_dropped: str = field(compare=False, repr=False)
    identity: object = field(default=None, repr=False)
    """What tells it from another policy of the same name."""

    def __call__(self, steps: Iterable[Step]) -> list[Step]:
        from memcli.context.builder import Builder  # Not above, as it imports this module.

        builder, calls = Builder(self, None, _Characters()), 0
        originals: dict[int, tuple[Step, Step]] = {}
        for number, step in enumerate(steps, 1):
            calls += isinstance(step, Outgoing)
            ref = (step.id or f"TR-{calls}") if isinstance(step, Outgoing) else None
            originals[number] = step._with(step_number=number, id=ref), step
            builder.feed(originals[number][0])

        def restored(shown: Step) -> Step:
            fed, given = originals[shown.step_number]
            return given if shown is fed else shown._with(step_number=given.step_number)

        return [
            step
            for part in builder.context().parts
            if part.form != "gap"
            for step in ([MessageStep(part.text)] if part.text else map(restored, part.steps))
        ]


@dataclass
class RulePlanner:
    """Plans afresh each time: the guarantees first, then a rule."""

    rule: Rule
    new_frame: NewFrame
    transcript: Transcript
    keeps_recent: bool = True
    """Off for a user's function, which alone decides what becomes of results."""

    def notice(self, entry: Entry, turn: int | None) -> None:
        """A rule keeps no state."""

    def plan(self) -> list[Part]:
        frame = self.new_frame(len(self.transcript.turns))
        frame.keep_marked_and_standing()
        if frame.budget and self.keeps_recent:
            frame.keep_recent(NEWEST_SHARE)
        self.rule(frame)
        return frame.finished()


def whole_history(frame: Frame, why: str) -> list[Part] | None:
    """Every turn as it is, if they all fit an empty frame."""
    parts, cost = [], 0
    for index in reversed(range(frame.length)):
        parts.append(frame.marked(index).because(why))
        cost += parts[-1].cost
        if cost > frame.room_without_gaps:
            return None
    return parts[::-1]
