"""Cline: a session's `ID.messages.json`, or an older task's API history.

In a task, what the user typed is in a tag, so all other text in their turn is the harness's.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from memcli.messages.content import split_content, text_of
from memcli.messages.fields import Json, dig, flag, ident, listed, loose, objects, tagged, word
from memcli.messages.tool_calls import OpenCall, Result, block_result, result_of
from memcli.messages.usage import added, as_count
from memcli.traces.format import Format, Record, objects_in
from memcli.traces.layout import ConversationBuilder, CountedReply, Layout, list_under
from memcli.traces.providers import (
    add_request,
    read_blocks,
    read_message,
    read_response,
    split_results,
)
from memcli.values import as_text

# Sessions
_FOLDER = re.compile(r"^\d\. Working Directory: (.+)", re.MULTILINE)
_TYPED = re.compile(r"\s*<(user_input|user_command)\b[^>]*>(.*)</\1>\s*", re.DOTALL)
_EXITED = re.compile(r"Command exited with code (-?\d{1,10})")

# Older tasks
_TOOL = re.compile(
    r"<(execute_command|read_file|write_to_file|replace_in_file|apply_(?:diff|patch)|search_files"
    r"|list_files|list_code_definition_names|browser_action|use_mcp_tool|access_mcp_resource"
    r"|load_mcp_documentation|ask_followup_question|(?:plan|act)_mode_respon(?:d|se)|new_task"
    r"|attempt_completion|condense|summarize_task|report_bug|new_rule|web_(?:fetch|search)"
    r"|focus_chain|generate_explanation|use_skill|use_subagents)>"
)
_ARGUMENT = re.compile(r"<(\w+)>")
_CUT_OFF = re.compile(r"\[Response interrupted by [^\]]{1,200}\]\s*\Z")

_HEADER = re.compile(r"\[[\w.-]+(?:\]| (?s:.*?)\]) Result:\n?")
_NOT_RUN = re.compile(r"Tool \[\w+\] was not executed|Skipping tool |Tool was interrupted and not")
_FAILED = re.compile(r"The tool execution failed|Error executing ")
_TASK_EXITED = re.compile(r"Command failed with exit code (-?\d{1,10})")
_DETAILS = "<environment_details>"
_TASK_FOLDER = re.compile(r"^# Current Working Directory \((.+)\) Files", re.MULTILINE)
_TASK_TYPED = re.compile(r"^<(task|feedback|user_message)>", re.MULTILINE)
"""Instructions name these tags too, but never at the start of a line."""
_QUOTES_USER = re.compile(
    r"\s*(?:<user_message>|\[The user has switched to|The user (?:denied|has provided|provided))"
)
_OPENINGS = ("<task>", "<user_message>")


def detect(head: Sequence[Record]) -> bool:
    return any(map(_is_session, objects_in(head))) or _is_task(_LAYOUT.sample(head))


def _read_message(builder: ConversationBuilder, message: Json) -> None:
    role, is_session = word(message["role"]), "sessionId" in builder.document
    if is_session and builder.is_empty:
        _begin_session(builder)
    builder.at(message.get("ts"))
    if role == "user":
        (_read_session_user if is_session else _read_task_user)(builder, message)
    elif role == "assistant":
        (_read_session_reply if is_session else _read_task_reply)(builder, message)
        _add_request(builder, message)
    else:
        read_message(builder, message)


def _add_request(builder: ConversationBuilder, message: Json) -> None:
    """Add a reply's request. If earlier replies of its turn have no counts, it has their total."""
    builder.replies.append(CountedReply(builder.last))
    model = dig(message, "modelInfo", "id") or dig(message, "modelInfo", "modelId")
    metrics, ids = message.get("metrics"), (message.get("id"), message.get("ts"))
    cost, calls = (
        dig(metrics, "cost"),
        len(builder.replies) if "sessionId" in builder.document else 1,
    )
    add_request(builder, metrics, model, counts_of=_counts, ids=ids, cost=cost, calls=calls)
    if metrics:
        builder.replies.clear()


