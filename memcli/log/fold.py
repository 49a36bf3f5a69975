"""Folding a log's entries into the steps as they now stand. This defines what each event does."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

from memcli.log.events import Entry, Mark, MarkName, Request, Update
from memcli.steps import Exchange, ScratchpadStep, Step

Removal = Literal["hide", "reset", "undo"]


class Change(NamedTuple):
    """What feeding one entry to a `LogState` changed."""

    step: Step | None = None
    """The step that it added or updated, as it now stands."""
    is_new: bool = False
    mark: MarkName | None = None
    """A mark that bears on every policy's context."""
    removed: tuple[int, ...] = ()
    """The numbers of the steps that it took out of the conversation."""
    left: tuple[int, ...] = ()
    """The steps that left the agent's own context, whether they were removed or compacted."""
    returned: tuple[int, ...] = ()
    """The steps that are back in that context: a compaction kept them, or was undone."""
    request: Request | None = None


class LogState:
    """The state of a log after the entries fed so far: its steps and marks, by step number.

    A mark is recorded even for a step that it was not fed.
    """

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.steps: dict[int, Step] = {}
        self.removed: dict[int, Removal] = {}
        """Why each step that has left the conversation did so. The history still has it."""
        self.in_context: set[int] = set()
        """What the agent itself has: the conversation, less what its own compactions dropped."""
        self.inherited: set[int] = set()
        self.pinned: set[int] = set()
        self.expanded: dict[int, None] = {}
        """In the order marked."""
        self.compressed: dict[int, tuple[int, ...]] = {}
        """The group that each step was compressed with."""
        self.summaries: dict[int, str] = {}
        self._places: dict[int, tuple[float, ...]] = {}
        self._since_reset: list[int] = []
        self._dropped_by: dict[int, tuple[int, ...]] = {}
        for entry in entries:
            self.feed(entry)

    def conversation(self) -> list[Step]:
        """Return the steps that have not been removed, in the conversation's order."""
        numbers = sorted(self.steps, key=self.place) if self._places else self.steps
        return [self.steps[number] for number in numbers if number not in self.removed]

    def place(self, number: int) -> tuple[float, ...]:
        """Return a step's sort key: its place in the log, unless it was moved."""
        return self._places.get(number) or (number, math.inf)

    def is_compressed(self, number: int) -> bool:
        """Whether the step stands as a summary in contexts. A pin overrides `compress`."""
        return number in self.compressed and number not in self.pinned

    def undone(self) -> set[int]:
        return {number for number, why in self.removed.items() if why == "undo"}

    def feed(self, entry: Entry) -> Change:
        """Apply the next entry, and return what it changed."""
        if isinstance(entry, Step):
            return self._add(entry)
        if isinstance(entry, Request):
            return Change(request=entry)
        return self._update(entry) if isinstance(entry, Update) else self._mark(entry)

    def _add(self, step: Step) -> Change:
        number = step.step_number
        self.steps[number] = step
        left: tuple[int, ...] = ()
        if step.kind == "compaction":
            left = tuple(each for each in self.in_context if self.steps[each].kind != "system")
            self.in_context.difference_update(left)
            self._dropped_by[number] = left
        self.in_context.add(number)
        if step.kind != "system":  # Standing instructions outlast a reset.
            self._since_reset.append(number)
        if isinstance(step, ScratchpadStep) and step.pinned:
            self.pinned.add(number)
        return Change(step, is_new=True, left=left)

    def _update(self, update: Update) -> Change:
        step = self.steps.get(update.target)
        if not isinstance(step, Exchange):
            return Change()
        step = self.steps[update.target] = update.apply(step)
        return Change(step)

    def _mark(self, mark: Mark) -> Change:
        targets = mark.targets
        match mark.name:
            case "reset":
                cleared, self._since_reset = self._since_reset, []
                return self._remove(cleared, mark.name)
            case "hide" | "undo":
                return self._remove(targets, mark.name)
            case "keep":
                return Change(returned=self._return(targets))
            case "cut":
                left = tuple(number for number in targets if number in self.in_context)
                self.in_context.difference_update(left)
                return Change(left=left)
            case "inherit":
                self.inherited.update(targets)
                return Change()
            case "prompt" | "attach" | "label":
                return Change()
            case "move":
                for number in targets[:-1]:
                    self._places[number] = (*self.place(targets[-1])[:-1], number, math.inf)
            case "pin":
                self.pinned.update(targets)
            case "unpin":
                self.pinned.difference_update(targets)
            case "summary":
                self.summaries.update(dict.fromkeys(targets, mark.text or ""))
            case "compress" | "expand" | "release":
                self._set_form(mark.name, targets)
        return Change(mark=mark.name)

    def _remove(self, numbers: Iterable[int], why: Removal) -> Change:
        removed = tuple(number for number in numbers if number not in self.removed)
        self.removed.update(dict.fromkeys(removed, why))
        left = tuple(self.in_context.intersection(removed))
        self.in_context.difference_update(left)
        # With the compaction in force gone, what it dropped is back, an earlier one perhaps too.
        returned: tuple[int, ...] = ()
        undone = list(left) if why == "undo" else []
        while undone:
            dropped = self._dropped_by.get(undone.pop(), ())
            returned += self._return(dropped)
            undone += (number for number in dropped if self.removed.get(number) == "undo")
        return Change(mark=why, removed=removed, left=left, returned=returned)

    def _return(self, numbers: Iterable[int]) -> tuple[int, ...]:
        absent = (n for n in numbers if n not in self.in_context and n not in self.removed)
        returned = tuple(number for number in dict.fromkeys(absent) if number in self.steps)
        self.in_context.update(returned)
        return returned

    def _set_form(self, form: MarkName, targets: tuple[int, ...]) -> None:
        for number in targets:
            self.compressed.pop(number, None)
            self.expanded.pop(number, None)
        if form == "compress":
            self.compressed.update(dict.fromkeys(targets, targets))
        elif form == "expand":
            self.expanded.update(dict.fromkeys(targets))
