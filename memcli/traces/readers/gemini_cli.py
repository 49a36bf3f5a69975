"""Gemini CLI's saved chats: one document, or a header and then a message a line."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from memcli.log.events import Fact
from memcli.log.runs import Run
from memcli.messages.fields import Fields, Json, dig, first, ident, listed, objects, word
from memcli.messages.tool_calls import Result, result_of, state_of
from memcli.messages.usage import added
from memcli.traces.builder import RunBuilder
from memcli.traces.format import Format, Reading, Record, feed, objects_in
from memcli.traces.providers import add_request
from memcli.values import as_text

_SNAPSHOT = re.compile(r"\s*<(scratchpad|state_snapshot)>.*</state_snapshot>\s*", re.DOTALL)
_ACKNOWLEDGEMENT = "Got it. Thanks for the additional context!"

_EXIT_CODE = re.compile(r"^Exit Code: (\S+)$", re.MULTILINE)
_FOR_THE_SCREEN = frozenset({"info", "warning", "error"})
_WORKSPACE = re.compile(r"(?:Workspace Directories:\*\*\s+- |working in the directory: )(.+)")


def detect(head: Sequence[Record]) -> bool:
    return any(
        "projectHash" in value
        or any(word(message.get("type")) == "gemini" for message in objects(value.get("messages")))
        for value in objects_in(head)
    )


def read(records: Iterable[Record], reading: Reading) -> list[Run]:
    chats: list[_Chat] = []

    def take(record: Json) -> None:
        session = ident(record.get("sessionId"))
        if not chats or session not in (None, chats[-1].session):
            chats.append(_Chat(reading, str(len(chats) + 1), session))
        chats[-1].take(record)

    feed(records, reading, take)
    return [chat.build() for chat in chats]


class _Chat:
    def __init__(self, reading: Reading, key: str, session: str | None) -> None:
        self.builder, self._reading = RunBuilder(reading, key), reading
        self.session = self.builder.run.trace_id = session
        self._history = _MessageHistory()
        self._results = ""
        """The text of the latest calls' results."""
        self._follows_summary = False

    def take(self, record: Json) -> None:
        line, changes = self.builder.reading.line, record.get("$set")
        if "type" in record:
            self._history.write(line, record)
            return
        if word(record.get("kind")) == "subagent":
            folder = Path(self._reading.path).absolute().parent
            if folder.parent.name == "chats":  # Only the folder's name tells whose it is.
                self.builder.run.parent_trace_id = folder.name
        if target := ident(record.get("$rewindTo")):
            self._history.rewind(target)
        self.builder.run.title = ident((changes or record).get("summary")) or self.builder.run.title
        if changes and "messages" in changes:
            self._history.replace(line, listed(changes["messages"]))
        for message in listed(record.get("messages")):
            self._history.write(line, message)

    def build(self) -> Run:
        builder = self.builder
        for entry in self._history.entries:
            if isinstance(entry, _HistoryChange):
                builder.mark(
                    entry.fact, (number for each in entry.messages for number in each.steps)
                )
                continue
            before = builder.last
            feed([Record(entry.line, entry.fields)], self._reading, partial(self._read, entry))
            entry.steps = range(before + 1, builder.last + 1)
            self._follows_summary = entry.is_summary
        return builder.build()

    def _read(self, message: _SavedMessage, fields: Json) -> None:
        builder, kind = self.builder, word(fields["type"])
        builder.at(fields.get("timestamp"))
        if message.is_summary:
            builder.compaction(_parts_text(_spoken_parts(fields)))
        elif kind == "user":
            self._read_user(fields)
        elif kind == "gemini":
            if not (self._follows_summary and _is_acknowledgement(fields)):
                self._read_reply(fields)
        elif kind not in _FOR_THE_SCREEN:
            builder.reading.pass_over(fields, unknown=kind or "untyped")

    def _read_user(self, fields: Json) -> None:
        """Read a user's message. Recent versions also repeat each result as one."""
        builder, said = self.builder, _spoken_parts(fields)
        results = [part for part in objects(fields.get("content")) if "functionResponse" in part]
        for part in results:
            if builder.pairing.awaits(id := dig(part, "functionResponse", "id")):
                failed = bool(dig(part, "functionResponse", "response", "error"))
                builder.result(id, result_of(_parts_text(part), failed=failed))
        text = _parts_text(
            [part for part in said if not results or _parts_text(part) not in self._results]
        )
        if text.startswith("<session_context>") and (found := _WORKSPACE.search(text)):
            builder.run.project = builder.run.project or found[1].strip()
        builder.user(text)

    def _read_reply(self, fields: Json) -> None:
        builder, calls = self.builder, _calls_in(fields)
        builder.respond()
        about: Json = {"ids": (fields.get("id"), builder.time), "after": builder.last}
        add_request(builder, fields.get("tokens"), fields.get("model"), counts_of=_counts, **about)
        for thought in objects(fields.get("thoughts")):
            builder.say(as_text(thought.get("description")), reasoning=True)
        builder.say(_parts_text(_spoken_parts(fields)))
        for call in calls:
            _read_call(builder, call)
        self._results = "\n".join(_parts_text(call.get("result")) for call in calls)


