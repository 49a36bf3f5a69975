"""Runs of repeats, gathered so that each can be shown as one thing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

from memcli.analysis.repeats import WASTEFUL, Repeat


@dataclass(frozen=True)
class Loop:
    repeats: list[Repeat]

    @property
    def span(self) -> str:
        return f"{self.repeats[0].step.handle} to {self.repeats[-1].step.handle}"

    @property
    def tokens(self) -> int:
        return sum(repeat.tokens for repeat in self.repeats)

    @property
    def waste(self) -> int:
        return waste(self.repeats)

    @property
    def causes(self) -> str:
        return tally(self.repeats)

    def calls(self) -> list[list[Repeat]]:
        """Its repeats, by the call from before the loop that they go back to, and by cause."""
        origins: dict[str, str] = {}
        groups: dict[tuple[str, str], list[Repeat]] = {}
        for repeat in self.repeats:
            origin = origins[repeat.step.handle] = origins.get(repeat.of.handle, repeat.of.handle)
            groups.setdefault((origin, repeat.cause), []).append(repeat)
        return list(groups.values())


def gathered(repeats: Iterable[Repeat]) -> Iterator[Repeat | Loop]:
    """One session's repeats in order, with those of each loop as one item."""
    for loop, group in groupby(repeats, lambda repeat: repeat.loop):
        run = list(group)
        yield from [Loop(run)] if loop else run


def waste(repeats: Iterable[Repeat]) -> int:
    return sum(repeat.tokens for repeat in repeats if repeat.cause in WASTEFUL)


def tally(repeats: Iterable[Repeat]) -> str:
    """Such as `4 redundant, 1 retry`."""
    causes = Counter(repeat.cause for repeat in repeats).most_common()
    return ", ".join(f"{count:,} {cause}" for cause, count in causes)
