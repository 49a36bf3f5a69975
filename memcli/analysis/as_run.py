"""The contexts of a session as it ran: all that the agent had, under no budget."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from memcli.context.parts import Part, Sizer
from memcli.context.turns import Transcript
from memcli.log.events import Entry


class Held(NamedTuple):
    parts: tuple[Part, ...]
    tokens: int


class AsRun:
    """Like a `Replay` of `recorded`, but its work does not grow with a context that has no end."""

    def __init__(self, entries: Sequence[Entry], sizer: Sizer) -> None:
        self._entries, self._fed, self._sizer = entries, 0, sizer
        self._transcript = Transcript()
        self._parts: dict[int | None, Part] = {}
        """By turn. The agent's summary has none."""
        self._tokens = 0

    def context(self, position: int) -> Held:
        """After the first `position` entries. Positions must not go back."""
        is_stale = False
        for entry in self._entries[self._fed : position]:
            change, turn = self._transcript.feed(entry)
            is_stale |= bool(change.left or change.returned)
            is_stale |= change.step is not None and change.step.kind == "compaction"
            if turn is not None:
                self._hold(turn)
        self._fed = position
        if is_stale:
            self._start_again()
        return Held(tuple(self._parts.values()), self._tokens)

    def _start_again(self) -> None:
        transcript, had = self._transcript, self._transcript.state.in_context
        self._parts, self._tokens = {}, 0
        for turn in transcript.systems.values():
            self._hold(turn)
        for _, summary in transcript.compactions:
            if summary.text and summary.step_number in had:
                self._put(None, self._sizer.whole((summary,)))
        for turn in sorted(set(transcript.turns_of(had))):
            self._hold(turn)

    def _hold(self, turn: int) -> None:
        had = self._transcript.state.in_context
        if steps := tuple(s for s in self._transcript.turns[turn] if s.step_number in had):
            self._put(turn, self._sizer.whole(steps))

    def _put(self, turn: int | None, part: Part) -> None:
        self._tokens += part.tokens - (self._parts[turn].tokens if turn in self._parts else 0)
        self._parts[turn] = part
