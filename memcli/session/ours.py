"""A view of those steps of a log that were made from a caller's messages."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from memcli.context.fit import Allowance, Passage
from memcli.log.events import Entry
from memcli.log.fold import LogState
from memcli.log.matching import FIT, Known, prints_of
from memcli.messages.read import Turn
from memcli.steps import ActionStep, Step, TaskStep
from memcli.values import as_text

Owns = Callable[[Step], bool]
MayHold = Callable[[int], bool]


@dataclass
class Settled:
    """The leading turns that were found in the log before, and need not be sought again."""

    turns: list[Turn] = field(default_factory=list)
    passages: list[Passage] = field(default_factory=list)
    numbers: set[int] = field(default_factory=set)
    last: str = ""
    """The identity of their last step that is no system prompt."""


class Ours:
    """Other steps are neither undone nor sent, but for notes, which are sent."""

    def __init__(
        self,
        owns: Owns | None,
        erased: list[Known],
        may_hold: MayHold,
        identity: Callable[[Step], str],
    ) -> None:
        self.state, self.allowance, self.settled = LogState(), Allowance(), Settled()
        self.notes: list[Step] = []
        self.before_note: dict[int, int] = {}
        self.after_note: dict[int, int] = {}
        """For each note, the caller's steps that were stored just before and just after it."""
        self.noted: set[str] = set()
        """The texts that the model has given to its `note` tool."""
        self.open: set[int] = set()
        """The tasks that await an answer."""
        self.latest = ""
        """The identity of the newest step that is no system prompt."""
        self._newest = 0
        self._known: dict[int, Known] = {}
        self._owns, self._erased, self._may_hold = owns, erased, may_hold
        self._identity = identity

    def feed(self, entry: Entry) -> None:
        change = self.state.feed(entry)
        step = change.step
        if change.request:
            self.allowance.learn(change.request)
        elif step and self.has(step):
            self._know(step, change.is_new)
        elif step and step.kind == "note":
            self.notes.append(step)
            self.before_note[step.step_number] = self._newest
        if self.settled.numbers.intersection(change.removed):
            self.settled = Settled()
        for number in change.removed:
            self.open.discard(number)
            known = self._known.pop(number, None)
            if known and change.mark != "undo" and self.state.steps[number].kind != "system":
                self._known[number] = known._replace(status="hidden")

    def has(self, step: Step) -> bool:
        return FIT in (step.extra or ()) or bool(self._owns and self._owns(step))

    def candidates(self) -> list[Known]:
        """Those that no settled turn has, in the order in which equal messages take them."""
        taken = self.settled.numbers
        free = [self._known[number] for number in self._known.keys() - taken]
        free += (
            each
            for each in self._erased
            if each.number not in taken and self._may_hold(each.number)
        )
        place = self.state.place
        return sorted(free, key=lambda each: (each.status == "hidden", place(each.number)))

    def _know(self, step: Step, is_new: bool) -> None:
        number = step.step_number
        if number in self.state.removed:
            return
        said = self._known[number].identity if number in self._known else self._identity(step)
        is_open = isinstance(step, TaskStep) and step.state == "submitted"
        after = prints_of(step).get("after", "")
        self._known[number] = Known(said, after, number, "open" if is_open else "settled")
        (self.open.add if is_open else self.open.discard)(number)
        if is_new and step.kind != "system":
            self.latest, self._newest = said, number
            for note in self.notes[len(self.after_note) :]:
                self.after_note[note.step_number] = number
            if (text := noted_by(step)) is not None:
                self.noted.add(text)


def noted_by(step: Step) -> str | None:
    """The text of the note that this call writes, if it is a call of the `note` tool."""
    if isinstance(step, ActionStep) and step.tool_name == "note" and "text" in step.tool_args:
        return as_text(step.tool_args["text"])
    return None
