"""LangChain messages, from `model_dump`, `messages_to_dict` or `dumpd`."""

from __future__ import annotations

from typing import Any

from memcli.traces.conversations import Layout, list_under
from memcli.wire.builder import RunBuilder
from memcli.wire.chat import read_message
from memcli.wire.content import text_of
from memcli.wire.fields import Fields, Json, dig, listed, word

_ROLES = frozenset({"human", "ai", "system", "tool", "function"})


def _messages_in(document: Json) -> list[Any] | None:
    holders = (document, *map(document.get, ("values", "channel_values", "outputs")))
    found = (list_under(holder, "messages", "chat_history") for holder in holders)
    return next((messages for messages in found if messages is not None), None)


def _unwrapped(message: Json) -> tuple[str, Json]:
    """A message's type, and its fields."""
    kind, fields = message.get("type"), message.get("kwargs") or message.get("data") or message
    if "lc" in message and (path := listed(message.get("id"))):
        kind = path[-1]  # the name of its class
    return word(kind).removesuffix("chunk").removesuffix("message"), fields


def _read(run: RunBuilder, message: Json) -> None:
    kind, fields = _unwrapped(message)
    if kind == "remove":
        return
    if word(dig(fields, "additional_kwargs", "lc_source")) == "summarization":
        run.compaction(text_of(fields.get("content")))
    elif kind in _ROLES or "role" in fields:
        calls = [*listed(fields.get("tool_calls")), *listed(fields.get("invalid_tool_calls"))]
        plain = Fields(fields, role=kind if kind in _ROLES else fields["role"])
        plain["tool_calls"] = calls or dig(fields, "additional_kwargs", "tool_calls")
        plain["reasoning_content"] = dig(fields, "additional_kwargs", "reasoning_content")
        read_message(run, plain)
    else:
        run.reading.unknown[kind or "untyped"] += 1


def _is_own(message: Json) -> bool:
    return _unwrapped(message)[0] in ("human", "ai")


FORMAT = Layout(_messages_in, _read).as_format("langchain", _is_own)
