"""Inspect's logs: one document, or the header and the samples of an `.eval` archive."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from memcli.log.runs import Run
from memcli.messages.content import as_blocks, media_kind, text_of
from memcli.messages.fields import Fields, Json, dig, first, flag, ident, listed, objects, word
from memcli.messages.tool_calls import result_of
from memcli.messages.usage import added, hosted_by, with_cached, with_reasoning
from memcli.traces.builder import RunBuilder
from memcli.traces.format import Format, Reading, Record, feed, feed_items, objects_in
from memcli.traces.providers import add_request, read_blocks, read_message
from memcli.values import as_text

_ATTACHMENT = "attachment://"
_NEARBY = 5
"""How many requests are tried for a reply. Some, such as a summary's, leave no message."""
_HANDOFF = "Successfully transferred to "
_NUDGE = "Please proceed to the next step using your best judgement"


class _Sample:
    """A sample's events, by the span of the sub-agent that they belong to; None for its own."""

    def __init__(self, fields: Json) -> None:
        self._attachments = dict(fields.get("attachments") or {})
        self._pool = objects(dig(fields, "events_data", "messages") or fields.get("message_pool"))
        events = objects(fields.get("events") or dig(fields, "transcript", "events"))
        self.agents = _agent_spans(events)
        """The span of the sub-agent that a call started, by the call's id."""
        self.requests: defaultdict[str | None, list[Json]] = defaultdict(list)
        self.names: dict[str, Any] = {}
        spans, owners = set(self.agents.values()), dict[Any, Any]()
        for event in events:
            if (kind := word(event.get("event"))) == "span_begin":
                span = event["id"]
                self.names[span] = event.get("name")
                owners[span] = span if span in spans else owners.get(event.get("parent_id"))
            elif kind == "model" and _reply(event):
                self.requests[owners.get(event.get("span_id"))].append(event)

    def sent(self, request: Json) -> list[Json]:
        """A request's messages, which newer logs keep in one pool."""
        pooled = (self._pool[start:end] for start, end in listed(request.get("input_refs")))
        return [message for part in pooled for message in part] or objects(request.get("input"))

    def resolved(self, value: Any) -> Any:
        """A value with the long texts that it refers to."""
        if isinstance(value, dict):
            return Fields({key: self.resolved(each) for key, each in value.items()})
        if isinstance(value, list):
            return [self.resolved(each) for each in value]
        if isinstance(value, str) and value.startswith(_ATTACHMENT):
            return self._attachments.get(value.removeprefix(_ATTACHMENT), value)
        return value


def _agent_spans(events: list[Json]) -> dict[str | None, str]:
    """The span of each sub-agent, by the id of the call within whose span it lies."""
    agents: dict[str | None, str] = {}
    calls: dict[Any, str | None] = {}
    opened = None
    for event in events:
        kind = word(event.get("event")), word(event.get("type"))
        if kind == ("span_begin", "tool"):
            opened = event["id"]
        elif kind[0] == "tool":
            calls[opened], opened = ident(event.get("id")), None
            if span := event.get("agent_span_id"):
                agents[ident(event.get("id"))] = span
        elif kind == ("span_begin", "agent") and (call := calls.get(event.get("parent_id", ""))):
            agents.setdefault(call, event["id"])
    return agents


class _Agent:
    """One conversation of a sample."""

    def __init__(self, builder: RunBuilder, sample: _Sample, span: str | None = None) -> None:
        self.builder, self._sample = builder, sample
        self.started: list[str] = []
        """The spans of its sub-agents."""
        self._input: list[int] = []
        self._requests, self._next = sample.requests[span], 0
        self._places = {ident(_reply(each).get("id")): at for at, each in enumerate(self._requests)}
        self._is_handed_off = False
        """Whether the messages are a sub-agent's, retold. Its results then pass for a user's."""

    def take(self, message: Json) -> None:
        builder, message = self.builder, self._sample.resolved(message)
        role, content, before = word(message["role"]), _blocks(message.get("content")), builder.last
        if role == "assistant":
            self._read_reply(message, content)
        elif role == "tool":
            self._read_result(message, content)
        elif flag(dig(message, "metadata", "summary")):
            builder.compaction(text_of(content))
            builder.mark("keep", self._input)
        elif role == "user":
            is_retold = self._is_handed_off or bool(message.get("tool_call_id"))
            builder.user(
                content, injected=is_retold or text_of(content).lstrip().startswith(_NUDGE)
            )
        else:
            read_message(builder, Fields(role=message["role"], content=content))
        if word(message.get("source")) == "input":
            self._input += range(before + 1, builder.last + 1)

    def _request_for(self, reply: Json) -> Json:
        """The request that made a reply: by id, or else by text.

        Old logs have no ids, and a reply gets a new one when its answer is added to it.
        """
        reply_id, text = ident(reply.get("id")), text_of(reply.get("content"))

        def is_like(at: int) -> bool:
            sent = (ident(each.get("id")) for each in self._sample.sent(self._requests[at]))
            original = text_of(self._sample.resolved(_reply(self._requests[at]).get("content")))
            return text.startswith(original) and not (reply_id and reply_id in sent)

        at = self._places.pop(reply_id, None) if reply_id else None
        if at is None and word(reply.get("source")) != "input":
            at = next(filter(is_like, range(len(self._requests))[self._next :][:_NEARBY]), None)
        if at is None:
            return {}
        self._next, self._is_handed_off = at + 1, False
        return self._requests[at]

    def _read_reply(self, message: Json, content: Any) -> None:
        builder, request = self.builder, self._request_for(message)
        builder.at(request.get("timestamp"))
        usage = None if word(request.get("cache")) == "read" else dig(request, "output", "usage")
        _add_request(
            builder, usage, request.get("model"), ids=(request.get("uuid"),), after=builder.last
        )
        builder.respond()
        read_blocks(
            builder, content, with_calls=False
        )  # Those among blocks are the provider's own.
        for call in listed(message.get("tool_calls")):
            name, arguments, call_id = call["function"], call.get("arguments"), call.get("id")
            if span := self._sample.agents.get(ident(call_id)):
                prompt = dig(arguments, "input") or dig(arguments, "prompt") or arguments or name
                builder.delegate(prompt, self._sample.names.get(span) or name, call_id)
                self.started.append(span)
            else:
                builder.call(name, arguments, call_id)

    def _read_result(self, message: Json, content: Any) -> None:
        call_id, result = ident(message.get("tool_call_id")), result_of(content)
        if error := first(message, "error", "tool_error"):
            result.output = result.output or None
            result.error = as_text(dig(error, "message") or error)
            result.state = "rejected" if word(dig(error, "type")) == "approval" else "failed"
        result.task_id = self._sample.agents.get(call_id)
        self._is_handed_off |= bool(result.task_id) and text_of(content).startswith(_HANDOFF)
        self.builder.result(call_id, result)


