"""Reading providers' messages into a `RunBuilder`. Most formats hold such messages.

In order: chat messages (OpenAI's and Anthropic's), items of the Responses API (which Codex writes
too), Gemini's contents, and the token counts of a request.
"""

from __future__ import annotations

from collections.abc import Callable
from hashlib import sha256
from itertools import takewhile
from typing import Any

from memcli.calls.results import rejection
from memcli.messages.content import TEXT_TYPES, as_blocks, block_kind, split_content, text_of
from memcli.messages.fields import Json, dig, embedded, first, flag, ident, listed, tagged, word
from memcli.messages.tool_calls import (
    CALL_ITEMS,
    OUTPUT_ITEMS,
    OpenCall,
    Result,
    block_result,
    chat_call,
    gemini_result,
    item_call,
    message_result,
    output_of,
    result_of,
)
from memcli.messages.usage import as_count, billing_in, counts_in
from memcli.steps import CompactionStep, MessageStep
from memcli.traces.builder import RunBuilder
from memcli.values import as_text

_CALL_BLOCKS = frozenset({"tool_use", "tool_call", "function_call", "function", "mcp_tool_use"})
_RESULT_BLOCKS = frozenset({"tool_result", "mcp_tool_result"})
_SERVER_BLOCKS = frozenset({"server_tool_use", "fallback"})
_RESULT_KEYS = frozenset({"type", "tool_use_id", "is_error", "cache_control", "name"})

# Tool schemas are no steps, and what the provider does on its own side is no call of the agent's.
_IGNORED_ITEMS = frozenset(
    {
        "additional_tools",
        "code_interpreter_call",
        "file_search_call",
        "ghost_snapshot",
        "image_generation_call",
        "item_reference",
        "mcp_approval_request",
        "mcp_approval_response",
        "mcp_list_tools",
        "tool_search_call",
        "tool_search_output",
        "web_search_call",
    }
)
_CIPHERTEXT = "gAAAA"
"""How a message starts that only the provider can read."""

_PART_KINDS = ("function_call", "function_response", "text", "inline_data", "file_data")
_IGNORED_PARTS = ("thought", "thought_signature", "tool_call", "tool_response")
"""A part may hold only a signature, or a search that the provider ran on its own side."""
_CLI_OPENING = "This is the Gemini CLI. We are setting up the context"

_UNREADABLE = {"input_tokens": -1}
# A shorter id, such as "msg_1", may well be that of another session's request too.
_UNIQUE_LENGTH = 20


def read_message(builder: RunBuilder, message: Json) -> None:
    """Read a chat message of any role."""
    builder.at(first(message, "timestamp", "created_at"))
    role, content = word(message["role"]), message.get("content")
    if role in ("system", "developer"):
        builder.system(text_of(content))
    elif role in ("user", "human"):
        builder.user(_read_results(builder, content), peer=ident(message.get("name")) or "user")
    elif role in ("assistant", "ai", "model") or message.get("tool_calls"):
        read_response(builder, message)
    elif role in ("tool", "function"):
        _read_tool_message(builder, message)
    elif role:
        builder.reading.unknown[f"role {role}"] += 1
        builder.add(MessageStep(text_of(content), message["role"], timestamp=builder.time))
    else:
        raise KeyError("role")


def read_response(builder: RunBuilder, message: Json) -> None:
    """Read a whole response of the model. Its calls may be a list, blocks, or both."""
    calls = listed(message.get("tool_calls") or message.get("function_call") or None)
    builder.respond()
    builder.say(as_text(first(message, "reasoning_content", "reasoning")), reasoning=True)
    for block in listed(message.get("thinking_blocks")):
        builder.keep_block("reasoning", block)
    read_blocks(builder, message.get("content") or message.get("refusal"), with_calls=not calls)
    for call in calls:
        builder.add_call(chat_call(call))


