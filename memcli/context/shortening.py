"""A policy at work on turns that a caller gives, under a budget that may differ each time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from memcli.context.budget import Budget, grouped
from memcli.context.parts import Part, Sizer
from memcli.context.planning import Planner, Strategy
from memcli.context.turns import Transcript, Turn
from memcli.log.fold import LogState
from memcli.text import Count


class Terms(NamedTuple):
    """What one plan is made under, beside the user's marks."""

    budget: int | None
    pinned: tuple[int, ...] = ()
    expanded: tuple[int, ...] = ()


class Shortener:
    """What the policy has learned is kept for as long as the turns are only added to."""

    def __init__(self, policy: Strategy, count: Count) -> None:
        self.policy, self._count = policy, count
        self._budget: int | None = None
        self._start()

    def plan(self, turns: Sequence[Turn], terms: Terms, marks: LogState) -> list[Part]:
        if list(turns[: len(self._fed)]) != self._fed:
            self._start()
        for turn in turns[len(self._fed) :]:
            for step in turn:
                self._planner.notice(*self._transcript.feed(step))
            self._fed.append(turn)
        state = self._transcript.state
        state.pinned = {*marks.pinned, *terms.pinned}
        state.expanded = marks.expanded | dict.fromkeys(terms.expanded)
        state.compressed, state.summaries = marks.compressed, marks.summaries
        self._budget = terms.budget
        return grouped(self._planner.afresh(), self._transcript, self._sizer)

    def _start(self) -> None:
        self._fed: list[Turn] = []
        self._sizer: Sizer = Sizer(self._count)
        self._transcript: Transcript = Transcript()
        self._planner: Planner = self.policy.planner(
            lambda turns: Budget(self._transcript, self._sizer, self._budget, True, turns),
            self._transcript,
        )
