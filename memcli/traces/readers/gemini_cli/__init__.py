"""Gemini CLI's saved chats: one document, or a header and then a message a line."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import partial

from memcli.log.runs import Run
from memcli.messages.builder import RunBuilder
from memcli.messages.content import (
    Json,
    Result,
    dig,
    ident,
    listed,
    objects,
    result_of,
    state_of,
    word,
)
from memcli.messages.usage import added
from memcli.traces.counting import tell_request
from memcli.traces.feeding import feed, heads
from memcli.traces.format import Format, Reading, Record
from memcli.traces.readers.gemini_cli.history import (
    Edit,
    History,
    Message,
    calls_in,
    is_acknowledgement,
    said_in,
    text_in,
)
from memcli.values import as_text

_EXIT_CODE = re.compile(r"^Exit Code: (\S+)$", re.MULTILINE)
_FOR_THE_SCREEN = frozenset({"info", "warning", "error"})
_WORKSPACE = re.compile(r"(?:Workspace Directories:\*\*\s+- |working in the directory: )(.+)")


class _Chat:
    def __init__(self, reading: Reading, key: str, session: str | None) -> None:
        self.run, self._reading = RunBuilder(reading, key), reading
        self.session = self.run.run.trace_id = session
        self._history = History()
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
            if isinstance(entry, Edit):
                run.mark(entry.fact, (number for each in entry.messages for number in each.steps))
                continue
            before = run.last
            feed([Record(entry.line, entry.fields)], self._reading, partial(self._read, entry))
            entry.steps = range(before + 1, run.last + 1)
            self._follows_summary = entry.is_summary
        return run.build()

    def _read(self, message: Message, fields: Json) -> None:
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
        tell_request(run, fields.get("tokens"), fields.get("model"), spelling=_counts, **about)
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
