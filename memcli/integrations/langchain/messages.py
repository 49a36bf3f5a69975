"""LangChain's messages as dicts and steps, and back."""

from __future__ import annotations

import base64
import inspect
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    HumanMessage,
    ToolMessage,
    convert_to_messages,
    messages_from_dict,
)
from langgraph.pregel import Pregel

from memcli.integrations.adapter import as_delegation
from memcli.messages import write
from memcli.messages.fields import Json, dig
from memcli.messages.read import MessageGroup, ModelReply
from memcli.messages.usage import langchain_counts
from memcli.steps import ActionStep, Outgoing, Step, batches
from memcli.text.masking import redact
from memcli.values import as_arguments, as_text, to_json

_ROLES = {"system": "system", "developer": "system", "assistant": "assistant"}
_CALL_BLOCKS = ("tool_use", "function_call", "tool_call", "invalid_tool_call", "custom_tool_call")
_REASONING = ("reasoning_content", "thinking_blocks")
"""What models of DeepSeek and LiteLLM keep in `additional_kwargs`, and send again."""

MESSAGE, RESULT = "langchain", "langchain_result"
"""The keys in `extra` for a step's message and its result. A batch's first call has the message."""
CALL = "langchain_call"
"""The key in `extra` for a tool's name and arguments, which a delegation has no fields for."""
INJECTED = "langchain_injected"
"""Marks a message that middleware added to one request, and the agent does not keep."""
STAND_IN = "memcli: no result"
"""The artifact of a message that answers a call only because providers want an answer."""

_BYTES = "memcli_base64"


def to_dict(message: BaseMessage) -> Json:
    """Return a message in the shape of Chat Completions, with any provider's blocks as content."""
    body: Json = {"content": message.content}
    if isinstance(message, ToolMessage):
        failed = message.status == "error"
        return body | {"role": "tool", "tool_call_id": message.tool_call_id, "is_error": failed}
    if not isinstance(message, AIMessage):
        role = _ROLES.get(getattr(message, "role", message.type), "user")
        return body | {"role": role} | ({"name": message.name} if message.name else {})
    if isinstance(message.content, list):
        body["content"] = [_native_block(b, message) for b in message.content if not _is_call(b)]
    if calls := calls_of(message):
        body["tool_calls"] = list(map(_call_dict, calls))
    kept = message.additional_kwargs
    return body | {"role": "assistant"} | {key: kept[key] for key in _REASONING if key in kept}


def from_dict(body: Json, source: AnyMessage | None) -> AnyMessage:
    """Return a copy of `source` that says what `body` does, or a new message if there is none."""
    if source is None:
        return cast(AnyMessage, convert_to_messages([body])[0])
    if not isinstance(source, AIMessage):
        return source.model_copy(update={"content": body["content"]})
    content = body["content"]
    if isinstance(content, list):
        blocks = [_native_block(block, source) for block in source.content]
        content = [source.content[blocks.index(b)] if b in blocks else b for b in content]
        content += filter(_is_call, source.content)
    kept = {key: each for key, each in source.additional_kwargs.items() if key not in _REASONING}
    kept |= {key: body[key] for key in _REASONING if key in body}
    calls = [
        {"name": asked["name"], "args": as_arguments(asked["arguments"]), "id": call["id"]}
        for call in body.get("tool_calls", ())
        for asked in [call["function"]]
    ]
    changed = source.model_copy(update={"content": content, "additional_kwargs": kept})
    return with_calls(changed, calls)


def with_calls(message: AIMessage, calls: Sequence[Any]) -> AIMessage:
    """Return a copy of a message with only these calls, also in the provider's own fields."""
    content = message.content
    if isinstance(content, list):
        same = {_call_key(call) for call in calls} & {
            _call_key(call) for call in message.tool_calls
        }
        ids = {id for id, _ in same}
        content = [kept for block in content if (kept := _without_item_id(block, ids))]
    kept_keys = message.additional_kwargs.keys() - {"tool_calls", "function_call"}
    changes = {
        "content": content,
        "additional_kwargs": {key: message.additional_kwargs[key] for key in kept_keys},
        "tool_calls": [
            {"name": c["name"], "args": as_arguments(c["args"]), "id": c["id"], "type": "tool_call"}
            for c in calls
        ],
        "invalid_tool_calls": [],
    }
    return message.model_copy(update=changes)


