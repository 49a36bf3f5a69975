"""Langfuse's observations, read as the OpenTelemetry spans that they stand for."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

from memcli.log.runs import Run
from memcli.messages.content import text_of
from memcli.messages.fields import (
    Fields,
    Json,
    dig,
    embedded,
    first,
    flag,
    ident,
    listed,
    loose,
    objects,
    word,
)
from memcli.messages.tool_calls import OpenCall, Result
from memcli.messages.usage import added, as_count
from memcli.steps import MessageStep, SystemPromptStep, TaskStep
from memcli.traces.builder import RunBuilder
from memcli.traces.format import Format, Reading, Record, Unparsed, feed, feed_items, objects_in
from memcli.traces.layout import list_under
from memcli.traces.providers import gemini_text, read_gemini_content, read_item, read_message
from memcli.traces.readers import langchain, otel
from memcli.values import as_text

_HOLDERS = ("messages", "contents", "choices", "candidates", "message", "output", "input", "prompt")
_SYSTEM = ("system", "instructions", "system_instruction")
_GENAI_PARTS = ("text", "tool_call", "tool_call_response", "reasoning", "thinking")
_ROLES = {SystemPromptStep: "system", TaskStep: "user", MessageStep: "assistant"}

_TOOL_PREFIX = re.compile(r"\A(?:running tool:|execute_tool|function:|tool[_ ]call:|tool:) *", re.I)


def detect(head: Sequence[Record]) -> bool:
    lists = (_observations_in(value) or [value] for value in objects_in(head))
    return any(_is_observation(item) for items in lists for item in objects(items))


def _is_observation(item: Json) -> bool:
    is_marked = "parentObservationId" in item or "level" in item
    return is_marked and all(key in item for key in ("traceId", "startTime", "type"))


def read(records: Iterable[Record], reading: Reading) -> list[Run]:
    traces = _Traces(reading)
    feed(records, reading, traces.add)
    return traces.runs()


class _Traces:
    def __init__(self, reading: Reading) -> None:
        self._reading, self._payloads = reading, _Payloads(reading)
        self._spans: list[Record] = []
        self._plain: list[tuple[Json, Json]] = []
        """The spans of type `SPAN`, each with its observation."""
        self._titles: dict[str | None, str | None] = {}

    def add(self, value: Json) -> None:
        if (observations := _observations_in(value)) is None:
            self._add_observation(value)
            return
        trace = value.get("trace") or value
        self._titles[ident(trace.get("id"))] = ident(trace.get("name"))
        feed_items(observations, self._reading, self._add_observation, "observation")

    def _add_observation(self, observation: Json) -> None:
        kind, span = word(observation["type"]), _span_of(observation)
        if kind == "generation":
            span["attributes"] |= self._payloads.messages(observation) | _usage_of(observation)
        elif kind == "tool":
            _make_call(span, observation)
        elif kind == "span":
            # LangChain may name a tool's span after its class.
            span["name"] = (
                ident(_tool_output(observation.get("output")).get("name")) or span["name"]
            )
            self._plain.append((span, observation))
        elif kind == "embedding":
            return
        self._spans.append(Record(self._reading.line, span))

    def runs(self) -> list[Run]:
        self._find_calls()
        runs = otel.read(self._spans, self._reading)
        for run in runs:
            run.title = self._titles.get(run.key) or run.title
        return runs

    def _find_calls(self) -> None:
        """Without the type `TOOL`, a call is a span with the name of a tool that a model asked for.

        A graph's node may have the name of the tool that it runs, so only the inner span counts.
        """
        spans = (record.value for record in self._spans)
        around = {(span["parent_id"], span["name"]) for span in spans}
        for span, observation in self._plain:
            is_inner = (span["span_id"], span["name"]) not in around
            if is_inner and span["name"] in self._payloads.tools:
                _make_call(span, observation)


def _span_of(observation: Json) -> Json:
    """An observation as a span. It keeps any OpenTelemetry attributes, except token counts."""
    attributes = embedded(embedded(_decoded(observation.get("metadata"))).get("attributes"))
    return {
        "trace_id": observation.get("traceId"),
        "span_id": ident(observation.get("id")),
        "parent_id": ident(observation.get("parentObservationId")),
        "name": _TOOL_PREFIX.sub("", as_text(observation.get("name"))),
        "start_time": observation["startTime"],
        "end_time": observation.get("endTime"),
        "status_code": word(observation.get("level")),
        "status_message": observation.get("statusMessage"),
        "attributes": {
            key.lower(): value
            for key, value in attributes.items()
            if not key.lower().startswith(("gen_ai.usage.", "llm.token_count.", "llm.usage."))
        },
    }


def _make_call(span: Json, observation: Json) -> None:
    answer = _tool_output(observation.get("output"))
    if word(answer.get("status")) == "error":
        span["status_code"], span["status_message"] = "error", answer.pop("content", None)
    about = embedded(_decoded(observation.get("metadata")))
    found = {
        "tool.id": answer.get("tool_call_id") or first(about, "tool_call_id", "call_id"),
        "input.value": _tool_input(observation.get("input")),
        "output.value": answer.get("content"),
    }
    span["attributes"] |= {name: value for name, value in found.items() if value is not None}
    span["attributes"]["openinference.span.kind"] = "tool"


def _observations_in(document: Json) -> list[Any] | None:
    """A document's observations. Those under its trace may lack their input and output."""
    own = list_under(document, "observations", "data")
    return own or list_under(dig(document, "trace"), "observations") or own


