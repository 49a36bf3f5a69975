"""Fitting a caller's messages into the room that a request has for them."""

from __future__ import annotations

import hashlib
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain, groupby, takewhile
from typing import NamedTuple

from memcli.context.budget import ESTIMATED_FILL
from memcli.context.compaction import RULES, Compactor, Cut, Plan, Policy
from memcli.context.parts import Part, Sizer, gap_marker, pieces
from memcli.context.turns import Turn as Steps
from memcli.errors import BudgetError
from memcli.log.events import Request
from memcli.log.fold import LogState
from memcli.log.matching import hashes_of
from memcli.messages.content import WEIGHT
from memcli.messages.fields import Json
from memcli.messages.read import MESSAGE_TOKENS, Message, MessageGroup, plain
from memcli.messages.rewrite import rewritten, weights, without_thinking
from memcli.messages.write import OPENING, STYLES, UNSIGNED, calls_in, sendable, to_openai, to_plain
from memcli.steps import Outgoing, Step, is_models_note
from memcli.text import Count
from memcli.values import fingerprint


class NumberedGroup:
    """Words come from the caller's messages alone. The log only lends its numbers."""

    def __init__(
        self,
        turn: MessageGroup | None,
        stored: Sequence[Step | None],
        count: Count,
        quoted_in: Step | None = None,
    ) -> None:
        """Without a turn it is a note. A step that is None has been erased or hidden."""
        self.turn, self._stored, self._count = turn, stored, count
        self.quoted_in = quoted_in
        """For a model's note, the call that has its text. While that is sent whole, it is not."""
        self.role = turn.role if turn else "note"
        self.numbers = tuple(step.step_number for step in stored if step)
        self.born = hashes_of(stored[0]).get("born") if stored[0] else ""
        self.key = f"{self.numbers}{turn and turn.content_key}"

    @cached_property
    def messages(self) -> list[Message]:
        if self.quoted_in:
            return []
        if self.turn and len(self.numbers) == len(self._stored):
            return list(self.turn.messages)
        return self.shown_as(self.steps) if self.numbers else []

    @cached_property
    def least_size(self) -> int:
        return sum(each.size(self._count) for each in without_thinking(self.messages))

    @cached_property
    def steps(self) -> Steps:
        if self.turn is None:
            return tuple(filter(None, self._stored))
        steps = []
        heavy = weights(self.turn, self._count)
        for step, stored, weight in zip(self.turn.steps, self._stored, heavy, strict=True):
            if stored:
                own = {name: stored.__dict__[name] for name in ("step_number", "id", "timestamp")}
                if isinstance(step, Outgoing):
                    own["batch"] = f"b{self.numbers[0]}"
                steps.append(
                    step.unchecked_copy(**own, extra={WEIGHT: weight} if weight > 0 else None)
                )
        return tuple(steps)

    def shown_as(self, steps: Steps) -> list[Message]:
        if self.turn is None:
            return made_up(steps, "openai")
        by_number = {step.step_number: step for step in steps}
        heavy = {step.step_number for step in self.steps if step.extra}
        shown = [stored and by_number.get(stored.step_number) for stored in self._stored]
        light = [bool(step and step.step_number in heavy and not step.extra) for step in shown]
        return rewritten(self.turn, shown, light)


class MessageSpan(NamedTuple):
    """Messages that stay together, with the request that their thinking was written for."""

    place: int
    messages: list[Message]
    born: str | None = ""


class Sent(NamedTuple):
    """A message to send: the caller's from `source`, unless there is a `body` in its place."""

    source: int | None
    body: Json | None