def _counts(metrics: Json) -> Json:
    if tokens := metrics.get("tokens"):  # A task's, where `cached` is reads and writes together.
        asked = added(tokens.get("prompt"), tokens.get("cached"))
        counts = asked, tokens.get("cached"), tokens.get("completion")
        return dict(zip(("input_tokens", "cached_tokens", "output_tokens"), counts, strict=True))
    asked = metrics.get("inputTokens")
    read, written = metrics.get("cacheReadTokens"), metrics.get("cacheWriteTokens")
    is_apart = (as_count(asked) or 0) < added(0, read, written)
    return {
        "input_tokens": added(asked, read, written) if is_apart else asked,
        "cached_tokens": read,
        "cache_write_tokens": written,
        "output_tokens": metrics.get("outputTokens"),
    }


def _is_session(value: Json) -> bool:
    is_own = word(value.get("agent")) in ("lead", "subagent", "teammate")
    return is_own and "sessionId" in value and isinstance(value.get("messages"), list)


def _begin_session(builder: ConversationBuilder) -> None:
    prompt = as_text(builder.document.get("system_prompt"))
    builder.system(prompt)
    if word(builder.document.get("agent")) == "lead":
        builder.run.trace_id = ident(builder.document["sessionId"])
    else:  # A sub-agent's file has its lead's id, and none of its own.
        builder.run.parent_trace_id = ident(builder.document["sessionId"])
    if folder := _FOLDER.search(prompt):
        builder.run.project = folder[1].strip()


def _read_session_reply(builder: ConversationBuilder, message: Json) -> None:
    before = len(builder.drafts)
    read_response(builder, message)
    for call in builder.drafts[before:]:
        if (
            isinstance(call, OpenCall)
            and call.name == "spawn_agent"
            and dig(call.arguments, "task")
        ):
            call.name, call.request = "general-purpose", as_text(call.arguments["task"])


def _read_session_user(builder: ConversationBuilder, message: Json) -> None:
    results, rest = split_results(message.get("content"))
    for block in results:
        builder.result(block.get("tool_use_id"), _result(block))
    if rest and not results:
        builder.replies.clear()
    about = message.get("metadata") or {}
    if word(dig(about, "kind")) == "compaction_summary":
        summary = as_text(about.get("summary")) or text_of(rest)
        builder.compaction(summary, tokens_before=about.get("tokensBefore"))
    else:
        is_notice = word(dig(about, "displayRole")) in ("system", "status")
        blocks = [{"type": "text", "text": rest}] if isinstance(rest, str) else listed(rest)
        builder.user([_without_input_tag(block) for block in blocks], injected=is_notice)


def _without_input_tag(block: Json) -> Json:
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
    """The entries of a result, which may be JSON inside a string. Empty for other content."""
    if isinstance(content, str) and content.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            content = loose(json.loads(content))
    entries = objects(listed(content))
    return entries if all("query" in each and "success" in each for each in entries) else []


def _is_task(messages: Iterable[Json]) -> bool:
    turns = (each.get("content") for each in messages if word(each.get("role")) == "user")
    texts = [text for content in turns for text in split_content(content)[0]]
    return any(text.startswith(_OPENINGS) for text in texts) and any(
        _DETAILS in text or _HEADER.match(text) for text in texts
    )


def _read_task_reply(builder: ConversationBuilder, message: Json) -> None:
    blocks = listed(message.get("content"))
    has_calls = any(word(dig(block, "type")) == "tool_use" for block in blocks)
    builder.respond()
    for block in blocks:
        if isinstance(block, dict) and word(block.get("type")) != "text":
            # Results name a call by its `id`, never by this one.
            read_blocks(builder, loose({**block, "call_id": None} if "id" in block else block))
        elif has_calls:
            builder.say(text_of(block))
        else:
            _read_xml(builder, _CUT_OFF.sub("", text_of(block)))


