"""A session as the moments at which its agent asked a model what to do next."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from memcli.analysis.needs import Seen, Shown, full_text
from memcli.analysis.retention import Story
from memcli.context.parts import Sizer
from memcli.context.turns import Transcript
from memcli.log.events import Entry
from memcli.log.fold import LogState
from memcli.steps import Outgoing, Step

_SHORTEST_REREAD = 200
"""In characters. A shorter result that comes again is an acknowledgement, not a look-up."""


@dataclass(frozen=True)
class Call:
    step: Outgoing
    needs: list[str]
    twins: frozenset[int]
    """The numbers of the earlier calls that asked the same and got the same answer."""


@dataclass
class Moment:
    """The point just before a call, or a batch of parallel calls."""

    position: int
    """How many entries came before it."""
    history: int
    """The tokens of all the steps before it."""
    calls: list[Call] = field(default_factory=list)


class Timeline:
    """What each call needed. It is the same for every policy and budget."""

    def __init__(self, name: str, entries: Iterable[Entry], count: Callable[[str], int]) -> None:
        self.name, self.entries = name, list(entries)
        self.moments: list[Moment] = []
        self.texts: dict[str, str] = {}
        """Everything that each call held, by id."""
        self.shown, self.sizer = Shown(), Sizer(count)
        self._count = count
        self._stories: dict[int, Story] = {}
        self._transcript = Transcript()
        self._sizes: dict[int, int] = {}
        self._history = 0
        self._start_learning([])
        for position, entry in enumerate(self.entries):
            self._take(position, entry)

    @property
    def has_compactions(self) -> bool:
        return bool(self._transcript.compactions)

    def beyond(self, budget: int) -> list[Moment]:
        """The moments at which the history exceeds a budget."""
        return [moment for moment in self.moments if moment.history > budget]

    def story(self, position: int) -> Story:
        if position not in self._stories:
            self._stories[position] = Story(LogState(self.entries[:position]).conversation())
        return self._stories[position]

    def _start_learning(self, steps: list[Step]) -> None:
        self._seen, self._unlearned = Seen(self._count), steps
        self._alike: dict[tuple[str | None, str, str], list[int]] = defaultdict(list)

    def _take(self, position: int, entry: Entry) -> None:
        change, index = self._transcript.feed(entry)
        state, step = self._transcript.state, change.step
        if change.removed:  # No policy can show those steps, so no call can need them.
            self._start_learning(state.conversation())
            for each in self._transcript.turns_of(change.removed):
                self._resize(each)
        if index is None or step is None or step.step_number in state.removed:
            return
        if isinstance(step, Outgoing):
            self.texts[step.handle] = full_text(step)
            if change.is_new:
                if len(self._transcript.turns[index]) == 1:
                    self._open_moment(position)
                twins = frozenset(self._alike.get(_signature(step), ()))
                self.moments[-1].calls.append(Call(step, self._seen.needs(step), twins))
        self._unlearned.append(step)
        self._resize(index)

    def _resize(self, index: int) -> None:
        removed = self._transcript.state.removed
        turn = tuple(s for s in self._transcript.turns[index] if s.step_number not in removed)
        size = self.sizer.whole(turn).tokens if turn else 0
        self._history += size - self._sizes.get(index, 0)
        self._sizes[index] = size

    def _open_moment(self, position: int) -> None:
        # Learning waits until now, because a call cannot have used a result of its own batch.
        for step in self._unlearned:
            self._seen.learn(step)
            if isinstance(step, Outgoing) and len(step.result) >= _SHORTEST_REREAD:
                self._alike[_signature(step)].append(step.step_number)
        self._unlearned.clear()
        self.moments.append(Moment(position, self._history))


def _signature(call: Outgoing) -> tuple[str | None, str, str]:
    return call.peer, call.request, call.result
