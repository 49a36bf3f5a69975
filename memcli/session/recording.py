"""Recording a caller's messages: each is stored once, and those that it dropped are undone.

`RecordedMessages` is what the log has so far. A `Recording` compares one request with that.

A recorded step keeps up to three hashes, which `hashes_of` returns: `after` is the identity of the
step before it, `answer` is of its result, and `born` is of the request that its thinking answered.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple, cast

from memcli.context.calibration import TokenCalibration
from memcli.context.prompt import NumberedGroup
from memcli.errors import NotFoundError
from memcli.log.events import Entry, Update
from memcli.log.fold import LogState
from memcli.log.matching import FIT, Incoming, StoredMessage, hashes_of, match, out_of_order
from memcli.messages.read import MessageGroup
from memcli.session.session import Session
from memcli.steps import ActionStep, Outgoing, Step, TaskStep
from memcli.text import Count
from memcli.values import as_text

Owns = Callable[[Step], bool]
MayResend = Callable[[int], bool]
UNRECORDED = 2 * 10**9
"""The first of the numbers that are given to steps which are sent without being stored."""


class LastRequest(NamedTuple):
    """The last request: the identity of the step that it ended on, and its `Prompt.hash`."""

    after: str | None
    hash: str


@dataclass
class MatchedPrefix:
    """The leading messages that were found in the log before, and need no matching again."""

    turns: list[MessageGroup] = field(default_factory=list)
    groups: list[NumberedGroup] = field(default_factory=list)
    numbers: set[int] = field(default_factory=set)
    last: str = ""
    """The identity of their last step that is no system prompt."""


class RecordedMessages:
    """The stored steps that came from the caller's messages, and the session's notes."""

    def __init__(
        self,
        owns: Owns | None,
        erased: list[StoredMessage],
        may_resend: MayResend,
        identity: Callable[[Step], str],
    ) -> None:
        self.state, self.calibration, self.prefix = LogState(), TokenCalibration(), MatchedPrefix()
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
        self._known: dict[int, StoredMessage] = {}
        self._owns, self._erased, self._may_resend = owns, erased, may_resend
        self._identity = identity

    def feed(self, entry: Entry) -> None:
        change = self.state.feed(entry)
        step = change.step
        if change.request:
            self.calibration.learn(change.request)
        elif step and self.has(step):
            self._know(step, change.is_new)
        elif step and step.kind == "note":
            self.notes.append(step)
            self.before_note[step.step_number] = self._newest
        if self.prefix.numbers.intersection(change.removed):
            self.prefix = MatchedPrefix()
        for number in change.removed:
            self.open.discard(number)
            known = self._known.pop(number, None)
            if known and change.mark != "undo" and self.state.steps[number].kind != "system":
                self._known[number] = known._replace(status="hidden")

    def has(self, step: Step) -> bool:
        """Return whether a step stands for one of the caller's messages."""
        return FIT in step.extras or bool(self._owns and self._owns(step))

    def candidates(self) -> list[StoredMessage]:
        """Return the steps past the matched prefix, in the order in which they are matched."""
        taken = self.prefix.numbers
        free = [self._known[number] for number in self._known.keys() - taken]
        free += (
            each
            for each in self._erased
            if each.number not in taken and self._may_resend(each.number)
        )
        place = self.state.place
        return sorted(free, key=lambda each: (each.status == "hidden", place(each.number)))

    def _know(self, step: Step, is_new: bool) -> None:
        number = step.step_number
        if number in self.state.removed:
            return
        identity = self._known[number].identity if number in self._known else self._identity(step)
        is_open = isinstance(step, TaskStep) and step.state == "submitted"
        after = hashes_of(step).get("after", "")
        self._known[number] = StoredMessage(
            identity, after, number, "open" if is_open else "settled"
        )
        (self.open.add if is_open else self.open.discard)(number)
        if is_new and step.kind != "system":
            self.latest, self._newest = identity, number
            for note in self.notes[len(self.after_note) :]:
                self.after_note[note.step_number] = number
            if (text := noted_by(step)) is not None:
                self.noted.add(text)


