"""A run as one OpenTelemetry trace under the GenAI conventions, in OTLP's JSON.

What the conventions have no name for goes under `memcli.`, where `readers/otel/` finds it again.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from hashlib import sha256

from opentelemetry.proto_json.common.v1.common import AnyValue, InstrumentationScope, KeyValue
from opentelemetry.proto_json.resource.v1.resource import Resource
from opentelemetry.proto_json.trace.v1.trace import (
    ResourceSpans,
    ScopeSpans,
    Span,
    Status,
    TracesData,
)

from memcli.log.events import LABELS, Entry, Request
from memcli.log.runs import Run
from memcli.messages.fields import Json
from memcli.steps import ActionStep, MessageStep, Outgoing, Step, TaskStep
from memcli.values import to_json

_USAGE = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "cached_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_write.input_tokens",
    "cache_write_1h_tokens": "memcli.usage.cache_write_1h.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "reasoning_tokens": "gen_ai.usage.reasoning.output_tokens",
    "cost": "gen_ai.usage.cost",  # Not in the conventions, but what back ends look for.
    "calls": "memcli.usage.calls",
    "output_estimate": "memcli.usage.output_estimate",
    **{name: f"memcli.usage.{name}" for name in LABELS},
}
_PROVIDERS = {"claude": "anthropic", r"gpt|codex|\bo\d": "openai", "gemini": "gcp.gen_ai"}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNTIMED = datetime(2000, 1, 1, tzinfo=UTC)
"""The start of a run without times. A span needs one, and the clock's would vary by export."""
_YEARS = range(1974, 2262)
"""The years whose count of nanoseconds fits 63 bits, and cannot be taken for another unit."""


def to_otlp(run: Run) -> str:
    """A stored run, with its updates applied, as OTLP's JSON. It is the same text each time."""
    scope = InstrumentationScope(name="memcli")
    spans = ScopeSpans(scope=scope, spans=_Trace(run).spans())
    resource = Resource(attributes=_attributes({"service.name": "memcli"}))
    data = TracesData(resource_spans=[ResourceSpans(resource=resource, scope_spans=[spans])])
    return str(data.to_json())


@dataclass
class _Chat:
    """One call of the model."""

    inputs: list[Step]
    """What was new in its prompt, apart from results."""
    request: Request | None = None
    reply: list[Step] = field(default_factory=list)

    @property
    def reply_time(self) -> datetime | None:
        return next(_times([*self.reply, self.request]), None)


def _chats(entries: Iterable[Entry]) -> list[_Chat]:
    chats: list[_Chat] = []
    inputs: list[Step] = []
    for entry in _with_answers(entries):
        if isinstance(entry, Request):
            chats.append(_Chat(inputs, entry))
            inputs = []
        elif not _is_reply(entry):
            inputs.append(entry)
        elif chats and _belongs(entry, chats[-1], interrupted=bool(inputs)):
            chats[-1].reply.append(entry)
        else:
            chats.append(_Chat(inputs, reply=[entry]))
            inputs = []
    return [*chats, _Chat(inputs)] if inputs else chats


def _with_answers(entries: Iterable[Entry]) -> Iterator[Step | Request]:
    """The steps and requests. A task's answer is a message at the end of its turn."""
    answer = ""
    for entry in entries:
        if isinstance(entry, TaskStep):
            yield from [MessageStep(answer)] if answer else ()
            answer = entry.result
        elif isinstance(entry, MessageStep) and entry.text == answer:
            answer = ""
        if isinstance(entry, Step | Request):
            yield entry
    yield from [MessageStep(answer)] if answer else ()


def _is_reply(step: Step) -> bool:
    return isinstance(step, Outgoing) or (isinstance(step, MessageStep) and not step.speaker)


def _belongs(step: Step, chat: _Chat, *, interrupted: bool) -> bool:
    if not chat.reply:
        return not interrupted
    batch = getattr(step, "batch", None)
    return batch is not None and batch == getattr(chat.reply[-1], "batch", None)


def _times(entries: Iterable[Entry | None]) -> Iterator[datetime]:
    times = (entry.timestamp for entry in entries if entry)
    return (time for time in times if time and time.year in _YEARS)