def read_blocks(builder: RunBuilder, content: Any, *, with_calls: bool = True) -> None:
    """Read the content of a response: what the model said, thought and called."""
    for block in listed(content):
        if not isinstance(block, dict):
            builder.say(as_text(block))
        elif (kind := word(block.get("type"))) in _CALL_BLOCKS:
            if with_calls:
                builder.add_call(chat_call(block))
        elif kind in TEXT_TYPES or kind == "refusal" or (not kind and "text" in block):
            builder.say(as_text(first(block, "text", "refusal")))
        elif kind in _RESULT_BLOCKS:
            builder.result(block.get("tool_use_id"), block_result(block))
        else:
            _read_other_block(builder, kind, block)


def _read_other_block(builder: RunBuilder, kind: str, block: Json) -> None:
    if kind == "redacted_thinking" or (kind == "thinking" and block.get("signature")):
        builder.keep_block("reasoning", block)
    elif kind in ("thinking", "reasoning"):
        thought = first(block, "thinking", "reasoning", "summary", "text")
        builder.say(text_of(thought), reasoning=True)
    elif kind == "compaction":
        builder.compaction(text_of(block.get("content")))
    elif media := split_content(block)[1]:
        builder.keep_block(next(iter(media)), block)
    elif not kind:
        builder.say(as_text(block))
        builder.reading.unknown[block_kind(block)] += 1
    elif kind == "advisor_tool_result":
        if advice := dig(block, "content", "text"):  # It may be encrypted.
            builder.add(MessageStep(as_text(advice), "advisor", timestamp=builder.time))
    elif kind not in _SERVER_BLOCKS and not kind.endswith("_tool_result"):  # the provider's own
        builder.reading.unknown[block_kind(block)] += 1


def _read_tool_message(builder: RunBuilder, message: Json) -> None:
    content = message.get("content")
    if split_results(content)[0]:
        _read_results(builder, content)
    else:
        builder.result(message.get("tool_call_id"), message_result(message))


def _read_results(builder: RunBuilder, content: Any) -> Any:
    """Take the results out of a user turn's content, and return the rest."""
    results, rest = split_results(content)
    for block in results:
        if "content" not in block and any(key.lower() not in _RESULT_KEYS for key in block):
            builder.reading.unknown[block_kind(block)] += 1  # Its output is somewhere else.
        builder.result(block.get("tool_use_id"), block_result(block))
    return rest


def split_results(content: Any) -> tuple[list[Json], Any]:
    """Split a user turn's content into its result blocks and the rest."""
    if not isinstance(content, list):
        return [], content
    results: list[Json] = []
    rest: list[Json] = []
    for block in as_blocks(content):
        (results if word(block.get("type")) in _RESULT_BLOCKS else rest).append(block)
    return results, rest


def read_item(builder: RunBuilder, item: Json) -> None:
    """Read an item of the Responses API."""
    kind = word(item.get("type")) or "message"
    if is_call_item(kind, item):
        _read_call_item(builder, kind, item)
    elif kind == "tool_search_output" and _is_run_by_client(item):
        builder.result(item.get("call_id"), Result(as_text(item.get("tools"))))
    elif kind in OUTPUT_ITEMS:
        _read_output_item(builder, kind, item)
    elif kind == "message":
        _read_message_item(builder, item)
    elif kind == "reasoning":
        builder.say(text_of(item.get("summary") or item.get("content")), reasoning=True)
    elif kind == "mcp_call":
        builder.add_call(item_call(kind, item)).result = output_of(kind, item)
        builder.respond()
    elif kind in ("compaction", "compaction_summary"):
        builder.compaction("", encrypted=True)
    elif kind == "agent_message":
        _read_agent_message(builder, item)
    else:
        builder.reading.pass_over(item, unknown=None if kind in _IGNORED_ITEMS else kind)


def is_call_item(kind: str, item: Json) -> bool:
    """Whether an item is a call of the agent's. A search for tools is, if the agent runs it."""
    return kind in CALL_ITEMS or (kind == "tool_search_call" and _is_run_by_client(item))


def _is_run_by_client(item: Json) -> bool:
    return word(item.get("execution")) == "client"


