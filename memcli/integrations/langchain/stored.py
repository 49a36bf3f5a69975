"""The LangChain messages that steps keep in `extra`, so that a run can carry on from the log."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterator, Sequence
from typing import Any, cast

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    HumanMessage,
    ToolMessage,
    messages_from_dict,
)

from memcli.integrations.langchain.messages import calls_of, with_calls
from memcli.messages import write
from memcli.messages.content import Json
from memcli.steps import Outgoing, Step, batches
from memcli.text.masking import redact

MESSAGE, RESULT = "langchain", "langchain_result"
"""Of a batch, the first call holds the model's message."""
CALL = "langchain_call"
"""The tool's name and arguments, which a delegation has no fields for."""
INJECTED = "langchain_injected"
"""Marks a message that middleware added to one request, and the agent does not keep."""
STAND_IN = "memcli: no result"
"""The artifact of a message that answers a call only because providers want an answer."""

_BYTES = "memcli_base64"


def pack(message: BaseMessage) -> Json:
    """A message as JSON. An artifact is left out, since no model is sent one."""
    if isinstance(message, AIMessage) and len(calls := calls_of(message)) > 1:
        message = with_calls(message, calls[:1])  # Or forgetting another would leave its words.
    data = message.model_dump(exclude={"artifact"}, exclude_defaults=True)
    return cast(Json, json.loads(json.dumps(data | {"type": message.type}, default=_flat)))


def unpack(step: Step, key: str = MESSAGE) -> AnyMessage | None:
    if not (packed := (step.extra or {}).get(key)):
        return None
    data = json.loads(json.dumps(packed), object_hook=_unflat)
    return cast(AnyMessage, messages_from_dict([{"type": data["type"], "data": data}])[0])


def to_messages(steps: Sequence[Step]) -> Iterator[AnyMessage]:
    """The conversation, without what is given anew for each request."""
    for turn in batches(steps):
        step = turn[0]
        if calls := [each for each in turn if isinstance(each, Outgoing)]:
            yield _asking(calls)
            yield from map(_answer, calls)
        elif step.kind != "system" and INJECTED not in (step.extra or ()):
            yield unpack(step) or (HumanMessage if step.kind == "task" else AIMessage)(step.text)


def before(stored: Sequence[AnyMessage], given: Sequence[AnyMessage]) -> list[AnyMessage]:
    """The stored messages that come before all that an invocation holds of them."""
    replies = [at for at, message in enumerate(given) if isinstance(message, AIMessage)]
    ids, said = [message.id for message in stored], list(map(_said, stored))
    start = len(stored)
    for at, message in reversed(list(enumerate(given))):
        if message.id and message.id in ids[:start]:
            start = ids.index(message.id)
        # A history kept as dicts gets new ids. What follows its last reply is new even if it was
        # said before: a user may well ask the same thing twice.
        elif replies and at <= replies[-1] and _said(message) in said[:start]:
            start -= 1 + said[:start][::-1].index(_said(message))
    while 0 < start < len(stored) and not isinstance(stored[start], HumanMessage):
        start -= 1  # The question that led to a reply was edited or left out.
    return list(stored[:start])


def _said(message: AnyMessage) -> tuple[object, ...]:
    calls = [call["id"] for call in getattr(message, "tool_calls", ())]
    # The stored one may be masked.
    return message.type, redact(message.text), calls, getattr(message, "tool_call_id", None)


def _asking(calls: Sequence[Outgoing]) -> AIMessage:
    message = cast(AIMessage, unpack(calls[0]) or AIMessage(calls[0].thought or ""))
    if [each["id"] or None for each in calls_of(message)] == [call.call_id for call in calls]:
        return message
    return with_calls(message, list(map(_call, calls)))


def _call(call: Outgoing) -> Json:
    kept = (call.extra or {}).get(CALL)
    return kept or {"name": call.peer, "args": write.arguments(call), "id": call.call_id}


def _answer(call: Outgoing) -> AnyMessage:
    return unpack(call, RESULT) or ToolMessage(
        write.result(call),
        tool_call_id=call.call_id or "",
        name=_call(call)["name"],
        status="error" if call.error else "success",
        artifact=None if call.state in ("completed", "failed") else STAND_IN,
    )


def _flat(value: object) -> object:
    return {_BYTES: base64.b64encode(value).decode()} if isinstance(value, bytes) else str(value)


def _unflat(value: dict[str, Any]) -> object:
    return base64.b64decode(value[_BYTES]) if value.keys() == {_BYTES} else value
