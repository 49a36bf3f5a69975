"""Shortening a caller's messages to the room that a request has, as a policy plans it.

Start at `Fitter.fit`, which takes a `FitRequest` and returns a `Prompt`.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain, groupby, takewhile
from typing import NamedTuple

from memcli.context.compaction import RULES, Compactor, Cut, Plan, Policy, StoredParts
from memcli.context.dropped_media import Attachment, DroppedMedia, among, to_drop
from memcli.context.made_up import Dialect, digest_messages, made_up
from memcli.context.mend import Mender, Source
from memcli.context.parts import Part, Sizer, gap_marker, pieces
from memcli.context.prompt import MessageSpan, NumberedGroup, Prompt
from memcli.context.turns import Turn
from memcli.errors import BudgetError
from memcli.log.fold import LogState
from memcli.messages.read import Message
from memcli.messages.rewrite import with_placeholders
from memcli.messages.write import OPENING
from memcli.text import Count
from memcli.values import fingerprint

_TRIES = 8
"""How many plans are tried, each with less room, before the budget is called too small."""
_REMINDERS_SHARE = 1 / 8
"""The share of the budget for reminders: system messages among the turns that a cut covers."""
_LASTING_SHARE = 1 / 3
"""The share of the budget for the lasting items of dropped turns, but compactions and settings."""
_MISTRAL_ID = re.compile("[A-Za-z0-9]{9}")


class SavedCut(NamedTuple):
    """A cut, with a hash of the policy, the budget and the messages that it holds for."""

    cut: Cut
    key: str


@dataclass(frozen=True)
class FitRequest:
    """What one request is to be made of."""

    groups: Sequence[NumberedGroup]
    system: Sequence[NumberedGroup]
    """The system prompt, if that is sent apart. It takes none of the room."""
    marks: LogState
    """The log as it was before this request."""
    policy: Policy
    budget: int | None
    """The caller's budget. The room also varies with the tools and the calibration."""
    room: int | None
    """The tokens that are left for the messages."""
    apart_hash: str
    """A hash of the tools and the system prompt."""
    style: str | None
    has_tools: bool = False

    @cached_property
    def dialect(self) -> Dialect:
        """How to write a digest: in the caller's style, or else in that of the newest call."""
        turns = [each.turn for each in reversed(self.groups) if each.turn]
        call = next((turn.calls[0] for turn in turns if turn.calls), {})
        own = "responses" if "call_id" in call else "anthropic" if "input" in call else "openai"
        is_chat = (style := self.style or own) == "openai"
        return Dialect(
            style,
            self.has_tools or bool(call) or any(turn.role == "result" for turn in turns),
            "extra_content" in call,
            next((turn.reasons_in for turn in turns if turn.reasons_in), None) if is_chat else None,
            "function" in call and bool(_MISTRAL_ID.fullmatch(call["id"])),
        )

    @cached_property
    def attachments(self) -> list[Attachment]:
        """The images and files that may be dropped, oldest first."""
        if self.budget is None or self.policy.new_rule is None:
            return []
        wanted = {*self.marks.pinned, *self.marks.expanded}
        return [
            Attachment(
                f"{group.numbers[0]} {at} {group.messages[0].hash[:8].decode()}",
                block,
                tuple(step.step_number for step in group.steps if step.extra) or group.numbers,
                group is self.groups[-1] or not wanted.isdisjoint(group.numbers),
            )
            for group in self.groups
            if group.media
            for at, block in enumerate(group.media)
        ]


class FitResult:
    """What `fit` did to one request: its `tokens`, whether it `compacted`, and each step's fate."""

    def __init__(self, tokens: int, compacted: bool, prompt: Prompt, request: FitRequest) -> None:
        self.tokens, self.compacted = tokens, compacted
        self._prompt, self._groups = prompt, [*request.system, *request.groups]
        self.numbers = {number for group in self._groups for number in group.numbers}
        self._shortened = {
            step.step_number
            for part in prompt.parts
            for step in part.steps
            if part.text or step.step_number in part.shortened
        } | prompt.lacking_media
        held = {step.step_number for part in prompt.parts for step in part.steps}
        held.update(*(group.numbers for group in (*request.system, *prompt.unplanned)))
        self.whole_numbers = (held & self.numbers) - self._shortened

    @property
    def whole(self) -> list[str]:
        """The ids of the steps that were sent as they are."""
        return self._ids(self.whole_numbers)

    @property
    def shortened(self) -> list[str]:
        """The ids of those that were sent as an excerpt, or in a digest."""
        return self._ids(self._shortened)

    @property
    def dropped(self) -> list[str]:
        """The ids of those of which nothing was sent."""
        return self._ids(self.numbers - self.whole_numbers - self._shortened)

    def __repr__(self) -> str:
        counts = (
            f"{len(getattr(self, name))} {name}" for name in ("whole", "shortened", "dropped")
        )
        return f"<FitResult: {self.tokens:,} tokens, {', '.join(counts)}>"

    def _ids(self, numbers: set[int]) -> list[str]:
        steps = (step for group in self._groups for step in group.steps)
        return [step.handle for step in steps if step.step_number in numbers]


