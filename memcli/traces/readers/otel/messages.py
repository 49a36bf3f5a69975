"""The prompts, replies, tool calls and token counts in spans, in each convention's spelling."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from memcli.log.events import LABELS
from memcli.log.runs import Run
from memcli.messages.content import text_of
from memcli.messages.fields import Json, dig, embedded, first, flag, ident, listed, objects, word
from memcli.messages.tool_calls import OpenCall, Result, result_of, state_of
from memcli.messages.usage import added, as_cost, as_count, billing_in
from memcli.steps import (
    CompactionStep,
    MessageStep,
    ScratchpadStep,
    Step,
    SystemPromptStep,
    TaskStep,
)
from memcli.traces.builder import RunBuilder
from memcli.traces.providers import add_request
from memcli.traces.readers.otel.spans import Span, SpanEvent
from memcli.values import as_arguments, as_text

_MESSAGE = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")
_CONVERSE_KEYS = {"text", "toolUse", "toolResult", "reasoningContent", "image", "document", "json"}

_PROMPT = re.compile(r"(?:llm\.input_messages|gen_ai\.prompt)\.(\d+)\.(?:message\.)?(.*)")
_REPLY = re.compile(r"(?:llm\.output_messages|gen_ai\.completion)\.(\d+)\.(?:message\.)?(.*)")
_CALL_FIELD = re.compile(r"tool_calls\.(\d+)\.(?:tool_call\.)?(?:function\.)?(id|name|arguments)")

_TIER = "openai.response.service_tier", "gen_ai.openai.response.service_tier"
_COUNTS = {
    "input_tokens": (
        *("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
        "llm.token_count.prompt",
    ),
    "cached_tokens": (
        *("gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens"),
        "llm.token_count.prompt_details.cache_read",
    ),
    "cache_write_tokens": (
        *("gen_ai.usage.cache_creation.input_tokens", "gen_ai.usage.cache_creation_input_tokens"),
        *("gen_ai.usage.cache_write.input_tokens", "llm.token_count.prompt_details.cache_write"),
        "gen_ai.usage.cache_write_input_tokens",
    ),
    "cache_write_1h_tokens": ("memcli.usage.cache_write_1h.input_tokens",),
    "output_tokens": (
        *("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"),
        "llm.token_count.completion",
    ),
    "reasoning_tokens": (
        *("gen_ai.usage.reasoning.output_tokens", "gen_ai.usage.reasoning_tokens"),
        *("llm.usage.reasoning_tokens", "llm.token_count.completion_details.reasoning"),
    ),
}
_MODEL = ("gen_ai.response.model", "gen_ai.request.model", "llm.model_name")
_COST_PARTS = ("gen_ai.usage.input_cost", "gen_ai.usage.output_cost")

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


@dataclass
class CallInMessage:
    """A tool call, as a prompt, a reply or a tool span has it."""

    id: str | None
    name: str
    arguments: Any
    has_span: bool = field(default=False, compare=False)
    open_call: OpenCall | None = field(default=None, compare=False)

    @property
    def key(self) -> tuple[str, str]:
        """A key that is the same in the reply that made the call and in prompts that repeat it."""
        return self.name, self.id or as_text(as_arguments(self.arguments))


@dataclass
class SpanMessage:
    """One message of a span's prompt or reply."""

    role: str
    text: str
    calls: list[CallInMessage]
    results: list[tuple[str | None, Any]]
    """Each result, with the id of its call."""
    name: str | None = None
    kind: str = ""
    """The kind of step that it was, if memcli exported it."""


def prompt_of(span: Span) -> list[SpanMessage]:
    """The messages that a span sent to the model."""
    system = _parts_text(_parsed_list(span.attributes.get("gen_ai.system_instructions")))
    prompt = _messages(span, "gen_ai.input.messages", _PROMPT) or [*map(_message, _prompt_in(span))]
    return [SpanMessage("system", system, [], []), *prompt] if system else prompt


