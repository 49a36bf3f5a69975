"""LangChain messages, from `model_dump`, `messages_to_dict` or `dumpd`."""

from __future__ import annotations

from functools import partial
from typing import Any

from memcli.messages.content import text_of
from memcli.messages.fields import Fields, Json, dig, ident, listed, word
from memcli.messages.usage import langchain_counts
from memcli.traces.builder import RunBuilder
from memcli.traces.layout import ConversationBuilder, Layout, list_under
from memcli.traces.providers import add_request, read_message

ROLES = frozenset({"human", "ai", "system", "tool", "function"})
_ALL_MESSAGES = "__remove_all__"


def _messages_in(document: Json) -> list[Any] | None:
    holders = (document, *map(document.get, ("values", "channel_values", "outputs")))
    found = (list_under(holder, "messages", "chat_history") for holder in holders)
    return next((messages for messages in found if messages is not None), None)


def unwrapped(message: Json) -> tuple[str, Json]:
    """A message's type, and its fields."""
    kind, fields = message.get("type"), message.get("kwargs") or message.get("data") or message
    if "lc" in message and (path := listed(message.get("id"))):
        kind = path[-1]  # the name of its class
    return word(kind).removesuffix("chunk").removesuffix("message"), fields


def _read(builder: ConversationBuilder, message: Json) -> None:
    kind, fields = unwrapped(message)
    before, id = builder.last, ident(fields.get("id"))
    if kind == "remove":
        removed = list(builder.steps_of) if id == _ALL_MESSAGES else [id or ""]
        builder.mark(
            "undo", [number for each in removed for number in builder.steps_of.pop(each, ())]
        )
        return
    read_fields(builder, kind, fields)
    if kind != "system":
        builder.note_steps(id, before)
    if kind == "ai":
        _read_usage(builder, fields, before)


def _read_usage(builder: RunBuilder, fields: Json, after: int) -> None:
    about = fields.get("response_metadata")
    model = dig(about, "model_name") or dig(about, "model")
    has_raw = dig(about, "token_usage") or dig(about, "usage")
    usage = fields.get("usage_metadata") or ({} if has_raw else None)
    counts_of = partial(langchain_counts, about=about)
    ids = (dig(about, "id") or fields.get("id"),)
    add_request(builder, usage, model, counts_of=counts_of, ids=ids, after=after)


def read_fields(builder: RunBuilder, kind: str, fields: Json) -> None:
    if word(dig(fields, "additional_kwargs", "lc_source")) == "summarization":
        builder.compaction(text_of(fields.get("content")))
    elif kind in ROLES or "role" in fields:
        calls = [*listed(fields.get("tool_calls")), *listed(fields.get("invalid_tool_calls"))]
        plain = Fields(fields, role=kind if kind in ROLES else fields["role"])
        plain["tool_calls"] = calls or dig(fields, "additional_kwargs", "tool_calls")
        plain["reasoning_content"] = dig(fields, "additional_kwargs", "reasoning_content")
        read_message(builder, plain)
    else:
        builder.reading.pass_over(fields, unknown=kind or "untyped")


def _is_own(message: Json) -> bool:
    return unwrapped(message)[0] in ("human", "ai")


FORMAT = Layout(_messages_in, _read).as_format("langchain", _is_own)
