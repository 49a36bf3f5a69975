"""Gemini CLI's saved chats: one document, or a header and then a message a line."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from memcli.log.runs import Run
from memcli.traces.feeding import feed, heads
from memcli.traces.format import Format, Reading, Record
from memcli.values import as_text
from memcli.wire.builder import RunBuilder
from memcli.wire.fields import Json, dig, first, ident, listed, objects, word
from memcli.wire.results import Result, result_of, state_of

_EXIT_CODE = re.compile(r"^Exit Code: (\S+)$", re.MULTILINE)
_FOR_THE_SCREEN = frozenset({"info", "warning", "error"})


@dataclass
class _Chat:
    run: RunBuilder
    messages: dict[object, Record] = field(default_factory=dict)
    """By id: a message is written again whenever it changes, and the last version holds."""

    def take(self, record: Json) -> None:
        line = self.run.reading.line
        if "type" in record:
            messages = [record]
        else:
            details = record.get("$set") or record
            self.run.run.title = ident(details.get("summary")) or self.run.run.title
            messages = listed(details.get("messages"))
        for message in messages:
            key = ident(dig(message, "id")) or len(self.messages), dig(message, "type")
            self.messages[key] = Record(line, message)


def read(records: Iterable[Record], reading: Reading) -> list[Run]:
    chats: list[_Chat] = []

    def take(record: Json) -> None:
        session = ident(record.get("sessionId"))
        if not chats or session not in (None, chats[-1].run.run.trace_id):
            chats.append(_Chat(RunBuilder(reading, str(len(chats) + 1))))
            chats[-1].run.run.trace_id = session
        chats[-1].take(record)

    feed(records, reading, take)
    for chat in chats:
        feed(chat.messages.values(), reading, partial(_read_message, chat.run))
    return [chat.run.build() for chat in chats]


def _read_message(run: RunBuilder, message: Json) -> None:
    kind = word(message["type"])
    run.at(message.get("timestamp"))
    if kind == "user":
        run.user(_text(message.get("content")))
    elif kind == "gemini":
        run.respond()
        for thought in objects(message.get("thoughts")):
            run.say(as_text(thought.get("description")), reasoning=True)
        run.say(_text(message.get("content")))
        for call in listed(message.get("toolCalls")):
            _read_call(run, call)
    elif kind not in _FOR_THE_SCREEN:
        run.reading.unknown[kind or "untyped"] += 1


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
    text = _text(parts) or as_text(call.get("resultDisplay"))
    codes = _EXIT_CODE.findall(text) if call["name"] == "run_shell_command" else []
    code = codes[-1] if codes and codes[-1].isdecimal() else None
    result = result_of(text, failed=state == "failed", exit_code=code)
    if state == "canceled":
        result.state = state
    return result


def _text(parts: Any) -> str:
    return "\n".join(filter(None, map(_part_text, listed(parts))))


def _part_text(part: Any) -> str:
    if not isinstance(part, dict):
        return as_text(part)
    response = dig(part, "functionResponse", "response")
    if isinstance(response, dict):
        stated = first(response, "output", "error")
        return as_text(response if stated is None else stated)
    return as_text(part.get("text"))


def detect(head: Sequence[Record]) -> bool:
    return any(
        "projectHash" in value
        or any(word(message.get("type")) == "gemini" for message in objects(value.get("messages")))
        for value in heads(head)
    )


FORMAT = Format("gemini_cli", detect, read)
