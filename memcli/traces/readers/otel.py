"""OpenTelemetry traces under the GenAI or the OpenInference conventions. A run a trace."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from memcli.log.runs import Run
from memcli.traces.feeding import feed, feed_items, heads
from memcli.traces.format import Format, Reading, Record
from memcli.traces.spans import Span, parse_span, spans_in
from memcli.values import as_text
from memcli.wire.builder import RunBuilder
from memcli.wire.content import embedded, text_of
from memcli.wire.fields import Json, first, flag, objects, word
from memcli.wire.results import Result, result_of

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
_PROMPT = re.compile(r"(?:llm\.input_messages|gen_ai\.prompt)\.(\d+)\.(?:message\.)?(.*)")
_REPLY = re.compile(r"(?:llm\.output_messages|gen_ai\.completion)\.(\d+)\.(?:message\.)?(.*)")
_NO_TIME = datetime.min.replace(tzinfo=UTC)


def read(records: Iterable[Record], reading: Reading) -> list[Run]:
    traces: defaultdict[str, dict[object, Span]] = defaultdict(dict)

    def collect(raw: Json) -> None:
        span = parse_span(raw)
        spans = traces[span.trace_id]
        spans[span.span_id or len(spans)] = span

    feed(records, reading, lambda value: feed_items([*spans_in(value)], reading, collect, "span"))
    return [_Trace(RunBuilder(reading, key), spans).read() for key, spans in traces.items()]


class _Trace:
    def __init__(self, run: RunBuilder, spans: dict[object, Span]) -> None:
        self._run = run
        self._spans = spans
        self._asked: set[str] = set()
        self._last_call: Span | None = None
        """The latest call since the model last responded."""

    def read(self) -> Run:
        within_calls: set[str | None] = set()
        for span in sorted(self._spans.values(), key=lambda span: span.start or _NO_TIME):
            self._run.time = span.start
            nested = span.parent_id is not None and span.parent_id in within_calls
            if _is_call(span):
                self._read_call(span)
            elif not nested:  # a model that a tool asks is not in this conversation
                self._read_model(span)
            if nested or _is_call(span):
                within_calls.add(span.span_id)
        return self._run.build()

    def _read_call(self, span: Span) -> None:
        if self._last_call and not _is_parallel(self._last_call, span):
            self._run.respond()
        self._last_call, attributes = span, span.attributes
        name = first(attributes, *_NAME) or span.name.removeprefix("execute_tool ")
        call = self._run.call(name, first(attributes, *_ARGUMENTS), first(attributes, *_CALL_ID))
        call.result = _result(span)

    def _read_model(self, span: Span) -> None:
        prompt = _messages(span, "gen_ai.input.messages", _PROMPT)
        reply = _messages(span, "gen_ai.output.messages", _REPLY)
        if not (prompt or reply):
            return
        self._last_call = None
        self._run.respond()
        self._run.system(_parts_text(_parsed(span.attributes.get("gen_ai.system_instructions"))))
        for role, text in prompt:  # every prompt repeats the ones before
            if role in ("system", "developer"):
                self._run.system(text)
            elif role in ("user", "human") and text not in self._asked:
                self._asked.add(text)
                self._run.user(text)
        for _, text in reply:
            self._run.say(text)
        output = span.attributes.get("gen_ai.output")
        if not any("tool.name" in call for call in objects(_parsed(output))):
            self._run.say(as_text(output))


def _is_call(span: Span) -> bool:
    attributes = span.attributes
    if attributes.get("gen_ai.tool.name") == "(merged tools)":  # Google ADK's recap of a batch
        return False
    kind = word(first(attributes, "openinference.span.kind", "traceloop.span.kind"))
    operation = word(attributes.get("gen_ai.operation.name"))
    if kind == "tool" or operation == "execute_tool" or "ai.toolcall.name" in attributes:
        return True
    return not kind and not operation and "gen_ai.tool.name" in attributes


def _is_parallel(earlier: Span, span: Span) -> bool:
    overlaps = bool(earlier.end and span.start and span.start < earlier.end)
    return overlaps and earlier.parent_id == span.parent_id


def _result(span: Span) -> Result:
    output = first(span.attributes, *_OUTPUT)
    if span.error is not None:
        return Result(as_text(output) or None, span.error, "failed")
    return result_of(as_text(output), failed=flag(embedded(output).get("isError")))


def _messages(span: Span, name: str, pattern: re.Pattern[str]) -> list[tuple[str, str]]:
    """Roles and texts, from one attribute of JSON or from an attribute a field."""
    if whole := objects(_parsed(span.attributes.get(name))):
        return [(word(m.get("role")), _parts_text(first(m, "parts", "content"))) for m in whole]
    roles: dict[str, str] = {}
    texts: defaultdict[str, list[str]] = defaultdict(list)
    for key, value in span.attributes.items():
        if found := pattern.fullmatch(key):
            if found[2] == "role":
                roles[found[1]] = word(value)
            elif found[2] == "content" or found[2].endswith("message_content.text"):
                texts[found[1]].append(as_text(value))
    order = sorted(roles.keys() | texts.keys(), key=lambda index: (len(index), index))
    return [(roles.get(index, "user"), "\n".join(texts[index])) for index in order]


def _parts_text(parts: Any) -> str:
    if not isinstance(parts, list):
        return text_of(parts)
    texts = (part for part in objects(parts) if word(part.get("type")) == "text")
    return "\n".join(as_text(first(part, "content", "text")) for part in texts)


def _parsed(value: Any) -> Any:
    if isinstance(value, str) and value.startswith("["):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def detect(head: Sequence[Record]) -> bool:
    spans = (span for value in heads(head) for span in spans_in(value))
    return any("attributes" in span and ("span_id" in span or "context" in span) for span in spans)


FORMAT = Format("otel", detect, read)
