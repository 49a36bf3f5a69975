"""Steps as the messages that a provider takes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from memcli.steps import ActionStep, MessageStep, Outgoing, Step, TaskStep
from memcli.values import to_json

Message = dict[str, Any]
Turn = Sequence[Step] | str
"""One step or a batch of calls; or a text that stands in for steps."""

OPENING = "(The conversation so far follows.)"
_SURROGATE = re.compile("[\ud800-\udfff]")


def sendable(value: Any) -> Any:
    """A deep copy of JSON, with U+FFFD for each lone surrogate, which the SDKs cannot encode."""
    if isinstance(value, str):
        return value if value.isascii() else _SURROGATE.sub("\ufffd", value)
    if isinstance(value, dict):
        return {sendable(key): sendable(inner) for key, inner in value.items()}
    return list(map(sendable, value)) if isinstance(value, list | tuple) else value


def tool_name(call: Outgoing) -> str:
    name = call.tool_name if isinstance(call, ActionStep) else "delegate"
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "tool"


def arguments(call: Outgoing) -> dict[str, Any]:
    if isinstance(call, ActionStep):
        return call.tool_args
    return {"request": call.request} | ({"peer": call.peer} if call.peer else {})


def result(call: Outgoing) -> str:
    if call.result or call.state == "completed":
        return call.result
    return "[no result yet]" if call.state in ("working", "submitted") else f"[{call.state}]"


def thoughts(calls: Sequence[Outgoing]) -> str:
    return "\n".join(dict.fromkeys(call.thought for call in calls if call.thought))


def raw_responses(calls: Sequence[Outgoing]) -> str:
    raw = (call.raw_llm_response for call in calls if isinstance(call, ActionStep))
    return "\n".join(dict.fromkeys(filter(None, raw)))


def spoken(step: Step) -> list[tuple[str, str]]:
    """The role and text of each message that a step other than a call makes."""
    if isinstance(step, TaskStep):
        return [("user", step.task), *([("assistant", step.result)] if step.result else [])]
    if isinstance(step, MessageStep):
        return [
            ("user", f"{step.speaker}: {step.content}")
            if step.speaker
            else ("assistant", step.content)
        ]
    if step.kind == "system":
        return [("system", step.text)]
    return [("user", f"{'Note' if step.kind == 'note' else 'Summary so far'}: {step.text}")]


def _items(turns: Iterable[Turn]) -> Iterator[Message | list[Outgoing]]:
    for turn in turns:
        if isinstance(turn, str):
            yield {"role": "user", "content": turn}
        elif calls := [step for step in turn if isinstance(step, Outgoing)]:
            yield calls
        else:
            yield from ({"role": role, "content": text} for role, text in spoken(turn[0]))


def _call_id(call: Outgoing, ids: Mapping[int, str]) -> str:
    return ids.get(call.step_number) or f"memcli_{call.step_number}"


def to_openai(turns: Iterable[Turn], ids: Mapping[int, str]) -> Iterator[Message]:
    for item in _items(turns):
        if isinstance(item, dict):
            yield item
            continue
        calls = [
            {
                "id": _call_id(call, ids),
                "type": "function",
                "function": {"name": tool_name(call), "arguments": to_json(arguments(call))},
            }
            for call in item
        ]
        yield {"role": "assistant", "content": thoughts(item) or None, "tool_calls": calls}
        for call in item:
            yield {"role": "tool", "tool_call_id": _call_id(call, ids), "content": result(call)}


def to_plain(turns: Iterable[Turn], ids: Mapping[int, str]) -> Iterator[Message]:
    for item in _items(turns):
        if isinstance(item, dict):
            yield item
            continue
        written = (f"{tool_name(call)} {to_json(arguments(call))}" for call in item)
        text = raw_responses(item) or "\n".join(filter(None, (thoughts(item), *written)))
        yield {"role": "assistant", "content": text}
        for call in item:
            label = "Error" if call.error else "Observation"
            yield {"role": "user", "content": f"{label}: {result(call)}"}


def to_anthropic(turns: Iterable[Turn], ids: Mapping[int, str]) -> Iterator[Message]:
    """Roles alternate, the user's comes first, and no text block is blank."""
    blocks = list(_anthropic_blocks(turns, ids))
    if blocks and blocks[0][0] != "user":
        blocks.insert(0, ("user", {"type": "text", "text": OPENING}))
    for role, run in groupby(blocks, key=lambda pair: pair[0]):
        yield {"role": role, "content": [block for _, block in run]}


def _anthropic_blocks(
    turns: Iterable[Turn], ids: Mapping[int, str]
) -> Iterator[tuple[str, Message]]:
    for item in _items(turns):
        if isinstance(item, dict):
            role = "assistant" if item["role"] == "assistant" else "user"
            if item["content"].strip():
                yield role, {"type": "text", "text": item["content"]}
            continue
        if thoughts(item).strip():
            yield "assistant", {"type": "text", "text": thoughts(item)}
        for call in item:
            use = {"id": _call_id(call, ids), "name": tool_name(call), "input": arguments(call)}
            yield "assistant", {"type": "tool_use", **use}
        for call in item:
            answer = {"tool_use_id": _call_id(call, ids), "content": result(call)}
            yield (
                "user",
                {"type": "tool_result", **answer, **({"is_error": True} if call.error else {})},
            )


STYLES = {"openai": to_openai, "anthropic": to_anthropic, "plain": to_plain}