class _Payloads:
    """Brings generations' messages into the shape of OpenTelemetry's conventions."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self.tools: set[str] = set()
        """The names of the tools that any model has called."""

    def messages(self, generation: Json) -> Json:
        asked, answered = _decoded(generation.get("input")), _decoded(generation.get("output"))
        response = answered if word(dig(answered, "object")) == "response" else None
        holders = (asked, dig(asked, "config"), response)
        system = next(filter(None, (dig(each, key) for each in holders for key in _SYSTEM)), None)
        instructions = gemini_text(dig(system, "parts")) or text_of(system)
        prompt = [{"role": "system", "content": instructions}] if instructions else []
        found = {
            "gen_ai.input.messages": prompt + self._converted(_items(asked, "user")),
            "gen_ai.output.messages": self._converted(_items(answered, "assistant")),
        }
        for message in (message for messages in found.values() for message in messages):
            calls = (p for p in objects(message.get("parts")) if word(p.get("type")) == "tool_call")
            self.tools.update(as_text(call.get("name")) for call in calls)
        return {name: messages for name, messages in found.items() if messages}

    def _converted(self, items: list[Json]) -> list[Json]:
        parts = (part for item in items for part in objects(item.get("parts")))
        if any(word(part.get("type")) in _GENAI_PARTS for part in parts):
            return items
        builder = RunBuilder(Unparsed(unknown=self._reading.unknown))
        for item in items:
            _read(builder, item)
        builder.build()
        answers = (_result_message(stray.call_id, stray.result) for stray in builder.reading.strays)
        return [*answers, *_messages_of(builder)]


def _decoded(value: Any) -> Any:
    """A value, also where it was saved as JSON text, once or twice."""
    for _ in range(2):
        if not (isinstance(value, str) and value.startswith(("{", "[", '"'))):
            break
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            break
    return loose(value)


def _tool_input(value: Any) -> Any:
    """A tool's arguments, out of what `@observe` and LangSmith wrap them in."""
    value = _decoded(value)
    keys = set(value) if isinstance(value, dict) else set()
    if keys == {"args", "kwargs"} and not value["args"]:
        return value["kwargs"]
    return value["input"] if keys == {"input"} and isinstance(value["input"], dict) else value


def _tool_output(value: Any) -> Json:
    """What a tool gave, as a tool message. LangChain's tools give one themselves."""
    message = langchain.unwrapped(embedded(value := _decoded(value)))[1]
    if dig(message, "tool_call_id") and "content" in message:
        return Fields(message, content=text_of(message["content"]))
    if any("text" in block for block in objects(dig(value, "content"))):  # a result of MCP's
        failed = flag(value.get("isError"))
        return {"content": text_of(value["content"]), "status": "error" if failed else None}
    return {"content": value}


def _items(value: Any, role: str) -> list[Json]:
    """The messages in a request or a response. What holds none is itself what `role` said."""
    if isinstance(value, list) and value and all(isinstance(each, dict | list) for each in value):
        if any(_is_item(each) or _inner(each) or isinstance(each, list) for each in value):
            return [item for each in value for item in _items(loose(each), role)]
    elif _is_item(value):
        return [value]
    elif held := _inner(value):
        return _items(held, role)
    elif dig(value, "content") or dig(value, "tool_calls"):
        # In a prompt, a message that has lost its role need not be the user's.
        return [Fields(value, role=role)] if role == "assistant" else []
    content = listed(value) if any(map(_is_block, listed(value))) else as_text(value)
    return [{"role": role, "content": content}] if value else []


def _is_block(value: Any) -> bool:
    keys = ("text", "thinking", "input", "toolCallId")
    is_typed = bool(dig(value, "type") or dig(value, "toolCallId"))
    return is_typed and any(key in value for key in keys)