class Fitter:
    """Gives a caller's messages to a `Compactor` as steps, and makes messages of its plan."""

    def __init__(self, count: Count) -> None:
        self.saved: SavedCut | None = None
        self.dropped = DroppedMedia()
        self._count = count
        self._compactor: Compactor | None = None
        self._fed: list[Turn] = []
        self._written: tuple[object, list[MessageSpan]] = None, []
        """The last plan as messages, with what they were made of."""

    def fit(self, request: FitRequest, stored: StoredParts) -> Prompt:
        """Return the messages as they are if they fit, and otherwise as the policy plans them.

        `stored` gives the parts of the saved cut.
        """
        turns = [each for each in request.groups if each.role != "system"]
        if self._may_stay_whole(request, turns):
            whole = self._prompt(request, [], turns)
            if _fits(whole, request):
                return whole
            if not turns:
                raise BudgetError("", whole.size)
        leading = takewhile(lambda each: each.role == "system", [*request.system, *request.groups])
        system = list({each.steps[0].text: each for each in leading if each.numbers}.values())
        fed = [*system, *(each for each in turns if each.numbers)]
        compactor, cut = self._feed(request, fed), self._cut_for(request, fed)
        if cut:
            compactor.adopt(cut, stored)
        # Any new mark was made before this request's steps were stored.
        old = (at for at in reversed(range(len(fed))) if fed[at].numbers[0] in request.marks.steps)
        marked_at, tokens = next(old, -1) + 1, _tokens_to_plan(request, system)
        # A plan counts steps, whose messages can be larger. If so, plan again with less room.
        attempt = reserved = 0
        while attempt < _TRIES:
            try:
                given = None if tokens is None else max(tokens, 1)
                plan = compactor.plan(given, cut, marked_at, force=attempt > 0)
            except BudgetError as error:
                raise BudgetError("", error.needed + (request.room or 0) - (tokens or 0)) from None
            prompt = self._prompt_of(request, plan, fed, turns, thinking=not attempt)
            if tokens is not None and prompt.restored > reserved:
                tokens, reserved = tokens + reserved - prompt.restored, prompt.restored
                continue
            if tokens is None or _fits(prompt, request):
                if plan.cut and plan.cut is not cut:
                    self.saved = SavedCut(plan.cut, _key(request, fed[: plan.cut.turns]))
                return prompt
            if attempt or not request.policy.bursts:
                planned = tokens if request.policy.bursts else compactor.sizer.cost(plan.parts)
                tokens = min(tokens, planned) - (prompt.size - (request.room or 0)) * (attempt + 1)
            attempt += 1
        raise BudgetError("", prompt.size)

    def note_dropped(self, request: FitRequest, sent: Prompt) -> bool:
        """Remember which images and files a request lacked, and return whether that is news."""
        before = self.dropped
        if request.attachments and request.policy.identity is None:  # A user's function decides.
            replies = (e.numbers for e in reversed(request.groups) if e.role == "reply")
            reply = next(chain.from_iterable(replies), 0)
            self.dropped = before.updated(
                _key(request, []), request.attachments, sent.messages, reply
            )
        return self.dropped != before

    def _media_to_drop(self, request: FitRequest, spans: list[MessageSpan]) -> list[Attachment]:
        if not request.attachments:
            return []
        planned = among(request.attachments, (each for span in spans for each in span.messages))
        numbers = {number for each in request.groups for number in each.numbers}
        dropped = self.dropped.holding(_key(request, []), numbers)
        provider = "gemini" if request.dialect.is_signed else request.dialect.style
        return to_drop(planned, dropped, provider, request.budget or 0)

    def _cut_for(self, request: FitRequest, fed: list[NumberedGroup]) -> Cut | None:
        """Return the saved cut, unless the messages that it covers have changed."""
        saved = self.saved
        return saved.cut if saved and saved.key == _key(request, fed[: saved.cut.turns]) else None

    def _may_stay_whole(self, request: FitRequest, turns: list[NumberedGroup]) -> bool:
        """Return whether to try the messages unshortened before asking for a plan."""
        compressed = request.marks.compressed
        if compressed and any(number in compressed for each in turns for number in each.numbers):
            return False
        sizes, room = accumulate(e.least_size for e in reversed(request.groups)), request.room
        may_fit = room is None or all(size <= room for size in sizes)
        return not turns or (request.policy.only_when_full and may_fit)

    def _feed(self, request: FitRequest, groups: list[NumberedGroup]) -> Compactor:
        """Return a compactor that has these messages' steps, and the log's marks."""
        turns, compactor = [each.steps for each in groups], self._compactor
        if compactor is None or compactor.policy != request.policy:
            compactor, self._fed = Compactor(request.policy, Sizer(self._count)), []
        elif turns[: len(self._fed)] != self._fed:
            compactor.restart(Sizer(self._count))
            self._fed = []
        for step in chain.from_iterable(turns[len(self._fed) :]):
            compactor.transcript.feed(step)
        self._compactor, self._fed = compactor, turns
        state, marks = compactor.transcript.state, request.marks
        state.pinned, state.expanded = set(marks.pinned), marks.expanded
        state.compressed, state.summaries = marks.compressed, marks.summaries
        return compactor

    def _prompt_of(
        self,
        request: FitRequest,
        plan: Plan,
        fed: list[NumberedGroup],
        turns: list[NumberedGroup],
        *,
        thinking: bool,
    ) -> Prompt:
        """Return a plan as a prompt. A cut drops the thinking of all the turns that it covers."""
        if is_head := request.policy.bursts and all(part.form == "whole" for part in plan.tail):
            parts, covered, thinking = plan.head, plan.cut.turns if plan.cut else 0, False
        else:
            parts, covered = plan.parts, len(fed)
        last = fed[covered - 1] if covered else None
        tail = list(takewhile(lambda each: each is not last, reversed(turns)))[::-1]
        parts = [part for part in parts if part.text or part.steps[0].kind != "system"]
        prompt = self._prompt(request, parts, tail, thinking=thinking)
        prompt.cut = plan.cut if is_head else None
        return prompt

    def _prompt(
        self,
        request: FitRequest,
        parts: list[Part],
        tail: list[NumberedGroup],
        *,
        thinking: bool = False,
    ) -> Prompt:
        """Return the planned `parts`, then the `tail` unshortened, with the system messages."""
        places = {group: at for at, group in enumerate(request.groups)}
        made_of = parts, request.groups[: len(places) - len(tail)], request.dialect, thinking
        if made_of != self._written[0]:
            self._written = made_of, list(_planned_spans(parts, places, request.dialect, thinking))
        spans = list(self._written[1])
        for is_sent, run in groupby(tail, key=lambda each: bool(each.numbers)):
            members = list(run)
            if is_sent:
                spans += (
                    MessageSpan(places[e], e.messages, e.request_hash, e.numbers)
                    for e in members
                    if e.messages
                )
            else:
                spans.append(MessageSpan(places[members[0]], marker(members)))
        restored = 0
        if notable := [each for each in request.groups if each.notable and each.role != "system"]:
            spans, restored = self._mended(request, spans, {e: places[e] for e in notable}, tail)
        if request.dialect.answers_results:
            spans = list(_with_results_answered(spans))
        start = next((each for each in request.groups if each.role != "system"), None)
        if (
            parts
            and start
            and spans
            and spans[0].messages[0].role == "reply"
            and _opens(start, spans[0])
        ):
            spans.insert(0, MessageSpan(places[start], made_up(OPENING)))
        system = _system_messages(request, len(tail))
        spans += (MessageSpan(places[each], each.messages, "", each.numbers) for each in system)
        spans.sort(key=lambda span: span.place)
        if gone := self._media_to_drop(request, spans):
            ids = {id(each.block) for each in gone}
            spans = [_without_media(span, ids) for span in spans]
        prompt = Prompt(spans, request.apart_hash, self._count, parts, [*system, *tail], restored)
        prompt.lacking_media.update(*(each.numbers for each in gone))
        return prompt

    def _mended(
        self,
        request: FitRequest,
        spans: list[MessageSpan],
        places: dict[NumberedGroup, int],
        tail: list[NumberedGroup],
    ) -> tuple[list[MessageSpan], int]:
        """Return the spans with these groups' items mended, and the tokens that were put back."""
        unplanned = set(tail)
        own = {span.place: span for span in spans if span.messages[0].index is not None}
        sources = {
            group: Source(group.turn, group not in unplanned, len(group.numbers))
            for group in places
            if group.turn
        }
        sent = (each for at in places.values() if at in own for each in own[at].messages)
        room = (request.room or math.inf) * _LASTING_SHARE
        mender = Mender(list(sources.values()), sent, room, self._count)
        mended, added, compaction = {}, [], -1
        for group, source in sources.items():
            span = own.get(at := places[group]) or MessageSpan(at, [], "", group.numbers)
            span = span._replace(messages=mender.mended(source.turn, span.messages))
            if at in own:
                mended[id(own[at])] = span
            else:
                added.append(span)
                compaction = at if source.turn is mender.compaction else compaction
        # A provider ignores all before its compaction, so the digest of that gap goes after it.
        gap = max((at for at in own if at < compaction), default=-1)
        for span in spans:
            is_in_gap = gap <= span.place < compaction and span.messages[0].index is None
            added.append(
                span._replace(place=compaction) if is_in_gap else mended.get(id(span), span)
            )
        return sorted((s for s in added if s.messages), key=lambda s: s.place), mender.tokens