def _read_xml(builder: ConversationBuilder, text: str) -> None:
    at = 0
    for name, inner, start, end in _elements(text, _TOOL):
        builder.say(text[at:start].strip())
        builder.call(name, {key: value.strip() for key, value, *_ in _elements(inner, _ARGUMENT)})
        at = end
    builder.say(text[at:].strip())


def _elements(text: str, opening: re.Pattern[str]) -> Iterator[tuple[str, str, int, int]]:
    """The name, content, start and end of each element. It is not real XML: nothing is escaped."""
    at = 0
    while found := opening.search(text, at):
        closing = f"</{found[1]}>"
        # A file's content may hold that very tag.
        end = (text.rfind if found[1] == "content" else text.find)(closing, found.end())
        if end < 0:
            return
        at = end + len(closing)
        yield found[1], text[found.end() : end], found.start(), at


def _read_task_user(builder: ConversationBuilder, message: Json) -> None:
    results, rest = split_results(message.get("content"))
    texts, media = split_content(rest)
    typed: list[str] = []
    for block in results:
        typed += _answer(
            builder, block.get("tool_use_id"), block.get("content"), block.get("is_error")
        )
    notices: list[str] = []
    for text in _joined(texts):
        if (_HEADER.match(text) or _NOT_RUN.match(text)) and builder.pairing.awaits():
            typed += _answer(builder, None, text)
            continue
        words, notice = _split_typed(text)
        typed += words
        notices.append(notice)
        if not builder.run.project and (folder := _TASK_FOLDER.search(notice)):
            builder.run.project = folder[1]
    images = [block for blocks in (media or {}).values() for block in blocks]
    if typed:
        builder.user([{"type": "text", "text": "\n".join(typed)}, *images])
    builder.notice("\n".join(filter(None, notices)), None if typed else media)


def _joined(texts: list[str]) -> Iterator[str]:
    """The texts, with each result joined to its header and parted from the editor's details."""
    blocks = iter(texts)
    for text in blocks:
        if _HEADER.fullmatch(text):
            text = f"{text.rstrip()}\n{next(blocks, '')}"
        before, opening, details = text.rpartition(_DETAILS)
        if opening and details.rstrip().endswith("</environment_details>"):
            yield from (before.rstrip(), opening + details)
        else:
            yield text


def _split_typed(text: str) -> tuple[list[str], str]:
    """What the user typed, and the rest."""
    found = None if text.startswith(_DETAILS) or _HEADER.match(text) else _TASK_TYPED.search(text)
    if found and (words := tagged(text[found.start() :], found[1])) is not None:
        return [words.strip()], text.replace(f"{found[0]}{words}</{found[1]}>", "").strip()
    return [], text.strip()


def _answer(
    builder: ConversationBuilder, call_id: Any, content: Any, is_error: Any = False
) -> list[str]:
    """Give a call its result. Returns what the user typed in answer to it."""
    texts, media = split_content(content)
    text = "\n".join(texts)
    if header := _HEADER.match(text):
        text = text[header.end() :]
    result = _task_result(text, flag(is_error))
    result.extra = media
    call = builder.result(call_id, result)
    if call and call.name == "summarize_task" and result.state is None:
        builder.compaction(as_text(dig(call.arguments, "context")))
    return _split_typed(text)[0] if _QUOTES_USER.match(text) else []


def _task_result(text: str, failed: bool) -> Result:
    if text.startswith("The user denied this operation"):
        return Result(error=text, state="rejected")
    if _NOT_RUN.match(text):
        return Result(error=text, state="canceled")
    exited = _TASK_EXITED.match(text)
    failed = failed or bool(_FAILED.match(text))
    return result_of(text, failed=failed, exit_code=exited[1] if exited else None)


def _finish(builder: ConversationBuilder) -> None:
    """Complete the call that ends a task. It has a result only if the user went on."""
    for call in builder.drafts:
        if isinstance(call, OpenCall) and call.name == "attempt_completion":
            call.is_final, call.result = True, call.result or Result(state="completed")


_LAYOUT = Layout(lambda document: list_under(document, "messages"), _read_message, _finish)
FORMAT = Format("cline", detect, _LAYOUT.read)
