"""A session as the moments at which its agent asked a model what to do next."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from memcli.analysis.needs import Seen, full_text
from memcli.context.sizer import Sizer
from memcli.context.transcript import Transcript
from memcli.log.events import Entry, Mark, Update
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
    recorded: int
    """The tokens of the agent's latest summary and the steps since."""
    calls: list[Call] = field(default_factory=list)


class Timeline:
    """What each call needed. It is the same for every policy and budget."""

    def __init__(self, name: str, entries: Iterable[Entry], count: Callable[[str], int]) -> None:
        self.name, self.entries = name, list(_with_ids(entries))
        self.moments: list[Moment] = []
        self.texts: dict[str, str] = {}
        """Everything that each call held, by id."""
        self._count, self._sizer = count, Sizer(count)
        self._start()
        for position, entry in enumerate(self.entries):
            self._take(position, entry)

    @property
    def has_compactions(self) -> bool:
        return any(isinstance(e, Step) and e.kind == "compaction" for e in self.entries)

    def _start(self) -> None:
        self._transcript, self._seen = Transcript(), Seen(self._count)
        self._sizes: dict[int, int] = {}
        self._history = self._compacted = 0
        self._unlearned: list[Step] = []
        self._alike: dict[tuple[str | None, str, str], list[int]] = defaultdict(list)

    def _take(self, position: int, entry: Entry) -> None:
        if isinstance(entry, Mark) and entry.name == "reset":
            self._start()
            return
        if isinstance(entry, Step) and entry.kind == "compaction":
            self._compacted = self._history - self._count(entry.text)
        index = self._transcript.feed(entry)
        if index is None or isinstance(entry, Mark):
            return
        turn = self._transcript.turns[index]
        step = self._transcript.step(entry.target) if isinstance(entry, Update) else entry
        if isinstance(entry, Outgoing):
            if len(turn) == 1:
                self._open_moment(position)
            twins = frozenset(self._alike.get(_signature(entry), ()))
            self.moments[-1].calls.append(Call(entry, self._seen.needs(entry), twins))
        if isinstance(step, Outgoing):
            self.texts[step.handle] = full_text(step)
        self._unlearned.append(step)
        size = self._sizer.whole(turn).tokens
        self._history += size - self._sizes.get(index, 0)
        self._sizes[index] = size

    def _open_moment(self, position: int) -> None:
        # Learning waits until now, because a call cannot have used a result of its own batch.
        for step in self._unlearned:
            self._seen.learn(step)
            if isinstance(step, Outgoing) and len(step.result) >= _SHORTEST_REREAD:
                self._alike[_signature(step)].append(step.step_number)
        self._unlearned.clear()
        self.moments.append(Moment(position, self._history, self._history - self._compacted))


def _with_ids(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Calls read from a file get the ids that a session would give them."""
    calls = 0
    for entry in entries:
        if isinstance(entry, Outgoing):
            calls += 1
            entry = entry._with(id=entry.id or f"TR-{calls}")
        yield entry


def _signature(call: Outgoing) -> tuple[str | None, str, str]:
    return call.peer, call.request, call.result
