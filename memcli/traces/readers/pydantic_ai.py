"""Pydantic AI's messages, as `all_messages_json` and `ModelMessagesTypeAdapter` write them."""

from __future__ import annotations

from functools import partial
from typing import Any

from memcli.messages.content import text_of
from memcli.messages.fields import Json, dig, first, listed, objects, word
from memcli.messages.tool_calls import Result, chat_call, result_of
from memcli.messages.usage import pydantic_ai_counts
from memcli.traces.builder import RunBuilder
from memcli.traces.layout import Layout, list_under
from memcli.traces.providers import add_request
from memcli.values import State, as_text

_OUTCOMES: dict[str, State] = {
    **dict.fromkeys(("failed", "retried"), "failed"),
    **dict.fromkeys(("interrupted", "skipped"), "canceled"),
    "denied": "rejected",
}
_RETRIES = ("retry-prompt", "retry-feedback")
_FILES = ("binary", "uploaded-file", "image-url", "audio-url", "video-url", "document-url")
_FROM_URL_SAFE = str.maketrans("-_", "+/")


def _messages_in(document: Json) -> list[Any] | None:
    return list_under(document, "messages", "all_messages", "message_history")


def _read(builder: RunBuilder, message: Json) -> None:
    kind, parts, before = word(message["kind"]), listed(message["parts"]), builder.last
    builder.at(message.get("timestamp") or dig(next(iter(parts), None), "timestamp"))
    if kind == "request":
        builder.system(as_text(message.get("instructions")))
        for part in parts:
            builder.at(part.get("timestamp") or message.get("timestamp"))
            _read_request_part(builder, word(part["part_kind"]), part)
    elif kind == "response":
        builder.respond()
        for part in parts:
            _read_response_part(builder, word(part["part_kind"]), part)
        _read_usage(builder, message, before)
    else:
        builder.reading.pass_over(message, unknown=kind or "untyped")


def _read_request_part(builder: RunBuilder, kind: str, part: Json) -> None:
    content = part.get("content")
    if kind == "system-prompt":
        builder.system(as_text(content))
    elif kind == "user-prompt":
        builder.user(_blocks(content))
    elif kind == "tool-return" or (kind in _RETRIES and part.get("tool_name")):
        outcome = "retried" if kind in _RETRIES else word(part.get("outcome"))
        builder.result(part.get("tool_call_id"), _result(content, _OUTCOMES.get(outcome)))
    elif kind in _RETRIES:
        builder.notice(as_text(content))
    elif kind == "capability":
        builder.notice(text_of(_blocks(content)))
    elif kind == "speech":
        builder.user(part.get("transcript"))
    else:
        _read_other_part(builder, kind, part)


def _read_response_part(builder: RunBuilder, kind: str, part: Json) -> None:
    if kind in ("text", "thinking", "speech"):
        builder.say(as_text(first(part, "content", "transcript")), reasoning=kind == "thinking")
    elif kind == "tool-call":
        call = {"name": part["tool_name"], "args": part.get("args"), "id": part.get("tool_call_id")}
        builder.add_call(chat_call(call))
    elif kind == "file":
        block = _block(part["content"])
        builder.keep_block("images" if block["type"] == "image" else "files", block)
    else:
        _read_other_part(builder, kind, part)


def _read_other_part(builder: RunBuilder, kind: str, part: Json) -> None:
    if kind == "compaction":
        builder.compaction(as_text(part.get("content")), encrypted=not part.get("content"))
    # A provider's own tools are no calls, and the framework's notes of its settings no steps.
    elif not (kind.startswith(("builtin-", "instruction-")) or kind.endswith("-delta")):
        builder.reading.unknown[f"{kind} part"] += 1


def _result(content: Any, state: State | None) -> Result:
    has_files = any(map(_is_file, listed(content)))
    result = result_of(_blocks(content) if has_files else as_text(content), failed=bool(state))
    result.state = state
    return result


def _blocks(content: Any) -> list[Json]:
    return [_block(item) for item in listed(content) if word(dig(item, "kind")) != "cache-point"]


def _is_file(item: Any) -> bool:
    """Whether an item is a file. Its `kind` is not enough, as a tool's own data may have one."""
    return word(dig(item, "kind")) in _FILES and bool(first(item, "data", "url", "file_id"))


def _block(item: Any) -> Json:
    kind = word(dig(item, "kind"))
    if not _is_file(item):
        text = item.get("content") if kind.endswith("-content") else item
        return {"type": "text", "text": as_text(text)}
    block = {key: item[key] for key in ("url", "file_id", "media_type") if item.get(key)}
    if data := item.get("data"):
        block["data"] = data.translate(_FROM_URL_SAFE)
    is_image = kind == "image-url" or word(item.get("media_type")).startswith("image/")
    return {"type": "image" if is_image else "file", **block}


def _read_usage(builder: RunBuilder, response: Json, after: int) -> None:
    usage, model = response.get("usage"), response.get("model_name")
    ids = (first(response, "provider_response_id", "vendor_id"), builder.time)
    cost = dig(usage, "cost")
    counts_of = partial(pydantic_ai_counts, response=response)
    add_request(builder, usage, model, counts_of=counts_of, ids=ids, cost=cost, after=after)


def _is_own(message: Json) -> bool:
    has_parts = any("part_kind" in part for part in objects(message.get("parts")))
    return has_parts and word(message.get("kind")) in ("request", "response")


FORMAT = Layout(_messages_in, _read).as_format("pydantic_ai", _is_own)