def _without_media(span: MessageSpan, gone: set[int]) -> MessageSpan:
    return span._replace(
        messages=[
            m.changed(with_placeholders(m.body, gone)) if m.media else m for m in span.messages
        ]
    )


def _with_results_answered(spans: list[MessageSpan]) -> Iterator[MessageSpan]:
    """Yield the spans, with a reply wherever shortening put a user's message after a result."""
    last = None
    for span in spans:
        first = span.messages[0]
        is_new = last and (last.index is None or first.index != last.index + 1)
        if last and is_new and (last.role, first.role) == ("result", "user"):
            yield MessageSpan(span.place, [Message({"role": "assistant", "content": "…"})])
        yield span
        last = span.messages[-1]


def _planned_spans(
    parts: list[Part], places: dict[NumberedGroup, int], dialect: Dialect, thinking: bool
) -> Iterator[MessageSpan]:
    """Yield a plan as messages. Those that memcli makes up stand with the turn before them."""
    by_number = {each.numbers[0]: each for each in places if each.numbers} if parts else {}
    place = next((at for each, at in places.items() if each.role != "system"), 0)
    whole = {step.step_number for part in parts if part.form == "whole" for step in part.steps}
    in_digests = tuple(step.step_number for part in parts if part.text for step in part.steps)
    for piece in pieces(parts):
        if isinstance(piece, str):
            yield MessageSpan(place, made_up(piece))
        elif piece.form == "compressed":
            *call, digest = digest_messages(piece, dialect)
            yield from (MessageSpan(place, [each]) for each in call)
            yield MessageSpan(place, [digest], "", in_digests)
        elif group := by_number.get(piece.steps[0].step_number):
            place = places[group]
            messages = group.messages if piece.form == "whole" else group.shown_as(piece.steps)
            if group.quoted_in:
                is_sent = group.quoted_in.step_number in whole
                messages = [] if is_sent else made_up(piece.steps, dialect)
            if messages:
                yield MessageSpan(
                    place, messages, group.request_hash if thinking else "", group.numbers
                )
        else:
            yield MessageSpan(
                place, made_up(piece.steps, dialect), "", (piece.steps[0].step_number,)
            )


