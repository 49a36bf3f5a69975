"""Cline's sessions, from version 4. A result holds one entry for each thing that was asked."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any

from memcli.messages.chat import block_result, read_response, split_results
from memcli.messages.content import (
    Json,
    Result,
    dig,
    flag,
    ident,
    listed,
    loose,
    objects,
    result_of,
    text_of,
    word,
)
from memcli.messages.pairing import Call
from memcli.traces.conversations import Conversation
from memcli.values import as_text

_FOLDER = re.compile(r"^\d\. Working Directory: (.+)", re.MULTILINE)
_TYPED = re.compile(r"\s*<(user_input|user_command)\b[^>]*>(.*)</\1>\s*", re.DOTALL)
_EXITED = re.compile(r"Command exited with code (-?\d{1,10})")


def is_session(value: Json) -> bool:
    is_own = word(value.get("agent")) in ("lead", "subagent", "teammate")
    return is_own and "sessionId" in value and isinstance(value.get("messages"), list)


def begin(run: Conversation) -> None:
    prompt = as_text(run.document.get("system_prompt"))
    run.system(prompt)
    if word(run.document.get("agent")) == "lead":
        run.run.trace_id = ident(run.document["sessionId"])
    else:  # A sub-agent's file has its lead's id, and none of its own.
        run.run.parent_trace_id = ident(run.document["sessionId"])
    if folder := _FOLDER.search(prompt):
        run.run.project = folder[1].strip()


def read_reply(run: Conversation, message: Json) -> None:
    before = len(run.drafts)
    read_response(run, message)
    for call in run.drafts[before:]:
        if isinstance(call, Call) and call.name == "spawn_agent" and dig(call.arguments, "task"):
            call.name, call.request = "general-purpose", as_text(call.arguments["task"])


def read_user(run: Conversation, message: Json) -> None:
    results, rest = split_results(message.get("content"))
    for block in results:
        run.result(block.get("tool_use_id"), _result(block))
    if rest and not results:
        run.replies.clear()
    about = message.get("metadata") or {}
    if word(dig(about, "kind")) == "compaction_summary":
        summary = as_text(about.get("summary")) or text_of(rest)
        run.compaction(summary, tokens_before=about.get("tokensBefore"))
    else:
        is_notice = word(dig(about, "displayRole")) in ("system", "status")
        blocks = [{"type": "text", "text": rest}] if isinstance(rest, str) else listed(rest)
        run.user([_typed(block) for block in blocks], injected=is_notice)


def _typed(block: Json) -> Json:
    found = _TYPED.fullmatch(as_text(block.get("text")))
    return {"type": "text", "text": found[2]} if found else block


def _result(block: Json) -> Result:
    entries = _entries(block.get("content"))
    if not entries:
        return block_result(block)
    failures = [as_text(each.get("error")) for each in entries if not flag(each["success"])]
    texts = [text_of(each.get("result") or each.get("error")) for each in entries]
    if entries[1:]:
        texts = [f"{each['query']}\n{text}" for each, text in zip(entries, texts, strict=True)]
    text = "\n\n".join(texts)
    if not failures:
        whole = text if entries[1:] else entries[0].get("result")
        return result_of(whole, failed=flag(block.get("is_error")))
    if exited := _EXITED.search(failures[0]):
        return result_of(text, failed=True, exit_code=exited[1])
    return Result(None if text == failures[0] else text, failures[0] or None, "failed")


def _entries(content: Any) -> list[Json]:
    """They may be saved as JSON inside a string. None if the content is anything else."""
    if isinstance(content, str) and content.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            content = loose(json.loads(content))
    entries = objects(listed(content))
    return entries if all("query" in each and "success" in each for each in entries) else []
