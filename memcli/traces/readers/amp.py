"""Amp's threads: Anthropic's messages, but with each result and its state under `run`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

from memcli.messages.content import text_of
from memcli.messages.fields import Json, dig, first, ident, listed, objects, word
from memcli.messages.tool_calls import Result, result_of, state_of
from memcli.traces.format import Format, Record, objects_in
from memcli.traces.layout import ConversationBuilder, Layout, list_under
from memcli.traces.providers import add_request, read_response, split_results
from memcli.values import State, as_text

_STATES: dict[str, State] = {
    "rejected-by-user": "rejected",
    **dict.fromkeys(("in-progress", "queued", "blocked-on-user"), "working"),
    "cancellation-requested": "canceled",
}
_FILE_URI = re.compile(r"^file://(?:/(?=[A-Za-z]:))?")


def detect(head: Sequence[Record]) -> bool:
    return any(map(_is_thread, objects_in(head)))


def _is_thread(value: Json) -> bool:
    messages = objects(value.get("messages"))
    if messages and as_text(value.get("id")).startswith("T-") and "v" in value:
        return True
    blocks = (block for message in messages for block in objects(message.get("content")))
    return any("tool_use_id" in block and "run" in block for block in blocks)


def _read_message(builder: ConversationBuilder, message: Json) -> None:
    role, usage = word(message["role"]), message.get("usage")
    builder.at(
        dig(message, "meta", "sentAt") or dig(usage, "timestamp") or message.get("createdAt")
    )
    if role == "assistant":
        read_response(builder, message)
        ids = builder.time, dig(usage, "model")
        add_request(builder, usage, dig(usage, "model"), ids=ids)
    elif role == "user":
        results, rest = split_results(message.get("content"))
        for block in results:
            builder.result(block.get("tool_use_id"), _result(block["run"]))
        builder.user(rest)
    elif role == "info":
        for block in listed(message.get("content")):
            _read_info(builder, block)
    else:
        builder.reading.pass_over(message, unknown=f"role {role}")


def _read_info(builder: ConversationBuilder, block: Json) -> None:
    kind = word(block.get("type"))
    if kind == "summary":
        builder.compaction(as_text(dig(block, "summary", "summary")))
    elif kind == "manual_bash_invocation":  # The user ran it, not the model.
        ran = _result(block["toolRun"])
        builder.notice(f"$ {as_text(dig(block, 'args', 'cmd'))}\n{ran.output or ran.error or ''}")
    elif kind == "text":
        builder.notice(text_of(block))
    else:
        builder.reading.unknown[f"{kind} block"] += 1


def _result(ran: Json) -> Result:
    status, value = word(ran.get("status")), ran.get("result")
    state = _STATES.get(status) or state_of(status)
    if state in (None, "completed"):
        return result_of(_output(value), exit_code=dig(value, "exitCode"))
    reason = dig(ran, "error", "message") or first(ran, "error", "reason")
    return Result(as_text(_output(value)) or None, as_text(reason) or None, state)


def _output(value: Any) -> Any:
    """A command's output, a file's text or an edit's diff, without the object around it."""
    if isinstance(value, dict):
        text = first(value, "output", "content", "diff")
        return text if isinstance(text, str) else value
    is_lines = isinstance(value, list) and value and all(isinstance(each, str) for each in value)
    return "\n".join(value) if is_lines else value


def _finish(builder: ConversationBuilder) -> None:
    thread = builder.document
    builder.run.trace_id = ident(thread.get("id"))
    for tree in objects(dig(thread, "env", "initial", "trees"))[:1]:
        builder.run.project = _FILE_URI.sub("", unquote(as_text(tree.get("uri")))) or None
        builder.run.branch = ident(
            as_text(dig(tree, "repository", "ref")).removeprefix("refs/heads/")
        )


_LAYOUT = Layout(lambda thread: list_under(thread, "messages"), _read_message, _finish)
FORMAT = Format("amp", detect, _LAYOUT.read)