def _counts(tokens: Json) -> Json:
    return {
        "input_tokens": added(tokens.get("input"), tokens.get("tool")),
        "cached_tokens": tokens.get("cached"),
        "output_tokens": added(tokens.get("output"), tokens.get("thoughts")),
        "reasoning_tokens": tokens.get("thoughts"),
    }


def _read_call(builder: RunBuilder, call: Json) -> None:
    name, arguments = call["name"], call.get("args")
    if name in ("delegate_to_agent", "invoke_agent"):
        request = dig(arguments, "prompt") or dig(arguments, "objective") or arguments
        made = builder.delegate(request, dig(arguments, "agent_name"), call.get("id"))
    else:
        made = builder.call(name, arguments, call.get("id"))
    made.result = _result(call)


def _result(call: Json) -> Result | None:
    state, parts = state_of(call.get("status")), call.get("result")
    if parts is None and state in (None, "working", "unknown"):
        return None
    text = _parts_text(parts) or as_text(call.get("resultDisplay"))
    codes = _EXIT_CODE.findall(text) if call["name"] == "run_shell_command" else []
    code = codes[-1] if codes and codes[-1].isdecimal() else None
    result = result_of(text, failed=state == "failed", exit_code=code)
    if state == "canceled":
        result.state = state
    return result


@dataclass(eq=False)
class _SavedMessage:
    """A message of the chat, in its latest version."""

    line: int
    fields: Any
    is_summary: bool = False
    ids: set[str | None] = field(default_factory=set)
    """Its own id, and those of its copies."""
    steps: range = range(0)


class _HistoryChange(NamedTuple):
    """The fact that some messages were undone, or kept by a compression."""

    fact: Fact
    messages: list[_SavedMessage]


