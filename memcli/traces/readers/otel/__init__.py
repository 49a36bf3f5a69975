"""OpenTelemetry traces under the GenAI or the OpenInference conventions."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from memcli.log.runs import Run
from memcli.messages.fields import Json
from memcli.messages.tool_calls import result_of
from memcli.traces.builder import RunBuilder
from memcli.traces.format import Format, Reading, Record, feed, feed_items, heads
from memcli.traces.readers.otel.messages import (
    CallInMessage,
    SpanMessage,
    asked_in,
    claim,
    describe,
    has_usage,
    is_call,
    is_parallel,
    outcome,
    prompt_of,
    reply_of,
    tell_call,
    tell_heard,
    tell_usage,
)
from memcli.traces.readers.otel.spans import Span, parse_span, spans_in

_USERS = ("user", "human")


class Dialogue:
    def __init__(self, run: RunBuilder, traced: set[tuple[str, str]] | None) -> None:
        """A call that only prompts have is a step unless it is in `traced`, or that is None."""
        self._run, self._traced = run, traced
        self._said: Counter[str] = Counter()
        self._made: defaultdict[tuple[str, str], list[CallInMessage]] = defaultdict(list)
        self._latest: list[CallInMessage] = []
        self._prompt: list[SpanMessage] = []
        self.answer: str | None = None
        """The model's last words, while it is the user's turn."""

    def read_prompt(self, prompt: list[SpanMessage]) -> None:
        said: Counter[str] = Counter()
        to_come = Counter(call.gist for message in prompt for call in message.calls)
        waiting = list(self._latest)
        for message in prompt:
            if message.calls:
                waiting = self._recall(message, to_come)
            _answer(waiting, message)
            if message.kind:
                tell_heard(self._run, message)
            elif message.role in ("system", "developer"):
                self._run.system(message.text)
            elif message.role in _USERS:
                said[message.text] += 1
                is_new = said[message.text] > self._said[message.text]
                if is_new or (message is prompt[-1] and self._follows_answer(prompt[:-1])):
                    self._run.user(message.text)
        self._said |= said
        self._prompt, self.answer = prompt, None

    def read_reply(self, reply: list[SpanMessage], *, with_calls: bool) -> None:
        self._run.respond()
        self._latest = [call for message in reply for call in message.calls]
        for message in reply:
            self._run.say(message.text)
        for asked in self._latest:
            self._make(asked, is_step=with_calls and not asked.has_span)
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

    def _recall(
        self, message: SpanMessage, to_come: Counter[tuple[str, str]]
    ) -> list[CallInMessage]:
        """The calls that a prompt's message repeats. Any that no reply had are made now."""
        known = []
        self._run.respond()
        for asked in message.calls:
            made, back = self._made[asked.gist], to_come[asked.gist]
            to_come[asked.gist] -= 1
            if len(made) < back:
                self._make(
                    asked, is_step=self._traced is not None and asked.gist not in self._traced
                )
                known.append(asked)
            else:
                known.append(made[-back])
        return known

    def _make(self, asked: CallInMessage, *, is_step: bool) -> None:
        self._made[asked.gist].append(asked)
        if is_step:
            asked.call = self._run.call(asked.name, asked.arguments, asked.id)


def _answer(waiting: list[CallInMessage], message: SpanMessage) -> None:
    for call_id, output in message.results:
        found = [each for each in waiting if each.id == call_id]
        for asked in (found or [each for each in waiting if not (each.id and call_id)])[:1]:
            waiting.remove(asked)
            if asked.call and asked.call.result is None:
                asked.call.result = result_of(output)


_NO_TIME = datetime.min.replace(tzinfo=UTC)
_DEEPEST = 100
"""Ends the search for a span's ancestors where they form a circle."""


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
    """Spans are known by their place in the order of their start."""

    def __init__(
        self, run: RunBuilder, spans: dict[object, Span], traced: set[tuple[str, str]]
    ) -> None:
        """`traced` has the calls of the file's earlier traces, which this one's prompts repeat."""
        self._run, self._traced = run, traced
        self._spans = sorted(spans.values(), key=lambda span: span.start or _NO_TIME)
        self._outer = _ancestors(self._spans)
        self._tools = {at for at, span in enumerate(self._spans) if is_call(span)}
        # A model that a tool asks is not in this conversation.
        self._own = {at for at, up in enumerate(self._outer) if self._tools.isdisjoint([at, *up])}
        replies = {at: reply for at in self._own if (reply := reply_of(self._spans[at]))}
        self._replies = {at: replies[at] for at in self._innermost(replies)}
        self._counted = self._innermost(at for at, s in enumerate(self._spans) if has_usage(s))
        self._replies_within = Counter(up for at in self._replies for up in self._outer[at])
        self._dialogue = Dialogue(run, None if self._tools else traced)
        self._last_call: Span | None = None
        """The latest call since the model last responded."""
        self._before_reply: dict[int, int] = {}
        """For each reply that has no request yet, the number of the step before it."""

    def read(self, *, growing: bool) -> Run:
        self._match_calls()
        describe(self._run.run, self._spans[0])
        is_timed = "memcli.untimed" not in self._spans[0].attributes
        # The tool spans for the last reply's calls may be yet to come, with times of their own.
        unsettled = max(self._replies, default=None) if growing or self._tools else None
        for at, span in enumerate(self._spans):
            self._run.time = span.start if is_timed else None
            if at in self._tools:
                self._read_call(span)
            elif at in self._own:
                self._read_model(at, with_calls=at != unsettled)
            if at in self._counted:
                self._read_usage(at)
        ran = [asked_in(self._spans[at]) for at in self._tools]
        self._traced.update(call.gist for call in (*ran, *self._dialogue.calls()) if call.id)
        return self._run.build()

    def _innermost(self, places: Iterable[int]) -> set[int]:
        """Nested spans repeat one request, or add up several."""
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
                claim(span, replies, nested=not self._tools.isdisjoint(self._outer[at]))

    def _read_call(self, span: Span) -> None:
        if self._last_call and not is_parallel(self._last_call, span):
            self._run.respond()
        self._last_call, self._dialogue.answer = span, None
        if "memcli.kind" in span.attributes:
            tell_call(self._run, span)
        else:
            asked = asked_in(span)
            self._run.call(asked.name, asked.arguments, asked.id).result = outcome(span)

    def _read_model(self, at: int, *, with_calls: bool) -> None:
        if prompt := prompt_of(self._spans[at]):
            self._last_call = None
            self._run.respond()
            self._dialogue.read_prompt(prompt)
        if reply := self._replies.get(at):
            self._last_call, self._before_reply[at] = None, self._run.last
            self._dialogue.read_reply(reply, with_calls=with_calls)

    def _read_usage(self, at: int) -> None:
        """The reply that a span counts may be told by a span around it."""
        replied = next((each for each in (at, *self._outer[at]) if each in self._before_reply), at)
        after = self._before_reply.pop(replied, self._run.last)
        outer = [self._spans[up] for up in self._outer[at]]
        tell_usage(self._run, self._spans[at], outer, self._replies_within[at], after)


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


def detect(head: Sequence[Record]) -> bool:
    spans = (span for value in heads(head) for span in spans_in(value))
    return any("attributes" in span and ("span_id" in span or "context" in span) for span in spans)


FORMAT = Format("otel", detect, read)
