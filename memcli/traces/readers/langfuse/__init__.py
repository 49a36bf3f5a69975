"""Langfuse's observations, read as the OpenTelemetry spans that they stand for. A run a trace."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

from memcli.log.runs import Run
from memcli.messages.content import Json, dig, embedded, first, ident, objects, word
from memcli.traces.conversations import list_under
from memcli.traces.feeding import feed, feed_items, heads
from memcli.traces.format import Format, Reading, Record
from memcli.traces.readers import otel
from memcli.traces.readers.langfuse.payloads import Payloads, decoded, tool_input, tool_output
from memcli.traces.readers.langfuse.usage import usage_of
from memcli.values import as_text

_TOOL_PREFIX = re.compile(r"\A(?:running tool:|execute_tool|function:|tool[_ ]call:|tool:) *", re.I)


class _Traces:
    def __init__(self, reading: Reading) -> None:
        self._reading, self._payloads = reading, Payloads(reading)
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
            span["attributes"] |= self._payloads.messages(observation) | usage_of(observation)
        elif kind == "tool":
            _make_call(span, observation)
        elif kind == "span":
            # LangChain may name a tool's span after its class.
            span["name"] = ident(tool_output(observation.get("output")).get("name")) or span["name"]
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
    """What came through OpenTelemetry has its attributes still. Langfuse's own counts go first."""
    attributes = embedded(embedded(decoded(observation.get("metadata"))).get("attributes"))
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
    answer = tool_output(observation.get("output"))
    if word(answer.get("status")) == "error":
        span["status_code"], span["status_message"] = "error", answer.pop("content", None)
    about = embedded(decoded(observation.get("metadata")))
    found = {
        "tool.id": answer.get("tool_call_id") or first(about, "tool_call_id", "call_id"),
        "input.value": tool_input(observation.get("input")),
        "output.value": answer.get("content"),
    }
    span["attributes"] |= {name: value for name, value in found.items() if value is not None}
    span["attributes"]["openinference.span.kind"] = "tool"


def _observations_in(document: Json) -> list[Any] | None:
    """A download may list them under its trace too, there without their input and output."""
    own = list_under(document, "observations", "data")
    return own or list_under(dig(document, "trace"), "observations") or own


def read(records: Iterable[Record], reading: Reading) -> list[Run]:
    traces = _Traces(reading)
    feed(records, reading, traces.add)
    return traces.runs()


def _is_observation(item: Json) -> bool:
    is_marked = "parentObservationId" in item or "level" in item
    return is_marked and all(key in item for key in ("traceId", "startTime", "type"))


def detect(head: Sequence[Record]) -> bool:
    lists = (_observations_in(value) or [value] for value in heads(head))
    return any(_is_observation(item) for items in lists for item in objects(items))


FORMAT = Format("langfuse", detect, read)
