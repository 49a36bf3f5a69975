"""opencode's exports. Version 1's messages have an `info` and `parts`, and version 2's are flat."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import partial
from itertools import chain, dropwhile
from typing import Any

from memcli.calls.results import rejection
from memcli.messages.content import text_of
from memcli.messages.fields import Json, dig, first, flag, ident, listed, objects, word
from memcli.messages.tool_calls import Result, chat_call, result_of, state_of
from memcli.messages.usage import added, as_count, hosted_by, input_counts
from memcli.traces.layout import ConversationBuilder, Layout, list_under
from memcli.traces.providers import add_request
from memcli.values import State, as_text

_BOOKKEEPING = frozenset({"agent", "compaction", "patch", "retry", "snapshot"})
_STATUS_MESSAGES = frozenset({"agent-switched", "model-switched", "location-switched", "idle"})
_INLINED = ("text/plain", "application/x-directory")
"""Attachments whose content comes as a text part too."""
_UNTITLED = re.compile(r"(?:New|Child) session - \d{4}-")
_FORK_TITLE = re.compile(r"\(fork #\d+\)$")


def _read(builder: ConversationBuilder, message: Json) -> None:
    is_flat, before = "type" in message, builder.last
    info = message if is_flat else message["info"]
    builder.at(dig(info, "time", "created"))
    if is_flat:
        _read_flat(builder, message)
    else:
        _read_parts(builder, info, listed(message["parts"]))
    builder.note_steps(info.get("id"), before)
    if _is_copied(builder, info):
        builder.mark("inherit", range(before + 1, builder.last + 1))


def _read_flat(builder: ConversationBuilder, message: Json) -> None:
    kind = word(message["type"]).replace("_", "-")
    if kind == "user":
        builder.user([{"type": "text", "text": message["text"]}, *_media(message.get("files"))])
        for skill in objects(message.get("skills")):
            builder.notice(as_text(skill.get("text")))
    elif kind == "assistant":
        _read_reply(builder, message, listed(message["content"]))
    elif kind == "compaction":
        _add_request(builder, message, message, builder.last)
        if word(message["status"]) == "completed":
            _compact(builder, as_text(message["summary"]), dig(message, "metadata", "keepID"))
    elif kind in ("synthetic", "system", "skill"):
        builder.notice(as_text(message["text"]))
    elif kind == "shell":  # The user ran it, not the model.
        output = as_text(dig(message, "output", "output"))
        builder.notice(f"$ {as_text(message['command'])}\n{output}")
    elif kind not in _STATUS_MESSAGES:
        builder.reading.pass_over(message, unknown=kind or "untyped")


def _read_parts(builder: ConversationBuilder, info: Json, parts: list[Json]) -> None:
    role = word(info["role"])
    if role == "user":
        _read_user(builder, info, parts)
    elif role != "assistant":
        builder.reading.unknown[f"role {role}"] += 1
    elif flag(info.get("summary")):
        _read_summary(builder, info, parts)
    else:
        _read_reply(builder, info, parts)


def _read_user(builder: ConversationBuilder, info: Json, parts: list[Json]) -> None:
    own: list[Json] = []
    injected: list[str] = []
    for part in parts:
        kind = word(part["type"])
        if kind == "text" and flag(part.get("ignored")):  # shown, but never sent
            continue
        if kind == "text" and flag(part.get("synthetic")):
            injected.append(as_text(part["text"]))
        elif kind in ("text", "subtask"):
            own.append({"type": "text", "text": part["text" if kind == "text" else "prompt"]})
        elif kind == "file":
            own += _media([part])
        elif kind not in _BOOKKEEPING:
            builder.reading.pass_over(part, unknown=f"{kind} part")
    builder.system(as_text(info.get("system")))
    builder.user(own)
    builder.notice("\n".join(injected))


def _media(files: Any) -> list[Json]:
    return [
        {"type": "image" if word(file.get("mime")).startswith("image/") else "file"}
        | {name: file[name] for name in ("url", "uri", "filename", "name") if name in file}
        for file in objects(files)
        if file.get("mime") not in _INLINED
    ]


def _read_reply(builder: ConversationBuilder, info: Json, parts: list[Json]) -> None:
    builder.respond()
    before, is_counted = builder.last, False
    for part in parts:
        kind = word(part["type"])
        if kind in ("text", "reasoning"):
            builder.say(as_text(part["text"]), reasoning=kind == "reasoning")
        elif kind == "tool":
            _read_tool(builder, part)
        elif kind == "step-finish":  # In older versions, one message holds many requests.
            _add_request(builder, info, part, before)
            builder.respond()
            before, is_counted = builder.last, True
        elif kind not in _BOOKKEEPING and kind != "step-start":
            builder.reading.pass_over(part, unknown=f"{kind} part")
    if not is_counted:
        _add_request(builder, info, info, before)


def _read_tool(builder: ConversationBuilder, part: Json) -> None:
    state = part["state"]
    result, given = _result(state), state.get("input")
    name, id = part.get("name") or part["tool"], first(part, "callID", "id")
    if name == "subagent" and dig(given, "prompt"):
        call = builder.delegate(given["prompt"], given.get("agent"), id)
    else:
        call = builder.add_call(chat_call({"name": name, "id": id, "input": given}))
    if call.request is not None:
        result.task_id = ident(dig(state, "metadata", "sessionId"))
    call.result = result


def _result(state: Json) -> Result:
    status = "working" if state["status"] == "streaming" else state_of(state["status"])
    if status == "failed":
        error = as_text(dig(state, "error", "message") or state.get("error"))
        is_rejected = dig(state, "error", "type") == "permission.rejected"
        ended: State = "rejected" if is_rejected or rejection(error) is not None else "failed"
        return Result(text_of(state.get("content")) or None, error or None, ended)
    if status != "completed":
        return Result(state=status)
    blocks = objects(state.get("content")) or [{"type": "text", "text": state.get("output")}]
    texts = [block for block in blocks if "mime" not in block]
    files = [*objects(state.get("attachments")), *(block for block in blocks if "mime" in block)]
    return result_of([*texts, *_media(files)], exit_code=dig(state, "metadata", "exit"))


def _read_summary(builder: ConversationBuilder, info: Json, parts: list[Json]) -> None:
    _add_request(builder, info, info, builder.last)
    texts = [as_text(part["text"]) for part in parts if word(part["type"]) == "text"]
    if info.get("error") or not texts:
        return
    _compact(builder, "\n".join(texts), _tail_start(builder.document, info.get("parentID")))


def _compact(builder: ConversationBuilder, summary: str, tail: str | None) -> None:
    """Add a compaction that keeps the messages from the one whose id is `tail`."""
    builder.compaction(summary)
    kept = (
        n
        for n in _steps_from(builder, tail)
        if getattr(builder.drafts[n - 1], "kind", "") != "compaction"
    )
    builder.mark("keep", kept)


def _tail_start(document: Json, asked_by: Any) -> str | None:
    """The first message that a compaction keeps. The one that asked for the summary names it."""
    asking = (m for m in objects(document.get("messages")) if dig(m, "info", "id") == asked_by)
    starts = (ident(part.get("tail_start_id")) for m in asking for part in objects(m.get("parts")))
    return next(filter(None, starts), None)


def _steps_from(builder: ConversationBuilder, message_id: str | None) -> Iterable[int]:
    later = dropwhile(lambda each: each != message_id, builder.steps_of)
    return chain.from_iterable(map(builder.steps_of.__getitem__, later))


def _is_copied(builder: ConversationBuilder, info: Json) -> bool:
    """Whether a fork copied this message. It gives copies new ids, but leaves their times."""
    session = builder.document.get("info") or {}
    if not (dig(session, "fork") or _FORK_TITLE.search(as_text(dig(session, "title")))):
        return False
    return bool(info["time"]["created"] < session["time"]["created"])


def _add_request(builder: ConversationBuilder, info: Json, counted: Json, after: int) -> None:
    tokens = None if _is_copied(builder, info) else counted.get("tokens")
    model = dig(info, "model", "id") or info.get("modelID")
    provider = dig(info, "model", "providerID") or info.get("providerID")
    cost, ids = counted.get("cost"), (counted.get("id"),)
    about: Json = {"cost": cost, "billing": hosted_by(provider), "after": after}
    counts_of = partial(_counts, is_apart="type" in info)
    add_request(builder, tokens, model, counts_of=counts_of, ids=ids, **about)


def _counts(tokens: Json, *, is_apart: bool) -> Json:
    read, written = dig(tokens, "cache", "read"), dig(tokens, "cache", "write")
    counts = input_counts(tokens.get("input"), read, written)
    asked = counts["input_tokens"]
    output, thought = tokens.get("output"), as_count(tokens.get("reasoning")) or 0
    # Newer versions keep reasoning out of the output, and older ones did for some providers.
    total = as_count(tokens.get("total"))
    is_apart |= total == added(asked, output, thought) or thought > (as_count(output) or 0)
    return counts | {
        "output_tokens": added(output, thought) if is_apart else output,
        "reasoning_tokens": thought,
    }


def _finish(builder: ConversationBuilder) -> None:
    info, about = builder.document.get("info"), builder.run
    title = ident(dig(info, "title"))
    about.project = ident(dig(info, "location", "directory") or dig(info, "directory"))
    if name := ident(builder.document.get("name")):
        about.key = about.name = name  # Its place in a database shifts when another is deleted.
    about.title = None if _UNTITLED.match(title or "") else title
    about.trace_id, about.parent_trace_id = ident(dig(info, "id")), ident(dig(info, "parentID"))
    # Reverted messages stay in the session until its next prompt.
    builder.mark("undo", _steps_from(builder, ident(dig(info, "revert", "messageID"))))


def _is_own(message: Json) -> bool:
    if as_text(message.get("id")).startswith("msg_") and dig(message, "time", "created"):
        return word(message.get("type")) in ("user", "assistant")
    return isinstance(message.get("parts"), list) and bool(dig(message, "info", "role"))


_LAYOUT = Layout(lambda document: list_under(document, "messages"), _read, _finish)
FORMAT = _LAYOUT.as_format("opencode", _is_own)
