"""When to compact. Between compactions a context only grows, so a prompt cache serves it."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass

from memcli.calls.effects import effects
from memcli.context.adaptive.digest import fill
from memcli.context.adaptive.knowledge import Knowledge
from memcli.context.parts import Part
from memcli.context.planning import NewFrame, whole_history
from memcli.context.transcript import Transcript
from memcli.errors import BudgetError
from memcli.log.fold import Change
from memcli.steps import ActionStep, Step

FILL = 0.8
"""The share of its free room that a compaction fills. The rest is for the steps to come."""
NEWEST_SHARE = 0.6


@dataclass
class _Compaction:
    """Only planned, until a context needs it: replaying a long log writes just the last one."""

    turns: int
    size: int
    lessons: int
    """How many lessons there had been."""
    summaries: dict[int, str]
    parts: list[Part] | None = None


class AdaptivePlanner:
    def __init__(self, new_frame: NewFrame, transcript: Transcript) -> None:
        self._new_frame, self._transcript = new_frame, transcript
        self._empty = new_frame(0)
        self._knowledge = Knowledge()
        self._lessons: deque[Step] = deque()
        self._learned = 0
        self._files_read: set[str] = set()
        self._compaction: _Compaction | None = None
        self._appended: dict[int, Part] = {}
        self._size = 0

    def notice(self, change: Change, turn: int | None) -> None:
        if turn is not None and change.step:
            self._lessons.append(change.step)
        if self._empty.budget is None:
            return
        if change.mark not in (None, "summary"):  # A model's summary waits for a compaction.
            self._replan(shrinks=change.mark == "compress")
        if turn is None or (step := change.step) is None:
            return
        overwrites = self._overwrites_a_read(step)
        if self._compaction and (overwrites or turn < self._compaction.turns):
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
            return (
                whole_history(self._new_frame(len(self._transcript.turns)), "there is no budget")
                or []
            )
        return self._planned()

    def afresh(self) -> list[Part]:
        self._replan()
        return self._planned()

    def _planned(self) -> list[Part]:
        compaction = self._compaction
        if compaction and compaction.parts is None:
            compaction.parts = self._compact(compaction)
        return [*((compaction and compaction.parts) or ()), *self._appended.values()]

    def _overwrites_a_read(self, step: Step) -> bool:
        """Lines kept from a file must go when all of it is replaced: nothing else would say so."""
        if not isinstance(step, ActionStep) or step.state != "completed":
            return False
        done = effects(step)
        lost = {path.rpartition("/")[2] for path in done.overwritten} & self._files_read
        self._files_read -= lost
        self._files_read.update(path.rpartition("/")[2] for path in done.read)
        return bool(lost)

    def _replan(self, shrinks: bool = False) -> None:
        turns = len(self._transcript.turns)
        frame = self._new_frame(turns)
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
            frame.keep_recent(NEWEST_SHARE)
            size = standing + int((frame.limit - standing) * FILL)
            size = max(min(size, self._size * 19 // 20) if shrinks else size, frame.used)
        lessons = self._learned + len(self._lessons)
        self._compaction = _Compaction(turns, size, lessons, dict(self._transcript.state.summaries))
        self._appended, self._size = {}, size

    def _opening(self) -> int:
        """What a style may put before a context that does not open with the user's words."""
        return self._empty.used

    def _compact(self, compaction: _Compaction) -> list[Part]:
        while self._learned < compaction.lessons:
            self._knowledge.learn(self._lessons.popleft())
            self._learned += 1
        frame = self._new_frame(compaction.turns)
        frame.summaries = compaction.summaries
        frame.keep_required()
        frame.keep_recent(NEWEST_SHARE)
        frame.limit = compaction.size - self._opening()
        fill(frame, self._knowledge)
        return frame.finished()
