"""Filling a frame with whatever is likeliest to be needed, for its tokens."""

from __future__ import annotations

from memcli.context.adaptive import text
from memcli.context.adaptive.blocks import Block, shown_lines
from memcli.context.adaptive.facts import Name, Passage, Value
from memcli.context.adaptive.knowledge import Knowledge
from memcli.context.adaptive.offers import (
    GAP_TOKENS,
    HEADING_TOKENS,
    PLACE_TOKENS,
    TASK_TOKENS,
    Offer,
    best_first,
)
from memcli.context.frame import Frame
from memcli.context.parts import Part
from memcli.steps import Outgoing, Step

_LEAST_WORTH = 0.00001
_NEARLY_FULL = 60
_TRIES_WHEN_NEARLY_FULL = 40
_SUMMARISED_CALLS = 8
_HEADING_WIDTH = 38


def fill(frame: Frame, knowledge: Knowledge) -> None:
    standing, room = dict(frame.parts), frame.limit - frame.sizer.cost(frame.finished())
    offers = best_first(frame, knowledge)
    # Choosing goes by the sum of the pieces' tokens, which the finished text may exceed a little.
    for attempt in range(8):
        digest = _Digest(frame, knowledge, room)
        digest.choose(offers)
        frame.parts |= digest.parts()
        spare = frame.limit - frame.sizer.cost(frame.finished())
        if spare >= 0:
            _restore_newest(frame, standing, spare)
            return
        frame.parts, room = dict(standing), room + spare * (attempt + 1) - 20


