"""What is known of a session. It comes in three stages, so that the first screen never waits."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from memcli.analysis.compactions import Compaction, find_compactions
from memcli.analysis.context_size import Occupancy, Presence, Prompt
from memcli.analysis.repeats import Repeat, find_repeats
from memcli.context.builder import CountsTokens
from memcli.log.events import Entry
from memcli.session.catalog import SessionInfo
from memcli.session.listing import shown_title
from memcli.session.session import Session
from memcli.steps import Step

_FIRST_STEPS = 100


@dataclass(frozen=True)
class Findings:
    """Whatever is looked up here is looked up by step number."""

    info: SessionInfo
    title: str | None
    """The session's title, masked."""
    steps: Sequence[Step]
    entries: Sequence[Entry] = ()
    presence: Presence | None = None
    occupancy: Occupancy | None = None
    prompts: dict[int, Prompt] = field(default_factory=dict)
    repeats: dict[int, Repeat] = field(default_factory=dict)
    repeated_by: dict[int, list[Repeat]] = field(default_factory=dict)
    compactions: dict[int, Compaction] = field(default_factory=dict)

    def index(self, number: int) -> int:
        """Where a step is among `steps`; for one that was erased, where the next is."""
        found = bisect_left(self.steps, number, key=lambda step: step.step_number)
        return max(min(found, len(self.steps) - 1), 0)


def first_steps(session: Session) -> Findings:
    return Findings(session.info(), shown_title(session), session.steps(first=_FIRST_STEPS))


def all_steps(session: Session) -> Findings:
    info, entries = session.info(), session.entries()
    presence = Presence(entries, info.limits)
    steps = list(presence.state.steps.values())
    return Findings(info, shown_title(session), steps, entries, presence)


def analysed(found: Findings, counter: CountsTokens) -> Findings:
    occupancy, repeats = Occupancy(found.entries, counter), find_repeats(found.entries, counter)
    repeated_by: dict[int, list[Repeat]] = {}
    for repeat in repeats:
        repeated_by.setdefault(repeat.of.step_number, []).append(repeat)
    numbers = (step.step_number for step in found.steps)
    return replace(
        found,
        occupancy=occupancy,
        prompts={number: prompt for number in numbers if (prompt := occupancy.holding(number))},
        repeats={repeat.step.step_number: repeat for repeat in repeats},
        repeated_by=repeated_by,
        compactions={c.step.step_number: c for c in find_compactions(found.entries, counter)},
    )
