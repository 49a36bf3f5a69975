"""Filling a frame with whatever is likeliest to be needed, for its tokens."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from memcli.context.adaptive import odds, text
from memcli.context.adaptive.blocks import Block, shown_lines
from memcli.context.adaptive.knowledge import Knowledge, Passage
from memcli.context.frame import Frame
from memcli.context.parts import Part
from memcli.context.summaries import describe
from memcli.steps import ActionStep, Outgoing, Step

# Worths are on the scale of the odds: the chance that a coming call would miss the thing.
_LEDGER_WORTH = 0.25
_TASK_WORTH = 1.5
_REMARK_WORTH = 0.25
_PASSAGE_SCALE = 1.0
_OWN_NAME_SCALE = 0.05
_EASY_NAME_SCALE = 0.15
_LEAST_WORTH = 0.00001
_LEDGER_TURNS = 300
_SUMMARISED_CALLS = 8
_TASK_TOKENS = 200
_CHARACTERS_PER_TOKEN = 3.6
_HEADING_TOKENS = 22
_GAP_TOKENS = 7
_PLACE_TOKENS = 6


class _Offer(NamedTuple):
    worth: float
    """For each token, roughly."""
    item: str | Passage | int
    """A name, a passage, or the index of a turn to list."""


def fill(frame: Frame, knowledge: Knowledge) -> None:
    standing, room = dict(frame.parts), frame.limit - frame.sizer.cost(frame.finished())
    offers = sorted(_offers(frame, knowledge), key=lambda offer: -offer.worth)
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


def _offers(frame: Frame, knowledge: Knowledge) -> Iterator[_Offer]:
    now = knowledge.now
    for word, name in knowledge.names.items():
        if name.holders:
            worth = odds.chance(odds.name_signs(word, name, now), odds.NAME_WEIGHTS)
            worth *= 1 if name.from_tool else _OWN_NAME_SCALE
            tokens = frame.sizer.count(word)
            worth *= _EASY_NAME_SCALE if (tokens < 3 or len(word) < 8) and not word.isdigit() else 1
            yield _Offer(worth / (tokens + 2), word)
    for passage, signs in odds.passage_signs(knowledge):
        worth = _PASSAGE_SCALE * odds.chance(signs, odds.PASSAGE_WEIGHTS)
        yield _Offer(worth / (passage.size / _CHARACTERS_PER_TOKEN + _PLACE_TOKENS), passage)
    turns = frame.transcript.turns
    tasks = [index for index in frame.transcript.tasks if index < frame.length][-40:]
    for age, index in enumerate(reversed(tasks)):
        tokens = min(frame.sizer.whole(turns[index]).cost, _TASK_TOKENS)
        yield _Offer(_TASK_WORTH / (1 + age) / (tokens + _GAP_TOKENS), index)
    for index in range(max(frame.length - _LEDGER_TURNS, 0), frame.length):
        step, age = turns[index][0], now - knowledge.time_of(turns[index][0].step_number)
        worth = _LEDGER_WORTH if step.id else _REMARK_WORTH / 2
        worth *= 8 if frame.is_compressed(step.step_number) or step.kind == "note" else 1
        if step.kind not in ("task", "system"):
            yield _Offer(worth / (1 + age / 2) / _HEADING_TOKENS, index)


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

    def choose(self, offers: list[_Offer]) -> None:
        for worth, item in offers:
            if self._room < 4 or worth < _LEAST_WORTH:
                return
            if isinstance(item, str):
                self._keep_name(item, worth)
            elif isinstance(item, Passage):
                self._keep_passage(item)
            elif item not in self._listed:
                self._list(item)

    def parts(self) -> dict[int, Part]:
        turns, parts = self._frame.transcript.turns, dict(self._others)
        for index in self._listed - self._frame.parts.keys() - parts.keys():
            blocks = [self._blocks[step.step_number] for step in turns[index]]
            kept = (
                "its likeliest values and lines are kept"
                if any(b.values or b.passages for b in blocks)
                else "it is listed, with no more"
            )
            part = self._frame.sizer.text(turns[index], "\n".join(block.text() for block in blocks))
            parts[index] = part.because(f"it is older than the newest steps; {kept}")
        return parts

    def _keep_name(self, word: str, worth: float) -> None:
        if word in self._names:
            return
        holders = [n for n in self._knowledge.names[word].holders if self._can_hold(n)]
        if not holders:
            return
        number = next((n for n in holders if n in self._blocks), holders[0])
        value = text.whole_value(word, _text_of(self._frame.transcript.step(number)))
        block = self._block(number, self._count(" " + value) + 1)
        if block and word not in self._names:
            block.values[word] = value
            self._kept_values[word] = block
            self._names.update(text.names(value))

    def _keep_passage(self, passage: Passage) -> None:
        if passage.size > self._room * 8 or not self._can_hold(passage.step):
            return
        lines = list(shown_lines(passage))
        keys = [key for key in map(text.key, lines) if key]
        if all(key in self._keys or key in self._shown for key in keys):
            return
        body = "\n".join(lines)
        if block := self._block(passage.step, self._count(body) + _PLACE_TOKENS):
            block.passages.append(passage)
            self._keys.update(keys)
            self._cover(text.names(body))

    def _cover(self, words: list[str]) -> None:
        """These names are now in view, so one that was kept by itself can go."""
        self._names.update(words)
        for word in words:
            if (block := self._kept_values.get(word)) and block.values.get(word) == word:
                self._room += self._count(" " + block.values.pop(word)) + 1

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
        frame, turn = self._frame, self._frame.transcript.turns[index]
        if self._room < _HEADING_TOKENS // 2 + reserve:
            return
        gaps = sum(at not in self._listed for at in (index - 1, index + 1)) - 1
        room = self._room - reserve - gaps * _GAP_TOKENS
        if turn[0].id and self._can_hold(turn[0].step_number):
            blocks = [
                Block(step, self._heading(step)) for step in turn if isinstance(step, Outgoing)
            ]
            tokens = sum(self._count(block.text()) + 1 for block in blocks)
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
        self._room -= tokens + gaps * _GAP_TOKENS

    def _other_part(self, index: int) -> Part | None:
        sizer, turn = self._frame.sizer, self._frame.transcript.turns[index]
        if turn[0].kind in ("task", "note") and not self._frame.is_compressed(turn[0].step_number):
            part = sizer.within(sizer.whole(turn), _TASK_TOKENS)
            return part and part.because(f"it is an earlier {turn[0].kind}")
        return sizer.brief(turn, self._frame.summaries).because("it is older than the newest steps")

    def _heading(self, call: Outgoing) -> str:
        number, summaries = call.step_number, self._frame.summaries
        recent = self._knowledge.now - self._knowledge.time_of(number) < _SUMMARISED_CALLS
        if number in summaries or (recent and call.state != "completed"):
            return self._frame.sizer.summary(call, summaries)
        return describe(call) + ("" if call.state == "completed" else f": {call.state}")


def _text_of(step: Step) -> str:
    asked = text.strings(step.tool_args) if isinstance(step, ActionStep) else step.text
    return text.bounded("\n".join((step.parts[-1], asked, step.parts[0])))


def _restore_newest(frame: Frame, standing: dict[int, Part], spare: int) -> None:
    """Spend what is left over on having the newest steps whole after all."""
    for index in reversed(range(frame.length)):
        if index in standing:
            continue
        before, whole = frame.parts.get(index), frame.marked(index)
        spare -= whole.cost - (before.tokens if before else 0) + 2 * _GAP_TOKENS
        if spare < 0:
            return
        frame.parts[index] = whole.because("it is among the newest steps that fit")
