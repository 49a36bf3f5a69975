"""What the browser knows of a session, and of its memory at the chosen step."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from memcli.analysis.compactions import Compaction, find_compactions
from memcli.analysis.context_size import ContextHistory, ContextSizes, PromptSize
from memcli.analysis.diff import form_of
from memcli.analysis.repeats import Repeat, find_repeats
from memcli.context.builder import CountsTokens, Policy
from memcli.context.context import Context
from memcli.log.events import Entry
from memcli.session.catalog import SessionInfo
from memcli.session.listing import shown_title
from memcli.session.session import Session
from memcli.steps import Step


@dataclass(frozen=True)
class ViewSettings:
    policy: Policy
    budget: int | None
    simulate: bool = False
    """Whether a trace, too, starts with the policy's context in place of the recorded one."""
    follow: bool = False
    step: int | None = None


_FIRST_STEPS = 100


@dataclass(frozen=True)
class Findings:
    """Whatever is looked up here is looked up by step number."""

    info: SessionInfo
    title: str | None
    """The session's title, masked."""
    steps: Sequence[Step]
    entries: Sequence[Entry] = ()
    presence: ContextHistory | None = None
    occupancy: ContextSizes | None = None
    prompts: dict[int, PromptSize] = field(default_factory=dict)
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
    presence = ContextHistory(entries, info.limits)
    steps = list(presence.state.steps.values())
    return Findings(info, shown_title(session), steps, entries, presence)


def analysed(found: Findings, counter: CountsTokens) -> Findings:
    occupancy, repeats = ContextSizes(found.entries, counter), find_repeats(found.entries, counter)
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


_ABSENCES = {
    "compaction": ("compacted", "the compaction at step {:,} dropped it"),
    "undo": ("undone", "after step {:,}, the conversation went back to before it"),
    "hide": ("hidden", "it was hidden after step {:,}"),
    "reset": ("reset", "the session was reset after step {:,}"),
}


class Standing(NamedTuple):
    """How a step stands in a context that does not have it whole."""

    word: str
    why: str

    @property
    def is_out(self) -> bool:
        return self.word != "excerpted"


@dataclass(frozen=True)
class Simulated:
    """A policy's context after a step, or else why there is none."""

    at: int
    context: Context | None = None
    problem: str = ""

    @cached_property
    def _shown(self) -> dict[int, Standing]:
        parts = self.context.parts if self.context else ()
        return {s.step_number: Standing(form_of(p, s), p.why) for p in parts for s in p.steps}

    def standing(self, number: int) -> Standing | None:
        if self.context is None or number > self.at:
            return None
        found = self._shown.get(number) or Standing(*self.context.why(number))
        return None if found.word == "whole" else found


@dataclass(frozen=True)
class Selection:
    found: Findings
    at: int
    simulated: Simulated | None = None
    """None for the recorded context. While the policy works, it is of an earlier moment."""

    def standing(self, number: int) -> Standing | None:
        if self.simulated:
            return self.simulated.standing(number) if number <= self.at else None
        return recorded_standing(self.found, number, self.at)


def recorded_standing(found: Findings, number: int, at: int) -> Standing | None:
    if not (absence := found.presence and found.presence.absence(number, at)):
        return None
    word, why = _ABSENCES[absence.why]
    return Standing(word, why.format(absence.since))
