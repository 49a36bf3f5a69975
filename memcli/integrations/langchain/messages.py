"""LangChain's messages as steps, and a context as LangChain's messages.

A step holds the text that is counted and searched, and its `extra` the rest of the message.
"""

from __future__ import annotations

import base64
import json
import re
import uuid
from collections.abc import Iterator, Sequence
from typing import Any, cast

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    messages_from_dict,
)

from memcli.context.parts import Part, pieces
from memcli.steps import ActionStep, MessageStep, Outgoing, Step, SystemPromptStep, TaskStep
from memcli.wire import content
from memcli.wire import rendering as shown

MESSAGE, RESULT = "langchain", "langchain_result"
"""The keys in `extra`. Of a batch, the first call holds the model's message."""

_BYTES = "memcli_base64"
_MEDIA_MARK = re.compile(r"\[(image|image_url|audio|input_audio|video|media|file|document)\]")
_THOUGHTS = ("text", "reasoning", "thinking", "redacted_thinking", "reasoning_content")


def text_of(message: BaseMessage) -> str:
    """What is counted of a message. The reasoning that led to a call is sent again, so it is."""
    if isinstance(message, ToolMessage | SystemMessage):
        return content.text_of(message.content)
    if not isinstance(message, AIMessage):
        return content.text_of(content.as_blocks(message.content))
    blocks = message.content_blocks if _calls(message) else []
    reasoning = [block.get("reasoning", "") for block in blocks if block["type"] == "reasoning"]
    return "\n".join(filter(None, [*reasoning, str(message.text)]))


def to_steps(message: BaseMessage) -> list[Step]:
    """One step; or for a message with calls, one for each of them, in its order."""
    text, extra = text_of(message), {MESSAGE: pack(message)}
    if isinstance(message, SystemMessage):
        return [SystemPromptStep(text, extra=extra)]
    if not isinstance(message, AIMessage):
        return [TaskStep(text, peer=message.name or "user", extra=extra)]
    calls = _calls(message)
    batch = uuid.uuid4().hex[:12] if len(calls) > 1 else None
    steps: list[Step] = [
        ActionStep(
            call["name"],
            call["args"],
            call_id=call["id"],
            batch=batch,
            thought=None if index else text or None,
            extra=None if index else extra,
        )
        for index, call in enumerate(calls)
    ]
    return steps or [MessageStep(text, extra=extra)]


def to_messages(parts: Sequence[Part]) -> Iterator[AnyMessage]:
    """The original of each message that is shown whole, and a plain one for any other."""
    for piece in pieces(parts):
        if isinstance(piece, str):
            yield HumanMessage(piece)
        elif calls := [step for step in piece.steps if isinstance(step, Outgoing)]:
            yield _asking(calls)
            yield from map(_answer, calls)
        else:
            for role, text in shown.spoken(piece.steps[0]):
                plain = {"system": SystemMessage, "user": HumanMessage}.get(role, AIMessage)
                yield original(piece.steps[0], MESSAGE, text) or cast(AnyMessage, plain(text))


def pack(message: BaseMessage) -> dict[str, Any]:
    """A message as JSON. An artifact is left out, since no model is sent one."""
    data = message.model_dump(exclude={"artifact"}, exclude_defaults=True)
    return cast(
        dict[str, Any], json.loads(json.dumps(data | {"type": message.type}, default=_flat))
    )


def original(step: Step, key: str, text: str | None = None) -> AnyMessage | None:
    """The message that a step keeps under `key`; given a `text`, only if that is all of it."""
    if not (packed := (step.extra or {}).get(key)):
        return None
    data = json.loads(json.dumps(packed), object_hook=_unflat)
    [message] = messages_from_dict([{"type": data["type"], "data": data}])
    is_whole = text is None or unmarked(text) == unmarked(text_of(message))
    return cast(AnyMessage, message) if is_whole else None


def unmarked(text: str) -> str:
    """Without the lines such as `[image]` that stand for media in steps of earlier releases."""
    return "\n".join(line for line in text.split("\n") if not _MEDIA_MARK.fullmatch(line))


def _asking(calls: Sequence[Outgoing]) -> AnyMessage:
    thought = shown.thoughts(calls)
    asked = [
        {"name": shown.tool_name(call), "args": shown.arguments(call), "id": _call_id(call)}
        for call in calls
    ]
    message = original(calls[0], MESSAGE, thought)
    if message is None:
        return AIMessage(thought, tool_calls=asked)
    recorded = cast(list[ActionStep], to_steps(message))
    if [(c.call_id, c.text) for c in recorded] == [(c.call_id, c.text) for c in calls]:
        return message
    # Only the calls were cut. Signed reasoning stays; the provider's copies of the calls go.
    said = message.content
    if not isinstance(said, str):
        said = [each for each in said if isinstance(each, str) or each["type"] in _THOUGHTS]
    kept = message.additional_kwargs.keys() - {"tool_calls", "function_call"}
    return AIMessage(
        said,
        tool_calls=asked,
        additional_kwargs={key: message.additional_kwargs[key] for key in kept},
        response_metadata=message.response_metadata,
    )


def _answer(call: Outgoing) -> AnyMessage:
    text = shown.result(call)
    return original(call, RESULT, text) or ToolMessage(
        text,
        tool_call_id=_call_id(call),
        name=shown.tool_name(call),
        status="error" if call.error else "success",
    )


def _call_id(call: Outgoing) -> str:
    return call.call_id or f"memcli_{call.step_number}"


def _calls(message: AIMessage) -> list[Any]:
    # LangChain answers a malformed call too, if it has an id.
    return [*message.tool_calls, *(call for call in message.invalid_tool_calls if call["id"])]


def _flat(value: object) -> object:
    return {_BYTES: base64.b64encode(value).decode()} if isinstance(value, bytes) else str(value)


def _unflat(value: dict[str, Any]) -> object:
    return base64.b64decode(value[_BYTES]) if value.keys() == {_BYTES} else value