class Prompt:
    """The messages of one request, with only such thinking as the provider still takes.

    Claude binds each thinking block to all that was sent before it. So a block is kept only if
    that is what comes before it now, or if that is unknown and nothing before it has changed.
    """

    def __init__(self, runs: Iterable[MessageSpan], sent_apart: str, count: Count) -> None:
        self.messages: list[Message] = []
        chain, last = hashlib.sha256(sent_apart.encode()), -1
        untouched = True
        for _, messages, born in runs:
            if not (untouched if born is None else born and born == chain.hexdigest()[:16]):
                messages = without_thinking(messages)
            for each in messages:
                chain.update(each.hash)
                if untouched := untouched and each.intact and each.index in (last, last + 1):
                    last = each.index or 0
            self.messages += messages
        self.fingerprint = chain.hexdigest()[:16]
        self.size = sum(each.size(count) for each in self.messages)

    def sent(self) -> list[Sent]:
        messages = self.messages
        if all(each.intact for each in messages):  # A late result goes back to where it stood.
            messages = sorted(messages, key=lambda each: each.index or 0)
        return [one for _, run in groupby(messages, lambda m: m.index) for one in _sent(list(run))]


def made_up(shown: Steps | str, dialect: str = "openai") -> list[Message]:
    """A note or a marker. A text alone has the same form in every style."""
    if not isinstance(shown, str) and is_models_note(shown[0]):
        return list(map(Message, _call_and_result(calls_in(shown)[0], dialect)))
    bodies = to_plain([shown], {})
    return [
        Message({"role": each["role"], "content": sendable(each["content"])}) for each in bodies
    ]


def digest(piece: Part, dialect: str) -> list[Message]:
    """The call that memcli makes up, and its result, which has been counted already."""
    asked, answer = _call_and_result(piece.steps[0], dialect)
    return [Message(asked), Message(answer, _size=MESSAGE_TOKENS + piece.tokens)]


def _call_and_result(call: Step, dialect: str) -> list[Json]:
    if dialect == "gemini":
        call = call.unchecked_copy(extra={"extra_content": UNSIGNED})
    return list(map(sendable, STYLES.get(dialect, to_openai)([(call,)], {})))[-2:]


def marker(passages: Sequence[NumberedGroup]) -> list[Message]:
    """What stands for turns that must not be sent."""
    return made_up(gap_marker(sum(len(each.turn.steps) for each in passages if each.turn)))


def _sent(messages: list[Message]) -> Iterator[Sent]:
    first = messages[0]
    if first.index is None:
        yield from (Sent(None, plain(each.body)) for each in messages)
    elif all(each.intact for each in messages) and len(messages) == 1 + first.halved:
        yield Sent(first.index, None)
    elif len(messages) == 1:
        yield Sent(first.index, plain(first.body))
    else:
        content = [block for each in messages for block in each.body["content"]]
        yield Sent(first.index, plain(first.body | {"content": content}))


_TRIES = 8
_REMINDERS_SHARE = 1 / 8


class SavedCut(NamedTuple):
    """A cut, with a hash of the policy, the budget and the messages that it holds for."""

    cut: Cut
    key: str


