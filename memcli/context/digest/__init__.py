"""The rule of the `adaptive` policy: a digest of all that the guarantees leave out."""

from __future__ import annotations

from bisect import bisect_left
from itertools import islice
from operator import itemgetter

from memcli.calls.describe import purpose_of
from memcli.calls.effects import effects, same_file
from memcli.context.budget import Budget
from memcli.context.bursts import BurstPlanner
from memcli.context.digest import score
from memcli.context.digest.extract import StepExtract, extract_step
from memcli.context.digest.score import StepHistory
from memcli.context.digest.select import Candidate, Digest
from memcli.context.digest.weights import TUNING
from memcli.context.planning import NewFrame
from memcli.context.turns import Transcript
from memcli.steps import ActionStep, Step

RECENT_TURNS = 250
_OLDER_TURNS = 60


class Horizon:
    """All the recent turns; and of those before, some tasks, notes and delegations."""

    def __init__(self, transcript: Transcript, older: int = _OLDER_TURNS) -> None:
        self._turns, self._older = transcript.turns, older
        self._lasting: list[int] = []
        self._sifted = 0

    def turns(self, length: int) -> list[int]:
        """Among the first `length`, which must not shrink."""
        turns, start = self._turns, max(length - RECENT_TURNS, 0)
        for index in range(self._sifted, start):
            is_last_reply = turns[index + 1][0].kind == "task" and turns[index][0].id is None
            if is_last_reply or any(map(_lasts, turns[index])):
                self._lasting.append(index)
        self._sifted = max(self._sifted, start)
        # The opening says what all the rest is for.
        opening, later = self._lasting[:4], self._lasting[4:][-self._older :]
        return [*opening, *later, *range(start, length)]


def _lasts(step: Step) -> bool:
    return step.kind in ("task", "note", "delegation") or purpose_of(step) == "instruction"


_NEWEST_SHARE = 0.6


class AdaptivePlanner(BurstPlanner):
    def __init__(self, new_frame: NewFrame, transcript: Transcript) -> None:
        shares = {"fill": TUNING.fill, "newest_share": _NEWEST_SHARE}
        super().__init__(self._write_digest, new_frame, transcript, **shares)
        self._notes: dict[int, StepExtract] = {}
        self._scope = Horizon(transcript)

    def outdates(self, step: Step) -> bool:
        """Lines kept from a file must go when all of it is replaced: nothing else would say so."""
        if not isinstance(step, ActionStep) or step.state != "completed":
            return False
        paths = effects(step).overwritten
        earlier = (s for turn in reversed(self._transcript.turns) for s in reversed(turn))
        for other in islice(earlier, RECENT_TURNS if paths else 0):
            if other is not step and isinstance(other, ActionStep) and _may_name(other, paths):
                did = effects(other)
                if any(same_file(path, each) for path in paths for each in did.read):
                    return True
                paths = [p for p in paths if not any(same_file(p, o) for o in did.overwritten)]
        return False

    def _write_digest(self, frame: Budget) -> None:
        read = {index: self._read(index) for index in self._scope.turns(frame.length)}
        self._notes = {notes.step.step_number: notes for turn in read.values() for notes in turn}
        history = StepHistory(list(self._notes.values()))
        whole = (index for index, part in frame.parts.items() if part.form == "whole")
        digest = Digest(
            history,
            self._transcript.state,
            frame.room_for_digests,
            frame.sizer,
            covered=(notes for at, turn in read.items() if at not in frame.parts for notes in turn),
            shown=(notes for at in whole for notes in read.get(at, ())),
        )
        needed: list[Candidate] = [
            *score.line_scores(history),
            *score.name_scores(history, frame.sizer.count),
        ]
        told = sorted(score.narrative_scores(history), key=itemgetter(0), reverse=True)
        digest.choose(told, digest.room - int((frame.budget or 0) * TUNING.narrative_share))
        offers: list[Candidate] = [*told, *needed]
        offers.sort(key=itemgetter(0), reverse=True)
        good = bisect_left(offers, True, key=lambda offer: offer[0] < TUNING.min_score)
        digest.choose(offers[:good])
        for index in frame.free_turns():
            part, notes = frame.marked(index), read.get(index, [])
            cost = part.cost - digest.tokens_of(notes)
            if cost > digest.room or not frame.take(index, part, "it is among the newest that fit"):
                break
            digest.close(notes)
            digest.room -= cost
        digest.choose(offers[good:])
        while excess := frame.sum_up(digest.parts()):
            digest.give_back(excess)

    def _read(self, index: int) -> list[StepExtract]:
        known = (
            (step, self._notes.get(step.step_number)) for step in self._transcript.turns[index]
        )
        return [
            notes if notes and notes.step is step else extract_step(step) for step, notes in known
        ]


def _may_name(call: ActionStep, paths: list[str]) -> bool:
    given = str(call.tool_args)
    return any(path.rpartition("/")[2] in given for path in paths)
