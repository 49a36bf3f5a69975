"""Anthropic messages. They differ from OpenAI's only in blocks, which that reader takes too."""

from __future__ import annotations

from collections.abc import Sequence

from memcli.traces.feeding import heads
from memcli.traces.format import Format, Record
from memcli.traces.readers.openai_chat import LAYOUT
from memcli.wire.fields import objects, word

_OWN_BLOCKS = frozenset({"tool_use", "tool_result", "thinking", "redacted_thinking"})


def detect(head: Sequence[Record]) -> bool:
    messages = [message for message in LAYOUT.sample(head) if "role" in message]
    if not messages or any(message.get("tool_calls") for message in messages):
        return False
    blocks = (block for message in messages for block in objects(message.get("content")))
    return any(word(block.get("type")) in _OWN_BLOCKS for block in blocks) or any(
        "system" in value or "stop_reason" in value for value in heads(head)
    )


FORMAT = Format("anthropic_messages", detect, LAYOUT.read)
