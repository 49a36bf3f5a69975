"""Recognising the steps that memcli 0.1 made from the SDK's items."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from memcli.integrations.openai_agents.items import Item, item_indexes
from memcli.log.matching import hashes_of
from memcli.messages.content import text_of
from memcli.messages.fields import dig, listed, word
from memcli.messages.read import MessageGroup
from memcli.messages.tool_calls import is_output
from memcli.steps import ActionStep, MessageStep, Step
from memcli.values import as_text

_NO_TEXT = frozenset({"compaction", "image_generation_call"})
_NOT_READ = frozenset({"type", "id", "call_id", "status", "provider_data"})


def is_old(step: Step) -> bool:
    """Return whether memcli 0.1 stored the step. It did not note what it follows."""
    return "after" not in hashes_of(step)


def old_form(step: Step, group: MessageGroup) -> Step:
    """Return the step as memcli 0.1 made it: with reasoning in its text, and no images."""
    items = {message.index: message.body for message in group.messages}
    if not isinstance(step, ActionStep):
        text = _joined_text(list(items.values()))
        return MessageStep(text) if group.role == "reply" else replace(step, extra=None)
    for call, indexes in zip(group.calls, item_indexes(group), strict=False):
        if step.call_id in (call.get("call_id"), call.get("id")):
            own = [items[index] for index in indexes]
            return replace(step, thought=_joined_text(own[: own.index(call)]) or None)
    return step


def _joined_text(items: Sequence[Item]) -> str:
    return "\n".join(filter(None, map(_item_text, items)))


def _item_text(item: Item) -> str:
    """Return the text that a model reads of an item, without images, files or ciphertext."""
    kind = word(item.get("type"))
    if kind == "function_call":
        return as_text(item.get("arguments"))
    if is_output(item) and "output" in item:
        return text_of(item["output"])
    if kind == "reasoning" or "role" in item:
        blocks = [*listed(item.get("summary")), *listed(item.get("content"))]
        return "\n".join(filter(None, (text_of(dig(each, "refusal") or each) for each in blocks)))
    return "" if kind in _NO_TEXT else as_text({k: item[k] for k in item if k not in _NOT_READ})
