"""Gemini API contents: bare, or in a request, a response or a saved history."""

from __future__ import annotations

from typing import Any

from memcli.messages.fields import Json, dig, first, ident, listed, objects, word
from memcli.messages.usage import gemini_counts
from memcli.traces.layout import ConversationBuilder, CountedReply, Layout, list_under
from memcli.traces.providers import add_request, is_gemini_part, read_gemini_content

_KEYS = ("contents", "history", "messages")


def _contents_in(document: Json) -> list[Any] | None:
    if "parts" in document:
        return None
    request, response = _request(document), document.get("response") or document
    asked = list_under(request, *_KEYS)
    candidates = objects(dig(response, "candidates"))[:1]
    answered = [{"role": "model", "parts": dig(each, "content", "parts")} for each in candidates]
    if asked is None:
        return answered or None
    system = dig(request, "system_instruction") or dig(request, "config", "system_instruction")
    standing = [{"role": "system", "parts": dig(system, "parts") or system}] if system else []
    return [*standing, *asked, *answered]


def _request(document: Json) -> Any:
    return document.get("request") or document.get("body") or document


def _read(run: ConversationBuilder, content: Json) -> None:
    before = run.last
    read_gemini_content(run, content.get("role"), content["parts"])
    if word(content.get("role")) == "model":
        run.replies.append(CountedReply(before))


def _finish(run: ConversationBuilder) -> None:
    response = run.document.get("response") or run.document
    model = ident(dig(response, "model_version") or dig(_request(run.document), "model"))
    add_request(
        run,
        dig(response, "usage_metadata"),
        model and model.removeprefix("models/"),
        spelling=gemini_counts,
        identity=(dig(response, "response_id"),),
        after=run.replies[-1].after if run.replies else run.last,
    )


def _is_content(content: Json) -> bool:
    """A2A's messages have parts too, and an id."""
    return (
        word(content.get("role")) in ("", "user", "model")
        and first(content, "message_id", "artifact_id", "kind", "type") is None
        and any(map(is_gemini_part, listed(content.get("parts"))))
    )


FORMAT = Layout(_contents_in, _read, _finish).as_format("gemini_api", _is_content)