@dataclass(frozen=True)
class FitRequest:
    """What one request is to be made of."""

    passages: Sequence[NumberedGroup]
    system: Sequence[NumberedGroup]
    """The system prompt, if that is sent apart. It takes none of the room."""
    marks: LogState
    """The log as it was before this request."""
    policy: Policy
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
    """Gives a caller's messages to a `Compactor` as steps, and makes messages of its plan."""

    def __init__(self, count: Count) -> None:
        self.saved: SavedCut | None = None
        self._count = count
        self._compactor: Compactor | None = None
        self._fed: list[Steps] = []
        self._written: tuple[object, list[MessageSpan]] = None, []
        """The last plan as messages, with what they were made of."""

    def fit(self, order: FitRequest) -> Prompt:
        turns = [each for each in order.passages if each.role != "system"]
        if self._may_stay_whole(order, turns) and _fits(
            whole := self._prompt(order, [], turns), order
        ):
            return whole
        if not turns:
            raise BudgetError("", self._prompt(order, [], turns).size)
        leading = takewhile(lambda each: each.role == "system", [*order.system, *order.passages])
        system = list({each.steps[0].text: each for each in leading if each.numbers}.values())
        fed = [*system, *(each for each in turns if each.numbers)]
        compactor = self._feed(order, fed)
        cut = self.saved and self.saved.cut
        if cut and self.saved != (cut, _key(order, fed[: cut.turns])):
            cut = None
        known = (at for at in reversed(range(len(fed))) if fed[at].numbers[0] in order.marks.steps)
        marked_at = next(known, -1) + 1
        room = order.room
        if room is not None:
            room += sum(each.least_size for each in system)
            room -= sum(each.least_size for each in _instructions(order, 0))
        tokens = room
        # A plan goes by steps, and messages can take more. Then it is given less.
        for attempt in range(_TRIES):
            try:
                plan = compactor.plan(
                    None if tokens is None else max(tokens, 1), cut, marked_at, force=attempt > 0
                )
            except BudgetError as error:
                raise BudgetError("", error.needed + (order.room or 0) - (tokens or 0)) from None
            prompt = self._planned(order, plan, fed, turns, thinking=not attempt)
            if tokens is None or _fits(prompt, order):
                if plan.cut:
                    self.saved = SavedCut(plan.cut, _key(order, fed[: plan.cut.turns]))
                return prompt
            if attempt or not order.policy.bursts:
                planned = tokens if order.policy.bursts else compactor.sizer.cost(plan.parts)
                tokens = min(tokens, planned) - (prompt.size - (order.room or 0)) * (attempt + 1)
        raise BudgetError("", prompt.size)

    def _may_stay_whole(self, order: FitRequest, turns: list[NumberedGroup]) -> bool:
        compressed = order.marks.compressed
        if compressed and any(number in compressed for each in turns for number in each.numbers):
            return False
        may_fit = order.room is None or sum(e.least_size for e in order.passages) <= order.room
        return not turns or (order.policy.only_when_full and may_fit)

    def _feed(self, order: FitRequest, groups: list[NumberedGroup]) -> Compactor:
        """Return a compactor that has these messages' steps, and the log's marks."""
        turns, compactor = [each.steps for each in groups], self._compactor
        if compactor is None or compactor.policy != order.policy:
            compactor, self._fed = Compactor(order.policy, Sizer(self._count)), []
        elif turns[: len(self._fed)] != self._fed:
            compactor.restart(Sizer(self._count))
            self._fed = []
        for step in chain.from_iterable(turns[len(self._fed) :]):
            compactor.transcript.feed(step)
        self._compactor, self._fed = compactor, turns
        state, marks = compactor.transcript.state, order.marks
        state.pinned, state.expanded = set(marks.pinned), marks.expanded
        state.compressed, state.summaries = marks.compressed, marks.summaries
        return compactor

    def _planned(
        self,
        order: FitRequest,
        plan: Plan,
        fed: list[NumberedGroup],
        turns: list[NumberedGroup],
        *,
        thinking: bool,
    ) -> Prompt:
        """Return a plan as a prompt. A cut drops the thinking of all the turns that it covers."""
        if order.policy.bursts and all(part.form == "whole" for part in plan.tail):
            parts, covered, thinking = plan.head, plan.cut.turns if plan.cut else 0, False
        else:
            parts, covered = plan.parts, len(fed)
        last = fed[covered - 1] if covered else None
        tail = list(takewhile(lambda each: each is not last, reversed(turns)))[::-1]
        parts = [part for part in parts if part.text or part.steps[0].kind != "system"]
        return self._prompt(order, parts, tail, thinking=thinking)

    def _prompt(
        self,
        order: FitRequest,
        parts: list[Part],
        tail: list[NumberedGroup],
        *,
        thinking: bool = False,
    ) -> Prompt:
        places = {passage: at for at, passage in enumerate(order.passages)}
        made_of = parts, order.passages[: len(places) - len(tail)], order.dialect, thinking
        if made_of != self._written[0]:
            self._written = made_of, list(_planned(parts, places, order.dialect, thinking))
        runs = list(self._written[1])
        for is_sent, run in groupby(tail, key=lambda each: bool(each.numbers)):
            members = list(run)
            if is_sent:
                runs += (MessageSpan(places[e], e.messages, e.born) for e in members if e.messages)
            else:
                runs.append(MessageSpan(places[members[0]], marker(members)))
        start = next((each for each in order.passages if each.role != "system"), None)
        if (
            parts
            and start
            and runs
            and runs[0].messages[0].role == "reply"
            and _opens(start, runs[0])
        ):
            runs.insert(0, MessageSpan(places[start], made_up(OPENING)))
        runs += (
            MessageSpan(places[each], each.messages) for each in _instructions(order, len(tail))
        )
        return Prompt(sorted(runs, key=lambda run: run.place), order.sent_apart, self._count)