def _read_message_item(builder: RunBuilder, item: Json) -> None:
    role, content = word(item["role"]), item["content"]
    if role == "assistant":
        read_blocks(builder, content)
        if word(item.get("phase")) == "final_answer":
            builder.respond()
    elif role in ("system", "developer"):
        builder.system(text_of(content))
    elif not _read_notification(builder, text_of(content)):
        builder.user(content)


def _read_agent_message(builder: RunBuilder, item: Json) -> None:
    """Read a task, a report or a message from another agent. Its header says which."""
    text = "".join(map(_agent_words, listed(item["content"])))
    header, found, body = text.partition("Payload:\n")
    body, author = body if found else text, ident(item.get("author")) or "agent"
    if header.startswith("Message Type: NEW_TASK"):
        builder.user(body, peer=author)
        return
    status = "failed" if body.startswith("Agent errored:") else "completed"
    is_report = header.startswith("Message Type: FINAL_ANSWER")
    # A delegation that a compaction has dropped cannot bring its report into the context.
    if not (
        is_report
        and builder.pairing.settle(author, status, body)
        and _is_in_window(builder, author)
    ):
        builder.add(MessageStep(body, author, timestamp=builder.time))


def _agent_words(block: Any) -> str:
    words = as_text(dig(block, "encrypted_content")) or text_of(block)
    return "[encrypted]" if words.startswith(_CIPHERTEXT) else words


def _is_in_window(builder: RunBuilder, task_id: str) -> bool:
    """Whether the delegation that started this agent came after the last compaction."""
    window = takewhile(lambda step: not isinstance(step, CompactionStep), reversed(builder.drafts))
    return any(isinstance(c, OpenCall) and c.result and c.result.task_id == task_id for c in window)


def _read_call_item(builder: RunBuilder, kind: str, item: Json) -> None:
    call = item_call(kind, item)
    if call.name == "spawn_agent":
        fields = embedded(call.arguments)
        request = text_of(first(fields, "message", "items") or call.arguments)
        builder.delegate(request, fields.get("agent_type") or "default", call.call_id)
    else:
        builder.add_call(call)


def _read_output_item(builder: RunBuilder, kind: str, item: Json) -> None:
    result = output_of(kind, item)
    if rejection(result.error or result.output or "") == "":
        result.state = "rejected"
    if (call := builder.result(item.get("call_id"), result)) is None:
        return
    if call.request is not None:
        _read_spawn(builder, call)
    elif call.name in ("wait_agent", "wait"):
        statuses = embedded(result.output).get("status")
        for agent_id, status in statuses.items() if isinstance(statuses, dict) else ():
            _settle(builder, agent_id, status)
    elif call.name == "close_agent":
        agent_id = first(embedded(call.arguments), "target", "id")
        if not _settle(
            builder, agent_id, first(embedded(result.output), "previous_status", "status")
        ):
            _settle(builder, agent_id, "canceled")


def _read_spawn(builder: RunBuilder, call: OpenCall) -> None:
    """Read the answer to `spawn_agent`, which is only a receipt: the report comes later."""
    if (result := call.result) is None:
        return
    if agent_id := ident(first(embedded(result.output), "agent_id", "task_name")):
        result.task_id, result.state = agent_id, "working"
        builder.pairing.watch(result)
    elif "spawn failed" in (result.output or "")[:40]:
        result.state = "rejected"


def _read_notification(builder: RunBuilder, text: str) -> bool:
    if not text.startswith("<subagent_notification>"):
        return False
    news = embedded(tagged(text, "subagent_notification"))
    return _settle(builder, first(news, "agent_id", "agent_path"), news.get("status"))


def _settle(builder: RunBuilder, agent_id: object, status: object) -> bool:
    """Record how an agent ended. A status is a word, or an object of one word and the report."""
    report = None
    if isinstance(status, dict) and status:
        status, report = next(iter(status.items()))
    return builder.pairing.settle(agent_id, status, report)


