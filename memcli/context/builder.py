"""A policy's context for a log: now, along the whole log, or at any step of it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import NamedTuple, Protocol, cast

from memcli.context.budget import ESTIMATED_FILL, Budget, budget_for
from memcli.context.compaction import Compactor, Cut, Policy, check_budget
from memcli.context.context import Context, StaleThinking, reasoning_left_out
from memcli.context.parts import Part, Sizer
from memcli.context.turns import Transcript
from memcli.errors import BudgetError
from memcli.log.events import Entry, Mark, Update, up_to
from memcli.log.fold import LogState, Removal
from memcli.messages.content import media_of, without_media
from memcli.steps import Exchange, Outgoing, Step
from memcli.text.units import plural

_FORMS = ("pin", "unpin", "compress", "expand", "release", "summary")
_WHY_REMOVED: dict[Removal, str] = {
    "hide": "it was hidden",
    "reset": "the session was reset after it",
    "undo": "it was undone: the conversation went back to before it",
}


class CountsTokens(Protocol):
    """A token counter that says whether its counts are exact."""

    @property
    def exact(self) -> bool: ...
    def __call__(self, text: str) -> int: ...


class Checkpoint(NamedTuple):
    """A cut with its place in the log. It lets a new process resume without counting all steps."""

    edits: int
    """How many entries had removed or moved steps."""
    entries: int
    """How many of the other entries had been fed."""
    cut: Cut


class Builder:
    """Builds the context of a log that is fed to it entry by entry.

    A context depends on the entries so far, and never on when contexts were asked for.
    """

    def __init__(
        self,
        policy: Policy,
        budget: int | None,
        counter: CountsTokens,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        """A `checkpoint` must be of the same log, policy, budget and counter."""
        check_budget(budget)
        self.policy, self.budget, self.checkpoint = policy, budget, checkpoint
        self._sizer, self._exact = Sizer(counter), counter.exact
        self._tokens = budget and max(int(budget * (1 if counter.exact else ESTIMATED_FILL)), 1)
        self._thinking, self._log, self._edits = StaleThinking(), LogState(), 0
        self._start([])
        self._is_edited: bool = bool(checkpoint and checkpoint.edits)

    def feed(self, entry: Entry) -> None:
        change = self._log.feed(entry)
        self._thinking.feed(entry, change)
        if change.removed or change.mark == "move":
            self._is_edited = True
            self._edits += 1
        elif self._is_edited:
            self._entries.append(entry)
        else:
            self._feed(entry)

    def context(self) -> Context:
        if self._is_edited:  # Nothing that the policy learned from steps that are gone may stay.
            self._start(self._in_order())
        transcript = self._compactor.transcript
        self._settle(transcript.finished_turns)
        try:
            parts = self._plan(any_style=False)
        except BudgetError as error:
            raise self._too_small(error) from None
        return Context(
            tuple(parts),
            self._sizer.total(parts),
            self.budget,
            self.policy.name,
            not self._exact,
            transcript.call_ids,
            partial(self._why_dropped, transcript),
            partial(self._without_reasoning, self._thinking.steps),
            self._in_any_style(parts),
        )

    def _start(self, entries: list[Entry]) -> None:
        self._entries: list[Entry] = []
        self._compactor = Compactor(self.policy, self._sizer)
        self._cut: Cut | None = None
        self._marked_at, self._is_edited = 0, False
        for entry in entries:
            self._feed(entry)

    def _feed(self, entry: Entry) -> None:
        """Feed the transcript. What changes earlier turns comes after the cuts that they led to."""
        transcript = self._compactor.transcript
        changed = self._changed_turn(entry)
        if changed is not None or (isinstance(entry, Mark) and entry.name in _FORMS):
            is_running = transcript.turns and _is_running(transcript.turns[-1])
            self._settle(transcript.finished_turns if is_running else len(transcript.turns))
            self._marked_at = len(transcript.turns)
        if changed is not None and self._cut and changed < self._cut.turns:
            self._cut = self._cut._replace(marks="changed")
        self._entries.append(entry)
        transcript.feed(entry)
        if (known := self.checkpoint) and known[:2] == (self._edits, len(self._entries)):
            self._cut = known.cut

    def _changed_turn(self, entry: Entry) -> int | None:
        """Return the index of the turn that an entry changes, if a cut may cover it."""
        transcript = self._compactor.transcript
        covered = max(transcript.finished_turns, self._marked_at)
        if isinstance(entry, Update) and entry.target in transcript.turn_of:
            step, index = (
                cast(Exchange, transcript.step(entry.target)),
                transcript.turn_of[entry.target],
            )
            is_shown = isinstance(step, Outgoing) or entry.apply(step).result != step.result
            return index if is_shown and index < covered else None
        joined = transcript.batch_of(entry) if isinstance(entry, Step) else None
        return joined if joined is not None and joined < covered else None

    def _settle(self, end: int) -> None:
        """Make the cuts that the first `end` turns call for, unless a checkpoint has them."""
        known = self.checkpoint
        is_known = known and known.edits == self._edits and len(self._entries) < known.entries
        if self.policy.bursts and self._tokens and not is_known:
            before = self._cut
            self._cut = self._compactor.advance(self._tokens, before, end, self._marked_at)
            if self._cut and self._cut is not before:
                self.checkpoint = Checkpoint(self._edits, len(self._entries), self._cut)

    def _plan(self, *, any_style: bool) -> list[Part]:
        """Images and files never make a budget too small: at worst, all of them are left out."""
        try:
            if any_style:
                return self._plan_afresh(self._entries, any_style)
            return self._compactor.plan(self._tokens, self._cut, self._marked_at).parts
        except BudgetError:
            steps = self._compactor.transcript.steps()
            if not (illustrated := {step.step_number for step in steps if media_of(step)}):
                raise
        parts = self._plan_afresh(map(_without_media, self._entries), any_style)
        return [part.lacking(illustrated) for part in parts]

    def _plan_afresh(self, entries: Iterable[Entry], any_style: bool) -> list[Part]:
        compactor = Compactor(self.policy, self._sizer, any_style=any_style)
        for entry in entries:
            compactor.transcript.feed(entry)
        return compactor.plan(self._tokens).parts

    def _in_any_style(self, parts: list[Part]) -> Callable[[], list[Part]]:
        """Return a function that gives the parts for the styles that take more than chat does.

        They differ only for a history that just fits as chat messages.
        """
        budget = Budget(self._compactor.transcript, self._sizer, self._tokens, len(parts[:1]))
        if (
            self._cut
            or not self.policy.only_when_full
            or self._sizer.cost(parts) <= budget.room_without_gaps
        ):
            return lambda: parts
        then = copy(self)
        then._entries = list(self._entries)

        def plan() -> list[Part]:
            try:
                return then._plan(any_style=True)
            except BudgetError as error:
                raise then._too_small(error) from None

        return plan

    def _too_small(self, error: BudgetError) -> BudgetError:
        needed, budget = budget_for(error.needed, self._exact), plural(self.budget or 0, "token")
        if self.policy.new_rule is None:
            return BudgetError(
                f"Without pruning, the context does not fit a budget of {budget}."
                f" It needs {needed:,}. Raise the budget, or use the policy 'adaptive'.",
                needed,
            )
        return BudgetError(
            f"The system prompt, pins and tasks do not fit a budget of {budget}."
            f" They need {needed:,}. Raise the budget, or unpin something.",
            needed,
        )

    def _without_reasoning(
        self, stale: frozenset[int], parts: Sequence[Part], style: str
    ) -> set[int]:
        if not any(step.extra for part in parts if not part.text for step in part.steps):
            return set()
        room = Budget(Transcript(), self._sizer, self._tokens, 0).room - self._sizer.cost(parts)
        return reasoning_left_out(parts, style, stale, room, self._sizer.count)

    def _why_dropped(self, transcript: Transcript, number: int) -> str:
        if number in transcript.turn_of:
            if self.policy.name == "recorded" and number not in transcript.state.in_context:
                return "the agent's own compaction removed it"
            return self.policy.why_dropped
        if number in self._log.removed:
            return _WHY_REMOVED[self._log.removed[number]]
        if number not in transcript.state.steps:
            return "it was yet to come"
        if transcript.step(number).kind == "system":
            return "it repeats an earlier system prompt"
        return "it is the agent's own summary, and only `recorded` shows the latest of those"

    def _in_order(self) -> list[Entry]:
        """Return the entries that still count. An event stays after every step before it."""
        placed: list[tuple[tuple[float, ...], Entry]] = []
        latest: tuple[float, ...] = ()
        for entry in self._entries:
            if not isinstance(entry, Step):
                placed.append((latest, entry))
            elif entry.step_number not in self._log.removed:
                placed.append((self._log.place(entry.step_number), entry))
                latest = max(latest, placed[-1][0])
        return [entry for _, entry in sorted(placed, key=itemgetter(0))]


class Replay:
    """Gives a policy's contexts along a log, in order. It never sees an entry ahead of its time."""

    def __init__(
        self, entries: Sequence[Entry], policy: Policy, budget: int | None, counter: CountsTokens
    ) -> None:
        self._entries, self._fed = entries, 0
        self._builder = Builder(policy, budget, counter)

    def context(self, position: int | None = None) -> Context:
        """Return the context after the first `position` entries, or all. It must not go back."""
        for entry in self._entries[self._fed : position]:
            self._builder.feed(entry)
            self._fed += 1
        return self._builder.context()