def _planned(
    parts: list[Part], places: dict[NumberedGroup, int], dialect: str, thinking: bool
) -> Iterator[MessageSpan]:
    """The plan as messages. Those that memcli makes up stand with the turn before them."""
    by_number = {each.numbers[0]: each for each in places if each.numbers} if parts else {}
    place = next((at for each, at in places.items() if each.role != "system"), 0)
    whole = {step.step_number for part in parts if part.form == "whole" for step in part.steps}
    for piece in pieces(parts):
        if isinstance(piece, str):
            yield MessageSpan(place, made_up(piece))
        elif piece.form == "compressed":
            yield MessageSpan(place, digest(piece, dialect))
        elif passage := by_number.get(piece.steps[0].step_number):
            place = places[passage]
            messages = passage.messages if piece.form == "whole" else passage.shown_as(piece.steps)
            if passage.quoted_in:
                is_sent = passage.quoted_in.step_number in whole
                messages = [] if is_sent else made_up(piece.steps, dialect)
            if messages:
                yield MessageSpan(place, messages, passage.born if thinking else "")
        else:
            yield MessageSpan(place, made_up(piece.steps, dialect))


def _opens(start: NumberedGroup, first: MessageSpan) -> bool:
    """Whether a reply has come to be first, which some providers refuse."""
    return start.role != "reply" or first.messages[0].index is None


def _instructions(order: FitRequest, tail: int) -> list[NumberedGroup]:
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


def _fits(prompt: Prompt, order: FitRequest) -> bool:
    return order.room is None or prompt.size <= order.room


def _key(order: FitRequest, head: list[NumberedGroup]) -> str:
    keys = " ".join("system" if each.role == "system" else each.key for each in head)
    return fingerprint(f"{RULES} {order.policy.name} {order.budget} {keys}")


_MARGIN = 0.02
_LEAST_SPREAD = 50
"""Two requests that differ by less say nothing about what a token more costs."""
_MOST_UNTESTED_RATIO = 2.0
"""In one small request, what the provider adds to all of them would pass for a high ratio."""
_MOST_RATIO = 4


class TokenCalibration:
    """Takes the provider's count to be a ratio of ours plus a constant, for the latest model."""

    def __init__(self) -> None:
        self._model: str | None = None
        self._smallest = (0, 0)
        self._latest: deque[tuple[int, int]] = deque(maxlen=3)

    def learn(self, request: Request) -> None:
        if not request.estimate or not request.input_tokens:
            return
        pair = request.estimate, request.input_tokens
        if request.model != self._model or not self._latest:
            self._model, self._smallest = request.model, pair
            self._latest.clear()
        self._smallest = min(self._smallest, pair)
        self._latest.append(pair)

    def within(self, budget: int, exact: bool) -> int:
        """Never more than the budget, even if the provider counts less than we do."""
        most = budget if exact else int(budget * ESTIMATED_FILL)
        limits = (self._limit(budget, *pair) for pair in self._latest if pair[1] > pair[0])
        return max(min([most, *limits]), budget // _MOST_RATIO)

    def _limit(self, budget: int, ours: int, theirs: int) -> int:
        target, (least, least_theirs) = budget * (1 - _MARGIN), self._smallest
        if ours - least >= _LEAST_SPREAD:
            ratio = (theirs - least_theirs) / (ours - least)
        else:
            ratio = min(theirs / ours, _MOST_UNTESTED_RATIO)
        limit = ours + (target - theirs) / max(ratio, 1)
        return int(limit if theirs <= target else min(limit, target * ours / theirs))
