"""Bedrock's Converse messages: in requests, as Strands saves them, and in invocation logs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any

from memcli.log.runs import Run
from memcli.messages.content import as_blocks
from memcli.messages.fields import Fields, Json, dig, first, ident, listed, loose, objects, word
from memcli.messages.usage import added, with_cached
from memcli.traces.format import Format, Reading, Record, objects_in
from memcli.traces.layout import ConversationBuilder, Layout, list_under
from memcli.traces.providers import add_request, read_message
from memcli.values import as_text, fingerprint

_MEDIA = ("image", "document", "video", "audio")
_OWN_BLOCKS = ("text", "tool_use", "tool_result", "reasoning_content", *_MEDIA)
_LOGGED_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_write_input_tokens")


def _messages_in(document: Json) -> list[Any] | None:
    if "role" in document:
        return None
    request = first(document, "request", "body", "data") or document
    asked = list_under(request, "messages")
    answered = _reply(document.get("response") or document, document)
    if asked is None:
        return answered or None
    system = first(request, "system", "system_prompt")
    return [*([{"role": "system", "content": system}] if system else []), *asked, *answered]


def _reply(response: Any, about: Json) -> list[Json]:
    if not isinstance(message := dig(response, "output", "message"), dict):
        return []
    model = dig(about, "model_id") or dig(about, "request", "model_id")
    counted = {"usage": response.get("usage"), "model_id": model}
    return [{"role": "assistant", "content": message.get("content"), "metadata": counted}]


def _unwrapped(item: Json) -> Any:
    """The message in an item. Strands wraps it in a record, beside a guardrail's replacement."""
    return item if "role" in item else first(item, "redact_message", "message") or item


def _read(builder: ConversationBuilder, item: Json) -> None:
    message, before = _unwrapped(item), builder.last
    blocks, time = listed(message["content"]), item.get("created_at")
    typed = {"role": message["role"], "content": _typed(builder, blocks), "timestamp": time}
    read_message(builder, Fields(typed))
    for block in blocks:
        builder.notice(as_text(dig(block, "injected", "text")))
        if summary := dig(block, "summary", "text"):
            builder.compaction(as_text(summary))
    about = message.get("metadata")
    model = ident(dig(about, "model_id") or builder.document.get("model_id"))
    options: Json = {"counts_of": _counts, "ids": (dig(about, "request_id"),), "after": before}
    # A model may be named by its ARN.
    add_request(builder, dig(about, "usage"), model and model.rpartition("/")[2], **options)


def _typed(builder: ConversationBuilder, blocks: Any) -> list[Json]:
    """Blocks in Anthropic's shape. A log of `InvokeModel` has them so already."""
    typed = (b if "type" in b else _block(builder, b) for b in as_blocks(listed(blocks)))
    return [block for block in typed if block]


def _block(builder: ConversationBuilder, block: Json) -> Json | None:
    if call := block.get("tool_use"):
        named = {"id": call.get("tool_use_id"), "name": call["name"]}
        return {"type": "tool_use", "input": call.get("input"), **named}
    if result := block.get("tool_result"):
        held = {"content": _typed(builder, result.get("content"))}
        failed = {"is_error": word(result.get("status")) == "error"}
        return {"type": "tool_result", "tool_use_id": result.get("tool_use_id"), **held, **failed}
    if reasoning := block.get("reasoning_content"):
        return {"type": "reasoning", "text": dig(reasoning, "reasoning_text", "text")}
    if kind := next((kind for kind in _MEDIA if block.get(kind)), None):
        mime = f"{'application' if kind == 'document' else kind}/{block[kind].get('format')}"
        data = dig(block[kind], "source", "bytes")
        return {"type": kind, "mime_type": mime, "data": dig(data, "data") or data}
    if (text := _text(block)) is not None:
        return {"type": "text", "text": text}
    if first(block, "cache_point", "injected", "summary") is None:
        builder.reading.unknown.update(f"{key} block" for key in block if block[key] is not None)
    return None


