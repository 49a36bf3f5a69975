"""The memory at one step, as recorded or as a policy would have it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from memcli.analysis.diff import form_of
from memcli.cli.browser.findings import Findings
from memcli.context.context import Context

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
class Moment:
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
