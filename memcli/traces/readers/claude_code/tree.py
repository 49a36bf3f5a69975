"""The tree that a session's lines form by `parentUuid`, and the steps that a rewind abandons.

Parallel results, hooks, progress and retries all branch it, but only within a turn. So the tree
is followed from turn to turn: a prompt that goes on from an earlier one abandons those between.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from memcli.messages.content import Json, dig, ident, listed
from memcli.messages.earlier import EarlierIds

_RECENT_LINES = 1000
"""How many lines a bookmark knows the place of: more than a compaction keeps."""


@dataclass(slots=True, eq=False)
class Turn:
    """A prompt or a compaction, with the lines below it as far as the next."""

    number: int
    steps: list[int] = field(default_factory=list)
    is_idle: bool = True
    """Whether it is a mere local command, such as `/exit`, whose lines are often left behind."""
    is_live: bool = True
    keeps_from: int | None = None
    """For a compaction: the first turn that it kept lines of. Going back to those leaves it be."""


class Tree:
    def __init__(self, earlier: EarlierIds) -> None:
        self._earlier = earlier
        self.live = [Turn(0)]
        self._turns = 0
        self._lines: dict[str | None, tuple[Turn, int, int]] = {}
        """By uuid: the turn, and the numbers of the step before the line and of its last."""
        self._is_linked = False

    def ids(self) -> Iterable[str | None]:
        return self._lines

    def state(self) -> Json:
        recent = list(self._lines.items())[-_RECENT_LINES:]
        turns = {*self.live, *(turn for _, (turn, _, _) in recent)}
        return {
            "turns": [[t.number, t.steps[:], t.is_idle, t.is_live, t.keeps_from] for t in turns],
            "lines": [[uuid, turn.number, before, last] for uuid, (turn, before, last) in recent],
            "count": self._turns,
            "is_linked": self._is_linked,
        }

    def restore(self, state: Json) -> None:
        turns = {n: Turn(n, steps[:], *rest) for n, steps, *rest in sorted(state["turns"])}
        self.live = [turn for turn in turns.values() if turn.is_live]
        self._lines = {uuid: (turns[n], before, last) for uuid, n, before, last in state["lines"]}
        self._turns, self._is_linked = state["count"], state["is_linked"]

    def turn_above(self, record: Json, *, may_be_root: bool = False) -> Turn:
        """The turn of a line's parent. Where the file does not tell, the latest."""
        parent = record.get("parentUuid", "")
        if parent is None and may_be_root and self._is_linked:
            return self.live[0]
        known = self._lines.get(ident(parent)) or self._line(parent)
        if known is None or not known[0].is_live:
            return self.live[-1]
        self._is_linked = True
        return known[0]

    def add(self, uuid: Any, turn: Turn, before: int, last: int) -> None:
        if own := ident(uuid):
            self._lines[own] = turn, before, last
        if last > before:
            turn.steps += range(before + 1, last + 1)

    def alias(self, uuid: Any, original: Any) -> None:
        if (own := ident(uuid)) and (known := self._line(original)):
            self._lines.setdefault(own, known)

    def start(self) -> Turn:
        self._turns += 1
        self.live.append(Turn(self._turns))
        return self.live[-1]

    def go_back(self, turn: Turn) -> list[int]:
        """Go on from this turn. Returns the steps that are undone by that."""
        later: list[Turn] = []
        while self.live[-1] is not turn:
            later.append(self.live.pop())
        if len(later) == 1 and (first := later[0].keeps_from) is not None:
            # `/compact` is echoed after its summary, yet under the line before it.
            later[0].keeps_from = min(first, turn.number)
        for each in reversed(later):
            each.is_live = each.keeps_from is not None and each.keeps_from <= turn.number
            if each.is_live:
                self.live.append(each)
        gone = [each for each in later if not each.is_live]
        if all(each.is_idle for each in gone):
            return []
        return [number for each in gone for number in each.steps]

    def compact(self, metadata: Any) -> list[int]:
        """Start a compaction's turn. Returns the steps that it kept."""
        kept = self._known(listed(dig(metadata, "preservedMessages", "uuids")))
        if not kept:
            ends = (dig(metadata, "preservedSegment", end) for end in ("headUuid", "tailUuid"))
            if len(found := self._known(list(ends))) == 2:
                kept = [(found[0][0], found[0][1], found[1][2])]
        turn = self.start()
        turn.is_idle = False
        turn.keeps_from = min((each.number for each, _, _ in kept), default=turn.number)
        return [number for _, before, last in kept for number in range(before + 1, last + 1)]

    def _known(self, uuids: list[Any]) -> list[tuple[Turn, int, int]]:
        return [line for uuid in uuids if (line := self._line(uuid))]

    def _line(self, uuid: Any) -> tuple[Turn, int, int] | None:
        if (line := self._lines.get(ident(uuid))) is None:
            self._earlier.refuse(ident(uuid))
        return line