def read_gemini_content(
    builder: RunBuilder, role: Any, parts: Any, *, injected: bool = False
) -> None:
    """Read one of Gemini's turns. Results may have any role, and no role means the user."""
    parts = [each if isinstance(each, dict) else {"text": each} for each in listed(parts)]
    is_reply, blocks = word(role) in ("model", "assistant"), []
    if is_reply:
        builder.respond()
    elif word(role) not in ("", "user", "system", "function", "tool"):
        builder.reading.unknown[f"role {word(role)}"] += 1
        injected = True
    for part in parts:
        if call := part.get("function_call"):
            builder.call(call["name"], call.get("args"), call.get("id"))
        elif answer := part.get("function_response"):
            builder.result(answer.get("id"), gemini_result(answer.get("response")))
        elif code := part.get("executable_code"):
            builder.call("code_execution", {"code": code.get("code")}, code.get("id"))
        elif ran := part.get("code_execution_result"):
            failed = word(ran.get("outcome")) not in ("", "ok", "outcome_ok")
            builder.result(ran.get("id"), result_of(ran.get("output"), failed=failed))
        elif is_reply:
            read_blocks(builder, _part_as_block(builder, part))
        elif block := _part_as_block(builder, part):
            blocks.append(block)
    if word(role) == "system":
        builder.system(gemini_text(parts))
    elif blocks:
        builder.user(blocks, injected=injected or gemini_text(parts).startswith(_CLI_OPENING))


def _part_as_block(builder: RunBuilder, part: Json) -> Json | None:
    """A part with text or media as a typed block, or None for any other."""
    if (text := part.get("text")) is not None:
        return {"type": "reasoning" if flag(part.get("thought")) else "text", "text": text}
    if media := first(part, "inline_data", "file_data"):
        mime = as_text(media.get("mime_type"))
        held = {"data": media["data"]} if media.get("data") else {"url": media.get("file_uri")}
        return {"type": "image" if mime.startswith("image/") else "file", "mime_type": mime, **held}
    if first(part, *_IGNORED_PARTS) is None:
        builder.reading.unknown.update(f"{key} part" for key in part if part[key] is not None)
    return None


def gemini_text(parts: Any) -> str:
    """The text of Gemini's parts, without thoughts."""
    said = (dig(part, "text") for part in listed(parts) if not flag(dig(part, "thought")))
    return "\n".join(map(as_text, filter(None, said)))


def is_gemini_part(part: Any) -> bool:
    """Whether a part is Gemini's. Those of other formats state their type."""
    if not isinstance(part, dict):
        return isinstance(part, str)
    return first(part, *_PART_KINDS) is not None and first(part, "type", "kind") is None


def add_request(
    builder: RunBuilder,
    usage: Any,
    model: Any,
    *,
    counts_of: Callable[[Json], Json] = counts_in,
    ids: tuple[Any, ...] = (),
    cost: Any = None,
    calls: Any = None,
    billing: Json | None = None,
    after: int | None = None,
) -> None:
    """Record a request, if there is a `usage`.

    `counts_of` gives its counts under the names of `Request`. `ids` are whatever ids and times
    every copy of the request has, so that it is counted once. `billing` has what the trace says
    elsewhere of its host, tier, region or cost.
    """
    builder.run.model = builder.run.model or ident(model)
    if usage is None:
        return
    counts = counts_of(usage) if isinstance(usage, dict) else _UNREADABLE
    key = _request_key(ids, counts)
    counts = {"calls": calls} | (billing or {}) | counts
    builder.request(counts, model, key=key, cost=cost, after=after)


def add_response_request(builder: RunBuilder, response: Any, **about: Any) -> None:
    """Record the request of a response in the shape of Anthropic, Chat or Responses."""
    usage, ids = dig(response, "usage"), (dig(response, "id"),)
    add_request(
        builder, usage, dig(response, "model"), ids=ids, billing=billing_in(response), **about
    )


def _request_key(ids: tuple[Any, ...], counts: Json) -> str | None:
    known = " ".join(filter(None, map(ident, ids)))
    if len(known) < _UNIQUE_LENGTH:
        return None
    sizes = [as_count(counts.get(name)) for name in ("input_tokens", "output_tokens")]
    return sha256(ascii((known, sizes)).encode()).hexdigest()[:16]
