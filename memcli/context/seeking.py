"""A policy's context at any step of a log, asked for in any order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from memcli.context.builder import Builder, Checkpoint, CountsTokens
from memcli.context.context import Context
from memcli.context.planning import Strategy
from memcli.log.events import Entry, Mark, up_to

_FORMS = ("pin", "unpin", "compress", "expand", "release", "summary")


class Seeker:
    """What was pinned, compressed or expanded later counts too, as if that was done at the step."""

    def __init__(
        self, entries: Sequence[Entry], policy: Strategy, budget: int | None, counter: CountsTokens
    ) -> None:
        self._entries, self._settings = entries, (policy, budget, counter)
        self._builder: Builder | None = None
        self._fed = 0
        self._checkpoints: dict[Checkpoint | None, int] = {None: 0}
        """With how many entries had been fed when each was made."""

    def context(self, number: int) -> Context:
        position = len(up_to(self._entries, number))
        builder, self._builder = self._builder, None
        if builder is None or position < self._fed:
            passed = (each for each, fed in reversed(self._checkpoints.items()) if fed <= position)
            builder, self._fed = Builder(*self._settings, next(passed)), 0
        for entry in self._entries[self._fed : position]:
            builder.feed(entry)
            self._fed += 1
            self._checkpoints.setdefault(builder.checkpoint, self._fed)
        later = list(_choices(self._entries[position:], number))
        for mark in later:
            builder.feed(mark)
        self._builder = None if later else builder
        return builder.context()


def _choices(entries: Sequence[Entry], last: int) -> Iterator[Mark]:
    for entry in entries:
        if isinstance(entry, Mark) and entry.name in _FORMS:
            targets = tuple(number for number in entry.targets if number <= last)
            yield from [replace(entry, targets=targets)] if targets else ()
