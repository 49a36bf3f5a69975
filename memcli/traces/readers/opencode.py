"""What `opencode export` writes: messages, each of an `info` and its `parts`."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import chain, dropwhile
from typing import Any

from memcli.messages.fields import Json, dig, flag, ident, listed, objects, word
from memcli.messages.tool_calls import Result, chat_call, result_of, state_of
from memcli.messages.usage import added, as_count, input_counts
from memcli.traces.injected import rejection
from memcli.traces.layout import ConversationBuilder, Layout, list_under
from memcli.traces.providers import add_request
from memcli.values import as_text

_BOOKKEEPING = frozenset({"agent", "compaction", "patch", "retry", "snapshot"})
_INLINED = ("text/plain", "application/x-directory")
"""Attachments whose content comes as a text part too."""
_UNTITLED = re.compile(r"(?:New|Child) session - \d{4}-")
_FORK_TITLE = re.compile(r"\(fork #\d+\)$")


def _read(run: ConversationBuilder, message: Json) -> None:
    info, parts, before = message["info"], listed(message["parts"]), run.last
    run.at(dig(info, "time", "created"))
    role = word(info["role"])
    if role == "user":
        _read_user(run, info, parts)
    elif role != "assistant":
        run.reading.unknown[f"role {role}"] += 1
    elif flag(info.get("summary")):
        _read_summary(run, info, parts)
    else:
        _read_reply(run, info, parts)
    run.note_steps(info.get("id"), before)
    if _is_copied(run, info):
        run.mark("inherit", range(before + 1, run.last + 1))


def _read_user(run: ConversationBuilder, info: Json, parts: list[Json]) -> None:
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
            run.reading.unknown[f"{kind} part"] += 1
    run.system(as_text(info.get("system")))
    run.user(own)
    run.notice("\n".join(injected))


def _media(files: Any) -> list[Json]:
    return [
        {"type": "image" if word(file.get("mime")).startswith("image/") else "file"}
        | {name: file[name] for name in ("url", "filename") if name in file}
        for file in objects(files)
        if file.get("mime") not in _INLINED
    ]


def _read_reply(run: ConversationBuilder, info: Json, parts: list[Json]) -> None:
    run.respond()
    before, is_counted = run.last, False
    for part in parts:
        kind = word(part["type"])
        if kind in ("text", "reasoning"):
            run.say(as_text(part["text"]), reasoning=kind == "reasoning")
        elif kind == "tool":
            _read_tool(run, part)
        elif kind == "step-finish":  # In older versions, one message holds many requests.
            _count(run, info, part, before)
            run.respond()
            before, is_counted = run.last, True
        elif kind not in _BOOKKEEPING and kind != "step-start":
            run.reading.unknown[f"{kind} part"] += 1
    if not is_counted:
        _count(run, info, info, before)


def _read_tool(run: ConversationBuilder, part: Json) -> None:
    state = part["state"]
    result = _result(state)
    made = {"name": part["tool"], "id": part.get("callID"), "input": state.get("input")}
    call = run.add_call(chat_call(made))
    if call.request is not None:
        result.task_id = ident(dig(state, "metadata", "sessionId"))
    call.result = result


def _result(state: Json) -> Result:
    status = state_of(state["status"])
    if status == "failed":
        error = as_text(state.get("error"))
        return Result(None, error or None, "failed" if rejection(error) is None else "rejected")
    if status != "completed":
        return Result(state=status)
    content = [{"type": "text", "text": state.get("output")}, *_media(state.get("attachments"))]
    return result_of(content, exit_code=dig(state, "metadata", "exit"))


def _read_summary(run: ConversationBuilder, info: Json, parts: list[Json]) -> None:
    _count(run, info, info, run.last)
    texts = [as_text(part["text"]) for part in parts if word(part["type"]) == "text"]
    if info.get("error") or not texts:
        return
    run.compaction("\n".join(texts))
    tail = _tail_start(run.document, info.get("parentID"))
    kept = (
        n for n in _steps_from(run, tail) if getattr(run.drafts[n - 1], "kind", "") != "compaction"
    )
    run.mark("keep", kept)


def _tail_start(document: Json, asked_by: Any) -> str | None:
    """The first message that a compaction keeps. The one that asked for the summary names it."""
    asking = (m for m in objects(document.get("messages")) if dig(m, "info", "id") == asked_by)
    starts = (ident(part.get("tail_start_id")) for m in asking for part in objects(m.get("parts")))
    return next(filter(None, starts), None)


def _steps_from(run: ConversationBuilder, message_id: str | None) -> Iterable[int]:
    later = dropwhile(lambda each: each != message_id, run.steps_of)
    return chain.from_iterable(map(run.steps_of.__getitem__, later))


def _is_copied(run: ConversationBuilder, info: Json) -> bool:
    """A fork gives the messages that it copies new ids, but leaves their times."""
    session = run.document.get("info") or {}
    if not _FORK_TITLE.search(as_text(dig(session, "title"))):
        return False
    return bool(info["time"]["created"] < session["time"]["created"])


def _count(run: ConversationBuilder, info: Json, counted: Json, after: int) -> None:
    tokens = None if _is_copied(run, info) else counted.get("tokens")
    model, cost, identity = info.get("modelID"), counted.get("cost"), (counted.get("id"),)
    add_request(run, tokens, model, spelling=_counts, identity=identity, cost=cost, after=after)


def _counts(tokens: Json) -> Json:
    read, written = dig(tokens, "cache", "read"), dig(tokens, "cache", "write")
    counts = input_counts(tokens.get("input"), read, written)
    asked = counts["input_tokens"]
    output, thought = tokens.get("output"), as_count(tokens.get("reasoning")) or 0
    # Newer versions keep reasoning out of the output, and older ones did for some providers.
    total = as_count(tokens.get("total"))
    is_apart = total == added(asked, output, thought) or thought > (as_count(output) or 0)
    return counts | {
        "output_tokens": added(output, thought) if is_apart else output,
        "reasoning_tokens": thought,
    }


def _finish(run: ConversationBuilder) -> None:
    info, about = run.document.get("info"), run.run
    title, about.project = ident(dig(info, "title")), ident(dig(info, "directory"))
    about.title = None if _UNTITLED.match(title or "") else title
    about.trace_id, about.parent_trace_id = ident(dig(info, "id")), ident(dig(info, "parentID"))
    # Reverted messages stay in the session until its next prompt.
    run.mark("undo", _steps_from(run, ident(dig(info, "revert", "messageID"))))


def _is_own(message: Json) -> bool:
    return isinstance(message.get("parts"), list) and bool(dig(message, "info", "role"))


_LAYOUT = Layout(lambda document: list_under(document, "messages"), _read, _finish)
FORMAT = _LAYOUT.as_format("opencode", _is_own)
