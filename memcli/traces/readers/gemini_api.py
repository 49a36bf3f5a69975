"""Gemini API contents: bare, or in a request, a response or a saved history."""

from __future__ import annotations

from typing import Any

from memcli.messages.fields import Json, dig, first, ident, listed, objects, word
from memcli.messages.usage import gemini_counts
from memcli.traces.layout import ConversationBuilder, CountedReply, Layout, list_under, request_in
from memcli.traces.providers import add_request, is_gemini_part, read_gemini_content

_KEYS = ("contents", "history", "messages")


def _contents_in(document: Json) -> list[Any] | None:
    if "parts" in document:
        return None
    request, response = request_in(document), document.get("response") or document
    asked = list_under(request, *_KEYS)
    candidates = objects(dig(response, "candidates"))[:1]
    answered = [{"role": "model", "parts": dig(each, "content", "parts")} for each in candidates]
    if asked is None:
        return answered or None
    system = dig(request, "system_instruction") or dig(request, "config", "system_instruction")
    instructions = [{"role": "system", "parts": dig(system, "parts") or system}] if system else []
    return [*instructions, *asked, *answered]


def _read(builder: ConversationBuilder, content: Json) -> None:
    before = builder.last
    read_gemini_content(builder, content.get("role"), content["parts"])
    if word(content.get("role")) == "model":
        builder.replies.append(CountedReply(before))


def _finish(builder: ConversationBuilder) -> None:
    response = builder.document.get("response") or builder.document
    model = ident(dig(response, "model_version") or dig(request_in(builder.document), "model"))
    add_request(
        builder,
        dig(response, "usage_metadata"),
        model and model.removeprefix("models/"),
        counts_of=gemini_counts,
        ids=(dig(response, "response_id"),),
        after=builder.replies[-1].after if builder.replies else builder.last,
    )


def _is_content(content: Json) -> bool:
    """Whether this is one of Gemini's contents. A2A's messages have parts too, but also an id."""
    return (
        word(content.get("role")) in ("", "user", "model")
        and first(content, "message_id", "artifact_id", "kind", "type") is None
        and any(map(is_gemini_part, listed(content.get("parts"))))
    )


FORMAT = Layout(_contents_in, _read, _finish).as_format("gemini_api", _is_content)