@dataclass(slots=True)
class _Slot:
    """A step of the caller's messages, and what the log has for it."""

    turn: MessageGroup
    at: int
    incoming: Incoming
    known: StoredMessage | None = None
    """Its match, or None if it is new."""
    stored: Step | None = None


class Recording:
    """One comparison of a request's messages with the log, and the writes that follow from it."""

    def __init__(
        self,
        session: Session,
        recorded: RecordedMessages,
        turns: list[MessageGroup],
        last_request: LastRequest,
        is_retry: bool,
    ) -> None:
        self._session, self._recorded, self._last_request = session, recorded, last_request
        prefix = len(recorded.prefix.turns)
        has_reply = any(turn.role == "reply" for turn in turns[prefix:])
        if not has_reply or turns[:prefix] != recorded.prefix.turns:
            recorded.prefix = MatchedPrefix()
        self._slots = list(_slots(turns[len(recorded.prefix.turns) :], recorded.prefix.last))
        candidates = recorded.candidates()
        self._gone = {each.number for each in candidates if each.status in ("open", "settled")}
        found = match([slot.incoming for slot in self._slots], candidates, is_retry=is_retry)
        for slot, known in zip(self._slots, found, strict=True):
            if known and known.number in self._gone:
                stored = recorded.state.steps[known.number]
                if hashes_of(stored).get("answer") not in (None, slot.turn.result_hashes[slot.at]):
                    continue  # Its result has changed.
                slot.stored = stored
                self._gone.remove(known.number)
            slot.known = known
        self._release_misplaced()

    def _release_misplaced(self) -> None:
        """Treat a message that is out of its order as new, though an older one said the same.

        Calls that their tools recorded are in the order in which those ran, and so are left alone.
        """
        ordered = [
            (slot, step.step_number)
            for slot in self._slots
            if (step := slot.stored) and "after" in hashes_of(step)
        ]
        for at in out_of_order([self._recorded.state.place(number) for _, number in ordered]):
            slot, number = ordered[at]
            slot.known = slot.stored = None
            self._gone.add(number)

    def write(self) -> None:
        """Undo the steps that the messages no longer have, and add their new steps and results."""
        session, steps = self._session, self._recorded.state.steps
        session.mark("undo", [steps[number] for number in sorted(self._gone)])
        moved: list[Step] = []
        waiting = self._recorded.open & self._recorded.prefix.numbers
        for position, slot in enumerate(self._slots):
            if slot.known is None:
                slot.stored = session.add(self._recordable(position))[0]
                moved.append(slot.stored)
            elif slot.stored:
                self._answer(slot.stored, slot)
                # Steps are appended, so those that belong before an older one must say so.
                session.mark("move", moved and [*moved, slot.stored])
                moved = []
            if slot.stored and getattr(slot.stored, "state", None) == "submitted":
                waiting.update([slot.stored.step_number] if slot.turn.role == "user" else ())
            elif slot.known is None and slot.turn.role == "reply" and not slot.turn.calls:
                complete(session, waiting)
                waiting = set()

    def finish(self, count: Count) -> list[NumberedGroup]:
        """Return every message under the numbers of its steps. Call it after the commit."""
        prefix = self._recorded.prefix
        groups = list(prefix.groups)
        replies = (slot.turn for slot in reversed(self._slots) if slot.turn.role == "reply")
        last_reply = next(replies, None)
        extends_prefix = last_reply is not None
        for turn, run in groupby(self._slots, key=lambda slot: slot.turn):
            slots = list(run)
            extends_prefix &= turn is not last_reply and all(s.known or s.stored for s in slots)
            stored = [slot.stored or _stand_in(slot, groups) for slot in slots]
            groups.append(NumberedGroup(turn, stored, count))
            if extends_prefix:
                prefix.turns.append(turn)
                prefix.groups.append(groups[-1])
                prefix.numbers.update(
                    groups[-1].numbers, (s.known.number for s in slots if s.known)
                )
                prefix.last = prefix.last if turn.role == "system" else turn.identities[-1]
        return groups

    def _answer(self, stored: Step, slot: _Slot) -> None:
        """Store the result that a message brings for a call that is already stored."""
        answer = slot.turn.result_hashes[slot.at]
        if not answer or "answer" in hashes_of(stored):
            return
        before, now = cast(Outgoing, stored), cast(Outgoing, slot.turn.steps[slot.at])
        extra = now.extras.items()
        changed = {key: each for key, each in extra if before.extras.get(key) != each}
        changed[FIT] = hashes_of(before) | {"answer": answer}
        update = Update(before.step_number, now.state, now.response, now.error, extra=changed)
        if before.state not in ("working", "submitted") and not now.error:
            # The tool's own record stands. It may know of a failure that the message does not say.
            is_same = before.response == self._session.as_stored(now).response
            response = None if before.error or is_same else now.response
            if response is not None and "returned" in before.extras:
                changed["returned"] = "other"  # `record_tool` cannot make its value of this text.
            update = Update(before.step_number, before.state, response, extra=changed)
        _update(self._session, update)

    def _recordable(self, position: int) -> Step:
        slot = self._slots[position]
        siblings = self._slots[position - slot.at : position - slot.at + len(slot.turn.steps)]
        batch = next(
            (getattr(each.stored, "batch", None) for each in siblings if each.stored), None
        )
        after = slot.incoming.after
        request_hash = self._last_request.hash if self._last_request.after in (None, after) else ""
        return recordable(self._session, slot.turn, slot.at, after, request_hash, batch)


