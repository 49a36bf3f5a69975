"""The prompts and replies in model spans, from each convention's spelling."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from memcli.messages.content import Json, dig, first, ident, objects, text_of, word
from memcli.messages.pairing import Call
from memcli.traces.readers.otel.events import parsed, plain_result, prompt_in, reply_in
from memcli.traces.spans import Span
from memcli.values import as_arguments, as_text

_PROMPT = re.compile(r"(?:llm\.input_messages|gen_ai\.prompt)\.(\d+)\.(?:message\.)?(.*)")
_REPLY = re.compile(r"(?:llm\.output_messages|gen_ai\.completion)\.(\d+)\.(?:message\.)?(.*)")
_CALL_FIELD = re.compile(r"tool_calls\.(\d+)\.(?:tool_call\.)?(?:function\.)?(id|name|arguments)")


@dataclass
class Asked:
    """A call as a message has it."""

    id: str | None
    name: str
    arguments: Any
    has_span: bool = field(default=False, compare=False)
    call: Call | None = field(default=None, compare=False)

    @property
    def gist(self) -> tuple[str, str]:
        """The same in the reply that made the call and in the prompts that repeat it."""
        return self.name, self.id or as_text(as_arguments(self.arguments))


@dataclass
class Message:
    role: str
    text: str
    calls: list[Asked]
    results: list[tuple[str | None, Any]]
    """Each with the id of its call."""
    name: str | None = None
    kind: str = ""
    """The kind of step that it was, if memcli exported it."""


def prompt_of(span: Span) -> list[Message]:
    system = _parts_text(parsed(span.attributes.get("gen_ai.system_instructions")))
    prompt = _messages(span, "gen_ai.input.messages", _PROMPT) or [*map(_message, prompt_in(span))]
    return [Message("system", system, [], []), *prompt] if system else prompt


def reply_of(span: Span) -> list[Message]:
    reply = _messages(span, "gen_ai.output.messages", _REPLY) or [*map(_message, reply_in(span))]
    output = span.attributes.get("gen_ai.output")
    if reply or not output or word(span.attributes.get("gen_ai.operation.name")) == "invoke_agent":
        return reply
    made = [each for each in objects(parsed(output)) if "tool.name" in each]  # any-agent's own
    calls = [Asked(None, as_text(each["tool.name"]), each.get("tool.args")) for each in made]
    return [Message("assistant", "" if calls else as_text(output), calls, [])]


def _messages(span: Span, name: str, pattern: re.Pattern[str]) -> list[Message]:
    """From one attribute of JSON, or from an attribute a field."""
    whole = objects(parsed(span.attributes.get(name)))
    return [_message(fields) for fields in whole or _gathered(span, pattern)]


def _gathered(span: Span, pattern: re.Pattern[str]) -> list[Json]:
    messages = []
    for fields in _grouped(span.attributes, pattern):
        texts = (v for k, v in fields.items() if k == "content" or k.endswith("_content.text"))
        content, calls = "\n".join(map(as_text, texts)), _grouped(fields, _CALL_FIELD)
        messages.append({"role": "user"} | fields | {"content": content, "tool_calls": calls})
    return messages


def _grouped(attributes: Json, pattern: re.Pattern[str]) -> list[Json]:
    """Objects from names in which the pattern finds an index and then a field."""
    groups: defaultdict[str, Json] = defaultdict(dict)
    for key, value in attributes.items():
        if found := pattern.fullmatch(key):
            groups[found[1]][found[2]] = value
    return [groups[index] for index in sorted(groups, key=lambda index: (len(index), index))]


def _message(fields: Json) -> Message:
    role, content = word(fields.get("role")), first(fields, "parts", "content")
    made = [*objects(fields.get("tool_calls")), *_typed(content, "tool_call")]
    results = [
        (ident(part.get("id")), plain_result(first(part, "response", "result")))
        for part in _typed(content, "tool_call_response")
    ]
    text, answered = _parts_text(content), ident(fields.get("tool_call_id"))
    if not (results or made) and (answered or role in ("tool", "function")):
        return Message("tool", "", [], [(answered, text)])
    calls = [call for call in map(_asked, made) if call.name]
    about = ident(fields.get("name")), word(fields.get("memcli.kind"))
    return Message(role, text, calls, results, *about)


def _asked(call: Json) -> Asked:
    function = call.get("function") or call
    return Asked(ident(call.get("id")), as_text(dig(function, "name")), dig(function, "arguments"))


def _typed(parts: Any, kind: str) -> list[Json]:
    return [part for part in objects(parts) if word(part.get("type")) == kind]


def _parts_text(parts: Any) -> str:
    if not isinstance(parts, list):
        return text_of(parts)
    return "\n".join(as_text(first(part, "content", "text")) for part in _typed(parts, "text"))
