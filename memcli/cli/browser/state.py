"""What the browser knows of a session, and of its memory at the chosen step."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple, cast

from memcli.analysis.cache_misses import CacheMiss
from memcli.analysis.compactions import Compaction
from memcli.analysis.context_size import ContextSizes, PromptSize
from memcli.analysis.diff import form_of
from memcli.analysis.repeats import Repeat
from memcli.analysis.session import SessionAnalysis
from memcli.context.builder import CountsTokens
from memcli.context.compaction import Policy
from memcli.context.context import Context
from memcli.log.events import Entry
from memcli.log.window import Limits, Playback
from memcli.session.catalog import SessionInfo
from memcli.session.listing import shown_title
from memcli.session.session import Session
from memcli.steps import Outgoing, Step

_FIRST_STEPS = 100
_NEWEST_TASKS = 12
_ABSENCES = {
    "compaction": ("compacted", "the compaction at step {:,} dropped it"),
    "undo": ("undone", "after step {:,}, the conversation went back to before it"),
    "hide": ("hidden", "it was hidden after step {:,}"),
    "reset": ("reset", "the session was reset after step {:,}"),
}


@dataclass(frozen=True)
class ViewSettings:
    """The options with which the browser was opened."""

    policy: Policy
    budget: int | None
    simulate: bool = False
    """Whether a trace, too, starts with the policy's context in place of the recorded one."""
    follow: bool = False
    step: int | None = None
    refreshes: bool = True
    """Whether to read what the agents' files gain, and not only the database."""
    search_text: str = ""


class RollingAtStep(NamedTuple):
    """The rolling memory after a step."""

    newest: tuple[Outgoing, ...]
    """A dozen tasks at most, newest first, each in the state that it had then."""
    size: int
    pruned: int


@dataclass(frozen=True)
class Findings:
    """What has been worked out about a session so far. Each dict is by step number.

    It is filled in three stages, the last two in the background: `first_steps`, `all_steps` and
    `analysed`. Drawing reads only these fields, so it never waits for an analysis.
    """

    info: SessionInfo
    title: str | None
    """The session's title, masked."""
    steps: Sequence[Step]
    entries: Sequence[Entry] = ()
    analysis: SessionAnalysis | None = None
    """Its `history` is ready. The rest may not be."""
    rolling: dict[int, RollingAtStep] = field(default_factory=dict)
    sizes: ContextSizes | None = None
    prompts: dict[int, PromptSize] = field(default_factory=dict)
    repeats: dict[int, Repeat] = field(default_factory=dict)
    repeated_by: dict[int, list[Repeat]] = field(default_factory=dict)
    compactions: dict[int, Compaction] = field(default_factory=dict)
    cache_misses: dict[int, CacheMiss] = field(default_factory=dict)

    def is_compaction(self, step: Step) -> bool:
        """Whether a step is a compaction, or the last before a cut of `fit`."""
        return step.kind == "compaction" or step.step_number in self.compactions

    def index(self, number: int) -> int:
        """Where a step is among `steps`; for one that was erased, where the next is."""
        found = bisect_left(self.steps, number, key=lambda step: step.step_number)
        return max(min(found, len(self.steps) - 1), 0)


def first_steps(session: Session) -> Findings:
    """Read enough of a session to draw the first screen."""
    return Findings(session.info(), shown_title(session), session.steps(first=_FIRST_STEPS))


def all_steps(session: Session, counter: CountsTokens) -> Findings:
    """Read the whole log, and work out all that needs no token counts."""
    info, entries = session.info(), session.entries()
    analysis, rolling = SessionAnalysis(entries, counter), rolling_by_step(entries, info.limits)
    return Findings(info, shown_title(session), analysis.steps, entries, analysis, rolling)


def analysed(found: Findings) -> Findings:
    """Add the sizes, repeats and compactions to what `all_steps` found."""
    analysis = cast(SessionAnalysis, found.analysis)
    repeated_by: dict[int, list[Repeat]] = {}
    for repeat in analysis.repeats:
        repeated_by.setdefault(repeat.of.step_number, []).append(repeat)
    sizes, numbers = analysis.sizes, (step.step_number for step in found.steps)
    return replace(
        found,
        sizes=sizes,
        prompts={number: prompt for number in numbers if (prompt := sizes.holding(number))},
        repeats={repeat.step.step_number: repeat for repeat in analysis.repeats},
        repeated_by=repeated_by,
        compactions={each.step.step_number: each for each in analysis.compactions},
        cache_misses={miss.step: miss for miss in analysis.cache_misses},
    )


def rolling_by_step(entries: Sequence[Entry], limits: Limits) -> dict[int, RollingAtStep]:
    """The rolling memory after each step."""
    playback, found = Playback(limits), dict[int, RollingAtStep]()
    now, held = 0, dict[int, None]()
    for entry in entries:
        change, pruned = playback.feed(entry)
        if change.is_new and change.step:
            now = change.step.step_number
            if isinstance(change.step, Outgoing):
                held[now] = None
        for number, _ in pruned:
            del held[number]
        if change.step:
            newest = (playback.state.steps[n] for n in islice(reversed(held), _NEWEST_TASKS))
            tasks = cast(tuple[Outgoing, ...], tuple(newest))
            found[now] = RollingAtStep(tasks, len(held), len(playback.pruned))
    return found


class Standing(NamedTuple):
    """What became of a step that a context does not have whole: one word, and the reason."""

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
    """The chosen step, and the context that is shown for it."""

    found: Findings
    at: int
    simulated: Simulated | None = None
    """None for the recorded context. While the policy works, it is of an earlier step."""

    def standing(self, number: int) -> Standing | None:
        if self.simulated:
            return self.simulated.standing(number) if number <= self.at else None
        return recorded_standing(self.found, number, self.at)


def recorded_standing(found: Findings, number: int, at: int) -> Standing | None:
    """Why a step was out of the agent's own context after step `at`, if it was."""
    if not (absence := found.analysis and found.analysis.history.absence(number, at)):
        return None
    word, why = _ABSENCES[absence.why]
    return Standing(word, why.format(absence.since))