class _Digest:
    def __init__(self, frame: Frame, knowledge: Knowledge, room: int) -> None:
        self._frame, self._knowledge, self._room = frame, knowledge, room
        self._count = frame.sizer.count
        self._blocks: dict[int, Block] = {}
        self._others: dict[int, Part] = {}
        self._listed = set(frame.parts)
        self._kept_values: dict[str, Block] = {}
        shown = "\n".join(
            _text_of(step)
            for part in frame.parts.values()
            if not part.text
            for step in part.steps
            if step.id
        )
        self._shown = shown
        self._names = set(text.names(shown))
        self._keys: set[str] = set()
        self._orders: set[int] = set()
        self._texts: dict[int, str] = {}

    def choose(self, offers: list[Offer]) -> None:
        tries_left = _TRIES_WHEN_NEARLY_FULL
        for worth, item in offers:
            tries_left -= self._room < _NEARLY_FULL
            if worth < _LEAST_WORTH or not tries_left:
                return
            if isinstance(item, Passage):
                self._keep_passage(item)
            elif isinstance(item, int):
                self._list(item)
            elif item not in self._names:
                self._keep_name(item, self._knowledge.names[item])

    def parts(self) -> dict[int, Part]:
        turns, parts = self._frame.transcript.turns, dict(self._others)
        for index in self._listed - self._frame.parts.keys() - parts.keys():
            blocks = [self._blocks[step.step_number] for step in turns[index]]
            kept = (
                "its likeliest values and lines are kept"
                if any(b.values or b.passages for b in blocks)
                else "it is listed, with no more"
            )
            part = self._frame.sizer.text(turns[index], *(block.summary() for block in blocks))
            parts[index] = part.because(f"it is older than the newest steps; {kept}")
        return parts

    def _keep_name(self, word: str, name: Name) -> None:
        number = next(filter(self._blocks.__contains__, name.holders), None)
        if number is None:
            # The result with the most names is the likeliest to share its heading with others.
            crowds, holders = self._knowledge.crowds, filter(self._can_hold, name.holders)
            if (number := max(holders, key=lambda n: crowds.get(n, 0), default=None)) is None:
                return
        transcript = self._frame.transcript
        turn, value = transcript.turns[transcript.turn_of[number]], name.value
        if value is None or value.step != number or value.turn is not turn:
            whole = text.whole_value(word, self._text(number))
            inside = [word] if whole == word else text.names(whole)
            value = name.value = Value(number, turn, whole, self._count(" " + whole), inside)
        block = self._block(number, value.tokens)
        if block and word not in self._names:
            block.values[word] = value.text
            self._kept_values[word] = block
            self._names.update(value.names)

    def _keep_passage(self, passage: Passage) -> None:
        if passage.size > self._room * 8 or not self._can_hold(passage.step):
            return
        lines = list(shown_lines(passage))
        keys = [key for key in map(text.key, lines) if key]
        if all(key in self._keys or key in self._shown for key in keys):
            return
        body = "\n".join(lines)
        joins = (
            sum(passage.order + side in self._orders for side in (-1, 1))
            if passage.shape == "source"
            else 0
        )
        if block := self._block(
            passage.step, self._count(body + "\n") + PLACE_TOKENS * (1 - joins)
        ):
            self._orders.add(passage.order)
            block.passages.append(passage)
            self._keys.update(keys)
            self._cover(text.names(body))

    def _cover(self, words: list[str]) -> None:
        """These names are now in view, so one that was kept by itself can go."""
        self._names.update(words)
        for word in words:
            if (block := self._kept_values.get(word)) and block.values.get(word) == word:
                self._room += self._count(" " + block.values.pop(word))

    def _text(self, number: int) -> str:
        if number not in self._texts:
            self._texts[number] = _text_of(self._frame.transcript.step(number))
        return self._texts[number]

    def _can_hold(self, number: int) -> bool:
        index = self._frame.transcript.turn_of[number]
        if index in self._frame.parts or index in self._others:
            return False
        return not any(
            self._frame.is_compressed(s.step_number) for s in self._frame.transcript.turns[index]
        )

    def _block(self, number: int, tokens: int) -> Block | None:
        """The block of a call, with `tokens` more paid for; None if there is no room."""
        if number not in self._blocks:
            self._list(self._frame.transcript.turn_of[number], tokens)
        if number not in self._blocks or tokens > self._room:
            return None
        self._room -= tokens
        return self._blocks[number]

    def _list(self, index: int, reserve: int = 0) -> None:
        turn = self._frame.transcript.turns[index]
        if index in self._listed or self._room < HEADING_TOKENS // 2 + reserve:
            return
        gaps = sum(at not in self._listed for at in (index - 1, index + 1)) - 1
        room = self._room - reserve - gaps * GAP_TOKENS
        if turn[0].id and self._can_hold(turn[0].step_number):
            blocks = [
                Block(step, self._heading(step)) for step in turn if isinstance(step, Outgoing)
            ]
            tokens = sum(self._count(block.summary().text(marked=False)) + 1 for block in blocks)
            if tokens > room:
                return
            self._blocks |= {block.step.step_number: block for block in blocks}
            self._cover(text.names(" ".join(block.heading for block in blocks)))
        else:
            part = self._other_part(index)
            if part is None or (tokens := part.cost + 4) > room:
                return
            self._others[index] = part
        self._listed.add(index)
        self._room -= tokens + gaps * GAP_TOKENS

    def _other_part(self, index: int) -> Part | None:
        sizer, turn = self._frame.sizer, self._frame.transcript.turns[index]
        if turn[0].kind in ("task", "note") and not self._frame.is_compressed(turn[0].step_number):
            part = sizer.within(sizer.whole(turn), TASK_TOKENS)
            return part and part.because(f"it is an earlier {turn[0].kind}")
        return sizer.brief(turn, self._frame.summaries).because("it is older than the newest steps")

    def _heading(self, call: Outgoing) -> str:
        number, summaries = call.step_number, self._frame.summaries
        recent = self._knowledge.age_of(number) < _SUMMARISED_CALLS
        if number in summaries or (recent and call.state != "completed"):
            return self._frame.sizer.summary(call, summaries)
        return self._frame.sizer.described(call, _HEADING_WIDTH) + (
            "" if call.state == "completed" else f": {call.state}"
        )


def _text_of(step: Step) -> str:
    if not isinstance(step, Outgoing):
        return ""
    return "\n".join((text.shown(step), text.asked(step), step.thought or ""))


def _restore_newest(frame: Frame, standing: dict[int, Part], spare: int) -> None:
    """Spend what is left over on having the newest steps whole after all."""
    for index in reversed(range(frame.length)):
        if index in standing:
            continue
        before, whole = frame.parts.get(index), frame.marked(index)
        spare -= whole.cost - (before.tokens if before else 0) + 2 * GAP_TOKENS
        if spare < 0:
            return
        frame.parts[index] = whole.because("it is among the newest steps that fit")
