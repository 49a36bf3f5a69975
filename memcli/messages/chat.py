"""Chat messages, as OpenAI, Anthropic and those who follow them write them."""

from __future__ import annotations

from typing import Any

from memcli.messages.builder import RunBuilder
from memcli.messages.content import (
    TEXT_TYPES,
    Json,
    Result,
    as_blocks,
    block_kind,
    command_result,
    embedded,
    first,
    flag,
    ident,
    listed,
    result_of,
    split_content,
    state_of,
    text_of,
    word,
)
from memcli.messages.pairing import OpenCall
from memcli.steps import MessageStep
from memcli.values import as_text

_CALL_BLOCKS = frozenset({"tool_use", "tool_call", "function_call", "function", "mcp_tool_use"})
_RESULT_BLOCKS = frozenset({"tool_result", "mcp_tool_result"})
_RESULT_KEYS = frozenset({"type", "tool_use_id", "is_error", "cache_control", "name"})

_DELEGATING_TOOLS = frozenset({"Task", "Agent", "task"})


def read_message(run: RunBuilder, message: Json) -> None:
    run.at(first(message, "timestamp", "created_at"))
    role, content = word(message["role"]), message.get("content")
    if role in ("system", "developer"):
        run.system(text_of(content))
    elif role in ("user", "human"):
        run.user(_read_results(run, content), peer=ident(message.get("name")) or "user")
    elif role in ("assistant", "ai", "model") or message.get("tool_calls"):
        read_response(run, message)
    elif role in ("tool", "function"):
        _read_tool_message(run, message)
    elif role:
        run.reading.unknown[f"role {role}"] += 1
        run.add(MessageStep(text_of(content), message["role"], timestamp=run.time))
    else:
        raise KeyError("role")


def read_response(run: RunBuilder, message: Json) -> None:
    """A whole response of the model, with its calls as a list or as blocks, or as both."""
    calls = listed(message.get("tool_calls") or message.get("function_call") or None)
    run.respond()
    run.say(as_text(first(message, "reasoning_content", "reasoning")), reasoning=True)
    for block in listed(message.get("thinking_blocks")):
        run.carry("reasoning", block)
    read_blocks(run, message.get("content") or message.get("refusal"), with_calls=not calls)
    for call in calls:
        read_call(run, call)


def read_blocks(run: RunBuilder, content: Any, *, with_calls: bool = True) -> None:
    """What the model said, thought and called."""
    for block in listed(content):
        if not isinstance(block, dict):
            run.say(as_text(block))
        elif (kind := word(block.get("type"))) in _CALL_BLOCKS:
            if with_calls:
                read_call(run, block)
        elif kind in TEXT_TYPES or kind == "refusal" or (not kind and "text" in block):
            run.say(as_text(first(block, "text", "refusal")))
        elif kind in _RESULT_BLOCKS:
            run.result(block.get("tool_use_id"), block_result(block))
        else:
            _read_other_block(run, kind, block)


def _read_other_block(run: RunBuilder, kind: str, block: Json) -> None:
    if kind == "redacted_thinking" or (kind == "thinking" and block.get("signature")):
        run.carry("reasoning", block)
    elif kind in ("thinking", "reasoning"):
        thought = first(block, "thinking", "reasoning", "summary", "text")
        run.say(text_of(thought), reasoning=True)
    elif kind == "compaction":
        run.compaction(text_of(block.get("content")))
    elif media := split_content(block)[1]:
        run.carry(next(iter(media)), block)
    elif not kind:
        run.say(as_text(block))
        run.reading.unknown[block_kind(block)] += 1
    elif kind != "server_tool_use" and not kind.endswith("_tool_result"):  # the provider's own
        run.reading.unknown[block_kind(block)] += 1


def read_call(run: RunBuilder, call: Json) -> OpenCall:
    """A call in any provider's shape. One that hands a prompt to a sub-agent is a delegation."""
    function = call.get("function") or call.get("custom") or call
    name, call_id = function["name"], first(call, "call_id", "id", "tool_call_id")
    arguments = first(function, "input", "arguments", "args")
    if signed := call.get("extra_content"):  # Gemini wants its thought signature back.
        run.attach("extra_content", signed)
    if name in _DELEGATING_TOOLS:
        order = embedded(arguments)
        peer = order.get("subagent_type")
        if request := order.get("prompt") or (peer and order.get("description")):
            return run.delegate(request, peer or "general-purpose", call_id)
    return run.call(name, arguments, call_id)


def _read_results(run: RunBuilder, content: Any) -> Any:
    """Take the results out of a user turn's content, and return the rest."""
    results, rest = split_results(content)
    for block in results:
        if "content" not in block and any(key.lower() not in _RESULT_KEYS for key in block):
            run.reading.unknown[block_kind(block)] += 1  # Its output is somewhere else.
        run.result(block.get("tool_use_id"), block_result(block))
    return rest


def split_results(content: Any) -> tuple[list[Json], Any]:
    if not isinstance(content, list):
        return [], content
    results: list[Json] = []
    rest: list[Json] = []
    for block in as_blocks(content):
        (results if word(block.get("type")) in _RESULT_BLOCKS else rest).append(block)
    return results, rest


def block_result(block: Json) -> Result:
    content = block.get("content")
    if not flag(block.get("is_error")):
        return result_of(content)
    return command_result(content, failed=True)


def _read_tool_message(run: RunBuilder, message: Json) -> None:
    content = message.get("content")
    if split_results(content)[0]:
        _read_results(run, content)
    else:
        run.result(message.get("tool_call_id"), message_result(message))


def message_result(message: Json) -> Result:
    failed = flag(message.get("is_error")) or state_of(message.get("status")) == "failed"
    return result_of(message.get("content"), failed=failed)
