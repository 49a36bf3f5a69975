"""Gemini CLI's saved chats: one document, or a header and then a message a line."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from memcli.log.events import Fact
from memcli.log.runs import Run
from memcli.messages.fields import Fields, Json, dig, first, ident, listed, objects, word
from memcli.messages.tool_calls import Result, result_of, state_of
from memcli.messages.usage import added
from memcli.traces.builder import RunBuilder
from memcli.traces.format import Format, Reading, Record, feed, heads
from memcli.traces.providers import add_request
from memcli.values import as_text

_SNAPSHOT = re.compile(r"\s*<(scratchpad|state_snapshot)>.*</state_snapshot>\s*", re.DOTALL)
_THANKS = "Got it. Thanks for the additional context!"


@dataclass(eq=False)
class SavedMessage:
    line: int
    fields: Any
    is_summary: bool = False
    ids: set[str | None] = field(default_factory=set)
    """Its own id, and those of its copies."""
    steps: range = range(0)


class HistoryChange(NamedTuple):
    """Messages were undone, or kept by a compression."""

    fact: Fact
    messages: list[SavedMessage]


class MessageHistory:
    """Each message once, where it first stood, and the edits between them."""

    def __init__(self) -> None:
        self.entries: list[SavedMessage | HistoryChange] = []
        self._live: list[SavedMessage] = []
        self._by_id: dict[object, SavedMessage] = {}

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
            self.entries.append(HistoryChange("undo", self._live[at:]))
            del self._live[at:]

    def replace(self, line: int, messages: list[Any]) -> None:
        """The whole list was written anew, with earlier messages perhaps under new ids."""
        originals = self._originals(messages)
        staying = set(originals)
        gone = [each for each in self._live if each not in staying and any(_gist(each.fields)[1:])]
        summary = self._new_summary(messages, originals, bool(gone))
        if summary is None:
            self.entries.append(HistoryChange("undo", gone))
        else:
            end = summary + 1 + any(map(is_acknowledgement, messages[summary + 1 : summary + 2]))
            originals[summary:end] = [None] * (end - summary)
        kept, self._live = [each for each in originals if each], []
        for at, (fields, original) in enumerate(zip(messages, originals, strict=True)):
            if original:
                _note_copy(original, fields)
            self._live.append(original or self._add(line, fields, at == summary))
            if at == summary:
                self.entries.append(HistoryChange("keep", kept))

    def _add(self, line: int, fields: Any, is_summary: bool) -> SavedMessage:
        message = SavedMessage(line, fields, is_summary, {_id(fields)})
        self.entries.append(message)
        if _id(fields):
            self._by_id[_key(fields)] = message
        return message

    def _originals(self, messages: list[Any]) -> list[SavedMessage | None]:
        """By id, or else by content from the end, since it is the newest turns that are kept."""
        by_id = {(id, _type(each.fields)): each for each in self._live for id in each.ids if id}
        found = [by_id.get(key) or self._by_id.get(key) for key in map(_key, messages)]
        taken = set(found)
        alike: dict[object, list[SavedMessage]] = {}
        for each in self._live:
            if each not in taken:
                alike.setdefault(_gist(each.fields), []).append(each)
        for at in reversed(range(len(messages))):
            if not found[at] and (same := alike.get(_gist(messages[at]))):
                found[at] = same.pop()
        return found

    def _new_summary(
        self, messages: list[Any], originals: list[SavedMessage | None], shrank: bool
    ) -> int | None:
        for at, (fields, original) in enumerate(zip(messages, originals, strict=True)):
            is_copy = original and (not shrank or _id(fields) in original.ids)
            if _type(fields) == "user" and not is_copy:
                thanked = _THANKS in map(_text, messages[at + 1 : at + 2])
                is_typed = original and not original.is_summary
                if not is_typed and (thanked or "<state_snapshot>" in _text(fields)):
                    return at
        return None


def _note_copy(original: SavedMessage, copy: Any) -> None:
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


_EXIT_CODE = re.compile(r"^Exit Code: (\S+)$", re.MULTILINE)
_FOR_THE_SCREEN = frozenset({"info", "warning", "error"})
_WORKSPACE = re.compile(r"(?:Workspace Directories:\*\*\s+- |working in the directory: )(.+)")


class _Chat:
    def __init__(self, reading: Reading, key: str, session: str | None) -> None:
        self.run, self._reading = RunBuilder(reading, key), reading
        self.session = self.run.run.trace_id = session
        self._history = MessageHistory()
        self._results = ""
        """The text of the latest calls' results."""
        self._follows_summary = False

    def take(self, record: Json) -> None:
        line, changes = self.run.reading.line, record.get("$set")
        if "type" in record:
            self._history.write(line, record)
            return
        if target := ident(record.get("$rewindTo")):
            self._history.rewind(target)
        self.run.run.title = ident((changes or record).get("summary")) or self.run.run.title
        if changes and "messages" in changes:
            self._history.replace(line, listed(changes["messages"]))
        for message in listed(record.get("messages")):
            self._history.write(line, message)

    def build(self) -> Run:
        run = self.run
        for entry in self._history.entries:
            if isinstance(entry, HistoryChange):
                run.mark(entry.fact, (number for each in entry.messages for number in each.steps))
                continue
            before = run.last
            feed([Record(entry.line, entry.fields)], self._reading, partial(self._read, entry))
            entry.steps = range(before + 1, run.last + 1)
            self._follows_summary = entry.is_summary
        return run.build()

    def _read(self, message: SavedMessage, fields: Json) -> None:
        run, kind = self.run, word(fields["type"])
        run.at(fields.get("timestamp"))
        if message.is_summary:
            run.compaction(text_in(said_in(fields)))
        elif kind == "user":
            self._read_user(fields)
        elif kind == "gemini":
            if not (self._follows_summary and is_acknowledgement(fields)):
                self._read_reply(fields)
        elif kind not in _FOR_THE_SCREEN:
            run.reading.unknown[kind or "untyped"] += 1

    def _read_user(self, fields: Json) -> None:
        """Recent versions repeat each result as a message of the user's."""
        run, said = self.run, said_in(fields)
        results = [part for part in objects(fields.get("content")) if "functionResponse" in part]
        for part in results:
            if run.pairing.awaits(id := dig(part, "functionResponse", "id")):
                failed = bool(dig(part, "functionResponse", "response", "error"))
                run.result(id, result_of(text_in(part), failed=failed))
        text = text_in([part for part in said if not results or text_in(part) not in self._results])
        if text.startswith("<session_context>") and (found := _WORKSPACE.search(text)):
            run.run.project = run.run.project or found[1].strip()
        run.user(text)

    def _read_reply(self, fields: Json) -> None:
        run, calls = self.run, calls_in(fields)
        run.respond()
        about: Json = {"identity": (fields.get("id"), run.time), "after": run.last}
        add_request(run, fields.get("tokens"), fields.get("model"), spelling=_counts, **about)
        for thought in objects(fields.get("thoughts")):
            run.say(as_text(thought.get("description")), reasoning=True)
        run.say(text_in(said_in(fields)))
        for call in calls:
            _read_call(run, call)
        self._results = "\n".join(text_in(call.get("result")) for call in calls)


