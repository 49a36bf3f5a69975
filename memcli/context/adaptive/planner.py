"""The `adaptive` policy: at each compaction, a digest of all that the guarantees leave out."""

from __future__ import annotations

from bisect import bisect_left
from itertools import islice
from operator import itemgetter

from memcli.calls.effects import effects, same_file
from memcli.context.adaptive import needs, story
from memcli.context.adaptive.digest import Digest, Offer
from memcli.context.adaptive.history import History
from memcli.context.adaptive.notes import Notes
from memcli.context.adaptive.reading import notes_of
from memcli.context.adaptive.scope import RECENT_TURNS, Scope
from memcli.context.adaptive.tuning import TUNING
from memcli.context.bursts import BurstPlanner
from memcli.context.frame import Frame
from memcli.context.planning import NewFrame
from memcli.context.transcript import Transcript
from memcli.steps import ActionStep, Step

_NEWEST_SHARE = 0.6


class AdaptivePlanner(BurstPlanner):
    def __init__(self, new_frame: NewFrame, transcript: Transcript) -> None:
        shares = {"fill": TUNING.fill, "newest_share": _NEWEST_SHARE}
        super().__init__(self._write_digest, new_frame, transcript, **shares)
        self._notes: dict[int, Notes] = {}
        self._scope = Scope(transcript)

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

    def _write_digest(self, frame: Frame) -> None:
        read = {index: self._read(index) for index in self._scope.turns(frame.length)}
        self._notes = {notes.step.step_number: notes for turn in read.values() for notes in turn}
        history = History(list(self._notes.values()))
        whole = (index for index, part in frame.parts.items() if part.form == "whole")
        digest = Digest(frame, history, (notes for at in whole for notes in read.get(at, ())))
        needed: list[Offer] = [*needs.lines(history), *needs.names(history, frame.sizer.count)]
        told = sorted(story.told(history), key=itemgetter(0), reverse=True)
        digest.choose(told, digest.room - int((frame.budget or 0) * TUNING.story_share))
        offers: list[Offer] = [*told, *needed]
        offers.sort(key=itemgetter(0), reverse=True)
        good = bisect_left(offers, True, key=lambda offer: offer[0] < TUNING.floor)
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

    def _read(self, index: int) -> list[Notes]:
        known = (
            (step, self._notes.get(step.step_number)) for step in self._transcript.turns[index]
        )
        return [notes if notes and notes.step is step else notes_of(step) for step, notes in known]


def _may_name(call: ActionStep, paths: list[str]) -> bool:
    given = str(call.tool_args)
    return any(path.rpartition("/")[2] in given for path in paths)
