"""Gemini's contents and their parts, as its API and ADK write them."""

from __future__ import annotations

from typing import Any

from memcli.messages.builder import RunBuilder
from memcli.messages.chat import read_blocks
from memcli.messages.content import (
    Json,
    Result,
    command_result,
    dig,
    first,
    flag,
    listed,
    result_of,
    state_of,
    word,
)
from memcli.messages.usage import added
from memcli.values import as_text

_KINDS = ("function_call", "function_response", "text", "inline_data", "file_data")
_PASSED_OVER = ("thought", "thought_signature", "tool_call", "tool_response")
"""A part may hold only a signature, or a search that the provider ran on its own side."""
_CLI_OPENING = "This is the Gemini CLI. We are setting up the context"


def is_part(part: Any) -> bool:
    """Other formats' parts say what type they are."""
    if not isinstance(part, dict):
        return isinstance(part, str)
    return first(part, *_KINDS) is not None and first(part, "type", "kind") is None


def read_content(run: RunBuilder, role: Any, parts: Any, *, injected: bool = False) -> None:
    """One turn. A result may come under any role, and a turn without a role is the user's."""
    parts = [each if isinstance(each, dict) else {"text": each} for each in listed(parts)]
    is_reply, blocks = word(role) in ("model", "assistant"), []
    if is_reply:
        run.respond()
    elif word(role) not in ("", "user", "system", "function", "tool"):
        run.reading.unknown[f"role {word(role)}"] += 1
        injected = True
    for part in parts:
        if call := part.get("function_call"):
            run.call(call["name"], call.get("args"), call.get("id"))
        elif answer := part.get("function_response"):
            run.result(answer.get("id"), response_result(answer.get("response")))
        elif code := part.get("executable_code"):
            run.call("code_execution", {"code": code.get("code")}, code.get("id"))
        elif ran := part.get("code_execution_result"):
            failed = word(ran.get("outcome")) not in ("", "ok", "outcome_ok")
            run.result(ran.get("id"), result_of(ran.get("output"), failed=failed))
        elif is_reply:
            read_blocks(run, _block(run, part))
        elif block := _block(run, part):
            blocks.append(block)
    if word(role) == "system":
        run.system(text_in(parts))
    elif blocks:
        run.user(blocks, injected=injected or text_in(parts).startswith(_CLI_OPENING))


def text_in(parts: Any) -> str:
    said = (dig(part, "text") for part in listed(parts) if not flag(dig(part, "thought")))
    return "\n".join(map(as_text, filter(None, said)))


def _block(run: RunBuilder, part: Json) -> Json | None:
    """Text or media, as a typed block."""
    if (text := part.get("text")) is not None:
        return {"type": "reasoning" if flag(part.get("thought")) else "text", "text": text}
    if media := first(part, "inline_data", "file_data"):
        mime = as_text(media.get("mime_type"))
        held = {"data": media["data"]} if media.get("data") else {"url": media.get("file_uri")}
        return {"type": "image" if mime.startswith("image/") else "file", "mime_type": mime, **held}
    if first(part, *_PASSED_OVER) is None:
        run.reading.unknown.update(f"{key} part" for key in part if part[key] is not None)
    return None


def response_result(response: Any) -> Result:
    """A response is an object, so SDKs put any other value under one key."""
    if not isinstance(response, dict):
        return result_of(response)
    failed = state_of(response.get("status")) == "failed" or flag(response.get("is_error"))
    alone = first(response, "output", "result", "error") if len(response) == 1 else None
    content = response if alone is None else alone
    return command_result(content, failed=failed or bool(response.get("error")))


def gemini_counts(usage: Json) -> Json:
    """The counts of `usageMetadata`, which leaves out any that is zero."""
    asked, thoughts = usage.get("prompt_token_count"), usage.get("thoughts_token_count")
    return {
        "input_tokens": added(asked, usage.get("tool_use_prompt_token_count")),
        "cached_tokens": usage.get("cached_content_token_count"),
        "output_tokens": added(usage.get("candidates_token_count") or 0, thoughts),
        "reasoning_tokens": thoughts,
    }