def reply_of(span: Span) -> list[SpanMessage]:
    """The messages with which the model replied in a span."""
    reply = _messages(span, "gen_ai.output.messages", _REPLY) or [*map(_message, _reply_in(span))]
    output = span.attributes.get("gen_ai.output")
    if reply or not output or word(span.attributes.get("gen_ai.operation.name")) == "invoke_agent":
        return reply
    made = [
        each for each in objects(_parsed_list(output)) if "tool.name" in each
    ]  # any-agent's own
    calls = [
        CallInMessage(None, as_text(each["tool.name"]), each.get("tool.args")) for each in made
    ]
    return [SpanMessage("assistant", "" if calls else as_text(output), calls, [])]


def _messages(span: Span, name: str, pattern: re.Pattern[str]) -> list[SpanMessage]:
    """The messages in one attribute of JSON, or else in an attribute for each field."""
    whole = objects(_parsed_list(span.attributes.get(name)))
    return [_message(fields) for fields in whole or _flattened_messages(span, pattern)]


def _flattened_messages(span: Span, pattern: re.Pattern[str]) -> list[Json]:
    messages = []
    for fields in _indexed_objects(span.attributes, pattern):
        texts = (v for k, v in fields.items() if k == "content" or k.endswith("_content.text"))
        content, calls = "\n".join(map(as_text, texts)), _indexed_objects(fields, _CALL_FIELD)
        messages.append({"role": "user"} | fields | {"content": content, "tool_calls": calls})
    return messages


def _indexed_objects(attributes: Json, pattern: re.Pattern[str]) -> list[Json]:
    """Objects from names in which the pattern finds an index and then a field."""
    groups: defaultdict[str, Json] = defaultdict(dict)
    for key, value in attributes.items():
        if found := pattern.fullmatch(key):
            groups[found[1]][found[2]] = value
    return [groups[index] for index in sorted(groups, key=lambda index: (len(index), index))]


def _message(fields: Json) -> SpanMessage:
    role, content = word(fields.get("role")), first(fields, "parts", "content")
    made = [*objects(fields.get("tool_calls")), *_typed(content, "tool_call")]
    results = [
        (ident(part.get("id")), _plain_result(first(part, "response", "result")))
        for part in _typed(content, "tool_call_response")
    ]
    text, answered = _parts_text(content), ident(fields.get("tool_call_id"))
    if not (results or made) and (answered or role in ("tool", "function")):
        return SpanMessage("tool", "", [], [(answered, text)])
    calls = [call for call in map(_parse_call, made) if call.name]
    about = ident(fields.get("name")), word(fields.get("memcli.kind"))
    return SpanMessage(role, text, calls, results, *about)


def _parse_call(call: Json) -> CallInMessage:
    function = call.get("function") or call
    return CallInMessage(
        ident(call.get("id")), as_text(dig(function, "name")), dig(function, "arguments")
    )


def _typed(parts: Any, kind: str) -> list[Json]:
    return [part for part in objects(parts) if word(part.get("type")) == kind]


def _parts_text(parts: Any) -> str:
    if not isinstance(parts, list):
        return text_of(parts)
    return "\n".join(as_text(first(part, "content", "text")) for part in _typed(parts, "text"))


def _prompt_in(span: Span) -> list[Json]:
    messages = []
    for event in span.events:
        if found := _MESSAGE.fullmatch(event.name):
            messages.append(_event_message(_body_of(event), found[1]))
        elif event.name == "gen_ai.content.prompt":
            messages += _messages_in(first(event.attributes, "gen_ai.prompt", "content"), "user")
    return messages


def _reply_in(span: Span) -> list[Json]:
    messages = []
    for event in span.events:
        if event.name == "gen_ai.choice" and (body := _body_of(event)).get("index") in (None, 0):
            messages += _messages_in(body.get("message", body), "assistant")
        elif event.name == "gen_ai.content.completion":
            said = first(event.attributes, "gen_ai.completion", "content")
            messages += _messages_in(said, "assistant")
    return messages


