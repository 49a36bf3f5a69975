"""Fitting a caller's turns into the room that a request has for them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, groupby, takewhile
from typing import NamedTuple

from memcli.context.parts import Part, pieces
from memcli.context.passages import Passage, Prompt, Run, digest, made_up, marker
from memcli.context.planning import Strategy
from memcli.context.shortening import Shortener, Terms
from memcli.errors import BudgetError
from memcli.log.fold import LogState
from memcli.messages.read import Count
from memcli.messages.write import OPENING
from memcli.values import fingerprint

_TRIES = 8
_REMINDERS_SHARE = 1 / 8


class Cut(NamedTuple):
    """A compaction, as far as it must be remembered for another process to make the same one."""

    passages: int
    """How many it covers. Those after them are sent whole."""
    key: str
    """Changes with anything that calls for a new one."""
    terms: Terms


@dataclass(frozen=True)
class Order:
    """What one request is to be made of."""

    passages: Sequence[Passage]
    marks: LogState
    policy: Strategy
    budget: int | None
    """The caller's. Unlike the room, it changes only on purpose."""
    room: int | None
    sent_apart: str
    """A fingerprint of the tools and the system prompt."""
    style: str | None

    @cached_property
    def dialect(self) -> str:
        """The style of the call that carries a digest: that of the newest call, or the caller's."""
        turns = (each.turn for each in reversed(self.passages))
        call = next((turn.calls[0] for turn in turns if turn and turn.calls), {})
        if "extra_content" in call:
            return "gemini"
        own = "responses" if "call_id" in call else "anthropic" if "input" in call else "openai"
        return self.style or own


class Fitter:
    """Keeps to one compaction until the room runs out, so that a prompt cache serves it."""

    def __init__(self, count: Count) -> None:
        self.cut: Cut | None = None
        self._count = count
        self._parts: list[Part] | None = None
        self._shortener: Shortener | None = None
        self._written: tuple[object, list[Run]] = None, []
        """The last plan as messages, with what they were made of."""

    def keep_to(self, cut: Cut | None) -> None:
        if cut != self.cut:
            self.cut, self._parts = cut, None

    def fit(self, order: Order) -> Prompt:
        turns = [each for each in order.passages if each.role != "system"]
        for prompt in self._unplanned(order, turns):
            if _fits(prompt, order):
                return prompt
        failure = BudgetError("", self._prompt(order, [], turns).size)
        for covered, terms in _attempts(order, turns):
            try:
                return self._compacted(order, turns, covered, terms)
            except BudgetError as error:
                failure = error
        raise failure

    def _unplanned(self, order: Order, turns: list[Passage]) -> Iterator[Prompt]:
        """Everything; then the last compaction, with all that has come since."""
        compressed = order.marks.compressed
        as_it_is = not (compressed and any(n in compressed for t in turns for n in t.numbers))
        size = sum(each.least_size for each in order.passages)
        may_fit = order.room is None or size <= order.room
        if not turns or (order.policy.acts != "always" and as_it_is and may_fit):
            yield self._prompt(order, [], turns)
        cut = self.cut
        if (
            cut
            and order.policy.acts == "in bursts"
            and cut.key == _key(order, turns[: cut.passages])
        ):
            if self._parts is None:
                self._parts = self._plan(order, turns[: cut.passages], cut.terms)
            yield self._prompt(order, self._parts, turns[cut.passages :])

    def _compacted(self, order: Order, turns: list[Passage], covered: int, terms: Terms) -> Prompt:
        head, tail = turns[:covered], turns[covered:]
        rest = self._prompt(order, [], tail).size
        budget = None if order.room is None else order.room - rest
        in_bursts = order.policy.acts == "in bursts"
        # A policy goes by steps, and messages can take more. Then it is given less.
        for attempt in range(_TRIES):
            terms = terms._replace(budget=None if budget is None else max(budget, 1))
            try:
                parts = self._plan(order, head, terms)
            except BudgetError as error:
                raise BudgetError("", error.needed + (order.room or 0) - (budget or 0)) from None
            prompt = self._prompt(order, parts, tail, thinking=not in_bursts and not attempt)
            if budget is None or _fits(prompt, order):
                if in_bursts:
                    self.cut, self._parts = Cut(covered, _key(order, head), terms), parts
                return prompt
            budget -= (prompt.size - (order.room or 0)) * (attempt + in_bursts)
        raise BudgetError("", prompt.size)

    def _plan(self, order: Order, turns: list[Passage], terms: Terms) -> list[Part]:
        if self._shortener is None or self._shortener.policy != order.policy:
            self._shortener = Shortener(order.policy, self._count)
        return self._shortener.plan(
            [each.steps for each in turns if each.numbers], terms, order.marks
        )

    def _prompt(
        self, order: Order, parts: list[Part], tail: list[Passage], *, thinking: bool = False
    ) -> Prompt:
        places = {passage: at for at, passage in enumerate(order.passages)}
        made_of = parts, order.passages[: len(places) - len(tail)], order.dialect, thinking
        if made_of != self._written[0]:
            self._written = made_of, list(_planned(parts, places, order.dialect, thinking))
        runs = list(self._written[1])
        for is_sent, run in groupby(tail, key=lambda each: bool(each.numbers)):
            members = list(run)
            if is_sent:
                runs += (Run(places[e], e.messages, e.born) for e in members if e.messages)
            else:
                runs.append(Run(places[members[0]], marker(members)))
        start = next((each for each in order.passages if each.role != "system"), None)
        if (
            parts
            and start
            and runs
            and runs[0].messages[0].role == "reply"
            and _opens(start, runs[0])
        ):
            runs.insert(0, Run(places[start], made_up(OPENING)))
        runs += (Run(places[each], each.messages) for each in _instructions(order, len(tail)))
        return Prompt(sorted(runs, key=lambda run: run.place), order.sent_apart, self._count)


