"""Rewriting a caller's messages: shortening them as a plan says, and adding cache marks."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from memcli.messages.content import as_blocks, is_media, placeholder
from memcli.messages.fields import Json, first, listed
from memcli.messages.read import (
    REASONING_TEXTS,
    Message,
    MessageGroup,
    is_text_block,
    plain,
    size_of,
)
from memcli.steps import ActionStep, Outgoing, Step
from memcli.text import Count
from memcli.values import as_arguments, as_text, to_json

_Changes = dict[int, Json | None]
"""The replacement of each call or result, by its `id()`. None removes it."""

_KEPT_BLOCKS = ("tool_use", "tool_result", "thinking", "redacted_thinking")

_MAX_CACHE_MARKS = 4


def rewritten(
    turn: MessageGroup, shown: Sequence[Step | None], light: Sequence[bool]
) -> list[Message]:
    """The turn's messages, changed to say what the steps in `shown` say.

    A step that is None is left out. One that is `light` loses what cannot be cut like text: images,
    and blocks of other types.
    """
    changes = dict(_call_changes(turn, shown, light))
    words = _own_text(shown[0]) if shown[0] else ""
    if words == _own_text(turn.steps[0]):
        words = None
    lighten = light[0] or None in shown  # Reasoning may tell of a step that must not be told of.
    bodies: list[Json | None] = []
    for message in turn.messages:
        body = _replaced(message.body, changes)
        if body and (message.role != "result" or not turn.calls):
            if words is not None and (key := _text_key(body)):
                body, words = body | {key: _with_text(body[key], words)}, ""
            body = _lightened(body) if lighten else body
        bodies.append(None if body is None or _is_empty(body) else body)
    if None in bodies:
        bodies = [body and without_id(body) for body in bodies]
    return [m.changed(body) for m, body in zip(turn.messages, bodies, strict=True) if body]


def weights(turn: MessageGroup, count: Count) -> list[int]:
    """The tokens of each step's images and other blocks that cannot be cut like text."""

    def weight(body: Json | None) -> int:
        light = body and _lightened(body)
        return 0 if light == body else size_of(body, count) - size_of(light, count)

    found = [weight(result) for result in turn.results] or [0]
    found[0] += sum(weight(m.body) for m in turn.messages if m.role != "result" or not turn.calls)
    return found


def without_thinking(messages: Sequence[Message]) -> list[Message]:
    """The messages without Claude's thinking blocks. A message that had nothing else is dropped."""
    kept = []
    for message in messages:
        if not message.thinking:
            kept.append(message)
        elif (body := _replaced(message.body, dict.fromkeys(map(id, message.thinking)))) and (
            not _is_empty(body)
        ):
            kept.append(message.changed(body))
    return kept


def _call_changes(
    turn: MessageGroup, shown: Sequence[Step | None], light: Sequence[bool]
) -> Iterator[tuple[int, Json | None]]:
    signed: Json = {}
    for at, (call, result) in enumerate(zip(turn.calls, turn.results, strict=True)):
        before, after = turn.steps[at], shown[at]
        if not isinstance(before, Outgoing) or not isinstance(after, Outgoing):
            # Gemini signs only the first of parallel calls, and refuses a first without.
            signed = {key: call[key] for key in ("extra_content",) if key in call} or signed
            yield from ((id(call), None), (id(result), None))
            continue
        new_call = call if after.text == before.text else _with_arguments(call, before, after)
        new_call, signed = signed | new_call, {}
        yield id(call), new_call
        if result:
            answer = new_call if result is call else result
            if after.result != before.result and "tools" not in answer:  # Those are no text.
                key = "content" if "content" in answer else "output"
                answer = answer | {key: _with_text(answer.get(key), after.result)}
            yield id(result), _lightened(answer) if light[at] else answer


def _with_arguments(call: Json, before: Outgoing, after: Outgoing) -> Json:
    """The call with shortened arguments. Those in a provider's own form, as a click's, stay."""
    for key in ("function", "custom"):
        if key in call:
            return call | {key: _with_arguments(call[key], before, after)}
    given = first(call, "arguments", "input")
    if isinstance(after, ActionStep):
        arguments = after.tool_args
    else:
        own = as_arguments(given).items()
        arguments = {key: after.text if each == before.text else each for key, each in own}
    if "arguments" in call:
        return call | {"arguments": to_json(arguments)}
    if isinstance(given, str):
        return call | {"input": as_text(arguments.get("input", arguments))}
    return call | {"input": arguments} if "input" in call else call


def _replaced(body: Json, changes: _Changes) -> Json | None:
    if id(body) in changes:
        return changes[id(body)]
    new = dict(body)
    for key in ("content", "tool_calls", "thinking_blocks", "function_call"):
        if isinstance(old := body.get(key), list):
            new[key] = [kept for each in old if (kept := changes.get(id(each), each)) is not None]
        elif isinstance(old, dict):
            new[key] = changes.get(id(old), old)
        if old and not new[key] and key != "content":
            del new[key]
    return new


