"""Writing steps as the messages that a provider takes, in each of the `STYLES`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from memcli.messages.content import for_anthropic, for_chat, for_responses, media_of, with_media
from memcli.messages.fields import Json
from memcli.steps import ActionStep, MessageStep, Outgoing, Step, TaskStep, is_models_note
from memcli.text.quoting import defused
from memcli.values import to_json

StepsOrText = Sequence[Step] | str
"""A turn to write: one step, a batch of calls, or a text that stands in for steps."""

DIGEST_TOOL = "digest_of_earlier_steps"
"""The name of the call that memcli makes up, to send a digest as its result."""
DIGEST_HEADING = "Digest of earlier messages:"
"""The first line of a digest in a chat without tools, where it is sent as the assistant's."""
OPENING = "(The conversation so far follows.)"
"""The user's message that is put first where a provider needs one there."""
UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
"""The `extra_content` that Gemini documents for a call that it did not make itself."""
_REASONING = {"anthropic": ("thinking", "redacted_thinking"), "responses": ("reasoning",)}
_SURROGATE = re.compile("[\ud800-\udfff]")


def to_openai(turns: Iterable[StepsOrText], ids: Mapping[int, str]) -> Iterator[Json]:
    """The turns as messages of Chat Completions. `ids` has call ids by step number."""
    items = list(_items(turns))
    is_signed = any(_signature(call) for item in items if isinstance(item, list) for call in item)
    for item in items:
        if isinstance(item, _TextMessage):
            yield {"role": item.role, "content": with_media(item.text, item.media, for_chat)}
            continue
        calls = [
            {"id": _call_id(call, ids), "type": "function", "function": _function(call)}
            | ({"extra_content": _signature(call) or UNSIGNED} if is_signed else {})
            for call in item
        ]
        yield {"role": "assistant", "content": thoughts(item) or None, "tool_calls": calls}
        for call in item:
            text = with_media(result(call), media_of(call))  # A tool message holds only text.
            yield {"role": "tool", "tool_call_id": _call_id(call, ids), "content": text}


def to_responses(turns: Iterable[StepsOrText], ids: Mapping[int, str]) -> Iterator[Json]:
    """The turns as items of the Responses API."""
    for item in _items(turns):
        for thought in reasoning(
            item.steps if isinstance(item, _TextMessage) else item, "responses"
        ):
            # With its id, the provider asks for the id of the item after it, which is not kept.
            yield {key: value for key, value in thought.items() if key != "id"}
        if isinstance(item, _TextMessage):
            yield {"role": item.role, "content": _input(item.text, item.media)}
            continue
        if thoughts(item):
            yield {"role": "assistant", "content": thoughts(item)}
        for call in item:
            yield {"type": "function_call", "call_id": _call_id(call, ids), **_function(call)}
        for call in item:
            output = _input(result(call), media_of(call))
            yield {"type": "function_call_output", "call_id": _call_id(call, ids), "output": output}


def _input(text: str, blocks: list[Json]) -> str | list[Json]:
    return with_media(text, blocks, for_responses, "input_text")


def to_plain(turns: Iterable[StepsOrText], ids: Mapping[int, str]) -> Iterator[Json]:
    """The turns as messages of text alone, for models without tool calling."""
    for item in _items(turns):
        if isinstance(item, _TextMessage):
            yield {"role": item.role, "content": with_media(item.text, item.media)}
            continue
        written = (f"{tool_name(call)} {to_json(arguments(call))}" for call in item)
        text = raw_responses(item) or "\n".join(filter(None, (thoughts(item), *written)))
        yield {"role": "assistant", "content": text}
        for call in item:
            label = "Error" if call.error else "Observation"
            text = f"{label}: {with_media(result(call), media_of(call))}"
            # With no tool role, only quoting keeps a result from passing for memcli's own lines.
            is_digest = call.step_number < 0
            yield {"role": "user", "content": text if is_digest else defused(f"_{text}")[1:]}


def to_anthropic(turns: Iterable[StepsOrText], ids: Mapping[int, str]) -> Iterator[Json]:
    """The turns as Anthropic's messages.

    Roles alternate, the user's comes first, and no text block is blank.
    """
    blocks: list[tuple[str, Json]] = []
    may_think = True
    for item in _items(turns):
        thinking = reasoning(item.steps if isinstance(item, _TextMessage) else item, "anthropic")
        # Thinking must open its message, and once a block is left out the later ones are void.
        may_think &= not thinking or (bool(blocks) and blocks[-1][0] == "user")
        blocks += (("assistant", block) for block in thinking if may_think)
        blocks += _text_blocks(item) if isinstance(item, _TextMessage) else _call_blocks(item, ids)
    if blocks and blocks[0][0] != "user":
        blocks.insert(0, ("user", {"type": "text", "text": OPENING}))
    for role, run in groupby(blocks, key=lambda pair: pair[0]):
        yield {"role": role, "content": [block for _, block in run]}


