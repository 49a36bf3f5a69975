"""When a policy cuts a conversation, and to what size. `fit` and `context` both ask this module."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile
from typing import Any, NamedTuple

from memcli.context.budget import Budget, KeptTasks, merge_compressed
from memcli.context.parts import Part, Sizer
from memcli.context.turns import Transcript, Turn
from memcli.errors import BudgetError, InvalidError
from memcli.log.events import numbered
from memcli.steps import MessageStep, Outgoing, Step
from memcli.values import fingerprint

RULES = 4
"""The version of this module's rules. Raise it with any change to sizes, or to when it cuts."""
NEWEST_SHARE = 1 / 3
"""The most of a budget that one turn takes, under a policy that cuts at every request."""
_AFTER_COMPRESSING = 0.95
"""Compressing must make room, so the next cut is to at most this share of the present size."""

Rule = Callable[[Budget], None]
"""A function that fills the room which the guarantees have left in a budget."""


class Bursts(NamedTuple):
    """The settings of a policy that cuts seldom and appends in between, to suit a prompt cache."""

    fill: float
    """The share that a cut fills of the room which the system prompt, pins and tasks leave."""
    newest_share: float
    """The most of the budget that the newest turn takes."""
    outdates: Callable[[Sequence[Turn], int], bool] = lambda turns, index: False
    """Whether the turn at an index makes something untrue that the rule may have kept."""


@dataclass(frozen=True)
class Policy:
    """A way to choose a context. It is also a function from steps to steps, with no budget."""

    name: str
    new_rule: Callable[[], Rule] | None = field(compare=False, repr=False)
    """Makes its rule for one conversation. A policy without one drops nothing."""
    why_dropped: str = field(compare=False, repr=False)
    only_when_full: bool = field(default=False, repr=False)
    """Whether it leaves a conversation alone for as long as that fits."""
    bursts: Bursts | None = field(default=None, compare=False, repr=False)
    identity: object = field(default=None, repr=False)
    """Set for a user's function, to tell it from another of the same name."""

    def __call__(self, steps: Iterable[Step]) -> list[Step]:
        given = list(steps)
        fed = list(numbered(given))
        compactor = Compactor(self, Sizer(len))  # Without a budget, no size decides anything.
        for step in fed:
            compactor.transcript.feed(step)

        def restored(shown: Step) -> Step:
            at = shown.step_number - 1
            return (
                given[at]
                if shown is fed[at]
                else shown.unchecked_copy(step_number=given[at].step_number)
            )

        return [
            step
            for part in compactor.plan(None).parts
            if part.form != "gap"
            for step in ([MessageStep(part.text)] if part.text else map(restored, part.steps))
        ]


class Cut(NamedTuple):
    """Where a policy last shortened a conversation. It is the only state that is saved.

    It holds no text: any process can write the same parts again from these numbers and the turns.
    """

    turns: int
    """How many turns it covers. Those after them are sent whole."""
    budget: int
    """The tokens that those turns were allowed."""
    size: int
    """The tokens that it shortens them to, which leaves room for more."""
    system: int
    """The system prompt's part of `budget` and `size`, so a new prompt changes nothing else."""
    tasks: KeptTasks
    """The tasks that it must keep."""
    summaries: int
    """How many results a model had summarised. Later summaries wait for the next cut."""
    compressed: int
    """How many steps were compressed."""
    marks: str
    """A hash of the pins and other marks that it was made under."""

    @classmethod
    def from_json(cls, fields: Sequence[Any]) -> Cut:
        cut = cls._make(fields)
        return cut._replace(tasks=KeptTasks(*map(tuple, cut.tasks)))


class Plan(NamedTuple):
    """What one request shows of each turn."""

    head: list[Part]
    """What the policy made of the turns up to the cut, or of all turns if it has no bursts."""
    tail: list[Part]
    """The turns after those, one part for each."""
    cut: Cut | None = None

    @property
    def parts(self) -> list[Part]:
        return [*self.head, *self.tail]


StoredParts = Callable[[dict[int, Step], Sizer], list[Part] | None]
"""Reads a cut's parts back, given the steps by number. It gives None if they were not kept."""


