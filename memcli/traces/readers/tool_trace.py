"""A tool execution trace: a list of actions, each with its result and the reason for it."""

from __future__ import annotations

from typing import Any

from memcli.messages.fields import Json, dig, first
from memcli.messages.tool_calls import Result, result_of, state_of
from memcli.traces.builder import RunBuilder
from memcli.traces.layout import Layout, list_under
from memcli.values import as_text


def _entries_in(document: Json) -> list[Any] | None:
    if "action_type" in document:
        return None
    return list_under(document, "trace", "entries", "actions", "steps", "executions")


def _read_entry(builder: RunBuilder, entry: Json) -> None:
    builder.at(entry.get("timestamp"))
    name, context, result = entry["action_type"], entry.get("context"), _result(entry.get("result"))
    builder.respond()
    builder.say(as_text(dig(context, "reasoning") or dig(context, "description")))
    builder.call(name, entry.get("action")).result = result


def _result(outcome: Any) -> Result | None:
    if not isinstance(outcome, dict):
        return None if outcome is None else Result(as_text(outcome))
    output, error = outcome.get("output"), as_text(outcome.get("error") or None)
    if not any(key in outcome for key in ("output", "error", "status")):
        return Result(as_text(outcome)) if outcome else None
    exited = result_of(None, exit_code=first(outcome, "exit_code", "returncode")).error
    state = state_of(outcome.get("status"))
    if state == "unknown" and error:
        state = "failed"
    return Result(None if output is None else as_text(output), error or exited, state)


def _is_own(entry: Json) -> bool:
    return "action_type" in entry and ("action" in entry or "result" in entry)


FORMAT = Layout(_entries_in, _read_entry).as_format("tool_trace", _is_own)