class Seeker:
    """Gives a policy's context at any step of a log, in any order.

    What was pinned, compressed or expanded later counts too, as if that was done at the step.
    """

    def __init__(
        self, entries: Sequence[Entry], policy: Policy, budget: int | None, counter: CountsTokens
    ) -> None:
        self._entries, self._settings = entries, (policy, budget, counter)
        self._builder: Builder | None = None
        self._fed = 0
        self._checkpoints: dict[int, Checkpoint | None] = {0: None}
        """By how many entries had been fed when each was made."""

    def context(self, number: int) -> Context:
        position = len(up_to(self._entries, number))
        builder, self._builder = self._builder, None
        if builder is None or position < self._fed:
            nearest = max(fed for fed in self._checkpoints if fed <= position)
            builder, self._fed = Builder(*self._settings, self._checkpoints[nearest]), 0
        for entry in self._entries[self._fed : position]:
            builder.feed(entry)
        self._fed = position
        later = list(_later_marks(self._entries[position:], number))
        for mark in later:
            builder.feed(mark)
        context = builder.context()
        if not later:
            self._builder, self._checkpoints[position] = builder, builder.checkpoint
        return context


def _later_marks(entries: Sequence[Entry], last: int) -> Iterator[Mark]:
    for entry in entries:
        if isinstance(entry, Mark) and entry.name in _FORMS:
            targets = tuple(number for number in entry.targets if number <= last)
            yield from [replace(entry, targets=targets)] if targets else ()


def _is_running(turn: Sequence[Step]) -> bool:
    return any(isinstance(step, Outgoing) and step.state == "working" for step in turn)


def _without_media(entry: Entry) -> Entry:
    if isinstance(entry, Update) and entry.extra:
        return replace(entry, extra=entry.extra | {"images": [], "files": []})
    return without_media(entry) if isinstance(entry, Step) else entry
