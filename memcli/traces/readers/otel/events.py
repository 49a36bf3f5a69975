"""Messages that a span holds in its events, brought into the shape that attributes give them."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any

from memcli.messages.content import Json, dig, embedded, first, listed, objects
from memcli.traces.spans import Event, Span
from memcli.values import as_text

_MESSAGE = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")
_CONVERSE_KEYS = {"text", "toolUse", "toolResult", "reasoningContent", "image", "document", "json"}


def prompt_in(span: Span) -> list[Json]:
    messages = []
    for event in span.events:
        if found := _MESSAGE.fullmatch(event.name):
            messages.append(_message(body_of(event), found[1]))
        elif event.name == "gen_ai.content.prompt":
            messages += _whole(first(event.attributes, "gen_ai.prompt", "content"), "user")
    return messages


def reply_in(span: Span) -> list[Json]:
    messages = []
    for event in span.events:
        if event.name == "gen_ai.choice" and (body := body_of(event)).get("index") in (None, 0):
            messages += _whole(body.get("message", body), "assistant")
        elif event.name == "gen_ai.content.completion":
            said = first(event.attributes, "gen_ai.completion", "content")
            messages += _whole(said, "assistant")
    return messages


def body_of(event: Event) -> Json:
    """A span's events have no body, so producers put it in one attribute, or spread it out."""
    return embedded(first(event.attributes, "gen_ai.event.content", "body")) or event.attributes


def parsed(value: Any) -> Any:
    """The list that a text holds as JSON; anything else as it is."""
    if isinstance(value, str) and value.startswith("["):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def plain_result(value: Any) -> Any:
    """The text of a result in Bedrock's blocks, as Strands writes it; any other as it is."""
    blocks = _converse_blocks(value)
    if not blocks or any(len(block) > 1 for block in blocks):
        return value
    texts = (block.get("json", block.get("text")) for block in blocks)
    return "\n".join(as_text(text) for text in texts if text is not None) or value


def _whole(value: Any, role: str) -> list[Json]:
    """From several messages, one message, or only the content of one."""
    items = objects(listed(embedded(value) or parsed(value)))
    if items and all({"role", "content", "tool_calls"} & {*i} and "type" not in i for i in items):
        return [_message(item, role) for item in items]
    return [_message({"content": value}, role)] if value and items != [{}] else []


def _message(body: Json, role: str) -> Json:
    if isinstance(inner := body.get("message"), dict):
        body = inner
    message = {"role": role, **body, "tool_calls": parsed(body.get("tool_calls"))}
    if role == "tool":
        message.setdefault("tool_call_id", body.get("id"))
    content = body.get("content")
    if blocks := _converse_blocks(content):
        message["content"] = [_part(block) for block in blocks]
    elif any(part.get("type") == "text" for part in objects(parsed(content))):
        message["content"] = parsed(content)
    return message


def _converse_blocks(content: Any) -> list[Json]:
    blocks = objects(parsed(content))
    return blocks if any(len(b) == 1 and _CONVERSE_KEYS & {*b} for b in blocks) else []


def _part(block: Json) -> Json:
    if use := block.get("toolUse"):
        call = {"id": dig(use, "toolUseId"), "name": dig(use, "name")}
        return {"type": "tool_call", **call, "arguments": dig(use, "input")}
    if result := block.get("toolResult"):
        answer = {"id": dig(result, "toolUseId"), "response": dig(result, "content")}
        return {"type": "tool_call_response", **answer}
    return {"type": "text", "content": block["text"]} if "text" in block else {}