def _planned(
    parts: list[Part], places: dict[Passage, int], dialect: str, thinking: bool
) -> Iterator[Run]:
    """The plan as messages. Those that memcli makes up stand with the turn before them."""
    by_number = {each.numbers[0]: each for each in places if each.numbers} if parts else {}
    place = next((at for each, at in places.items() if each.role != "system"), 0)
    whole = {step.step_number for part in parts if part.form == "whole" for step in part.steps}
    for piece in pieces(parts):
        if isinstance(piece, str):
            yield Run(place, made_up(piece))
        elif piece.form == "compressed":
            yield Run(place, digest(piece, dialect))
        elif passage := by_number.get(piece.steps[0].step_number):
            place = places[passage]
            messages = passage.messages if piece.form == "whole" else passage.shown_as(piece.steps)
            if passage.quoted_in:
                is_sent = passage.quoted_in.step_number in whole
                messages = [] if is_sent else made_up(piece.steps, dialect)
            if messages:
                yield Run(place, messages, passage.born if thinking else "")
        else:
            yield Run(place, made_up(piece.steps, dialect))


def _opens(start: Passage, first: Run) -> bool:
    """Whether a reply has come to be first, which some providers refuse."""
    return start.role != "reply" or first.messages[0].index is None


def _attempts(order: Order, turns: list[Passage]) -> Iterator[tuple[int, Terms]]:
    """How many turns to plan, and what to keep whole: each gives up more than the one before."""
    pending = list(takewhile(lambda each: each.role != "reply", reversed(turns)))
    asked, waiting = _tasks(turns), _tasks(pending)
    covered = len(turns) - len(list(takewhile(lambda each: not each.numbers, pending)))
    # What awaits a reply is often edited or taken back, which need not cost a compaction.
    if order.policy.acts == "in bursts" and 0 < len(pending) < len(turns):
        yield len(turns) - len(pending), Terms(None, () if waiting else asked[-1:])
    if len(waiting) > 1:
        yield covered, Terms(None, waiting)
    yield covered, Terms(None, asked[-1:])
    yield covered, Terms(None, expanded=waiting[:1])


def _tasks(turns: list[Passage]) -> tuple[int, ...]:
    return tuple(each.numbers[0] for each in turns if each.role == "user" and each.numbers)


def _instructions(order: Order, tail: int) -> list[Passage]:
    """The system messages to send, if all but so many turns are compacted.

    Reminders among those would fill the budget in the end, so only the newest of them stay.
    """
    given = [each for each in order.passages if each.role == "system"]
    if len(given) < 2:
        return given
    turns = [at for at, each in enumerate(order.passages) if each.role != "system"]
    among = order.passages[turns[0] : turns[-tail - 1]] if len(turns) > tail else ()
    reminders = [each for each in reversed(among) if each.role == "system"]
    sizes = accumulate(each.least_size for each in reminders)
    room = (order.budget or math.inf) * _REMINDERS_SHARE
    gone = {each for each, size in zip(reminders, sizes, strict=True) if size > room}
    gone.difference_update(reminders[:1])
    return [each for each in given if each not in gone]


def _fits(prompt: Prompt, order: Order) -> bool:
    return order.room is None or prompt.size <= order.room


def _key(order: Order, head: list[Passage]) -> str:
    marks = order.marks
    chosen = {*marks.pinned, *marks.expanded}
    within = [n for each in head for n in each.numbers if n in chosen] if chosen else []
    choices = [(n, n in marks.pinned) for n in within], sorted(marks.compressed.items())
    keys = "".join(each.key for each in head)
    return fingerprint(f"{order.policy.name} {order.budget} {choices} {keys}")