class Compactor:
    """A policy at work on one conversation, whose steps the caller feeds to `transcript`.

    A policy with bursts is asked after every turn whether to cut, so its cuts do not depend on
    when a plan was asked for. Only the last cut's parts are built, so the others are cheap.
    """

    def __init__(self, policy: Policy, sizer: Sizer, *, any_style: bool = False) -> None:
        """Turns stay whole while they fit as chat messages, or with `any_style`, in every style."""
        self.policy, self._any_style = policy, any_style
        self._rule = policy.new_rule() if policy.new_rule else None
        self._written: tuple[Cut | None, list[Turn], list[Part]] = None, [], []
        """The last cut whose parts were built, with its turns and those parts."""
        self.restart(sizer)

    def restart(self, sizer: Sizer) -> None:
        """Begin an empty transcript, for a conversation that was edited."""
        self.transcript, self.sizer = Transcript(), sizer
        self._appended: dict[int, tuple[Part, Part]] = {}
        self._outdating: dict[int, tuple[Turn, bool]] = {}

    def plan(
        self, tokens: int | None, cut: Cut | None = None, marked_at: int = 0, *, force: bool = False
    ) -> Plan:
        """Return the plan for all the turns within so many tokens, going on from the last `cut`.

        `marked_at` is how many turns there were when the marks last changed. With `force`, it
        shortens even what seems to fit, for a caller whose messages are larger than their steps.
        """
        policy, length = self.policy, len(self.transcript.turns)
        if policy.bursts and tokens is not None:
            cut = self.advance(tokens, cut, length, marked_at)
            cut = self._new_cut(length, tokens) if force else cut
            why = "it came after the last compaction" if cut else "the whole history fits"
            tail = self._whole(cut.turns if cut else 0, why)
            return Plan(self._head(cut) if cut else [], self._merged(tail), cut)
        if policy.only_when_full and not force and self._all_fit(length, tokens):
            why = "the whole history fits" if tokens else "there is no budget"
            return Plan(
                [], self._merged(self._whole(0, why if self._rule else "nothing is pruned"))
            )
        if self._rule is None:
            empty = self._budget(length, None)
            raise BudgetError("", sum(part.cost for part in self._whole(0, "")) + empty.used)
        budget = self._with_required(length, tokens)[0]
        if tokens and policy.identity is None:  # A user's function alone decides about results.
            budget.keep_recent(NEWEST_SHARE)
        self._rule(budget)
        return Plan(self._merged(budget.finished()), [])

    def adopt(self, cut: Cut, stored: StoredParts) -> None:
        """Take the parts that another process built for a cut, to save running the rule again."""
        if self._written[0] != cut and (parts := stored(self.transcript.state.steps, self.sizer)):
            self._written = cut, self._covered(cut), parts

    def advance(self, tokens: int, cut: Cut | None, end: int, marked_at: int) -> Cut | None:
        """Return the cut that is in force after the first `end` turns."""
        probe, start = self._budget(1, tokens), cut.turns if cut else 0
        is_stale = cut is not None and cut.marks != self._marks(start)
        size = cut.size + self._system(start) - cut.system if cut else 0
        for length in range(start, end + 1):
            if length > start:
                part = probe.marked(length - 1)
                size += part.cost if cut else self._size_uncut(part)
            if is_stale and length < marked_at:
                continue
            is_outdated = cut and length > start and self._outdates(length - 1)
            if is_stale or is_outdated or size > probe.room_without_gaps:
                shrinks = cut and len(self.transcript.state.compressed) > cut.compressed
                most = int(size * _AFTER_COMPRESSING) if is_stale and shrinks else None
                cut = None if self._all_fit(length, tokens) else self._new_cut(length, tokens, most)
                after = map(probe.marked, range(cut.turns if cut else 0, length))
                size = (
                    cut.size + sum(p.cost for p in after)
                    if cut
                    else sum(map(self._size_uncut, after))
                )
                is_stale = False
        return cut

    def _new_cut(self, length: int, tokens: int, most: int | None = None) -> Cut:
        """Decide the size of a cut after so many turns, without running the policy's rule."""
        assert self.policy.bursts
        try:
            budget, tasks = self._with_required(length, tokens)
        except BudgetError:  # It is raised again if this cut's parts are ever built.
            budget, tasks = self._budget(length, tokens), KeptTasks()
            size = tokens
        else:
            required = budget.used
            budget.keep_recent(self.policy.bursts.newest_share)
            size = required + int((budget.limit - required) * self.policy.bursts.fill)
            size = max(min(size, most or size), budget.used)
        state, turns = self.transcript.state, budget.length
        counts = len(state.summaries), len(state.compressed)
        return Cut(
            turns, budget.limit, size, self._system(turns), tasks, *counts, self._marks(turns)
        )

    def _with_required(self, length: int, tokens: int | None) -> tuple[Budget, KeptTasks]:
        """Return a budget with what must be sent, and the user's newest words whole if they fit."""
        failure = BudgetError("")
        for covered, tasks in self._attempts(length) if tokens else [(length, KeptTasks())]:
            probe = self._budget(1, tokens)
            rest = sum(probe.marked(index).cost for index in range(covered, length))
            budget = self._budget(covered, tokens and max(tokens - rest, 1))
            try:
                budget.keep_required(tasks)
            except BudgetError as error:
                failure = error
            else:
                return budget, tasks
        raise failure

    def _attempts(self, length: int) -> Iterator[tuple[int, KeptTasks]]:
        """Yield how many turns to cover and which tasks to keep. Each asks for less room."""
        turns = self.transcript.turns
        unanswered = takewhile(lambda index: _awaits_reply(turns[index]), reversed(range(length)))
        answered = length - len(list(unanswered))
        earlier = (index for index in reversed(self.transcript.tasks) if index < length)
        latest = tuple(islice(earlier, 1))
        waiting = tuple(i for i in range(answered, length) if turns[i][0].kind == "task")
        # What awaits a reply is often edited or taken back, which need not cost a cut.
        if self.policy.bursts and 0 < answered < length and not _is_system(turns[answered - 1]):
            yield answered, KeptTasks(whole=() if waiting else latest)
        if len(waiting) > 1:
            yield length, KeptTasks(whole=waiting)
        yield length, KeptTasks(whole=latest)
        yield length, KeptTasks(long=waiting[-1:])

    def _head(self, cut: Cut) -> list[Part]:
        """Return the parts of the turns that a cut covers. This runs the policy's rule."""
        assert self._rule and self.policy.bursts
        turns = self._covered(cut)
        if self._written[:2] != (cut, turns):
            budget = self._budget(cut.turns, cut.budget)
            budget.used += cut.system - self._system(cut.turns)
            budget.summaries = dict(islice(budget.summaries.items(), cut.summaries))
            budget.keep_required(cut.tasks)
            budget.keep_recent(self.policy.bursts.newest_share)
            # A style may put words before a context that does not open with the user's.
            budget.limit = cut.size - self._budget(0, None).used
            self._rule(budget)
            self._written = cut, turns, self._merged(budget.finished())
        return self._written[2]

    def _covered(self, cut: Cut) -> list[Turn]:
        return [turn for turn in self.transcript.turns[: cut.turns] if turn[0].kind != "system"]

    def _whole(self, start: int, why: str) -> list[Part]:
        """Return a part for each turn from `start` on, shortened only as the user has asked."""
        probe, parts = self._budget(1, None), []
        for index in range(start, len(self.transcript.turns)):
            part, known = probe.marked(index), self._appended.get(index)
            if known is None or known[0] is not part or known[1].why != why:
                known = self._appended[index] = part, part.because(why)
            parts.append(known[1])
        return parts

    def _all_fit(self, length: int, tokens: int | None) -> bool:
        budget = self._budget(length, tokens)
        room = budget.room_without_gaps
        for index in reversed(range(length)):
            if (room := room - self._size_uncut(budget.marked(index))) < 0:
                return False
        return True

    def _size_uncut(self, part: Part) -> int:
        """Return what a turn counts for in deciding whether a conversation may stay whole."""
        if self._any_style or part.form != "whole":
            return part.cost
        return part.tokens + self.sizer.media(part.steps)

    def _outdates(self, index: int) -> bool:
        """Return whether this turn forces a new cut: see `Bursts.outdates`."""
        assert self.policy.bursts
        turns, known = self.transcript.turns, self._outdating.get(index)
        if known is None or known[0] is not turns[index]:
            known = self._outdating[index] = turns[index], self.policy.bursts.outdates(turns, index)
        return known[1]

    def _marks(self, length: int) -> str:
        """Return a hash of the marks that bear on a cut over so many turns."""
        state, turn_of = self.transcript.state, self.transcript.turn_of
        pinned, expanded = (
            [number for number in marked if turn_of.get(number, length) < length]
            for marked in (sorted(state.pinned), state.expanded)
        )
        compressed = [each for each in sorted(state.compressed.items()) if each[0] in turn_of]
        marks = pinned, expanded, compressed
        return fingerprint(str(marks)) if any(marks) else ""

    def _system(self, length: int) -> int:
        """Return the tokens of the system prompts among the first `length` turns."""
        turns = (self.transcript.turns[i] for i in self.transcript.systems.values() if i < length)
        return sum(self.sizer.whole(turn).cost for turn in turns)

    def _budget(self, length: int, tokens: int | None) -> Budget:
        return Budget(self.transcript, self.sizer, tokens, min(length, len(self.transcript.turns)))

    def _merged(self, parts: list[Part]) -> list[Part]:
        return merge_compressed(parts, self.transcript, self.sizer)


def check_budget(budget: int | None, reserve: int = 0) -> None:
    if type(reserve) is not int or reserve < 0:
        raise InvalidError(f"A reserve must be a whole number of tokens, not {reserve!r}.")
    if budget is not None and (type(budget) is not int or budget < 1):
        raise InvalidError(f"A budget must be a whole number of tokens, not {budget!r}.")


def _is_system(turn: Turn) -> bool:
    return turn[0].kind == "system"


def _awaits_reply(turn: Turn) -> bool:
    """Return whether a turn is something that the agent was told since its system prompt."""
    step = turn[0]
    is_reply = isinstance(step, Outgoing) or (isinstance(step, MessageStep) and not step.speaker)
    return not is_reply and not _is_system(turn)