def calls_of(message: AIMessage) -> list[Any]:
    # LangChain answers a malformed call too, if it has an id.
    return [*message.tool_calls, *(call for call in message.invalid_tool_calls if call["id"])]


def reply_of(messages: Sequence[BaseMessage]) -> ModelReply:
    """Return what a model said, with the token counts that LangChain took from the provider."""
    said = messages[0]
    about = said.response_metadata
    counts = langchain_counts(getattr(said, "usage_metadata", None) or {}, about)
    is_one_prompt = all(block["type"] != "server_tool_call" for block in said.content_blocks)
    model = about.get("model_name") or about.get("model")
    return ModelReply(list(map(to_dict, messages)), model, counts, said.id, is_one_prompt)


def _call_dict(call: Json) -> Json:
    function = {"name": call["name"] or "", "arguments": as_text(call["args"])}
    return {"id": call["id"] or "", "type": "function", "function": function}


def _call_key(call: Any) -> tuple[str, str]:
    return call["id"], as_text(call["args"])


def _is_call(block: str | Json) -> bool:
    return dig(block, "type") in _CALL_BLOCKS


def _native_block(block: str | Json, message: AIMessage) -> str | Json:
    """Return a block, with Claude's signed thinking in the form that LangChain's v1 hides."""
    if isinstance(block, str) or message.response_metadata.get("model_provider") != "anthropic":
        return block
    if block.get("type") == "reasoning" and (signature := dig(block, "extras", "signature")):
        return {"type": "thinking", "thinking": block.get("reasoning", ""), "signature": signature}
    return block["value"] if dig(block, "value", "type") == "redacted_thinking" else block


def _without_item_id(block: str | Json, unchanged: set[str]) -> str | Json | None:
    """Return a block of an edited reply without its id, or None if it must be left out.

    The Responses API knows items by id, and refuses those of a reply that is not whole. LangChain
    makes the blocks of calls anew from `tool_calls`.
    """
    if isinstance(block, str):
        return block
    if _is_call(block):
        return block if block["type"] == "tool_use" and block.get("id") in unchanged else None
    if block.get("type") == "text":
        return {key: each for key, each in block.items() if key != "id"}
    return None if block.get("type") == "reasoning" and "id" in block else block


@dataclass(frozen=True)
class StepAdapter:
    """Adds to each step the message that it came from, and makes calls of agents delegations.

    `agents` has the agent behind each tool, and `injected` the indexes of middleware's messages.
    """

    messages: Sequence[AnyMessage]
    agents: Mapping[str, str | None]
    injected: Collection[int] = ()

    def __call__(self, step: Step, group: MessageGroup) -> Step:
        index = group.messages[0].index or 0
        message, *results = (self.messages[each.index or 0] for each in group.messages)
        call_id = getattr(step, "call_id", None)
        calls = calls_of(message) if isinstance(message, AIMessage) else []
        call = next((each for each in calls if (each["id"] or None) == call_id), None)
        extra: Json = {MESSAGE: pack(message)} if not call or call is calls[0] else {}
        if index in self.injected:
            extra[INJECTED] = True
        step = replace(step, extra=step.extras | extra)
        if call and isinstance(step, Outgoing):
            step = _with_result(self._delegated(step, call), results)
        return step

    def _delegated(self, step: Outgoing, call: Json) -> Outgoing:
        if isinstance(step, ActionStep) and (peer := self.agents.get(step.tool_name)):
            texts = [each for each in step.tool_args.values() if isinstance(each, str)]
            request = max(texts, key=len, default=to_json(step.tool_args))
            step = as_delegation(step, request, peer)
        if isinstance(step, ActionStep):
            return step
        asked = {key: call[key] for key in ("name", "args", "id")}
        return replace(step, extra=step.extras | {CALL: asked})


def _with_result(step: Outgoing, results: Sequence[AnyMessage]) -> Outgoing:
    answers = (each for each in results if isinstance(each, ToolMessage))
    result = next((each for each in answers if each.tool_call_id == (step.call_id or "")), None)
    if result is None:
        return step
    if result.artifact is not STAND_IN:
        return replace(step, extra=step.extras | {RESULT: pack(result)})
    unanswered: Json = {"observation" if isinstance(step, ActionStep) else "response": None}
    return replace(step, state="working", error=None, **unanswered)


