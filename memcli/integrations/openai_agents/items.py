"""The SDK's items, and their place in a step's `extra`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from memcli.steps import Step
from memcli.values import to_json

Item = dict[str, Any]
Placed = tuple[list[int], Item]
"""An item after its position in the conversation, by which the items of all steps sort."""

KEY = "openai_agents"
INSTRUCTIONS = {"openai_agents_instructions": True}
"""The `extra` of an agent's instructions, which are no item."""

_UNREAD = frozenset(("type", "id", "call_id", "status", "provider_data"))
_MEDIA = frozenset(("computer_screenshot", "image_generation_call", "compaction"))


def placed_in(step: Step) -> list[Placed]:
    return [(position, item) for position, item in (step.extra or {}).get(KEY, ())]


def items_of(steps: Iterable[Step]) -> list[Item]:
    """The items that these steps hold, in the order in which they were added."""
    placed = [each for step in steps for each in placed_in(step)]
    return [item for _, item in sorted(placed, key=lambda each: each[0])]


def is_call(item: Item) -> bool:
    return bool(item.get("call_id")) and str(item.get("type")).endswith("_call")


def is_output(item: Item) -> bool:
    return bool(item.get("call_id")) and str(item.get("type")).endswith("_output")


def text_of(item: Item) -> str:
    """What a model reads of an item, as far as that is text: no images, files or ciphertext."""
    if item.get("type") in _MEDIA:
        return ""
    if item.get("type") == "reasoning":
        return "\n".join(filter(None, (_text(item.get("summary")), _text(item.get("content")))))
    if item.get("type") == "function_call":
        return _text(item.get("arguments"))
    if is_output(item) and "output" in item:
        return _text(item["output"])
    if "role" in item:
        return _text(item.get("content"))
    return to_json({name: value for name, value in item.items() if name not in _UNREAD})


def _text(content: object) -> str:
    if isinstance(content, list):
        return "\n".join(filter(None, map(_text, content)))
    if not isinstance(content, dict):
        return "" if content is None else str(content)
    if content.get("type") in _MEDIA or str(content.get("type")).startswith(("input_", "output_")):
        return str(content.get("text") or "")
    return str(content.get("text") or content.get("refusal") or to_json(content))
