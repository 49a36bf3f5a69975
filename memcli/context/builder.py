"""From a log, entry by entry, to its context."""

from __future__ import annotations

from typing import Protocol

from memcli.context.builtin import PolicySpec, resolve
from memcli.context.context import Context
from memcli.context.frame import Frame, grouped
from memcli.context.sizer import Sizer
from memcli.context.transcript import Transcript, unhidden
from memcli.errors import InvalidError
from memcli.log.events import Entry, Mark


class Counter(Protocol):
    @property
    def exact(self) -> bool: ...
    def __call__(self, text: str) -> int: ...


def check_budget(budget: int | None) -> None:
    if budget is not None and (type(budget) is not int or budget < 1):
        raise InvalidError(f"A budget must be a whole number of tokens, not {budget!r}.")


class Builder:
    """A context depends on the entries fed so far, and never on when contexts were asked for."""

    def __init__(self, policy: PolicySpec, budget: int | None, counter: Counter) -> None:
        check_budget(budget)
        self.policy, self.budget = resolve(policy), budget
        self._sizer, self._exact = Sizer(counter), counter.exact
        self._start([])

    def feed(self, entry: Entry) -> None:
        if isinstance(entry, Mark) and entry.name in ("reset", "hide"):
            self._start(unhidden(self._entries, entry))
        else:
            self._entries.append(entry)
            self._planner.notice(entry, self._transcript.feed(entry))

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
            transcript.turn_of,
            self.policy.why_dropped,
        )

    def _start(self, entries: list[Entry]) -> None:
        self._entries: list[Entry] = []
        transcript = self._transcript = Transcript()
        self._planner = self.policy.planner(
            lambda turns: Frame(transcript, self._sizer, self.budget, self._exact, turns),
            transcript,
        )
        for entry in entries:
            self.feed(entry)