class _Trace:
    """Makes the spans of one run."""

    def __init__(self, run: Run) -> None:
        own = next(_times(run.entries), None)
        self._run, self._is_timed = run, own is not None
        self._began = self._now = _nanoseconds(own or _UNTIMED)
        self._chats = _chats(run.entries)
        # Sessions on other computers may have the same name, but hardly the same beginning.
        beginning = (
            self._began
            if own
            else [s.text for c in self._chats[:1] for s in c.inputs + c.reply[:1]]
        )
        self._id = sha256(ascii((run.name, run.trace_id, beginning)).encode()).digest()[:16]

    def spans(self) -> list[Span]:
        root = self._span(None, "invoke_agent", None, _about_run(self._run, self._is_timed))
        root.start_time_unix_nano = self._began
        spans: list[Span] = []
        running: list[Span] = []
        for number, chat in enumerate(self._chats):
            model = (chat.request and chat.request.model) or self._run.model
            span = self._span(f"chat {number}", "chat", model, _about_chat(chat, model))
            span.kind = Span.SpanKind.SPAN_KIND_CLIENT
            span.start_time_unix_nano = self._tick(
                max(_times(chat.inputs), default=chat.reply_time)
            )
            # A log does not say when a call returned, only when the next thing happened.
            for call in running:
                call.end_time_unix_nano = span.start_time_unix_nano
            span.end_time_unix_nano = self._tick(chat.reply_time)
            running = [self._call(step) for step in chat.reply if isinstance(step, Outgoing)]
            spans += [span, *running]
        for span in (root, *running):
            span.end_time_unix_nano = self._tick(None)
        root.end_time_unix_nano = self._now
        return [root, *spans]

    def _call(self, step: Outgoing) -> Span:
        is_tool = isinstance(step, ActionStep)
        operation = "execute_tool" if is_tool else "invoke_agent"
        span = self._span(f"step {step.step_number}", operation, step.peer, _about_call(step))
        span.start_time_unix_nano = self._tick(next(_times([step]), None))
        if not is_tool:
            span.kind = Span.SpanKind.SPAN_KIND_CLIENT
        if _has_failed(step):
            code = Status.StatusCode.STATUS_CODE_ERROR
            span.status = Status(code=code, message=_unicode(step.error or ""))
        return span

    def _span(self, key: str | None, operation: str, subject: str | None, about: Json) -> Span:
        """Make a span. The root has no key, and is the parent of all the others."""
        conversation = self._run.trace_id or self._run.name
        shared = {"gen_ai.operation.name": operation, "gen_ai.conversation.id": conversation}
        return Span(
            trace_id=self._id,
            span_id=self._span_id(key),
            parent_span_id=self._span_id(None) if key else b"",
            name=_unicode(f"{operation} {subject}" if subject else operation),
            kind=Span.SpanKind.SPAN_KIND_INTERNAL,
            attributes=_attributes(shared | about),
        )

    def _span_id(self, key: str | None) -> bytes:
        return sha256(self._id + ascii(key).encode()).digest()[:8]

    def _tick(self, time: datetime | None) -> int:
        """The time of the next span. Times order spans, so each is at least a microsecond later."""
        self._now = max(self._now + 1000, _nanoseconds(time) if time else 0)
        return self._now


def _about_run(run: Run, is_timed: bool) -> Json:
    return {
        "vcs.ref.head.name": run.branch,
        "memcli.session": run.name,
        "memcli.parent": run.parent_name,
        "memcli.title": run.title,
        "memcli.project": run.project,
        "memcli.model": run.model,
        "memcli.untimed": not is_timed or None,
    }


def _about_chat(chat: _Chat, model: str | None) -> Json:
    makers = (name for pattern, name in _PROVIDERS.items() if re.search(pattern, model or ""))
    parts = [part for step in chat.reply for part in _parts(step)]
    reason = "tool_call" if any(isinstance(step, Outgoing) for step in chat.reply) else "stop"
    reply = [{"role": "assistant", "parts": parts, "finish_reason": reason}]
    return {
        "gen_ai.provider.name": next(makers, "unknown"),
        "gen_ai.request.model": model,
        **{key: getattr(chat.request, name, None) for name, key in _USAGE.items()},
        "gen_ai.input.messages": [_input_message(step) for step in chat.inputs] or None,
        "gen_ai.output.messages": reply if parts else None,
    }


def _input_message(step: Step) -> Json:
    message = _message("system" if step.kind == "system" else "user", step.text)
    name = step.who
    return message | {"memcli.kind": step.kind} | ({"name": name} if name else {})


def _parts(step: Step) -> Iterator[Json]:
    if not isinstance(step, Outgoing):
        yield _text(step.text)
        return
    if step.thought:
        yield _text(step.thought)
    arguments = step.tool_args if isinstance(step, ActionStep) else {"request": step.request}
    yield {"type": "tool_call", "id": step.call_id, "name": step.peer or "", "arguments": arguments}


def _about_call(step: Outgoing) -> Json:
    about = {
        "gen_ai.tool.call.id": step.call_id,
        "error.type": step.state if _has_failed(step) else None,
        "memcli.kind": step.kind,
        "memcli.id": step.id,
        "memcli.state": step.state,
    }
    if isinstance(step, ActionStep):
        return about | {
            "gen_ai.tool.name": step.tool_name,
            "gen_ai.tool.call.arguments": step.tool_args,
            "gen_ai.tool.call.result": step.observation,
            "memcli.final": step.is_final or None,
        }
    answer = _message("assistant", step.response or "") | {"finish_reason": "stop"}
    return about | {
        "gen_ai.provider.name": "unknown",
        "gen_ai.agent.name": step.peer,
        "gen_ai.input.messages": [_message("user", step.request)],
        "gen_ai.output.messages": None if step.response is None else [answer],
        "memcli.task_id": step.task_id,
    }


def _has_failed(step: Outgoing) -> bool:
    return bool(step.error) or step.state == "failed"


def _message(role: str, text: str) -> Json:
    return {"role": role, "parts": [_text(text)]}


def _text(text: str) -> Json:
    return {"type": "text", "content": text}


def _attributes(values: Json) -> list[KeyValue]:
    return [KeyValue(key=key, value=_any(each)) for key, each in values.items() if each is not None]


def _any(value: object) -> AnyValue:
    """An attribute's value. Structures become JSON text, which every back end takes."""
    if isinstance(value, bool):
        return AnyValue(bool_value=value)
    if isinstance(value, int):
        return AnyValue(int_value=value)
    if isinstance(value, float):
        return AnyValue(double_value=value)
    return AnyValue(string_value=_unicode(value if isinstance(value, str) else to_json(value)))


def _unicode(text: str) -> str:
    """The text with lone surrogates escaped. A back end would refuse the whole file for one."""
    return text.encode(errors="backslashreplace").decode()


def _nanoseconds(time: datetime) -> int:
    return (time - _EPOCH) // timedelta(microseconds=1) * 1000
