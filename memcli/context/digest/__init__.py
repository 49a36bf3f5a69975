"""The rule of the `adaptive` policy: a digest of all that the guarantees leave out."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from itertools import islice
from operator import itemgetter
from typing import Literal

from memcli.calls.actions import Confidence, acts
from memcli.calls.describe import purpose_of
from memcli.calls.effects import ParsedCall, same_file
from memcli.context.budget import Budget
from memcli.context.digest import score
from memcli.context.digest.extract import RULE, StepExtract, extract_step
from memcli.context.digest.score import StepHistory
from memcli.context.digest.select import Candidate, Digest
from memcli.context.digest.weights import TUNING
from memcli.context.turns import Transcript, Turn
from memcli.steps import ActionStep, Step

RECENT_TURNS = 250
_OLDER_TURNS = 60
_OPENING_TURNS = 4

_Lasting = Literal["rule", "words", "other"] | Confidence
_LEAST_TOKENS: dict[_Lasting, int] = {
    "rule": 10,
    "words": 10,
    "likely": 10,
    "possibly": 10,
    "other": 100,
}
"""The fewest tokens of the budget that one turn of each kind takes, or has a claim to."""


class DigestRule:
    """Fills a budget with a digest. It keeps each step's extract for the next digest."""

    def __init__(self) -> None:
        self._extracts: dict[int, StepExtract] = {}
        self._horizon: Horizon | None = None

    def __call__(self, budget: Budget) -> None:
        _keep_conversation(budget)
        extracts = self._read(budget)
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
        room, share = digest.room, int((budget.tokens or 0) * TUNING.narrative_share)
        digest.choose(score.essentials(history), int(room * (1 - TUNING.essentials_share)))
        digest.choose(score.middles(history), int(room * (1 - TUNING.long_messages_share)))
        digest.choose(narrative, min(room - share, digest.room * 4 // 5))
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

    def _read(self, budget: Budget) -> dict[int, list[StepExtract]]:
        """Return the extracts of the turns within the horizon, by their index."""
        transcript = budget.transcript
        if self._horizon is None or self._horizon.transcript is not transcript:
            self._horizon = Horizon(transcript)
        indexes = self._horizon.turns(budget.length, budget.limit)
        turns = {at: list(map(self._extract, transcript.turns[at])) for at in indexes}
        self._extracts = {each.step.step_number: each for turn in turns.values() for each in turn}
        return turns

    def _extract(self, step: Step) -> StepExtract:
        known = self._extracts.get(step.step_number)
        return known if known and known.step is step else extract_step(step)


def _keep_conversation(budget: Budget) -> None:
    """Keep the newest messages whole, as the last results are: the user may refer to any word."""
    room = int(budget.room * TUNING.conversation_share)
    for index in budget.free_turns():
        part = budget.marked(index)
        room -= part.cost
        if part.steps[0].id or room < 0 or not budget.take(index, part, "it is a recent message"):
            return


class Horizon:
    """The turns that a digest is made from, so that it costs the same however long a session is.

    They are all the recent turns, and of those before, what lasts: as much of each kind as the
    budget could hold.
    """

    def __init__(self, transcript: Transcript, older: int = _OLDER_TURNS) -> None:
        """`older` is the fewest older turns to take of each kind."""
        self.transcript, self._older = transcript, older
        self._lasting: dict[_Lasting, list[int]] = {kind: [] for kind in _LEAST_TOKENS}
        self._sifted = 0

    def turns(self, length: int, tokens: int = 0) -> list[int]:
        """Return the indexes of those among the first `length` turns, for a budget of `tokens`."""
        turns, start = self.transcript.turns, max(length - RECENT_TURNS, 0)
        for index in range(self._sifted, start):
            is_last_reply = turns[index + 1][0].kind == "task" and turns[index][0].id is None
            kind = next(filter(None, map(_lasts_as, turns[index])), None)
            if kind or is_last_reply:
                self._lasting[kind or "other"].append(index)
        self._sifted = max(self._sifted, start)
        older: set[int] = set()
        for kind, indexes in self._lasting.items():
            end, most = bisect_left(indexes, start), max(tokens // _LEAST_TOKENS[kind], self._older)
            # The opening says what all the rest is for.
            older.update(indexes[: min(_OPENING_TURNS, end)], indexes[max(end - most, 0) : end])
        return [*sorted(older), *range(start, length)]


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


def _lasts_as(step: Step) -> _Lasting | None:
    if step.kind in ("task", "note"):
        return "rule" if RULE.search(step.text) else "words"
    if purpose_of(step) == "instruction":
        return "rule"
    is_reply = step.kind == "message" and not step.who
    return "other" if is_reply or step.kind == "delegation" else acts(step)