def _body_of(event: SpanEvent) -> Json:
    """An event's body. Events have no such field, so it is one attribute, or all of them."""
    return embedded(first(event.attributes, "gen_ai.event.content", "body")) or event.attributes


def _parsed_list(value: Any) -> Any:
    """The list that a text holds as JSON; anything else as it is."""
    if isinstance(value, str) and value.startswith("["):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _plain_result(value: Any) -> Any:
    """The text of a result in Bedrock's blocks, as Strands writes it; any other as it is."""
    blocks = _converse_blocks(value)
    if not blocks or any(len(block) > 1 for block in blocks):
        return value
    texts = (block.get("json", block.get("text")) for block in blocks)
    return "\n".join(as_text(text) for text in texts if text is not None) or value


def _messages_in(value: Any, role: str) -> list[Json]:
    """The messages in a value that is several of them, one, or only the content of one."""
    items = objects(listed(embedded(value) or _parsed_list(value)))
    if items and all({"role", "content", "tool_calls"} & {*i} and "type" not in i for i in items):
        return [_event_message(item, role) for item in items]
    return [_event_message({"content": value}, role)] if value and items != [{}] else []


def _event_message(body: Json, role: str) -> Json:
    if isinstance(inner := body.get("message"), dict):
        body = inner
    message = {"role": role, **body, "tool_calls": _parsed_list(body.get("tool_calls"))}
    if role == "tool":
        message.setdefault("tool_call_id", body.get("id"))
    content = body.get("content")
    if blocks := _converse_blocks(content):
        message["content"] = [_part(block) for block in blocks]
    elif any(part.get("type") == "text" for part in objects(_parsed_list(content))):
        message["content"] = _parsed_list(content)
    return message


def _converse_blocks(content: Any) -> list[Json]:
    blocks = objects(_parsed_list(content))
    return blocks if any(len(b) == 1 and _CONVERSE_KEYS & {*b} for b in blocks) else []


def _part(block: Json) -> Json:
    if use := block.get("toolUse"):
        call = {"id": dig(use, "toolUseId"), "name": dig(use, "name")}
        return {"type": "tool_call", **call, "arguments": dig(use, "input")}
    if result := block.get("toolResult"):
        answer = {"id": dig(result, "toolUseId"), "response": dig(result, "content")}
        return {"type": "tool_call_response", **answer}
    return {"type": "text", "content": block["text"]} if "text" in block else {}


def has_usage(span: Span) -> bool:
    """Whether a span has the token counts of a model's request."""
    kind = word(first(span.attributes, "openinference.span.kind", "gen_ai.operation.name"))
    counts = _counts(span.attributes).values()
    return not kind.startswith("embedding") and any(n not in (None, 0, "0") for n in counts)


def add_usage(builder: RunBuilder, span: Span, outer: list[Span], calls: int, after: int) -> None:
    """Add a span's request. The spans around it may be the ones that name the model."""
    model = next(filter(None, (first(each.attributes, *_MODEL) for each in (span, *outer))), None)
    calls = span.attributes.get("memcli.usage.calls", calls)
    about: Json = {"cost": _cost(span.attributes), "calls": calls, "after": after}
    about["billing"] = billing_in({"service_tier": first(span.attributes, *_TIER)}) | {
        name: label
        for name in (*LABELS, "output_estimate")
        if (label := span.attributes.get(f"memcli.usage.{name}"))
    }
    ids = (span.trace_id, span.span_id, span.start) if span.span_id else ()
    add_request(builder, span.attributes, model, counts_of=_counts, ids=ids, **about)


def _counts(attributes: Json) -> Json:
    counts = {name: first(attributes, *spellings) for name, spellings in _COUNTS.items()}
    asked, cached = counts["input_tokens"], (counts["cached_tokens"], counts["cache_write_tokens"])
    # The input should include what is cached, but some pass Anthropic's count on as it is.
    if added(0, *cached) > (as_count(asked) or 0):
        counts["input_tokens"] = added(asked, *cached)
    return counts


