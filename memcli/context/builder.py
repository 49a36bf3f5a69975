"""From a log, entry by entry, to its context."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import NamedTuple, Protocol

from memcli.context import context
from memcli.context.budget import Budget, grouped
from memcli.context.bursts import BurstPlanner
from memcli.context.context import Context
from memcli.context.parts import Part, Sizer
from memcli.context.planning import Planner, Strategy
from memcli.context.turns import Transcript
from memcli.errors import BudgetError, InvalidError
from memcli.log.events import Entry, Update, numbered
from memcli.log.fold import LogState, Removal
from memcli.messages.content import media_of, without_media
from memcli.steps import MessageStep, Step

_WHY_REMOVED: dict[Removal, str] = {
    "hide": "it was hidden",
    "reset": "the session was reset after it",
    "undo": "it was undone: the conversation went back to before it",
}


class CountsTokens(Protocol):
    @property
    def exact(self) -> bool: ...
    def __call__(self, text: str) -> int: ...


def check_budget(budget: int | None, reserve: int = 0) -> None:
    if type(reserve) is not int or reserve < 0:
        raise InvalidError(f"A reserve must be a whole number of tokens, not {reserve!r}.")
    if budget is not None and (type(budget) is not int or budget < 1):
        raise InvalidError(f"A budget must be a whole number of tokens, not {budget!r}.")


class Checkpoint(NamedTuple):
    """Where a policy last compacted. From there it goes on as if it had heard all before."""

    restarts: int
    """How many entries had removed or moved steps."""
    entries: int
    """How many of the others counted."""
    size: int


class Builder:
    """A context depends on the entries fed so far, and never on when contexts were asked for."""

    def __init__(
        self,
        policy: Strategy,
        budget: int | None,
        counter: CountsTokens,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        """A `checkpoint` must be of the same log, policy, budget and counter."""
        check_budget(budget)
        self.checkpoint, self._restarts = checkpoint, 0
        self.policy, self.budget = policy, budget
        self._sizer, self._exact = Sizer(counter), counter.exact
        self._prefixes, self._log = context.Prefixes(), LogState()
        self._start([])
        self._is_stale: bool = bool(checkpoint and checkpoint.restarts)

    def feed(self, entry: Entry) -> None:
        change = self._log.feed(entry)
        self._prefixes.notice(entry, change)
        if change.removed or change.mark == "move":
            self._is_stale = True
            self._restarts += 1
        elif self._is_stale:
            self._entries.append(entry)
        else:
            self._feed(entry)

    def _feed(self, entry: Entry) -> None:
        self._entries.append(entry)
        change, turn = self._transcript.feed(entry)
        planner, known, here = self._planner, self.checkpoint, len(self._entries)
        if not isinstance(planner, BurstPlanner):
            planner.notice(change, turn)
        elif known is None or known.restarts != self._restarts or here > known.entries:
            before = planner.latest
            planner.notice(change, turn)
            if planner.latest and planner.latest is not before:
                self.checkpoint = Checkpoint(self._restarts, here, planner.latest.size)
        elif here == known.entries:
            planner.resume(known.size)

    def context(self) -> Context:
        if self._is_stale:  # Nothing that the policy learned from steps that are gone may stay.
            self._start(self._in_order())
        transcript = self._transcript
        parts = grouped(self._plan(), transcript, self._sizer)
        return Context(
            tuple(parts),
            self._sizer.total(parts),
            self.budget,
            self.policy.name,
            not self._exact,
            transcript.call_ids,
            partial(self._why_dropped, transcript),
            partial(self._without_reasoning, parts, self._prefixes.outdated),
        )

    def _plan(self) -> list[Part]:
        """Images and files never make a budget too small: at worst, all of them are left out."""
        try:
            return self._planner.plan()
        except BudgetError:
            steps = self._transcript.steps()
            if not (illustrated := {step.step_number for step in steps if media_of(step)}):
                raise
        transcript = Transcript()
        planner = self._planner_of(transcript)
        for entry in self._entries:
            planner.notice(*transcript.feed(_without_media(entry)))
        return [part.lacking(illustrated) for part in planner.plan()]

    def _without_reasoning(
        self, parts: list[Part], outdated: frozenset[int], style: str
    ) -> set[int]:
        if not any(step.extra for part in parts if not part.text for step in part.steps):
            return set()
        empty = Budget(Transcript(), self._sizer, self.budget, self._exact, 0)
        room = empty.room - self._sizer.cost(parts)
        return context.left_out(parts, style, outdated, room, self._sizer.count)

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
        """The entries that still count. An event stays after every step that came before it."""
        placed: list[tuple[tuple[float, ...], Entry]] = []
        latest: tuple[float, ...] = ()
        for entry in self._entries:
            if not isinstance(entry, Step):
                placed.append((latest, entry))
            elif entry.step_number not in self._log.removed:
                placed.append((self._log.place(entry.step_number), entry))
                latest = max(latest, placed[-1][0])
        return [entry for _, entry in sorted(placed, key=itemgetter(0))]

    def _start(self, entries: list[Entry]) -> None:
        self._entries: list[Entry] = []
        self._is_stale = False
        self._transcript: Transcript = Transcript()
        self._planner: Planner = self._planner_of(self._transcript)
        for entry in entries:
            self._feed(entry)

    def _planner_of(self, transcript: Transcript) -> Planner:
        return self.policy.planner(
            lambda turns: Budget(transcript, self._sizer, self.budget, self._exact, turns),
            transcript,
        )


def _without_media(entry: Entry) -> Entry:
    if isinstance(entry, Update) and entry.extra:
        return replace(entry, extra=entry.extra | {"images": [], "files": []})
    return without_media(entry) if isinstance(entry, Step) else entry


class Replay:
    """A policy's contexts along a log. It is never fed an entry ahead of its time."""

    def __init__(
        self, entries: Sequence[Entry], policy: Strategy, budget: int | None, counter: CountsTokens
    ) -> None:
        self._entries, self._fed = entries, 0
        self._builder = Builder(policy, budget, counter)

    def context(self, position: int | None = None) -> Context:
        """After the first `position` entries, or all of them. Positions must not go back."""
        for entry in self._entries[self._fed : position]:
            self._builder.feed(entry)
            self._fed += 1
        return self._builder.context()


@dataclass(frozen=True)
class Policy(Strategy):
    """A way to choose a context. Called on steps, it applies its own rule, with no budget."""

    def __call__(self, steps: Iterable[Step]) -> list[Step]:
        given = list(steps)
        fed = list(numbered(given))

        def restored(shown: Step) -> Step:
            at = shown.step_number - 1
            return (
                given[at]
                if shown is fed[at]
                else shown.unchecked_copy(step_number=given[at].step_number)
            )

        return [
            step
            for part in Replay(fed, self, None, _Characters()).context().parts
            if part.form != "gap"
            for step in ([MessageStep(part.text)] if part.text else map(restored, part.steps))
        ]


class _Characters:
    """Serves as a counter where there is no budget, so that no size decides anything."""

    exact = True

    def __call__(self, text: str) -> int:
        return len(text)