def read(records: Iterable[Record], reading: Reading) -> list[Run]:
    chats: list[_Chat] = []

    def take(record: Json) -> None:
        session = ident(record.get("sessionId"))
        if not chats or session not in (None, chats[-1].session):
            chats.append(_Chat(reading, str(len(chats) + 1), session))
        chats[-1].take(record)

    feed(records, reading, take)
    return [chat.build() for chat in chats]


def _counts(tokens: Json) -> Json:
    return {
        "input_tokens": added(tokens.get("input"), tokens.get("tool")),
        "cached_tokens": tokens.get("cached"),
        "output_tokens": added(tokens.get("output"), tokens.get("thoughts")),
        "reasoning_tokens": tokens.get("thoughts"),
    }


def _read_call(run: RunBuilder, call: Json) -> None:
    name, arguments = call["name"], call.get("args")
    if name in ("delegate_to_agent", "invoke_agent"):
        request = dig(arguments, "prompt") or dig(arguments, "objective") or arguments
        made = run.delegate(request, dig(arguments, "agent_name"), call.get("id"))
    else:
        made = run.call(name, arguments, call.get("id"))
    made.result = _result(call)


def _result(call: Json) -> Result | None:
    state, parts = state_of(call.get("status")), call.get("result")
    if parts is None and state in (None, "working", "unknown"):
        return None
    text = text_in(parts) or as_text(call.get("resultDisplay"))
    codes = _EXIT_CODE.findall(text) if call["name"] == "run_shell_command" else []
    code = codes[-1] if codes and codes[-1].isdecimal() else None
    result = result_of(text, failed=state == "failed", exit_code=code)
    if state == "canceled":
        result.state = state
    return result


def detect(head: Sequence[Record]) -> bool:
    return any(
        "projectHash" in value
        or any(word(message.get("type")) == "gemini" for message in objects(value.get("messages")))
        for value in heads(head)
    )


FORMAT = Format("gemini_cli", detect, read)