def _opens(start: NumberedGroup, first: MessageSpan) -> bool:
    """Return whether a reply has come to be first, which some providers refuse."""
    return start.role != "reply" or first.messages[0].index is None


def _system_messages(request: FitRequest, tail: int) -> list[NumberedGroup]:
    """Return the system messages to send, if a cut covers all but the last `tail` turns.

    Reminders among those would fill the budget in the end, so only the newest of them stay.
    One that changes the tools is no reminder, nor is the newest that configures the output.
    """
    given = [each for each in request.groups if each.role == "system"]
    if len(given) < 2:
        return given
    turns = [at for at, each in enumerate(request.groups) if each.role != "system"]
    among = request.groups[turns[0] : turns[-tail - 1]] if len(turns) > tail else ()
    reminders = [each for each in reversed(among) if each.role == "system" and not each.notable]
    configuring = [e for e in reminders if e.turn and "output_config" in e.turn.messages[0].body]
    sizes = accumulate(each.least_size for each in reminders)
    room = (request.budget or math.inf) * _REMINDERS_SHARE
    gone = {each for each, size in zip(reminders, sizes, strict=True) if size > room}
    gone.difference_update(reminders[:1], configuring[:1])
    return [each for each in given if each not in gone]


def _tokens_to_plan(request: FitRequest, system: list[NumberedGroup]) -> int | None:
    """Return the room for a policy, which counts the system prompt but not later reminders."""
    if request.room is None:
        return None
    sent = sum(each.least_size for each in _system_messages(request, 0))
    return request.room - sent + sum(each.least_size for each in system)


def _fits(prompt: Prompt, request: FitRequest) -> bool:
    return request.room is None or prompt.size <= request.room


def _key(request: FitRequest, head: list[NumberedGroup]) -> str:
    keys = " ".join("system" if each.role == "system" else each.key for each in head)
    return fingerprint(f"{RULES} {request.policy.name} {request.budget} {keys}")


def marker(groups: Sequence[NumberedGroup]) -> list[Message]:
    """Return the marker that stands for messages which were erased or hidden."""
    return made_up(gap_marker(sum(len(each.turn.steps) for each in groups if each.turn)))
