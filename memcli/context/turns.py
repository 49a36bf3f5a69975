"""A log as policies see it: steps grouped into turns, with events applied."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from memcli.log.events import Entry
from memcli.log.fold import Change, LogState
from memcli.steps import Outgoing, Step

Turn = tuple[Step, ...]
"""One step, or a batch of parallel calls. No cut falls inside a turn."""

_VALID_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")


@dataclass
class Transcript:
    """A conversation's turns. Those are known by their index, and steps by their number."""

    state: LogState = field(default_factory=LogState)
    turns: list[Turn] = field(default_factory=list)
    turn_of: dict[int, int] = field(default_factory=dict)
    systems: dict[str, int] = field(default_factory=dict)
    """The turn of each distinct system prompt."""
    tasks: list[int] = field(default_factory=list)
    compactions: list[tuple[int, Step]] = field(default_factory=list)
    """What the traced agent recorded, each with the index of the turn that followed it."""
    call_ids: dict[int, str] = field(default_factory=dict)
    """The providers' ids that are well formed and unique."""
    _taken_ids: set[str] = field(default_factory=set)
    _batches: set[int] = field(default_factory=set)
    _last_calls: int | None = None

    @property
    def finished_turns(self) -> int:
        """How many turns come before the last calls, which may yet get results and company."""
        return len(self.turns) if self._last_calls is None else self._last_calls

    def batch_of(self, step: Step) -> int | None:
        """Return the index of the turn that a new step joins, if it was called along with that."""
        last = self._last_calls
        return last if last is not None and same_batch(self.turns[last][0], step) else None

    def step(self, number: int) -> Step:
        return self.state.steps[number]

    def steps(self) -> list[Step]:
        return [step for turn in self.turns for step in turn]

    def count_steps(self, start: int, end: int) -> int:
        """How many steps the turns from `start` up to `end` hold."""
        extra = sum(len(self.turns[at]) - 1 for at in self._batches if start <= at < end)
        return end - start + extra

    def turns_of(self, numbers: Iterable[int]) -> list[int]:
        """The turns of those of these steps that have one."""
        return [self.turn_of[number] for number in numbers if number in self.turn_of]

    def feed(self, entry: Entry) -> tuple[Change, int | None]:
        """What the next entry changed, and the index of the turn that it added or updated."""
        change = self.state.feed(entry)
        if change.step is None:
            return change, None
        if change.step.kind == "compaction":
            self.compactions.append((len(self.turns), change.step))
            return change, None
        return change, self._add(change.step) if change.is_new else self._update(change.step)

    def _add(self, step: Step) -> int | None:
        index, number = len(self.turns), step.step_number
        if step.kind == "system" and self.systems.setdefault(step.text, index) != index:
            return None
        if step.kind == "task":
            self.tasks.append(index)
        if isinstance(step, Outgoing):
            if (joined := self.batch_of(step)) is not None:
                index = joined
                self._batches.add(index)
            self._last_calls = index
            wanted = step.call_id or ""
            if _VALID_CALL_ID.fullmatch(wanted) and wanted not in self._taken_ids:
                self.call_ids[number] = wanted
                self._taken_ids.add(wanted)
        elif step.kind != "note":
            self._last_calls = None
        if index == len(self.turns):
            self.turns.append(())
        self.turns[index] += (step,)
        self.turn_of[number] = index
        return index

    def _update(self, step: Step) -> int:
        index = self.turn_of[step.step_number]
        self.turns[index] = tuple(self.step(each.step_number) for each in self.turns[index])
        return index


def same_batch(first: Step, second: Step) -> bool:
    batch = getattr(first, "batch", None)
    return batch is not None and batch == getattr(second, "batch", None)
