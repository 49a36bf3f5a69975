"""How a policy plans a context."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, Protocol

from memcli.context.budget import Budget
from memcli.context.parts import Part
from memcli.context.turns import Transcript
from memcli.log.fold import Change

NewFrame = Callable[[int], Budget]
"""Makes an empty frame over so many turns."""
Rule = Callable[[Budget], None]
"""Fills the room that the guarantees have left in a frame."""

NEWEST_SHARE = 1 / 3


class Planner(Protocol):
    """A policy at work on one transcript."""

    def notice(self, change: Change, turn: int | None) -> None:
        """Hear what the transcript's latest entry changed, and which turn it touched."""

    def plan(self) -> list[Part]: ...

    def afresh(self) -> list[Part]:
        """A plan for the budget and the marks as they are now, whatever was planned before."""


@dataclass(frozen=True)
class Strategy:
    """What a builder needs of a policy."""

    name: str
    planner: Callable[[NewFrame, Transcript], Planner] = field(compare=False, repr=False)
    why_dropped: str = field(compare=False, repr=False)
    identity: object = field(default=None, repr=False)
    """What tells it from another policy of the same name."""
    acts: Literal["always", "when full", "in bursts"] = field(default="always", repr=False)
    """In bursts, it only appends between one compaction and the next."""


@dataclass
class RulePlanner:
    """Plans afresh each time: the guarantees first, then a rule."""

    rule: Rule
    new_frame: NewFrame
    transcript: Transcript
    keeps_recent: bool = True
    """Off for a user's function, which alone decides what becomes of results."""

    def notice(self, change: Change, turn: int | None) -> None:
        """A rule keeps no state."""

    def plan(self) -> list[Part]:
        frame = self.new_frame(len(self.transcript.turns))
        frame.keep_required()
        if frame.budget and self.keeps_recent:
            frame.keep_recent(NEWEST_SHARE)
        self.rule(frame)
        return frame.finished()

    def afresh(self) -> list[Part]:
        return self.plan()


def whole_history(frame: Budget, why: str) -> list[Part] | None:
    """Every turn as it is, if they all fit an empty frame."""
    parts, cost = [], 0
    for index in reversed(range(frame.length)):
        parts.append(frame.marked(index).because(why))
        cost += parts[-1].cost
        if cost > frame.room_without_gaps:
            return None
    return parts[::-1]
