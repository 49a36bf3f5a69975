"""From a log, entry by entry, to its context."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from memcli.context.context import Context
from memcli.context.frame import Frame, grouped
from memcli.context.planning import Strategy
from memcli.context.sizer import Sizer
from memcli.context.transcript import Transcript
from memcli.errors import InvalidError
from memcli.log.events import Entry, numbered
from memcli.log.fold import Removal
from memcli.steps import MessageStep, Step

_WHY_REMOVED: dict[Removal, str] = {
    "hide": "it was hidden",
    "reset": "the session was reset after it",
    "undo": "it was undone: the conversation went back to before it",
}


class Counter(Protocol):
    @property
    def exact(self) -> bool: ...
    def __call__(self, text: str) -> int: ...


def check_budget(budget: int | None) -> None:
    if budget is not None and (type(budget) is not int or budget < 1):
        raise InvalidError(f"A budget must be a whole number of tokens, not {budget!r}.")


class Builder:
    """A context depends on the entries fed so far, and never on when contexts were asked for."""

    def __init__(self, policy: Strategy, budget: int | None, counter: Counter) -> None:
        check_budget(budget)
        self.policy, self.budget = policy, budget
        self._sizer, self._exact = Sizer(counter), counter.exact
        self._removed: dict[int, Removal] = {}
        self._start([])

    def feed(self, entry: Entry) -> None:
        change, turn = self._transcript.feed(entry)
        if not change.removed:
            self._entries.append(entry)
            self._planner.notice(change, turn)
            return
        # Nothing that the policy learned from those steps may stay, so it starts again.
        self._removed |= self._transcript.state.removed
        self._start([e for e in self._entries if getattr(e, "step_number", 0) not in self._removed])

    def context(self) -> Context:
        transcript = self._transcript
        parts = grouped(self._planner.plan(), transcript, self._sizer)
        return Context(
            tuple(parts),
            self._sizer.total(parts),
            self.budget,
            self.policy.name,
            not self._exact,
            transcript.call_ids,
            partial(self._why_dropped, transcript),
        )

    def _why_dropped(self, transcript: Transcript, number: int) -> str:
        if number in transcript.turn_of:
            return self.policy.why_dropped
        if number in self._removed:
            return _WHY_REMOVED[self._removed[number]]
        if number not in transcript.state.steps:
            return "it was yet to come"
        if transcript.step(number).kind == "system":
            return "it repeats an earlier system prompt"
        return "it is the agent's own summary, and only `recorded` shows the latest of those"

    def _start(self, entries: list[Entry]) -> None:
        self._entries: list[Entry] = []
        transcript = self._transcript = Transcript()
        self._planner = self.policy.planner(
            lambda turns: Frame(transcript, self._sizer, self.budget, self._exact, turns),
            transcript,
        )
        for entry in entries:
            self.feed(entry)


class Replay:
    """A policy's contexts along a log. It is never fed an entry ahead of its time."""

    def __init__(
        self, entries: Sequence[Entry], policy: Strategy, budget: int | None, counter: Counter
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
            return given[at] if shown is fed[at] else shown._with(step_number=given[at].step_number)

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