def _cost(attributes: Json) -> Any:
    total = as_cost(first(attributes, "llm.cost.total", "gen_ai.usage.cost"))
    return total or sum(as_cost(attributes.get(name)) or 0 for name in _COST_PARTS)


def is_call(span: Span) -> bool:
    """Whether a span is a tool call."""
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
    """Whether two calls overlap in time under one parent."""
    overlaps = bool(earlier.end and span.start and span.start < earlier.end)
    return overlaps and earlier.parent_id == span.parent_id


def result_in(span: Span) -> Result:
    """The result of a tool span."""
    output = first(span.attributes, *_OUTPUT)
    if output is None:
        output = _output_in_events(span)
    status = word(span.attributes.get("gen_ai.tool.status"))  # Strands' own
    text = as_text(_plain_result(output) if status else output)
    if span.error is not None:
        return Result(None if text in ("", span.error) else text, span.error, "failed")
    return result_of(text, failed=status == "error" or flag(embedded(output).get("isError")))


def call_in(span: Span) -> CallInMessage:
    """The call that a tool span ran."""
    attributes = span.attributes
    if "memcli.kind" in attributes:
        name = first(attributes, "gen_ai.tool.name", "gen_ai.agent.name")
    else:
        name = first(attributes, *_NAME) or span.name.removeprefix("execute_tool ")
    arguments = first(attributes, *_ARGUMENTS)
    if arguments is None:
        arguments = _arguments_in_events(span)
    return CallInMessage(ident(first(attributes, *_CALL_ID)), as_text(name), arguments)


def _arguments_in_events(span: Span) -> Any:
    """Strands writes a tool's input as a prompt, and its output as a reply."""
    made = (call.arguments for message in prompt_of(span) for call in message.calls)
    return _in_event(span, "gen_ai.tool.message", "content") or next(made, None)


def _output_in_events(span: Span) -> Any:
    results = (output for message in reply_of(span) for _, output in message.results)
    return _plain_result(_in_event(span, "gen_ai.choice", "message")) or next(results, None)


def _in_event(span: Span, name: str, field: str) -> Any:
    return next((_body_of(event).get(field) for event in span.events if event.name == name), None)


def match_call(span: Span, replies: list[list[CallInMessage]], *, nested: bool) -> None:
    """Note which call of the replies so far a tool span ran: by id, else by name or by place."""
    ran = call_in(span)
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


def read_session_attributes(run: Run, root: Span) -> None:
    """Give a run its title, project, model and branch, if memcli exported it."""
    about = root.attributes
    if "memcli.session" in about:
        run.title, run.project = (
            ident(about.get("memcli.title")),
            ident(about.get("memcli.project")),
        )
        run.model = ident(about.get("memcli.model"))
        run.branch = ident(about.get("vcs.ref.head.name"))


def add_exported_call(builder: RunBuilder, span: Span) -> None:
    """Add a call or a delegation that memcli exported."""
    about, asked = span.attributes, call_in(span)
    if about["memcli.kind"] == "delegation":
        call = builder.delegate("\n".join(m.text for m in prompt_of(span)), asked.name, asked.id)
        output = next((message.text for message in reply_of(span)), None)
    else:
        call = builder.call(asked.name, asked.arguments, asked.id)
        output = about.get("gen_ai.tool.call.result")
    call.is_final = flag(about.get("memcli.final"))
    text, state = None if output is None else as_text(output), state_of(about.get("memcli.state"))
    call.result = Result(text, span.error, state, task_id=ident(about.get("memcli.task_id")))


def add_exported_message(builder: RunBuilder, message: SpanMessage) -> None:
    """Add a message of a prompt that memcli exported. Those hold only what was new."""
    text, time = message.text, builder.time
    step: Step
    match message.kind:
        case "system":
            step = SystemPromptStep(text, timestamp=time)
        case "task":
            step = TaskStep(text, message.name, timestamp=time)
        case "note":
            step = ScratchpadStep(text, timestamp=time)
        case "compaction":
            step = CompactionStep(text, timestamp=time)
        case _:
            step = MessageStep(text, message.name, timestamp=time)
    builder.add(step)
