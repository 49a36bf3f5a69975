"""Tool spans, and which of the calls in a model's replies they stand for."""

from __future__ import annotations

from typing import Any

from memcli.messages.content import Result, embedded, first, flag, ident, result_of, word
from memcli.traces.readers.otel.events import body_of, plain_result
from memcli.traces.readers.otel.messages import Asked, prompt_of, reply_of
from memcli.traces.spans import Span
from memcli.values import as_arguments, as_text

# Each convention, and each producer that came before it, has its own names.
_NAME = ("gen_ai.tool.name", "tool.name", "traceloop.entity.name", "ai.toolcall.name")
_CALL_ID = ("gen_ai.tool.call.id", "tool_call.id", "tool.id", "ai.toolcall.id")
_ARGUMENTS = (
    *("gen_ai.tool.call.arguments", "gen_ai.tool.args", "gen_ai.tool.arguments"),
    *("gen_ai.tool.input", "input.value", "gcp.vertex.agent.tool_call_args", "tool_arguments"),
    *("traceloop.entity.input", "ai.toolcall.args"),
)
_OUTPUT = (
    *("gen_ai.tool.call.result", "gen_ai.tool.result", "gen_ai.tool.output", "gen_ai.output"),
    *("output.value", "gcp.vertex.agent.tool_response", "tool_response"),
    *("traceloop.entity.output", "ai.toolcall.result"),
)


def is_call(span: Span) -> bool:
    attributes = span.attributes
    if attributes.get("gen_ai.tool.name") == "(merged tools)":  # Google ADK's recap of a batch
        return False
    if "memcli.kind" in attributes:
        return True
    kind = word(first(attributes, "openinference.span.kind", "traceloop.span.kind"))
    operation = word(attributes.get("gen_ai.operation.name"))
    if kind == "tool" or operation == "execute_tool" or "ai.toolcall.name" in attributes:
        return True
    return not kind and not operation and "gen_ai.tool.name" in attributes


def is_parallel(earlier: Span, span: Span) -> bool:
    overlaps = bool(earlier.end and span.start and span.start < earlier.end)
    return overlaps and earlier.parent_id == span.parent_id


def outcome(span: Span) -> Result:
    output = first(span.attributes, *_OUTPUT)
    if output is None:
        output = _output_in_events(span)
    status = word(span.attributes.get("gen_ai.tool.status"))  # Strands' own
    text = as_text(plain_result(output) if status else output)
    if span.error is not None:
        return Result(None if text in ("", span.error) else text, span.error, "failed")
    return result_of(text, failed=status == "error" or flag(embedded(output).get("isError")))


def asked_in(span: Span) -> Asked:
    attributes = span.attributes
    if "memcli.kind" in attributes:
        name = first(attributes, "gen_ai.tool.name", "gen_ai.agent.name")
    else:
        name = first(attributes, *_NAME) or span.name.removeprefix("execute_tool ")
    arguments = first(attributes, *_ARGUMENTS)
    if arguments is None:
        arguments = _arguments_in_events(span)
    return Asked(ident(first(attributes, *_CALL_ID)), as_text(name), arguments)


def _arguments_in_events(span: Span) -> Any:
    """Strands writes a tool's input as a prompt, and its output as a reply."""
    made = (call.arguments for message in prompt_of(span) for call in message.calls)
    return _in_event(span, "gen_ai.tool.message", "content") or next(made, None)


def _output_in_events(span: Span) -> Any:
    results = (output for message in reply_of(span) for _, output in message.results)
    return plain_result(_in_event(span, "gen_ai.choice", "message")) or next(results, None)


def _in_event(span: Span, name: str, field: str) -> Any:
    return next((body_of(event).get(field) for event in span.events if event.name == name), None)


def claim(span: Span, replies: list[list[Asked]], *, nested: bool) -> None:
    """Note which call of the replies so far a tool span ran: by id, else by name or by place."""
    ran = asked_in(span)
    waiting = [call for calls in reversed(replies) for call in calls if not call.has_span]
    found = [call for call in waiting if ran.id and call.id == ran.id]
    if not (found or nested):
        named = [call for call in waiting if call.name == ran.name]
        same = [c for c in named if as_arguments(c.arguments) == as_arguments(ran.arguments)]
        # A span may have a name of its own, such as "handoff to billing".
        latest = [c for calls in replies[-1:] for c in calls if not (c.has_span or ran.id)]
        found = same or named or latest
    if found:
        found[0].has_span = True
