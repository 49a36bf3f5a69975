"""Which turns a digest is made from, so that it costs the same however long the session is."""

from __future__ import annotations

from memcli.calls.describe import purpose_of
from memcli.context.transcript import Transcript
from memcli.steps import Step

RECENT_TURNS = 250
_OLDER_TURNS = 60


class Scope:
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
