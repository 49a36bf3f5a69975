"""The rule of the `adaptive` policy: a digest of all that the guarantees leave out."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from itertools import islice
from operator import itemgetter

from memcli.calls.describe import purpose_of
from memcli.calls.effects import ParsedCall, same_file
from memcli.context.budget import Budget
from memcli.context.digest import score
from memcli.context.digest.extract import StepExtract, extract_step
from memcli.context.digest.score import StepHistory
from memcli.context.digest.select import Candidate, Digest
from memcli.context.digest.weights import TUNING
from memcli.context.turns import Transcript, Turn
from memcli.steps import ActionStep, Step

RECENT_TURNS = 250
_OLDER_TURNS = 60
_OPENING_TURNS = 4


class DigestRule:
    """Fills a budget with a digest. It keeps each step's extract for the next digest."""

    def __init__(self) -> None:
        self._extracts: dict[int, StepExtract] = {}
        self._horizon: Horizon | None = None

    def __call__(self, budget: Budget) -> None:
        extracts = self._read(budget.transcript, budget.length)
        history = StepHistory(list(self._extracts.values()))
        whole = (index for index, part in budget.parts.items() if part.form == "whole")
        digest = Digest(
            history,
            budget.transcript.state,
            budget.room_for_digests,
            budget.sizer,
            covered=(e for at, turn in extracts.items() if at not in budget.parts for e in turn),
            shown=(extract for at in whole for extract in extracts.get(at, ())),
        )
        needed: list[Candidate] = [
            *score.line_scores(history),
            *score.name_scores(history, budget.sizer.count),
        ]
        narrative = sorted(score.narrative_scores(history), key=itemgetter(0), reverse=True)
        digest.choose(narrative, digest.room - int((budget.tokens or 0) * TUNING.narrative_share))
        candidates: list[Candidate] = [*narrative, *needed]
        candidates.sort(key=itemgetter(0), reverse=True)
        good = bisect_left(candidates, True, key=lambda each: each[0] < TUNING.min_score)
        digest.choose(candidates[:good])
        for index in budget.free_turns():
            part, turn = budget.marked(index), extracts.get(index, [])
            cost = part.cost - digest.tokens_of(turn)
            if cost > digest.room or not budget.take(
                index, part, "it is among the newest that fit"
            ):
                break
            digest.close(turn)
            digest.room -= cost
        digest.choose(candidates[good:])
        while excess := budget.sum_up(digest.parts()):
            digest.give_back(excess)

    def _read(self, transcript: Transcript, length: int) -> dict[int, list[StepExtract]]:
        """Return the extracts of the turns within the horizon, by their index."""
        if self._horizon is None or self._horizon.transcript is not transcript:
            self._horizon = Horizon(transcript)
        indexes = self._horizon.turns(length)
        turns = {at: list(map(self._extract, transcript.turns[at])) for at in indexes}
        self._extracts = {each.step.step_number: each for turn in turns.values() for each in turn}
        return turns

    def _extract(self, step: Step) -> StepExtract:
        known = self._extracts.get(step.step_number)
        return known if known and known.step is step else extract_step(step)


class Horizon:
    """The turns that a digest is made from, so that it costs the same however long a session is.

    They are all the recent turns, and of those before, some tasks, notes and delegations.
    """

    def __init__(self, transcript: Transcript, older: int = _OLDER_TURNS) -> None:
        self.transcript, self._older = transcript, older
        self._lasting: list[int] = []
        self._sifted = 0

    def turns(self, length: int) -> list[int]:
        """Return the indexes of those among the first `length` turns."""
        turns, start = self.transcript.turns, max(length - RECENT_TURNS, 0)
        for index in range(self._sifted, start):
            is_last_reply = turns[index + 1][0].kind == "task" and turns[index][0].id is None
            if is_last_reply or any(map(_lasts, turns[index])):
                self._lasting.append(index)
        self._sifted = max(self._sifted, start)
        lasting = self._lasting[: bisect_left(self._lasting, start)]
        # The opening says what all the rest is for.
        opening, later = lasting[:_OPENING_TURNS], lasting[_OPENING_TURNS:][-self._older :]
        return [*opening, *later, *range(start, length)]


def overwrites_a_read(turns: Sequence[Turn], index: int) -> bool:
    """Return whether a turn replaces all of a file that was read before.

    A digest's lines of that file must then go, since nothing else would say that they are stale.
    """
    return any(_overwrites_a_read(step, turns, index) for step in turns[index])


def _overwrites_a_read(step: Step, turns: Sequence[Turn], index: int) -> bool:
    if not isinstance(step, ActionStep) or step.state != "completed":
        return False
    paths = ParsedCall(step).likely.overwritten
    earlier = (each for at in range(index, -1, -1) for each in reversed(turns[at]))
    for other in islice(earlier, RECENT_TURNS if paths else 0):
        if other is not step and isinstance(other, ActionStep) and _may_name(other, paths):
            did = ParsedCall(other).likely
            if any(same_file(path, each) for path in paths for each in did.read):
                return True
            paths = [p for p in paths if not any(same_file(p, o) for o in did.overwritten)]
    return False


def _may_name(call: ActionStep, paths: list[str]) -> bool:
    given = str(call.tool_args)
    return any(path.rpartition("/")[2] in given for path in paths)


def _lasts(step: Step) -> bool:
    return step.kind in ("task", "note", "delegation") or purpose_of(step) == "instruction"