def _is_item(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    is_langchains = langchain.unwrapped(value)[0] in langchain.ROLES
    is_response_item = "call_id" in value or word(value.get("type")) == "reasoning"
    return "role" in value or "parts" in value or is_langchains or is_response_item


def _inner(value: Any) -> Any:
    if dig(value, "content", "role"):
        return value["content"]
    return first(value, *_HOLDERS) if isinstance(value, dict) and not _is_block(value) else None


def _read(builder: RunBuilder, item: Json) -> None:
    kind, fields = langchain.unwrapped(item)
    role = word(item.get("role"))
    if "parts" in item:
        read_gemini_content(builder, role, item["parts"])
    elif not role and kind not in langchain.ROLES:
        read_item(builder, item)
    elif role == "tool" and not item.get("tool_call_id") and _is_schema(item.get("content")):
        return  # LangChain's handler lists the tools on offer among the messages.
    elif any(
        isinstance(each, OpenCall) and each.name == item.get("role") for each in builder.drafts
    ):
        read_message(
            builder, Fields(item, role="tool")
        )  # It may give a tool's name as the role, too.
    elif "additional_kwargs" in fields or not role:
        langchain.read_fields(builder, kind, fields)
    else:
        content = item.get("content")
        blocks = [_from_ai_sdk(each) for each in content] if isinstance(content, list) else content
        read_message(builder, Fields(item, content=blocks))


def _is_schema(content: Any) -> bool:
    keys = ("function", "parameters", "input_schema")
    return isinstance(content, dict) and any(key in content for key in keys)


def _from_ai_sdk(block: Any) -> Any:
    """A call or a result of Vercel's AI SDK as one of Anthropic's, and another block as it is."""
    if not (isinstance(block, dict) and "toolCallId" in block):
        return block
    if word(block.get("type")) != "tool-result":
        return Fields(block, type="tool_use", id=block["toolCallId"], name=block["toolName"])
    output = first(block, "output", "result")
    content = as_text(dig(output, "value") or output)
    return {"type": "tool_result", "tool_use_id": block["toolCallId"], "content": content}


def _messages_of(builder: RunBuilder) -> Iterator[Json]:
    for _, group in groupby(builder.drafts, lambda draft: getattr(draft, "response", None)):
        drafts = list(group)
        if calls := [each for each in drafts if isinstance(each, OpenCall)]:
            said = [{"type": "text", "content": call.thought} for call in calls if call.thought]
            yield {"role": "assistant", "parts": [*said, *map(_call_part, calls)]}
            yield from (_result_message(call.call_id, call.result) for call in calls if call.result)
        for step in drafts:
            if not isinstance(step, OpenCall) and getattr(step, "speaker", None) != "harness":
                yield {"role": _ROLES.get(type(step), "assistant"), "content": step.text}


def _call_part(call: OpenCall) -> Json:
    arguments = call.arguments if call.request is None else {"prompt": call.request}
    return {"type": "tool_call", "id": call.call_id, "name": call.name, "arguments": arguments}


def _result_message(call_id: str | None, result: Result) -> Json:
    text = result.error if result.output is None else result.output
    part = {"type": "tool_call_response", "id": call_id, "response": text}
    return {"role": "tool", "parts": [part]}


def _usage_of(generation: Json) -> Json:
    counts = {key.lower(): n for key, n in embedded(generation.get("usageDetails")).items()}
    older = embedded(generation.get("usage"))
    if not counts and word(older.get("unit")) in ("", "tokens"):
        counts = {key.lower(): n for key, n in older.items()}
    asked = first(counts, "input", "input_tokens", "prompt_tokens")
    made = first(counts, "output", "output_tokens", "completion_tokens")
    # Each token should stand under one name, but some producers count theirs in `input` too.
    if added(asked, made) != as_count(counts.get("total")):
        asked, made = added(asked, *_parts(counts, "input")), added(made, *_parts(counts, "output"))
    cost = dig(generation, "costDetails", "total")
    return {
        "gen_ai.response.model": first(generation, "model", "providedModelName"),
        "gen_ai.usage.input_tokens": asked,
        "gen_ai.usage.cache_read.input_tokens": _named(counts, "cache_read", "cached"),
        "gen_ai.usage.cache_creation.input_tokens": _named(counts, "cache_creation", "cache_write"),
        "gen_ai.usage.output_tokens": made,
        "gen_ai.usage.reasoning_tokens": _named(counts, "reasoning", "thoughts"),
        "llm.cost.total": cost or first(generation, "totalCost", "calculatedTotalCost"),
    }


def _parts(counts: Json, side: str) -> list[Any]:
    """The counts that make up one side. As in Langfuse, those are all that name it."""
    return [n for key, n in counts.items() if side in key and key not in (side, f"{side}_tokens")]


def _named(counts: Json, *words: str) -> Any:
    found = [n for key, n in counts.items() if any(each in key for each in words)]
    return max(found, key=lambda n: as_count(n) or 0, default=None)


FORMAT = Format("langfuse", detect, read)
