"""When to compact. Between compactions a context only grows, so a prompt cache serves it."""

from __future__ import annotations

from dataclasses import dataclass

from memcli.context.budget import Budget
from memcli.context.parts import Part
from memcli.context.planning import NewFrame, Rule, whole_history
from memcli.context.turns import Transcript
from memcli.errors import BudgetError
from memcli.log.fold import Change
from memcli.steps import Step


@dataclass
class _Compaction:
    """Only planned, until a context needs it: replaying a long log writes just the last one."""

    turns: int
    size: int
    summaries: dict[int, str]
    parts: list[Part] | None = None


class BurstPlanner:
    """Appends until the budget is full. Then it keeps the guarantees, and applies a rule.

    The rule is given `fill` of the room that the system prompt, pins and tasks leave. The rest is
    for the steps to come. The newest turn takes at most `newest_share` of the budget.
    """

    def __init__(
        self,
        rule: Rule,
        new_frame: NewFrame,
        transcript: Transcript,
        *,
        fill: float,
        newest_share: float,
    ) -> None:
        self._rule, self._new_frame, self._transcript = rule, new_frame, transcript
        self._fill, self._newest_share = fill, newest_share
        self._empty = new_frame(0)
        self._compaction: _Compaction | None = None
        self._appended: dict[int, Part] = {}
        self._size = 0

    def notice(self, change: Change, turn: int | None) -> None:
        if self._empty.budget is None:
            return
        if change.mark not in (None, "summary"):  # A model's summary waits for a compaction.
            self._replan(shrinks=change.mark == "compress")
        if turn is None or change.step is None:
            return
        if self._compaction and (turn < self._compaction.turns or self.outdates(change.step)):
            self._replan()
            return
        part = self._empty.marked(turn).because(
            "it came after the last compaction" if self._compaction else "the whole history fits"
        )
        self._size += part.cost - (self._appended[turn].cost if turn in self._appended else 0)
        self._appended[turn] = part
        if self._size > self._new_frame(1).room_without_gaps:
            self._replan()

    def plan(self) -> list[Part]:
        if self._empty.budget is None:
            return whole_history(self._frame(), "there is no budget") or []
        return self._planned()

    def afresh(self) -> list[Part]:
        self._replan()
        return self._planned()

    @property
    def latest(self) -> _Compaction | None:
        return self._compaction

    def resume(self, size: int) -> None:
        """Go on as after a compaction to this size, without having heard what led to it."""
        turns, summaries = len(self._transcript.turns), dict(self._transcript.state.summaries)
        self._compaction = _Compaction(turns, size, summaries)
        self._appended, self._size = {}, size

    def outdates(self, step: Step) -> bool:
        """Whether a new step makes something that the rule may have kept untrue."""
        return False

    def _frame(self) -> Budget:
        return self._new_frame(len(self._transcript.turns))

    def _planned(self) -> list[Part]:
        compaction = self._compaction
        if compaction and compaction.parts is None:
            compaction.parts = self._compact(compaction)
        return [*((compaction and compaction.parts) or ()), *self._appended.values()]

    def _replan(self, shrinks: bool = False) -> None:
        frame = self._frame()
        if (parts := whole_history(frame, "the whole history fits")) is not None:
            self._compaction, self._appended = None, dict(enumerate(parts))
            self._size = sum(part.cost for part in parts)
            return
        try:
            frame.keep_required()
        except BudgetError:  # It is raised again if this compaction is ever written.
            size = frame.limit
        else:
            standing = frame.used
            frame.keep_recent(self._newest_share)
            size = standing + int((frame.limit - standing) * self._fill)
            size = max(min(size, self._size * 19 // 20) if shrinks else size, frame.used)
        self.resume(size)

    def _compact(self, compaction: _Compaction) -> list[Part]:
        frame = self._new_frame(compaction.turns)
        frame.summaries = compaction.summaries
        frame.keep_required()
        frame.keep_recent(self._newest_share)
        # A style may put words before a context that does not open with the user's.
        frame.limit = compaction.size - self._empty.used
        self._rule(frame)
        return frame.finished()
