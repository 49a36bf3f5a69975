"""The rolling memory's rule: which calls it holds, and when they leave. Nothing here is stored."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from heapq import heapify, heappop, heappush
from typing import NamedTuple, cast

from memcli.errors import InvalidError
from memcli.log.events import Entry
from memcli.log.fold import Change, LogState
from memcli.steps import Outgoing, Reason

Pruning = tuple[int, Reason]
"""The number of a step that left, and why."""

_LARGEST_SIZE = 2**62


@dataclass(frozen=True)
class Limits:
    """How many outgoing steps the rolling memory holds, and for how long. None is no limit."""

    max_size: int | None = 50
    max_age: timedelta | None = timedelta(hours=24)

    def __post_init__(self) -> None:
        size, age = self.max_size, self.max_age
        if size is not None and not (type(size) is int and 0 < size <= _LARGEST_SIZE):
            raise InvalidError(f"The size limit must be a whole number from 1 up, not {size!r}.")
        if age is not None and not (isinstance(age, timedelta) and age > timedelta(0)):
            raise InvalidError(f"The age limit must be a positive length of time, not {age!r}.")

    def expired(self, made: datetime | None, now: datetime | None) -> bool:
        if made is None or now is None or self.max_age is None:
            return False
        return now - made > self.max_age


class RollingSet:
    """The numbers of the outgoing steps that the rolling memory holds."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._calls: OrderedDict[int, None] = OrderedDict()
        self._delegations: OrderedDict[int, None] = OrderedDict()
        # Times can step backwards, so age needs an order of its own. Steps that have left are
        # swept from this heap only now and then.
        self._by_age: list[tuple[datetime, int]] = []

    def __len__(self) -> int:
        return len(self._calls) + len(self._delegations)

    def __contains__(self, number: int) -> bool:
        return number in self._calls or number in self._delegations

    def enter(self, number: int, kind: str, made: datetime | None) -> None:
        (self._calls if kind == "call" else self._delegations)[number] = None
        if made is not None:
            heappush(self._by_age, (made, number))
        if len(self._by_age) > 2 * len(self) + 64:
            self._by_age = [item for item in self._by_age if item[1] in self]
            heapify(self._by_age)

    def leave(self, number: int) -> None:
        self._calls.pop(number, None)
        self._delegations.pop(number, None)

    def prune(self, now: datetime | None) -> list[Pruning]:
        """Drop the steps that are too old, then any too many, tool calls before delegations."""
        gone: list[Pruning] = []
        while self._by_age and self.limits.expired(self._by_age[0][0], now):
            _, number = heappop(self._by_age)
            if number in self:
                self.leave(number)
                gone.append((number, "age"))
        while self.limits.max_size is not None and len(self) > self.limits.max_size:
            number, _ = (self._calls or self._delegations).popitem(last=False)
            gone.append((number, "size"))
        return gone

    def clear(self) -> list[Pruning]:
        gone: list[Pruning] = [(number, "cleared") for number in (*self._calls, *self._delegations)]
        self._calls.clear()
        self._delegations.clear()
        return gone


class Rolling(NamedTuple):
    """The rolling memory at one moment."""

    tasks: list[Outgoing]
    now: datetime | None
    limits: Limits
    pruned: int


class Playback:
    """A log replayed through the rolling memory. Its clock is the newest timestamp so far."""

    def __init__(self, limits: Limits, entries: Iterable[Entry] = ()) -> None:
        self.state = LogState()
        self.pruned: dict[int, Reason] = {}
        self._held = RollingSet(limits)
        self._now: datetime | None = None
        for entry in entries:
            self.feed(entry)

    def feed(self, entry: Entry) -> tuple[Change, list[Pruning]]:
        """Apply the next entry, and return what it changed and which steps it pushed out."""
        change = self.state.feed(entry)
        if (step := change.step) and step.kind != "note" and entry.timestamp:
            self._now = max(self._now or entry.timestamp, entry.timestamp)
        if change.is_new and isinstance(step, Outgoing):
            self._held.enter(step.step_number, step.kind, step.timestamp)
        gone = self._held.prune(self._now)
        self.pruned.update(gone)
        return change, gone

    def rolling(self) -> Rolling:
        held = [step for number, step in self.state.steps.items() if number in self._held]
        return Rolling(cast(list[Outgoing], held), self._now, self._held.limits, len(self.pruned))