class _MessageHistory:
    """The chat's messages, each once and where it first stood, with the edits between them."""

    def __init__(self) -> None:
        self.entries: list[_SavedMessage | _HistoryChange] = []
        self._live: list[_SavedMessage] = []
        self._by_id: dict[object, _SavedMessage] = {}

    def write(self, line: int, fields: Any) -> None:
        """Add a message, or replace its earlier version. The CLI writes it again on each change."""
        if known := self._by_id.get(_key(fields)):
            known.line, known.fields = line, fields
        else:
            is_summary = _type(fields) == "user" and bool(_SNAPSHOT.fullmatch(_text(fields)))
            self._live.append(self._add(line, fields, is_summary))

    def rewind(self, message_id: str) -> None:
        at = next((at for at, each in enumerate(self._live) if message_id in each.ids), None)
        if at is not None:
            self.entries.append(_HistoryChange("undo", self._live[at:]))
            del self._live[at:]

    def replace(self, line: int, messages: list[Any]) -> None:
        """Take a list that was written anew, whose earlier messages may have new ids."""
        originals = self._originals(messages)
        staying = set(originals)
        gone = [
            each
            for each in self._live
            if each not in staying and any(_content_key(each.fields)[1:])
        ]
        summary = self._new_summary(messages, originals, bool(gone))
        if summary is None:
            self.entries.append(_HistoryChange("undo", gone))
        else:
            end = summary + 1
            if end < len(messages) and _is_acknowledgement(messages[end]):
                end += 1
            originals[summary:end] = [None] * (end - summary)
        kept, self._live = [each for each in originals if each], []
        for at, (fields, original) in enumerate(zip(messages, originals, strict=True)):
            if original:
                _note_copy(original, fields)
            self._live.append(original or self._add(line, fields, at == summary))
            if at == summary:
                self.entries.append(_HistoryChange("keep", kept))

    def _add(self, line: int, fields: Any, is_summary: bool) -> _SavedMessage:
        message = _SavedMessage(line, fields, is_summary, {_id(fields)})
        self.entries.append(message)
        if _id(fields):
            self._by_id[_key(fields)] = message
        return message

    def _originals(self, messages: list[Any]) -> list[_SavedMessage | None]:
        """The earlier message that each is a copy of: by id, or else by content from the end."""
        by_id = {(id, _type(each.fields)): each for each in self._live for id in each.ids if id}
        found = [by_id.get(key) or self._by_id.get(key) for key in map(_key, messages)]
        taken = set(found)
        alike: dict[object, list[_SavedMessage]] = {}
        for each in self._live:
            if each not in taken:
                alike.setdefault(_content_key(each.fields), []).append(each)
        for at in reversed(range(len(messages))):
            if not found[at] and (same := alike.get(_content_key(messages[at]))):
                found[at] = same.pop()
        return found

    def _new_summary(
        self, messages: list[Any], originals: list[_SavedMessage | None], shrank: bool
    ) -> int | None:
        for at, (fields, original) in enumerate(zip(messages, originals, strict=True)):
            is_copy = original and (not shrank or _id(fields) in original.ids)
            if _type(fields) == "user" and not is_copy:
                thanked = _ACKNOWLEDGEMENT in map(_text, messages[at + 1 : at + 2])
                is_typed = original and not original.is_summary
                if not is_typed and (thanked or "<state_snapshot>" in _text(fields)):
                    return at
        return None


def _note_copy(original: _SavedMessage, copy: Any) -> None:
    """Take from a copy only what its original lacks, since a copy's outputs may be masked."""
    original.ids.add(_id(copy))
    for name in ("tokens", "model"):
        if dig(copy, name) and not dig(original.fields, name):
            original.fields = Fields(original.fields | {name: copy[name]})


def _is_acknowledgement(fields: Any) -> bool:
    """Whether the CLI, and not the model, wrote this message after a summary."""
    return _type(fields) == "gemini" and not (fields.get("tokens") or _calls_in(fields))


def _calls_in(fields: Any) -> list[Any]:
    parts = objects(dig(fields, "content"))
    asked = [part["functionCall"] for part in parts if "functionCall" in part]
    return listed(dig(fields, "toolCalls")) or asked


def _parts_text(parts: Any) -> str:
    return "\n".join(filter(None, map(_part_text, listed(parts))))


def _part_text(part: Any) -> str:
    if not isinstance(part, dict):
        return as_text(part)
    response = dig(part, "functionResponse", "response")
    if isinstance(response, dict):
        stated = first(response, "output", "error")
        return as_text(response if stated is None else stated)
    return as_text(part.get("text"))


def _spoken_parts(fields: Json) -> list[Any]:
    """A message's parts, without thoughts and results."""
    parts = listed(dig(fields, "content"))
    return [part for part in parts if not (dig(part, "thought") or dig(part, "functionResponse"))]


def _content_key(fields: Any) -> tuple[str, str, tuple[str, ...]]:
    """A key that a copy has in common with its original."""
    names = tuple(as_text(dig(call, "name")) for call in _calls_in(fields))
    return _type(fields), "".join(_text(fields).split()), names


def _text(fields: Any) -> str:
    return _parts_text(_spoken_parts(fields))


def _id(fields: Any) -> str | None:
    return ident(dig(fields, "id"))


def _type(fields: Any) -> str:
    return word(dig(fields, "type"))


def _key(fields: Any) -> tuple[Any, str]:
    return _id(fields), _type(fields)


FORMAT = Format("gemini_cli", detect, read)
