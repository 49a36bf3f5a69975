"""LangChain's messages as the dicts that a conversation reads, and back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    ToolMessage,
    convert_to_messages,
)

from memcli.messages.content import Json, dig
from memcli.messages.read import Reply
from memcli.messages.usage import langchain_counts
from memcli.values import as_arguments, as_text

_ROLES = {"system": "system", "developer": "system", "assistant": "assistant"}
_CALL_BLOCKS = ("tool_use", "function_call", "tool_call", "invalid_tool_call", "custom_tool_call")
_REASONING = ("reasoning_content", "thinking_blocks")
"""What models of DeepSeek and LiteLLM keep in `additional_kwargs`, and send again."""


def to_dict(message: BaseMessage) -> Json:
    """In the shape of Chat Completions, with any provider's blocks as its content."""
    body: Json = {"content": message.content}
    if isinstance(message, ToolMessage):
        failed = message.status == "error"
        return body | {"role": "tool", "tool_call_id": message.tool_call_id, "is_error": failed}
    if not isinstance(message, AIMessage):
        role = _ROLES.get(getattr(message, "role", message.type), "user")
        return body | {"role": role} | ({"name": message.name} if message.name else {})
    if isinstance(message.content, list):
        body["content"] = [_read(b, message) for b in message.content if not _is_call(b)]
    if calls := calls_of(message):
        body["tool_calls"] = list(map(_call_dict, calls))
    kept = message.additional_kwargs
    return body | {"role": "assistant"} | {key: kept[key] for key in _REASONING if key in kept}


def from_dict(body: Json, source: AnyMessage | None) -> AnyMessage:
    """A copy of `source` that says what `body` does; without one, a new message."""
    if source is None:
        return cast(AnyMessage, convert_to_messages([body])[0])
    if not isinstance(source, AIMessage):
        return source.model_copy(update={"content": body["content"]})
    content = body["content"]
    if isinstance(content, list):
        read = [_read(block, source) for block in source.content]
        content = [source.content[read.index(b)] if b in read else b for b in content]
        content += filter(_is_call, source.content)
    kept = {key: each for key, each in source.additional_kwargs.items() if key not in _REASONING}
    kept |= {key: body[key] for key in _REASONING if key in body}
    calls = [
        {"name": asked["name"], "args": as_arguments(asked["arguments"]), "id": call["id"]}
        for call in body.get("tool_calls", ())
        for asked in [call["function"]]
    ]
    changed = source.model_copy(update={"content": content, "additional_kwargs": kept})
    return with_calls(changed, calls)


def with_calls(message: AIMessage, calls: Sequence[Any]) -> AIMessage:
    """A copy with these calls, and none of the provider's own copies of any other."""
    content = message.content
    if isinstance(content, list):
        same = {_key(call) for call in calls} & {_key(call) for call in message.tool_calls}
        ids = {id for id, _ in same}
        content = [kept for block in content if (kept := _unlinked(block, ids))]
    kept_keys = message.additional_kwargs.keys() - {"tool_calls", "function_call"}
    changes = {
        "content": content,
        "additional_kwargs": {key: message.additional_kwargs[key] for key in kept_keys},
        "tool_calls": [
            {"name": c["name"], "args": as_arguments(c["args"]), "id": c["id"], "type": "tool_call"}
            for c in calls
        ],
        "invalid_tool_calls": [],
    }
    return message.model_copy(update=changes)


def calls_of(message: AIMessage) -> list[Any]:
    # LangChain answers a malformed call too, if it has an id.
    return [*message.tool_calls, *(call for call in message.invalid_tool_calls if call["id"])]


def reply_of(messages: Sequence[BaseMessage]) -> Reply:
    """What a model said, with the counts that LangChain took from the provider."""
    said = messages[0]
    about = said.response_metadata
    counts = langchain_counts(getattr(said, "usage_metadata", None) or {})
    is_one_prompt = all(block["type"] != "server_tool_call" for block in said.content_blocks)
    model = about.get("model_name") or about.get("model")
    return Reply(list(map(to_dict, messages)), model, counts, said.id, is_one_prompt)


def _call_dict(call: Json) -> Json:
    function = {"name": call["name"] or "", "arguments": as_text(call["args"])}
    return {"id": call["id"] or "", "type": "function", "function": function}


def _key(call: Any) -> tuple[str, str]:
    return call["id"], as_text(call["args"])


def _is_call(block: str | Json) -> bool:
    return dig(block, "type") in _CALL_BLOCKS


def _read(block: str | Json, message: AIMessage) -> str | Json:
    """Claude's signed thinking in its own form, which `output_version="v1"` hides."""
    if isinstance(block, str) or message.response_metadata.get("model_provider") != "anthropic":
        return block
    if block.get("type") == "reasoning" and (signature := dig(block, "extras", "signature")):
        return {"type": "thinking", "thinking": block.get("reasoning", ""), "signature": signature}
    return block["value"] if dig(block, "value", "type") == "redacted_thinking" else block


def _unlinked(block: str | Json, unchanged: set[str]) -> str | Json | None:
    """The Responses API knows items by id, and refuses those of a reply that is not whole.

    A model class makes the blocks of calls anew from `tool_calls`.
    """
    if isinstance(block, str):
        return block
    if _is_call(block):
        return block if block["type"] == "tool_use" and block.get("id") in unchanged else None
    if block.get("type") == "text":
        return {key: each for key, each in block.items() if key != "id"}
    return None if block.get("type") == "reasoning" and "id" in block else block
