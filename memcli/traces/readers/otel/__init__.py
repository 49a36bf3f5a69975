"""OpenTelemetry traces under the GenAI or the OpenInference conventions."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from memcli.log.runs import Run
from memcli.messages.fields import Json
from memcli.messages.tool_calls import result_of
from memcli.traces.builder import RunBuilder
from memcli.traces.format import Format, Reading, Record, feed, feed_items, objects_in
from memcli.traces.readers.otel.messages import (
    CallInMessage,
    SpanMessage,
    add_exported_call,
    add_exported_message,
    add_usage,
    call_in,
    has_usage,
    is_call,
    is_parallel,
    match_call,
    prompt_of,
    read_session_attributes,
    reply_of,
    result_in,
)
from memcli.traces.readers.otel.spans import NO_TRACE_ID, Span, parse_span, spans_in

_USERS = ("user", "human")

_NO_TIME = datetime.min.replace(tzinfo=UTC)
_DEEPEST = 100
"""Ends the search for a span's ancestors where they form a circle."""


def detect(head: Sequence[Record]) -> bool:
    spans = (span for value in objects_in(head) for span in spans_in(value))
    return any("attributes" in span and ("span_id" in span or "context" in span) for span in spans)


def read(records: Iterable[Record], reading: Reading) -> list[Run]:
    traces: defaultdict[str, dict[object, Span]] = defaultdict(dict)

    def collect(raw: Json) -> None:
        span = parse_span(raw)
        spans = traces[span.trace_id]
        spans[span.span_id or len(spans)] = span

    feed(records, reading, lambda value: feed_items([*spans_in(value)], reading, collect, "span"))
    traced: set[tuple[str, str]] = set()
    return [
        _Trace(RunBuilder(reading, key), spans, traced).read(growing=reading.growing)
        for key, spans in traces.items()
    ]


class _Trace:
    """Reads the spans of one trace, which it knows by their index in the order of their start."""

    def __init__(
        self, builder: RunBuilder, spans: dict[object, Span], traced: set[tuple[str, str]]
    ) -> None:
        """`traced` has the calls of the file's earlier traces, which this one's prompts repeat."""
        self._builder, self._traced = builder, traced
        self._spans = sorted(spans.values(), key=lambda span: span.start or _NO_TIME)
        self._outer = _ancestors(self._spans)
        self._tools = {at for at, span in enumerate(self._spans) if is_call(span)}
        # A model that a tool asks is not in this conversation.
        self._own = {at for at, up in enumerate(self._outer) if self._tools.isdisjoint([at, *up])}
        replies = {at: reply for at in self._own if (reply := reply_of(self._spans[at]))}
        self._replies = {at: replies[at] for at in self._innermost(replies)}
        self._counted = self._innermost(at for at, s in enumerate(self._spans) if has_usage(s))
        self._replies_within = Counter(up for at in self._replies for up in self._outer[at])
        self._dialogue = _Dialogue(builder, None if self._tools else traced)
        self._last_call: Span | None = None
        """The latest call since the model last responded."""
        self._before_reply: dict[int, int] = {}
        """For each reply that has no request yet, the number of the step before it."""

    def read(self, *, growing: bool) -> Run:
        self._match_calls()
        read_session_attributes(self._builder.run, self._spans[0])
        is_timed = "memcli.untimed" not in self._spans[0].attributes
        # The tool spans for the last reply's calls may be yet to come, with times of their own.
        is_open = growing or self._tools or self._lacks_root()
        last_reply = max(self._replies, default=None) if is_open else None
        self._builder.run.is_key_unique = self._spans[0].trace_id != NO_TRACE_ID
        for at, span in enumerate(self._spans):
            self._builder.time = span.start if is_timed else None
            if at in self._tools:
                self._read_call(span)
            elif at in self._own:
                self._read_model(at, with_calls=at != last_reply)
            if at in self._counted:
                self._read_usage(at)
        ran = [call_in(self._spans[at]) for at in self._tools]
        self._traced.update(call.key for call in (*ran, *self._dialogue.calls()) if call.id)
        return self._builder.build()

    def _lacks_root(self) -> bool:
        """Whether the run is under way. A span is written when it ends, so the root comes last."""
        return all(span.parent_id for span in self._spans)

    def _innermost(self, places: Iterable[int]) -> set[int]:
        """Those spans with no other inside. Outer ones repeat a request, or add up several."""
        found = set(places)
        return found - {up for at in found for up in self._outer[at]}

    def _match_calls(self) -> None:
        """Note which of the replies' calls have a tool span."""
        replies: list[list[CallInMessage]] = []
        for at, span in enumerate(self._spans):
            if at in self._replies:
                replies = [calls for calls in replies if not all(c.has_span for c in calls)]
                replies.append([call for message in self._replies[at] for call in message.calls])
            elif at in self._tools:
                match_call(span, replies, nested=not self._tools.isdisjoint(self._outer[at]))

    def _read_call(self, span: Span) -> None:
        if self._last_call and not is_parallel(self._last_call, span):
            self._builder.respond()
        self._last_call, self._dialogue.answer = span, None
        if "memcli.kind" in span.attributes:
            add_exported_call(self._builder, span)
        else:
            call = call_in(span)
            self._builder.call(call.name, call.arguments, call.id).result = result_in(span)

    def _read_model(self, at: int, *, with_calls: bool) -> None:
        if prompt := prompt_of(self._spans[at]):
            self._last_call = None
            self._builder.respond()
            self._dialogue.read_prompt(prompt)
        if reply := self._replies.get(at):
            self._last_call, self._before_reply[at] = None, self._builder.last
            self._dialogue.read_reply(reply, with_calls=with_calls)

    def _read_usage(self, at: int) -> None:
        """Add a span's request. Its reply may be in a span around it."""
        replied = next((each for each in (at, *self._outer[at]) if each in self._before_reply), at)
        after = self._before_reply.pop(replied, self._builder.last)
        outer = [self._spans[up] for up in self._outer[at]]
        add_usage(self._builder, self._spans[at], outer, self._replies_within[at], after)