def _reply(request: Json) -> Any:
    return next((c.get("message") for c in objects(dig(request, "output", "choices"))), None)


def _blocks(content: Any) -> Any:
    """Content without what only the provider can read, and with media as others write it."""
    if not isinstance(content, list):
        return content
    blocks = []
    for block in as_blocks(content):
        kind = word(block.get("type"))
        if media_kind(block):
            blocks.append({"type": kind, "url": block.get(kind)})
        elif flag(block.get("redacted")):
            blocks.append({"type": kind, "summary": block.get("summary")})
        elif kind != "data":
            blocks.append(block)
    return blocks


def _add_request(builder: RunBuilder, usage: Any, model: Any, **about: Any) -> None:
    """Add a request. Inspect writes a model's name after its provider's."""
    *provider, name = as_text(model).split("/", 1)
    about["billing"] = hosted_by("".join(provider))
    add_request(builder, usage, name, counts_of=_counts, cost=dig(usage, "total_cost"), **about)


def _counts(usage: Json) -> Json:
    asked, made = usage.get("input_tokens"), usage.get("output_tokens")
    read, written = usage.get("input_tokens_cache_read"), usage.get("input_tokens_cache_write")
    total, thought = usage.get("total_tokens"), usage.get("reasoning_tokens")
    made = with_reasoning(added(asked, read, written), made, total, thought)
    return {
        "input_tokens": with_cached(asked, made, total, read, written),
        "cached_tokens": read,
        "cache_write_tokens": written,
        "output_tokens": made,
        "reasoning_tokens": thought,
    }


def _read_sample(runs: dict[str, Run], reading: Reading, header: Json, fields: Json) -> None:
    sample, name = _Sample(fields), f"sample {ident(fields['id'])}, epoch {ident(fields['epoch'])}"
    key = f"{ident(header.get('task_id'))} {name}"
    builder = RunBuilder(reading, key, f"{ident(header.get('task')) or 'Inspect'}: {name}")
    agent, messages = _Agent(builder, sample), listed(fields["messages"])
    feed_items(messages, reading, agent.take, "message")
    if not any(sample.requests.values()) and isinstance(totals := fields.get("model_usage"), dict):
        replies = sum(word(message.get("role")) == "assistant" for message in objects(messages))
        for model in totals:
            _add_request(builder, totals[model], model, calls=replies)
    _add_request(builder, None, header.get("model"))
    builder.notice(as_text(dig(fields, "error", "message")))
    runs[key] = builder.build()
    _read_sub_agents(runs, reading, sample, agent)


def _read_sub_agents(
    runs: dict[str, Run], reading: Reading, sample: _Sample, parent: _Agent
) -> None:
    """Read each sub-agent from its last request. What a handoff gave it is inherited."""
    for span in parent.started:
        if not (requests := sample.requests[span]):
            continue
        builder = RunBuilder(reading, span, ident(sample.names.get(span)))
        builder.run.parent_key, builder.run.task_id = parent.builder.run.key, span
        agent, given = _Agent(builder, sample, span), len(sample.sent(requests[0]))
        del sample.requests[span]
        messages = [*sample.sent(requests[-1]), _reply(requests[-1])]
        feed_items(messages[:given], reading, agent.take, "message")
        if builder.has_responded:
            builder.mark("inherit", range(1, builder.last + 1))
        agent.started.clear()
        feed_items(messages[given:], reading, agent.take, "message")
        runs[span] = builder.build()
        _read_sub_agents(runs, reading, sample, agent)


def read(records: Iterable[Record], reading: Reading) -> list[Run]:
    runs: dict[str, Run] = {}
    header: Json = {}

    def take(value: Json) -> None:
        nonlocal header
        header = value.get("eval") or header
        samples = value.get("samples") if "eval" in value else value
        feed_items(samples, reading, partial(_read_sample, runs, reading, header), "sample")

    feed(records, reading, take)
    return list(runs.values())


def detect(head: Sequence[Record]) -> bool:
    return any(
        bool(dig(value, "eval", "task") and dig(value, "eval", "model"))
        or all(key in value for key in ("epoch", "target", "messages", "output"))
        for value in objects_in(head)
    )


FORMAT = Format("inspect", detect, read)
