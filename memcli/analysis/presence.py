"""What the agent had after each step: its own context, and the rolling memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from typing import Literal, NamedTuple, cast

from memcli.log.events import Entry
from memcli.log.fold import Change, Removal
from memcli.log.window import Limits, Playback
from memcli.steps import Outgoing

_NEWEST = 12


class Absence(NamedTuple):
    since: int
    """The number of the step at which it left."""
    why: Literal["compaction"] | Removal


class Held(NamedTuple):
    """The rolling memory after a step."""

    newest: tuple[Outgoing, ...]
    """A dozen at most, newest first, each in the state that it had then."""
    size: int
    pruned: int


class Presence:
    """It reads the log once. After that, no answer costs more in a longer log."""

    def __init__(self, entries: Iterable[Entry], limits: Limits) -> None:
        playback = Playback(limits)
        self.state = playback.state
        """As it is at the end."""
        self.held: dict[int, Held] = {}
        self._moves: defaultdict[int, dict[int, Absence | None]] = defaultdict(dict)
        """For each step, when it left the context and when it came back, as None."""
        now, window = 0, dict[int, None]()
        for entry in entries:
            change, gone = playback.feed(entry)
            if change.is_new and change.step:
                now = change.step.step_number
                if isinstance(change.step, Outgoing):
                    window[now] = None
            for number, _ in gone:
                del window[number]
            self._note(change, now)
            if change.step:
                newest = (self.state.steps[n] for n in islice(reversed(window), _NEWEST))
                tasks = cast(tuple[Outgoing, ...], tuple(newest))
                self.held[now] = Held(tasks, len(window), len(playback.pruned))

    def absence(self, number: int, at: int) -> Absence | None:
        """Why a step was out of the context after step `at`. None if it was in, or yet to come."""
        moves = self._moves.get(number, {})
        return next((moves[when] for when in reversed(moves) if when <= at), None)

    def _note(self, change: Change, now: int) -> None:
        for number in change.left:
            self._moves[number][now] = Absence(now, "compaction")
        for number in change.removed:
            self._moves[number][now] = Absence(now, self.state.removed[number])
        for number in change.returned:
            self._moves[number][now] = None