def _ancestors(spans: list[Span]) -> list[list[int]]:
    """For each span, the places of those around it, from the nearest."""
    places = {span.span_id: at for at, span in enumerate(spans) if span.span_id}
    chains = []
    for at, span in enumerate(spans):
        chain: list[int] = []
        up = places.get(span.parent_id or "")
        while up is not None and up != at and len(chain) < _DEEPEST:
            chain.append(up)
            up = places.get(spans[up].parent_id or "")
        chains.append(chain)
    return chains


class _Dialogue:
    """Follows a conversation through prompts that each repeat it, and adds only what is new."""

    def __init__(self, builder: RunBuilder, traced: set[tuple[str, str]] | None) -> None:
        """A call that only prompts have is a step unless it is in `traced`, or that is None."""
        self._builder, self._traced = builder, traced
        self._user_texts: Counter[str] = Counter()
        self._made: defaultdict[tuple[str, str], list[CallInMessage]] = defaultdict(list)
        self._latest: list[CallInMessage] = []
        self._prompt: list[SpanMessage] = []
        self.answer: str | None = None
        """The model's last words, while it is the user's turn."""

    def read_prompt(self, prompt: list[SpanMessage]) -> None:
        texts: Counter[str] = Counter()
        to_come = Counter(call.key for message in prompt for call in message.calls)
        waiting = list(self._latest)
        for message in prompt:
            if message.calls:
                waiting = self._repeated_calls(message, to_come)
            _answer(waiting, message)
            if message.kind:
                add_exported_message(self._builder, message)
            elif message.role in ("system", "developer"):
                self._builder.system(message.text)
            elif message.role in _USERS:
                texts[message.text] += 1
                is_new = texts[message.text] > self._user_texts[message.text]
                if is_new or (message is prompt[-1] and self._follows_answer(prompt[:-1])):
                    self._builder.user(message.text)
        self._user_texts |= texts
        self._prompt, self.answer = prompt, None

    def read_reply(self, reply: list[SpanMessage], *, with_calls: bool) -> None:
        self._builder.respond()
        self._latest = [call for message in reply for call in message.calls]
        for message in reply:
            self._builder.say(message.text)
        for call in self._latest:
            self._make(call, is_step=with_calls and not call.has_span)
        self.answer = None if self._latest else reply[-1].text

    def calls(self) -> list[CallInMessage]:
        return [call for alike in self._made.values() for call in alike]

    def _follows_answer(self, before: list[SpanMessage]) -> bool:
        """Whether a prompt's last message is new, where the history is cut or on the server."""
        if not self.answer:
            return False
        if any(message.role == "assistant" for message in before):
            return before[-1].text == self.answer
        return before == self._prompt[:-1]

    def _repeated_calls(
        self, message: SpanMessage, to_come: Counter[tuple[str, str]]
    ) -> list[CallInMessage]:
        """The calls that a prompt's message repeats. Any that no reply had are made now."""
        known = []
        self._builder.respond()
        for call in message.calls:
            made, back = self._made[call.key], to_come[call.key]
            to_come[call.key] -= 1
            if len(made) < back:
                self._make(call, is_step=self._traced is not None and call.key not in self._traced)
                known.append(call)
            else:
                known.append(made[-back])
        return known

    def _make(self, call: CallInMessage, *, is_step: bool) -> None:
        self._made[call.key].append(call)
        if is_step:
            call.open_call = self._builder.call(call.name, call.arguments, call.id)


def _answer(waiting: list[CallInMessage], message: SpanMessage) -> None:
    for call_id, output in message.results:
        found = [each for each in waiting if each.id == call_id]
        for call in (found or [each for each in waiting if not (each.id and call_id)])[:1]:
            waiting.remove(call)
            if call.open_call and call.open_call.result is None:
                call.open_call.result = result_of(output)


FORMAT = Format("otel", detect, read)
