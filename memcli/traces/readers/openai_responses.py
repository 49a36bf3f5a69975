"""OpenAI Responses items: bare, or under a request's `input` and a response's `output`."""

from __future__ import annotations

from itertools import groupby
from typing import Any

from memcli.messages.fields import Json, dig, first, listed, objects, word
from memcli.messages.tool_calls import CALL_ITEMS, OUTPUT_ITEMS
from memcli.traces.builder import RunBuilder
from memcli.traces.layout import ConversationBuilder, Layout, list_under
from memcli.traces.providers import add_response_request, read_item


def _items_in(document: Json) -> list[Any] | None:
    if "role" in document or word(document.get("type")) not in ("", "response"):
        return None
    request = first(document, "responses_create_params", "request", "body") or document
    response = document.get("response") or document
    asked, answered = dig(request, "input"), list_under(response, "output", "items")
    if answered is None and not isinstance(asked, list):
        return None
    if isinstance(asked, str):
        asked = [{"role": "user", "content": asked}]
    instructions = dig(request, "instructions") or dig(response, "instructions")
    system = [{"role": "system", "content": instructions}] if instructions else []
    made = {"timestamp": dig(response, "created_at")}
    timed = [made | item if isinstance(item, dict) else item for item in answered or ()]
    return [*system, *listed(asked), *timed]


def _read(builder: RunBuilder, item: Json) -> None:
    builder.at(item.get("timestamp"))
    read_item(builder, item)


def _finish(builder: ConversationBuilder) -> None:
    """Add the document's counts. A rollout has one `usage` for all the turns in its output."""
    response = builder.document.get("response") or builder.document
    output = objects(list_under(response, "output", "items"))
    given = (word(i.get("type")) in OUTPUT_ITEMS or word(i.get("role")) == "user" for i in output)
    add_response_request(
        builder, response, calls=sum(not is_given for is_given, _ in groupby(given))
    )


def _is_item(item: Json) -> bool:
    blocks = {word(block.get("type")) for block in objects(item.get("content"))}
    kind = word(item.get("type"))
    return kind in CALL_ITEMS | OUTPUT_ITEMS or bool(blocks & {"input_text", "output_text"})


FORMAT = Layout(_items_in, _read, _finish).as_format("openai_responses", _is_item)