def agent_behind(tool: Any) -> str | None:
    """Return the name of the `create_agent` agent that a tool's function refers to, if any."""
    try:
        function = inspect.unwrap(getattr(tool, "func", None) or tool.coroutine)
        names = inspect.getclosurevars(function)
    except (AttributeError, TypeError, ValueError):  # It is not made of a plain function.
        return None
    for used in (*names.nonlocals.values(), *names.globals.values()):
        about = dig(used.config, "metadata") if isinstance(used, Pregel) else None
        if dig(about, "ls_integration") == "langchain_create_agent":
            return str(dig(about, "lc_agent_name") or tool.name)
    return None


def pack(message: BaseMessage) -> Json:
    """Return a message as JSON. An artifact is left out, since no model is sent one."""
    if isinstance(message, AIMessage) and len(calls := calls_of(message)) > 1:
        message = with_calls(message, calls[:1])  # Or forgetting another would leave its words.
    data = message.model_dump(exclude={"artifact"}, exclude_defaults=True)
    return cast(Json, json.loads(json.dumps(data | {"type": message.type}, default=_encode)))


def unpack(step: Step, key: str = MESSAGE) -> AnyMessage | None:
    """Return the message that a step holds under this key, if it has one."""
    if not (packed := step.extras.get(key)):
        return None
    data = json.loads(json.dumps(packed), object_hook=_decode)
    return cast(AnyMessage, messages_from_dict([{"type": data["type"], "data": data}])[0])


def _encode(value: object) -> object:
    return {_BYTES: base64.b64encode(value).decode()} if isinstance(value, bytes) else str(value)


def _decode(value: dict[str, Any]) -> object:
    return base64.b64decode(value[_BYTES]) if value.keys() == {_BYTES} else value


def to_messages(steps: Sequence[Step]) -> Iterator[AnyMessage]:
    """Yield the stored conversation, without system prompts and what middleware injected."""
    for batch in batches(steps):
        step = batch[0]
        if calls := [each for each in batch if isinstance(each, Outgoing)]:
            yield _calling_message(calls)
            yield from map(_result_message, calls)
        elif step.kind != "system" and INJECTED not in step.extras:
            yield unpack(step) or (HumanMessage if step.kind == "task" else AIMessage)(step.text)


def _calling_message(calls: Sequence[Outgoing]) -> AIMessage:
    message = cast(AIMessage, unpack(calls[0]) or AIMessage(calls[0].thought or ""))
    if [each["id"] or None for each in calls_of(message)] == [call.call_id for call in calls]:
        return message
    return with_calls(message, list(map(_tool_call, calls)))


def _tool_call(call: Outgoing) -> Json:
    kept = call.extras.get(CALL)
    return kept or {"name": call.peer, "args": write.arguments(call), "id": call.call_id}


def _result_message(call: Outgoing) -> AnyMessage:
    return unpack(call, RESULT) or ToolMessage(
        write.result(call),
        tool_call_id=call.call_id or "",
        name=_tool_call(call)["name"],
        status="error" if call.error else "success",
        artifact=None if call.state in ("completed", "failed") else STAND_IN,
    )


def messages_before(stored: Sequence[AnyMessage], given: Sequence[AnyMessage]) -> list[AnyMessage]:
    """Return the stored messages that come before the first one that an invocation was given."""
    replies = [at for at, message in enumerate(given) if isinstance(message, AIMessage)]
    ids, said = [message.id for message in stored], list(map(_comparable, stored))
    start = len(stored)
    for at, message in reversed(list(enumerate(given))):
        if message.id and message.id in ids[:start]:
            start = ids.index(message.id)
        # A history kept as dicts gets new ids. What follows its last reply is new even if it was
        # said before: a user may well ask the same thing twice.
        elif replies and at <= replies[-1] and _comparable(message) in said[:start]:
            start -= 1 + said[:start][::-1].index(_comparable(message))
    while 0 < start < len(stored) and not isinstance(stored[start], HumanMessage):
        start -= 1  # The question that led to a reply was edited or left out.
    return list(stored[:start])


def _comparable(message: AnyMessage) -> tuple[object, ...]:
    calls = [call["id"] for call in getattr(message, "tool_calls", ())]
    # The stored one may be masked.
    return message.type, redact(message.text), calls, getattr(message, "tool_call_id", None)