def _text(block: Json) -> str | None:
    if cited := first(block, "citations_content", "search_result"):
        return "".join(as_text(each.get("text")) for each in objects(cited.get("content")))
    text = dig(block, "guard_content", "text", "text") or first(block, "text", "json")
    return None if text is None else as_text(text)


def _counts(usage: Json) -> Json:
    asked, made = usage.get("input_tokens"), usage.get("output_tokens")
    read = usage.get("cache_read_input_tokens")
    written = usage.get("cache_write_input_tokens")
    details = objects(usage.get("cache_details"))
    for_an_hour = (each.get("input_tokens") for each in details if each.get("ttl") == "1h")
    return {
        "input_tokens": with_cached(asked, made, usage.get("total_tokens"), read, written),
        "cached_tokens": read,
        "cache_write_tokens": written,
        "cache_write_1h_tokens": added(0, *for_an_hour) or None,
        "output_tokens": made,
    }


def _logged(value: Any) -> Any:
    return dig(value, "input", "input_body_json")


def _logged_reply(entry: Json) -> Json:
    """The reply in a log entry. A streamed one has no content, but the next request has it."""
    asked, body = entry["input"], dig(entry, "output", "output_body_json")
    usage = {name: asked.get(f"{name[:-1]}_count") for name in _LOGGED_COUNTS}
    usage["output_tokens"] = dig(entry, "output", "output_token_count")
    about = {name: entry.get(name) for name in ("model_id", "request_id")}
    return {
        "role": "assistant",
        "content": dig(body, "output", "message", "content") or dig(body, "content"),
        "created_at": entry.get("timestamp"),
        "metadata": about | {"usage": usage if entry.get("output") else None},
    }


def _joined(records: Iterable[Record], reading: Reading) -> Iterator[Record]:
    """Join the logged requests of each conversation, which repeat each other, into one list."""
    threads: list[Record] = []
    by_end: dict[str, list[Any]] = {}
    for record in records:
        entry = loose(record.value)
        if not (asked := objects(dig(body := _logged(entry), "messages"))):
            if dig(entry, "operation"):
                reading.pass_over(entry, unknown="invocation without messages")
            else:
                yield record
            continue
        reply = Fields(_logged_reply(entry))
        *ends, end = accumulate([*asked, reply], _chained, initial="")
        at = next((at for at in reversed(range(len(ends))) if ends[at] in by_end), 0)
        if at:
            thread = by_end.pop(ends[at])
            if not thread[-1]["content"] and asked[at:]:
                thread[-1]["content"], at = asked[at].get("content"), at + 1
        else:
            thread = [{"role": "system", "content": body.get("system")}]
            threads.append(Record(record.line, thread))
        thread += [*asked[at:], reply]
        by_end[end if reply["content"] else ends[-1]] = thread
    yield from threads


def _chained(earlier: str, message: Json) -> str:
    """A hash of the messages so far, blind to cache marks and to results that were cut since."""
    blocks = objects(as_blocks(listed(message.get("content"))))
    key = (first(b, "text", "id") or dig(b, "tool_use", "tool_use_id") for b in blocks)
    return fingerprint(earlier + " " + "".join(as_text(each).strip() for each in key))


def _is_message(item: Json) -> bool:
    message = _unwrapped(item)
    blocks = objects(dig(message, "content")) if dig(message, "role") else []
    is_typed = any("type" in block for block in blocks)
    return not is_typed and any(first(block, *_OWN_BLOCKS) is not None for block in blocks)


def detect(head: Sequence[Record]) -> bool:
    return any(map(_logged, objects_in(head))) or any(map(_is_message, _LAYOUT.sample(head)))


def read(records: Iterable[Record], reading: Reading) -> list[Run]:
    return _LAYOUT.read(_joined(records, reading), reading)


_LAYOUT = Layout(_messages_in, _read)
FORMAT = Format("bedrock_converse", detect, read)
