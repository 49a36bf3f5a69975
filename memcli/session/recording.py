"""Making a log follow a caller's messages: each is recorded once, and what went is undone."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from memcli.context.allowance import Allowance
from memcli.log.events import Entry, Update
from memcli.log.fold import LogState
from memcli.log.matching import FIT, Known, Sought, identity, match, prints_of
from memcli.session.session import Session
from memcli.steps import Outgoing, Step, TaskStep
from memcli.wire.turns import Turn

Owns = Callable[[Step], bool]

_UNRECORDED = 2 * 10**9
"""From here on, numbers are of steps that are sent without being recorded."""


class Ours:
    """A view of the steps that were made from messages. Others are neither undone nor sent."""

    def __init__(self, owns: Owns | None, erased: list[Known]) -> None:
        self.state, self.allowance = LogState(), Allowance()
        self.known: dict[int, Known] = {}
        self.notes: list[Step] = []
        self.latest = ""
        """The identity of the newest step that is no system prompt."""
        self._owns, self._erased = owns, erased

    def feed(self, entry: Entry) -> None:
        change = self.state.feed(entry)
        step = change.step
        if change.request:
            self.allowance.learn(change.request)
        elif step and (FIT in (step.extra or ()) or (self._owns and self._owns(step))):
            self._know(step, change.is_new)
        elif step and step.kind == "note":
            self.notes.append(step)
        for number in change.removed:
            known = self.known.pop(number, None)
            if known and change.mark != "undo" and self.state.steps[number].kind != "system":
                self.known[number] = known._replace(status="hidden")

    def candidates(self) -> list[Known]:
        """In the order in which equal messages take them."""
        everything = [*self.known.values(), *self._erased]
        if self._erased or self.state.removed:
            everything.sort(key=lambda each: (each.status == "hidden", each.number))
        return everything

    def _know(self, step: Step, is_new: bool) -> None:
        number = step.step_number
        if number in self.state.removed:
            return
        said = self.known[number].identity if number in self.known else identity(step)
        is_open = isinstance(step, TaskStep) and step.state == "submitted"
        after = prints_of(step).get("after", "")
        self.known[number] = Known(said, after, number, "open" if is_open else "settled")
        if is_new and step.kind != "system":
            self.latest = said


class Asked(NamedTuple):
    """The last request: the identity of the step that it ended on, and its fingerprint."""

    after: str | None
    fingerprint: str


class Recording:
    """One comparison of turns with the log, within one transaction."""

    def __init__(self, session: Session, ours: Ours, turns: Sequence[Turn], asked: Asked) -> None:
        self._session, self._ours, self._turns, self._asked = session, ours, turns, asked
        self._sought = list(_sought(turns))
        self._places = [(turn, at) for turn in turns for at in range(len(turn.steps))]
        self._found = match(self._sought, ours.candidates())
        self._steps: list[Step | None] = []
        self._new: list[int] = []
        self._answered: list[int] = []
        for position, known in enumerate(self._found):
            self._compare(position, known)

    def write(self) -> None:
        session, ours = self._session, self._ours
        kept = {step.step_number for step in self._steps if step}
        gone = (n for n in ours.known.keys() - kept if ours.known[n].status != "hidden")
        session.mark("undo", [ours.state.steps[number] for number in sorted(gone)])
        for position in self._answered:
            self._answer(position)
        for position in self._new:
            self._steps[position] = session.add(self._recordable(position))[0]
        self._put_in_order()
        if self._new:
            self._complete_tasks()

    def stored(self) -> Iterator[tuple[Turn, list[Step | None]]]:
        """Each turn with its steps in the log. One that is erased or hidden is None."""
        for position in self._new:
            if self._steps[position] is None:
                turn, at = self._places[position]
                step = turn.steps[at]
                id = (step.call_id or "call") if isinstance(step, Outgoing) else None
                self._steps[position] = step._with(step_number=_UNRECORDED + position, id=id)
        start = 0
        for turn in self._turns:
            yield turn, self._steps[start : (start := start + len(turn.steps))]

    def _compare(self, position: int, known: Known | None) -> None:
        stored = None
        if known is None:
            self._new.append(position)
        elif known.status in ("open", "settled"):
            turn, at = self._places[position]
            stored = self._ours.state.steps[known.number]
            was = prints_of(stored).get("answer")
            if was != turn.answers[at]:
                (self._new if was else self._answered).append(position)
                stored = None if was else stored
        self._steps.append(stored)

    def _answer(self, position: int) -> None:
        (turn, at), stored = self._places[position], self._steps[position]
        step = turn.steps[at]
        assert isinstance(stored, Outgoing)
        assert isinstance(step, Outgoing)
        extra = (step.extra or {}).items()
        news = {key: each for key, each in extra if (stored.extra or {}).get(key) != each}
        news[FIT] = prints_of(stored) | {"answer": turn.answers[at]}
        update = Update(stored.step_number, step.state, step.response, step.error, extra=news)
        if stored.state not in ("working", "submitted") and not step.error:
            # The tool's own record stands. It may know of a failure that the message does not say.
            told = None if stored.error or stored.response == step.response else step.response
            update = Update(stored.step_number, stored.state, told, extra=news)
        self._session.update(update)

    def _recordable(self, position: int) -> Step:
        turn, at = self._places[position]
        siblings = self._steps[position - at :][: len(turn.steps)]
        batch = next((getattr(step, "batch", None) for step in siblings if step), None)
        after = self._sought[position].after
        born = self._asked.fingerprint if self._asked.after in (None, after) else ""
        return recordable(self._session, turn, at, after, born, batch)

    def _put_in_order(self) -> None:
        """Steps are appended, so those that belong before an older one must say so."""
        new, moved = set(self._new), list[Step]()
        for position in range(min(new, default=len(self._steps)), len(self._steps)):
            if (step := self._steps[position]) and position in new:
                moved.append(step)
            elif step and moved:
                self._session.mark("move", [*moved, step])
                moved = []

    def _complete_tasks(self) -> None:
        ends = [p for p in self._new if self._places[p][0].role == "reply"]
        ends = [p for p in ends if not self._places[p][0].calls]
        complete(self._session, [step for step in self._steps[: max(ends, default=0)] if step])


def recordable(
    session: Session, turn: Turn, at: int, after: str, born: str, batch: str | None = None
) -> Step:
    """A turn's step, with what it takes to know it again."""
    step = turn.steps[at]
    signed = born if turn.is_signed and not at else None
    prints = {"after": after, "answer": turn.answers[at], "born": signed}
    step = step._with(extra=(step.extra or {}) | {FIT: {k: v for k, v in prints.items() if v}})
    if len(turn.calls) > 1:
        return step._with(batch=batch or f"b{session.info().steps + 1}")
    return step


def complete(session: Session, steps: Sequence[Step]) -> None:
    """A reply without calls has answered the tasks among these steps."""
    for step in steps:
        if isinstance(step, TaskStep) and step.state == "submitted":
            session.update(Update(step.step_number, "completed"))


def _sought(turns: Sequence[Turn]) -> Iterator[Sought]:
    replies = (at for at in reversed(range(len(turns))) if turns[at].role == "reply")
    last_reply, after = next(replies, -1), ""
    for at, turn in enumerate(turns):
        for each in turn.identities:
            if turn.role == "system":  # It may change at every turn, without a mark on the others.
                yield Sought(each, "", False)
            else:
                yield Sought(each, after, at > last_reply)
                after = each