def _text_blocks(message: _TextMessage) -> list[tuple[str, Json]]:
    shown = with_media(message.text, message.media, for_anthropic)
    if isinstance(shown, str):
        shown = [{"type": "text", "text": shown}] if shown.strip() else []
    return [("assistant" if message.role == "assistant" else "user", block) for block in shown]


def _call_blocks(calls: list[Outgoing], ids: Mapping[int, str]) -> Iterator[tuple[str, Json]]:
    yield from _text_blocks(_TextMessage("assistant", thoughts(calls), []))
    for call in calls:
        use = {"id": _call_id(call, ids), "name": tool_name(call), "input": arguments(call)}
        yield "assistant", {"type": "tool_use", **use}
    for call in calls:
        shown = with_media(result(call), media_of(call), for_anthropic)
        answer = {"type": "tool_result", "tool_use_id": _call_id(call, ids), "content": shown}
        yield "user", answer | ({"is_error": True} if call.error else {})


STYLES = {
    "openai": to_openai,
    "anthropic": to_anthropic,
    "responses": to_responses,
    "plain": to_plain,
}


class _TextMessage(NamedTuple):
    role: str
    text: str
    media: list[Json]
    steps: Sequence[Step] = ()
    """The steps whose reasoning goes before it."""


def _items(turns: Iterable[StepsOrText]) -> Iterator[_TextMessage | list[Outgoing]]:
    for turn in turns:
        if isinstance(turn, str):
            yield _TextMessage("user", turn, [])
        elif calls := calls_in(turn):
            yield calls
        else:
            for role, text in spoken(turn[0]):
                is_reply = role == "assistant" and bool(text.strip())
                shown = media_of(turn[0]) if role == "user" else []
                yield _TextMessage(role, text, shown, turn if is_reply else ())


def _call_id(call: Outgoing, ids: Mapping[int, str]) -> str:
    number = call.step_number
    return ids.get(number) or (made_up_id(number) if number < 0 else f"memcli_{number}")


def made_up_id(number: int) -> str:
    """The id of a call that memcli makes up. Mistral takes only nine letters and digits."""
    return f"{'d' if number < 0 else 'n'}{abs(number) % 16**8:08x}"


def _function(call: Outgoing) -> Json:
    return {"name": tool_name(call), "arguments": to_json(arguments(call))}


def _signature(step: Step) -> Any:
    return step.extra and step.extra.get("extra_content")


def sendable(value: Any) -> Any:
    """A deep copy of JSON, with U+FFFD for each lone surrogate, which the SDKs cannot encode."""
    if isinstance(value, str):
        return value if value.isascii() else _SURROGATE.sub("\ufffd", value)
    if isinstance(value, dict):
        return {sendable(key): sendable(inner) for key, inner in value.items()}
    return list(map(sendable, value)) if isinstance(value, list | tuple) else value


def tool_name(call: Outgoing) -> str:
    """The name under which a call is sent, in the characters that providers allow."""
    name = call.tool_name if isinstance(call, ActionStep) else "delegate"
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "tool"


def arguments(call: Outgoing) -> dict[str, Any]:
    """The arguments with which a call is sent."""
    if isinstance(call, ActionStep):
        return call.tool_args
    return {"request": call.request} | ({"peer": call.peer} if call.peer else {})


def result(call: Outgoing) -> str:
    """The text that is sent as a call's result. If it has none, its state is sent."""
    if call.result or call.state == "completed":
        return call.result
    return "[no result yet]" if call.state in ("working", "submitted") else f"[{call.state}]"


def calls_in(turn: Sequence[Step]) -> list[Outgoing]:
    """The calls that a turn is sent as. A model's note is sent as the call that wrote it."""
    if is_models_note(note := turn[0]):
        asked, done = {"text": note.text}, f"Noted as {note.handle}."
        return [ActionStep("note", asked, observation=done, step_number=note.step_number)]
    return [step for step in turn if isinstance(step, Outgoing)]


def thoughts(calls: Sequence[Outgoing]) -> str:
    """The text that the model wrote before these calls."""
    return "\n".join(dict.fromkeys(call.thought for call in calls if call.thought))


def raw_responses(calls: Sequence[Outgoing]) -> str:
    """The model's whole responses that made these calls, where they were kept."""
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


def reasoning(steps: Iterable[Step], style: str) -> list[Json]:
    """The reasoning blocks of these steps that can be sent back in this style."""
    kept = (step.extra.get("reasoning") for step in steps if step.extra)
    blocks = (block for each in kept if isinstance(each, list) for block in each)
    kinds = _REASONING.get(style, ())
    return [block for block in blocks if isinstance(block, dict) and block.get("type") in kinds]