def _own_text(step: Step) -> str | None:
    return (step.thought or "") if isinstance(step, Outgoing) else step.text


def _text_key(body: Json) -> str | None:
    keys = ("content", "refusal") if "role" in body else ()
    return next((key for key in keys if body.get(key)), None)


def _with_text(content: Any, text: str) -> Any:
    """The content with this text in its first text block, and with no other text block."""
    if isinstance(content, dict):
        return content if is_media(content) else text
    if not isinstance(content, list):
        return text
    kept = []
    for block in as_blocks(content):
        if not is_text_block(block) and "stdout" not in block:
            kept.append(block)
        elif text and "stdout" in block:  # The output of Responses' shell tool.
            kept.append(block | {"stdout": text, "stderr": ""})
            text = ""
        elif text:
            own = {key: block[key] for key in block.keys() - {"citations", "logprobs"}}
            cited: Json = {"annotations": []} if "annotations" in block else {}
            kept.append(own | cited | {"refusal" if "refusal" in block else "text": text})
            text = ""
    return [{"type": "text", "text": text}, *kept] if text else kept


def _lightened(body: Json) -> Json | None:
    """The message without its media and reasoning, or None if that is all that it is."""
    if "role" not in body and not body.keys() & {"call_id", "tool_use_id", "arguments"}:
        return None  # Reasoning, or what the provider did on its own side.
    # Some providers refuse a call whose reasoning is missing, but none checks what it says.
    new = body | {key: "…" for key in REASONING_TEXTS if isinstance(body.get(key), str)}
    for key in ("content", "output"):
        if isinstance(body.get(key), list):
            new[key] = [kept for block in body[key] if (kept := _light_block(block, body))]
    return new


def _light_block(block: Any, body: Json) -> Any:
    if not isinstance(block, dict) or is_text_block(block) or block["type"] in _KEPT_BLOCKS:
        return block
    if body.get("role") == "assistant":
        return None
    return _stand_in(block, body)


def _stand_in(block: Json, body: Json) -> Json:
    """The text block that is sent in place of another block of this message."""
    is_item = block["type"] in ("input_image", "input_file") or "call_id" in body
    text = placeholder(block) if is_media(block) else f"[{block['type']} omitted]"
    return {"type": "input_text" if is_item else "text", "text": text}


def with_placeholders(body: Json, gone: Collection[int]) -> Json:
    """The message with a placeholder for each image or file whose `id()` is in `gone`."""

    def shown(block: Any) -> Any:
        if id(block) in gone:
            return _stand_in(block, body)
        is_result = isinstance(block, dict) and block.get("type") == "tool_result"
        return with_placeholders(block, gone) if is_result else block

    keys = (key for key in ("content", "output") if isinstance(body.get(key), list))
    return body | {key: list(map(shown, body[key])) for key in keys}


def _is_empty(body: Json) -> bool:
    said = ("content", "refusal", "tool_calls", "function_call")
    return body.get("role") in ("user", "assistant") and not any(map(body.get, said))


def without_id(item: Json) -> Json | None:
    """The item without its id. The Responses API refuses the ids of a reply that is not whole."""
    if item.get("type") == "reasoning":
        return None
    linked = item.get("type") in ("message", "function_call", "custom_tool_call")
    return {key: each for key, each in item.items() if key != "id"} if linked else item


def with_cache_marks(messages: list[Any], *sent_apart: Any) -> list[Any]:
    """Add Anthropic's cache marks to the last message and the first.

    The first outlasts compactions, with the system prompt and the tools. The caller's own marks,
    here and in what is `sent_apart`, stay, and count towards the limit.
    """
    bodies, marked = plain(messages), list(messages)
    own = _marks([bodies, plain(sent_apart)])
    # A mark for an hour may not come after one for five minutes, so the first is then left out.
    wanted = [len(bodies) - 1, *([] if any(m.get("ttl") == "1h" for m in own) else [0])]
    for at in list(dict.fromkeys(wanted))[: max(_MAX_CACHE_MARKS - len(own), 0)] if bodies else ():
        content = as_blocks(listed(bodies[at].get("content") or None))
        last = content[-1] if content else {"type": "thinking"}
        if last.get("type") not in ("thinking", "redacted_thinking") and not _marks(last):
            last["cache_control"] = {"type": "ephemeral"}
            marked[at] = _with_content(bodies[at], content)
    return marked


def _with_content(message: Json, content: list[Json]) -> Json:
    """The message with other content. A response that was appended whole loses its metadata."""
    own = {"role": "assistant"} if message["role"] == "assistant" else message
    return own | {"content": content}


def _marks(value: Any) -> list[Json]:
    if isinstance(value, list):
        return [mark for each in value for mark in _marks(each)]
    if not isinstance(value, dict):
        return []
    own = [value["cache_control"]] if isinstance(value.get("cache_control"), dict) else []
    return own + _marks(value.get("content"))
