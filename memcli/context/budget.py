"""The guarantees that every policy keeps. A policy fills the room that they leave."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from memcli.context.parts import Part, Sizer
from memcli.context.turns import Transcript, Turn
from memcli.errors import BudgetError
from memcli.messages.content import without_media
from memcli.messages.read import MESSAGE_TOKENS
from memcli.messages.write import OPENING
from memcli.steps import Outgoing, Step

ESTIMATED_FILL = 0.8
"""How much of a budget is used when counts are estimates, which can run a sixth too low."""

_RECENT_RESULTS = 3
_LONG_TASK_SHARE = 8
_SHORTEST_TASK = 100
_BESIDE_A_PIN = 200
"""The fewest tokens for each call that was made along with a pinned one."""
_BESIDE_A_RECENT_RESULT = 60
_DELEGATION_WRAPPING = 8
_UNLIMITED = 10**15


class KeptTasks(NamedTuple):
    """The turns of the user's newest messages, which come before all but pins."""

    whole: tuple[int, ...] = ()
    long: tuple[int, ...] = ()
    """Those that cannot fit whole, and get most of the room."""


class Budget:
    """A number of tokens being spent: the parts chosen so far, by turn, and the room that is left.

    Room is charged for gap markers too, so whatever `take` accepts does fit.
    """

    def __init__(
        self, transcript: Transcript, sizer: Sizer, tokens: int | None, turns: int
    ) -> None:
        """It is for the first `turns` turns."""
        self.transcript, self.sizer, self.tokens, self.length = transcript, sizer, tokens, turns
        self.parts: dict[int, Part] = {}
        self.summaries = transcript.state.summaries
        self._interjected: dict[int, list[Part]] = {}
        self._digest: dict[int, list[Part]] = {}
        self._marker = sizer.longest_gap
        self.limit = tokens or _UNLIMITED
        opens_with_user = turns and transcript.turns[0][0].kind in ("system", "task")
        self.used = 0 if opens_with_user else MESSAGE_TOKENS + sizer.count(OPENING)
        self.used += self._marker if turns else 0

    @property
    def room(self) -> int:
        return self.limit - self.used

    @property
    def room_without_gaps(self) -> int:
        """The room of an empty budget, if every turn were to be taken."""
        return self.room + (self._marker if self.length else 0)

    @property
    def room_for_digests(self) -> int:
        """The room for texts, if each gap were to hold some."""
        ends = (index for index in (*self.parts, self.length) if index)
        gaps = sum(index - 1 not in self.parts for index in ends)
        return self.room - gaps * self.sizer.text([]).cost

    def free_turns(self) -> Iterator[int]:
        """Yield the turns that have no part yet, newest first."""
        return (index for index in reversed(range(self.length)) if index not in self.parts)

    def charge(self, index: int, part: Part) -> int:
        """Return what taking a part would cost. A turn can split a gap in two, or close one."""
        if index in self.parts:
            return part.cost - self.parts[index].cost
        beside = sum(
            0 <= at < self.length and at not in self.parts for at in (index - 1, index + 1)
        )
        return part.cost + (beside - 1) * self._marker

    def put(self, index: int, part: Part, why: str) -> None:
        self.used += self.charge(index, part)
        self.parts[index] = part.because(why)

    def take(self, index: int, part: Part | None, why: str) -> bool:
        """Put a part in if it fits."""
        if part is None or self.charge(index, part) > self.room:
            return False
        self.put(index, part, why)
        return True

    def take_within(
        self, index: int, part: Part, limit: int, why: str, spare: frozenset[int] = frozenset()
    ) -> bool:
        """Put a part in, cut if need be to `limit` or to the room that is left."""
        limit = min(limit, self.room - (self.charge(index, part) - part.cost))
        cut = self.sizer.within(part, limit, spare)
        return self.take(index, cut, why if cut is part else f"{why}; too long to show whole")

    def interject(self, before: int, part: Part | None, why: str) -> None:
        """Put in, if it fits, a part that stands for no turn."""
        if part and part.cost + self._marker <= self.room:
            self.used += part.cost + self._marker
            self._interjected.setdefault(before, []).append(part.because(why))

    def sum_up(self, entries: list[Part]) -> int:
        """Put a digest's entries in the gaps. If they do not fit, return by how many tokens.

        Each gap keeps one marker, before its texts, for the steps that these leave out.
        """
        excess = sum(entry.tokens for entry in entries) - self.room_for_digests
        if entries and excess > 0:
            return excess
        for entry in entries:
            turn = self.transcript.turn_of[entry.steps[0].step_number]
            self._digest.setdefault(turn, []).append(entry)
        return 0

    def marked(self, index: int) -> Part:
        """Return a turn whole, but for what the user has compressed."""
        turn = self.transcript.turns[index]
        state = self.transcript.state
        compressed = [step for step in turn if state.is_compressed(step.step_number)]
        if not compressed:
            return self.sizer.whole(turn)
        if len(compressed) == len(turn):
            return self.sizer.brief(turn, self.summaries)
        shown = tuple(
            without_media(step.with_result(self.sizer.brief([step], self.summaries).text))
            if step in compressed and isinstance(step, Outgoing)
            else step
            for step in turn
        )
        return self.sizer.changed(turn, shown)

    def keep_required(self, tasks: KeptTasks) -> None:
        """Put in the system prompt, pins and what was expanded; under a limit, the tasks too."""
        self._keep_system_prompts()
        pinned = frozenset(self.transcript.state.pinned)
        turns = set(self.transcript.turns_of(pinned))
        pins = {index: self.marked(index) for index in sorted(turns) if index < self.length}
        for index, part in pins.items():
            self.put(index, self._least(part, pinned), "it is pinned")
        if self.tokens:
            for index in set(tasks.whole) - self.parts.keys():
                self.put(index, self.marked(index), "it is the latest task")
            self._keep_tasks()
            self._refuse_if_overfull()
        # The rest of a pin's batch grows only into spare room, so the budget that an error
        # names does not depend on the budget that was tried.
        for index, part in pins.items():
            limit = self.parts[index].cost + min(self.limit // _LONG_TASK_SHARE, self.room // 3)
            self.take_within(index, part, limit, "it is pinned", pinned)
        self._keep_expanded(tasks.long)

    def _keep_system_prompts(self) -> None:
        for index in self.transcript.systems.values():
            if index < self.length:
                part = self.sizer.whole(self.transcript.turns[index])
                self.put(index, part, "it is the system prompt")

    def _keep_expanded(self, long_tasks: tuple[int, ...]) -> None:
        """Put in what was expanded, the latest first: whole, or in half of the room left."""
        transcript = self.transcript
        expanded = frozenset(transcript.state.expanded)
        for index in (*long_tasks, *transcript.turns_of(reversed(transcript.state.expanded))):
            why = "it is the latest task" if index in long_tasks else "it was expanded"
            # A task may be there already, but cut.
            if index < self.length and (index not in self.parts or index in transcript.tasks):
                part = self.marked(index)
                if not self.take_within(index, part, self.room, why, expanded):
                    # A task that has just come is all that there is to work on.
                    is_new_task = index == self.length - 1 and index in transcript.tasks
                    self.take_within(index, part, self.room // (1 if is_new_task else 2), why)

    def _least(self, part: Part, pinned: frozenset[int]) -> Part:
        """Return a turn with its pinned steps whole, and little of the others."""
        limit = sum(
            self.sizer.whole((step,)).cost if step.step_number in pinned else _BESIDE_A_PIN
            for step in part.steps
        )
        return self.sizer.within(part, limit, pinned) or part

    def _keep_tasks(self) -> None:
        tasks = self.transcript.tasks
        latest = next((index for index in reversed(tasks) if index < self.length), None)
        wanted = {} if latest is None else {tasks[0]: "the first", latest: "the latest"}
        wanted = {index: which for index, which in wanted.items() if index not in self.parts}
        for done, (index, which) in enumerate(wanted.items()):
            part = self.sizer.whole(self.transcript.turns[index])
            of_budget = self.limit // _LONG_TASK_SHARE * (2 if index == latest else 1)
            of_room = self.room // 3 // (len(wanted) - done)
            limit, media = (
                max(min(of_budget, of_room), _SHORTEST_TASK),
                self.sizer.media(part.steps),
            )
            limit += media if media <= self.room // 2 // (len(wanted) - done) else 0
            cut = self.sizer.within(part, limit) or part
            self.put(index, cut, f"it is {which} task" + ("" if cut is part else ", but very long"))

    def _refuse_if_overfull(self) -> None:
        if self.room < 0:
            raise BudgetError("", self.used + 4 * self._marker)

    def keep_recent(self, newest_share: float) -> None:
        """Put in the last three results whole, if they lie in the newest quarter of the budget.

        The very newest turn is there in any case, in at most `newest_share` of the budget.
        """
        share = int(self.limit * newest_share)
        recent = frozenset(self._recent_results())
        for index in sorted({self.transcript.turn_of[number] for number in recent}, reverse=True):
            if index not in self.parts or self.parts[index].shortened & recent:
                self._keep_results(index, recent, share)
        if self.length and self.length - 1 not in self.parts:
            self._keep_newest(share)

    def _keep_results(self, index: int, recent: frozenset[int], share: int) -> None:
        """Put in a turn with its `recent` results whole. The rest of its batch may be cut."""
        part = self.marked(index)
        spare = recent | self.transcript.state.pinned | self.transcript.state.expanded.keys()
        needed = sum(self.sizer.whole((s,)).cost for s in part.steps if s.step_number in spare)
        limit = max(share, needed + _BESIDE_A_RECENT_RESULT * len(part.steps))
        why = "`compress` was used on it" if part.text else "it is one of the last three results"
        self.take_within(index, part, limit, why, spare)

    def _keep_newest(self, share: int) -> None:
        index = self.length - 1
        part = self.marked(index)
        if not self.take_within(index, part, share, "it is the newest step"):
            brief = self.sizer.brief(part.steps, self.summaries)
            self.take(index, brief, "it is the newest step, but there is no room for more")

    def _recent_results(self) -> Iterator[int]:
        room, found = (self.tokens or 0) // 4, 0
        for index in reversed(range(self.length)):
            turn = self.transcript.turns[index]
            for step in reversed(turn):
                room -= self._low_size(step, turn)
                if room < 0 or found == _RECENT_RESULTS:
                    return
                if step.id:
                    found += 1
                    yield step.step_number

    def _low_size(self, step: Step, turn: Turn) -> int:
        """Return a low count of a step's tokens, so that no recent result is missed."""
        if step.kind == "system":
            return 0
        size = self.sizer.whole(turn if len(turn) == 1 else (step,)).tokens + self.sizer.media(
            [step]
        )
        return size - _DELEGATION_WRAPPING if step.kind == "delegation" else size

    def finished(self) -> list[Part]:
        """Return the parts in order, with one marker in each gap."""
        ordered: list[Part] = []
        after, waiting = 0, sorted(self._interjected, reverse=True)
        for index in (*sorted(self.parts), self.length):
            entries = [e for at, each in self._digest.items() if after <= at < index for e in each]
            if omitted := self.transcript.count_steps(after, index) - len(entries):
                ordered.append(self.sizer.gap(omitted))
            ordered += entries
            while waiting and waiting[-1] <= index:
                ordered += self._interjected[waiting.pop()]
            if index < self.length:
                ordered.append(self.parts[index])
            after = index + 1
        return ordered


def budget_for(tokens: int, exact: bool) -> int:
    """Return a budget that has room for so many tokens."""
    return math.ceil(tokens / (1 if exact else ESTIMATED_FILL)) + 1


def merge_compressed(parts: list[Part], transcript: Transcript, sizer: Sizer) -> list[Part]:
    """Return the parts, with those that the user compressed together merged into one."""
    if not transcript.state.compressed:
        return parts

    def group_of(part: Part) -> tuple[int, ...] | None:
        groups = {transcript.state.compressed.get(step.step_number) for step in part.steps}
        return groups.pop() if part.form == "compressed" and len(groups) == 1 else None

    merged: list[Part] = []
    for group, run in groupby(parts, key=group_of):
        members = list(run)
        if group and len(members) > 1:
            entry = sizer.brief(
                [s for part in members for s in part.steps], transcript.state.summaries
            )
            if entry.tokens <= sum(part.tokens for part in members):
                members = [entry]
        merged += (
            [part.because("`compress` was used on it") for part in members] if group else members
        )
    return merged