def noted_by(step: Step) -> str | None:
    """Return the text of the note that this call writes, if it is a call of the `note` tool."""
    if isinstance(step, ActionStep) and step.tool_name == "note" and "text" in step.tool_args:
        return as_text(step.tool_args["text"])
    return None


def recordable(
    session: Session, turn: MessageGroup, at: int, after: str, request_hash: str, batch: str | None
) -> Step:
    """Return a step of some messages, with the hashes by which it will be matched again."""
    step = turn.steps[at]
    signed = request_hash if turn.is_signed and not at else None
    hashes = {k: v for k, v in {"answer": turn.result_hashes[at], "born": signed}.items() if v}
    step = step.unchecked_copy(extra=step.extras | {FIT: {"after": after} | hashes})
    if len(turn.calls) > 1:
        return step.unchecked_copy(batch=batch or f"b{session.info().steps + 1}")
    return step


def complete(session: Session, tasks: Iterable[int]) -> None:
    """Mark these tasks as completed, since a reply without calls has answered them."""
    for number in sorted(tasks):
        _update(session, Update(number, "completed"))


def _update(session: Session, update: Update) -> None:
    try:
        session.step(update.target)
    except NotFoundError:  # A history limit has erased it, to make room for what was just written.
        return
    session.update(update)


def _slots(turns: Sequence[MessageGroup], after: str) -> Iterator[_Slot]:
    replies = (at for at in reversed(range(len(turns))) if turns[at].role == "reply")
    last_reply = next(replies, -1)
    for index, turn in enumerate(turns):
        for at, identity in enumerate(turn.identities):
            yield _Slot(
                turn, at, Incoming(identity, after, index > last_reply, turn.role == "system")
            )
            if turn.role != "system":  # It may change at every turn, without a mark on the others.
                after = identity


def _stand_in(slot: _Slot, before: Sequence[NumberedGroup]) -> Step | None:
    """Return what to send for a step that is not stored: itself, unless it was erased or hidden."""
    step = slot.turn.steps[slot.at]
    if slot.known is None:
        id = (step.call_id or "call") if isinstance(step, Outgoing) else None
        return step.unchecked_copy(step_number=UNRECORDED + len(before) * 1000 + slot.at, id=id)
    if expired := slot.known.expired:
        hashes = {"born": expired.request_hash} if expired.request_hash else {}
        return step.unchecked_copy(
            step_number=slot.known.number, id=expired.id, extra={FIT: hashes}
        )
    return None
