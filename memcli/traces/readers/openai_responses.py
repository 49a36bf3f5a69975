"""OpenAI Responses items: bare, or under a request's `input` and a response's `output`."""

from __future__ import annotations

from typing import Any

from memcli.traces.conversations import Layout, list_under
from memcli.wire.builder import RunBuilder
from memcli.wire.fields import Json, dig, first, listed, objects, word
from memcli.wire.responses import CALL_ITEMS, OUTPUT_ITEMS, read_item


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


def _read(run: RunBuilder, item: Json) -> None:
    run.at(item.get("timestamp"))
    read_item(run, item)


def _is_item(item: Json) -> bool:
    blocks = {word(block.get("type")) for block in objects(item.get("content"))}
    kind = word(item.get("type"))
    return kind in CALL_ITEMS | OUTPUT_ITEMS or bool(blocks & {"input_text", "output_text"})


FORMAT = Layout(_items_in, _read).as_format("openai_responses", _is_item)
