"""What a Gemini CLI file's records do to its list of messages."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from memcli.log.events import Fact
from memcli.messages.content import Fields, Json, dig, first, ident, listed, objects, word
from memcli.values import as_text

_SNAPSHOT = re.compile(r"\s*<(scratchpad|state_snapshot)>.*</state_snapshot>\s*", re.DOTALL)
_THANKS = "Got it. Thanks for the additional context!"


@dataclass(eq=False)
class Message:
    line: int
    fields: Any
    is_summary: bool = False
    ids: set[str | None] = field(default_factory=set)
    """Its own id, and those of its copies."""
    steps: range = range(0)


class Edit(NamedTuple):
    """Messages were undone, or kept by a compression."""

    fact: Fact
    messages: list[Message]


class History:
    """Each message once, where it first stood, and the edits between them."""

    def __init__(self) -> None:
        self.entries: list[Message | Edit] = []
        self._live: list[Message] = []
        self._by_id: dict[object, Message] = {}

    def write(self, line: int, fields: Any) -> None:
        """A message is written again whenever it changes, and the last version holds."""
        if known := self._by_id.get(_key(fields)):
            known.line, known.fields = line, fields
        else:
            is_summary = _type(fields) == "user" and bool(_SNAPSHOT.fullmatch(_text(fields)))
            self._live.append(self._add(line, fields, is_summary))

    def rewind(self, message_id: str) -> None:
        at = next((at for at, each in enumerate(self._live) if message_id in each.ids), None)
        if at is not None:
            self.entries.append(Edit("undo", self._live[at:]))
            del self._live[at:]

    def replace(self, line: int, messages: list[Any]) -> None:
        """The whole list was written anew, with earlier messages perhaps under new ids."""
        originals = self._originals(messages)
        staying = set(originals)
        gone = [each for each in self._live if each not in staying and any(_gist(each.fields)[1:])]
        summary = self._new_summary(messages, originals, bool(gone))
        if summary is None:
            self.entries.append(Edit("undo", gone))
        else:
            end = summary + 1 + any(map(is_acknowledgement, messages[summary + 1 : summary + 2]))
            originals[summary:end] = [None] * (end - summary)
        kept, self._live = [each for each in originals if each], []
        for at, (fields, original) in enumerate(zip(messages, originals, strict=True)):
            if original:
                _note_copy(original, fields)
            self._live.append(original or self._add(line, fields, at == summary))
            if at == summary:
                self.entries.append(Edit("keep", kept))

    def _add(self, line: int, fields: Any, is_summary: bool) -> Message:
        message = Message(line, fields, is_summary, {_id(fields)})
        self.entries.append(message)
        if _id(fields):
            self._by_id[_key(fields)] = message
        return message

    def _originals(self, messages: list[Any]) -> list[Message | None]:
        """By id, or else by content from the end, since it is the newest turns that are kept."""
        by_id = {(id, _type(each.fields)): each for each in self._live for id in each.ids if id}
        found = [by_id.get(key) or self._by_id.get(key) for key in map(_key, messages)]
        taken = set(found)
        alike: dict[object, list[Message]] = {}
        for each in self._live:
            if each not in taken:
                alike.setdefault(_gist(each.fields), []).append(each)
        for at in reversed(range(len(messages))):
            if not found[at] and (same := alike.get(_gist(messages[at]))):
                found[at] = same.pop()
        return found

    def _new_summary(
        self, messages: list[Any], originals: list[Message | None], shrank: bool
    ) -> int | None:
        for at, (fields, original) in enumerate(zip(messages, originals, strict=True)):
            is_copy = original and (not shrank or _id(fields) in original.ids)
            if _type(fields) == "user" and not is_copy:
                thanked = _THANKS in map(_text, messages[at + 1 : at + 2])
                is_typed = original and not original.is_summary
                if not is_typed and (thanked or "<state_snapshot>" in _text(fields)):
                    return at
        return None


def _note_copy(original: Message, copy: Any) -> None:
    """A copy's outputs may be masked, so it only gives what the original lacks."""
    original.ids.add(_id(copy))
    for name in ("tokens", "model"):
        if dig(copy, name) and not dig(original.fields, name):
            original.fields = Fields(original.fields | {name: copy[name]})


def is_acknowledgement(fields: Any) -> bool:
    """For the message after a summary: whether the CLI wrote it, and not the model."""
    return _type(fields) == "gemini" and not (fields.get("tokens") or calls_in(fields))


def calls_in(fields: Any) -> list[Any]:
    parts = objects(dig(fields, "content"))
    asked = [part["functionCall"] for part in parts if "functionCall" in part]
    return listed(dig(fields, "toolCalls")) or asked


def text_in(parts: Any) -> str:
    return "\n".join(filter(None, map(_part_text, listed(parts))))


def _part_text(part: Any) -> str:
    if not isinstance(part, dict):
        return as_text(part)
    response = dig(part, "functionResponse", "response")
    if isinstance(response, dict):
        stated = first(response, "output", "error")
        return as_text(response if stated is None else stated)
    return as_text(part.get("text"))


def said_in(fields: Json) -> list[Any]:
    """A message's parts, without thoughts and results."""
    parts = listed(dig(fields, "content"))
    return [part for part in parts if not (dig(part, "thought") or dig(part, "functionResponse"))]


def _gist(fields: Any) -> tuple[str, str, tuple[str, ...]]:
    """What a copy has in common with its original."""
    names = tuple(as_text(dig(call, "name")) for call in calls_in(fields))
    return _type(fields), "".join(_text(fields).split()), names


def _text(fields: Any) -> str:
    return text_in(said_in(fields))


def _id(fields: Any) -> str | None:
    return ident(dig(fields, "id"))


def _type(fields: Any) -> str:
    return word(dig(fields, "type"))


def _key(fields: Any) -> tuple[Any, str]:
    return _id(fields), _type(fields)
