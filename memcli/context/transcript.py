"""A log as contexts see it: steps grouped into turns, with events applied."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from memcli.log.events import Entry, Mark, Update
from memcli.steps import Exchange, Outgoing, ScratchpadStep, Step

Turn = tuple[Step, ...]
"""One step, or a batch of parallel calls. No cut falls inside a turn."""

_VALID_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")


@dataclass
class Transcript:
    """Marks are kept by step number, and turns by their index in `turns`."""

    turns: list[Turn] = field(default_factory=list)
    turn_of: dict[int, int] = field(default_factory=dict)
    systems: dict[str, int] = field(default_factory=dict)
    """The turn of each distinct system prompt."""
    tasks: list[int] = field(default_factory=list)
    compactions: list[tuple[int, Step]] = field(default_factory=list)
    """What the traced agent recorded, each with the index of the turn that followed it."""
    pinned: set[int] = field(default_factory=set)
    expanded: dict[int, None] = field(default_factory=dict)
    """In the order marked."""
    compressed: dict[int, tuple[int, ...]] = field(default_factory=dict)
    """The group that each step was compressed with."""
    summaries: dict[int, str] = field(default_factory=dict)
    call_ids: dict[int, str] = field(default_factory=dict)
    """The providers' ids that are well formed and unique."""
    _taken_ids: set[str] = field(default_factory=set)
    _batches: set[int] = field(default_factory=set)
    _last_calls: int | None = None

    def step(self, number: int) -> Step:
        return next(s for s in self.turns[self.turn_of[number]] if s.step_number == number)

    def steps(self) -> list[Step]:
        return [step for turn in self.turns for step in turn]

    def count_steps(self, start: int, end: int) -> int:
        """How many steps the turns from `start` up to `end` hold."""
        extra = sum(len(self.turns[at]) - 1 for at in self._batches if start <= at < end)
        return end - start + extra

    def feed(self, entry: Entry) -> int | None:
        """Take the next entry, and return the index of the turn that it added or changed."""
        if isinstance(entry, Mark):
            self._mark(entry)
            return None
        if isinstance(entry, Update):
            return self._update(entry)
        if entry.kind == "compaction":
            self.compactions.append((len(self.turns), entry))
            return None
        return self._add(entry)

    def _add(self, step: Step) -> int | None:
        index, number = len(self.turns), step.step_number
        if step.kind == "system" and self.systems.setdefault(step.text, index) != index:
            return None
        if step.kind == "task":
            self.tasks.append(index)
        if isinstance(step, ScratchpadStep) and step.pinned:
            self.pinned.add(number)
        if isinstance(step, Outgoing):
            if self._last_calls is not None and same_batch(self.turns[self._last_calls][0], step):
                index = self._last_calls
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

    def _update(self, update: Update) -> int | None:
        index = self.turn_of.get(update.target)
        if index is not None:
            self.turns[index] = tuple(
                update.apply(s) if s.step_number == update.target and isinstance(s, Exchange) else s
                for s in self.turns[index]
            )
        return index

    def _mark(self, mark: Mark) -> None:
        targets = tuple(number for number in mark.targets if number in self.turn_of)
        if mark.name == "pin":
            self.pinned.update(targets)
        elif mark.name == "unpin":
            self.pinned.difference_update(targets)
        elif mark.name == "summary":
            self.summaries.update(dict.fromkeys(targets, mark.text or ""))
        elif mark.name in ("compress", "expand", "release"):
            for number in targets:
                self.compressed.pop(number, None)
                self.expanded.pop(number, None)
            if mark.name == "compress":
                self.compressed.update(dict.fromkeys(targets, targets))
            elif mark.name == "expand":
                self.expanded.update(dict.fromkeys(targets))


def same_batch(first: Step, second: Step) -> bool:
    batch = getattr(first, "batch", None)
    return batch is not None and batch == getattr(second, "batch", None)


def unhidden(entries: list[Entry], mark: Mark) -> list[Entry]:
    """What is left after a `reset` or `hide`. Standing instructions outlast a reset."""
    if mark.name == "reset":
        return [entry for entry in entries if isinstance(entry, Step) and entry.kind == "system"]
    return [e for e in entries if not (isinstance(e, Step) and e.step_number in mark.targets)]
