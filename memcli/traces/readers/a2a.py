"""A2A traffic of versions 0.1, 0.3 and 1.0: JSON-RPC messages, stream events or bare tasks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import groupby
from typing import Any

from memcli.log.runs import Run
from memcli.steps import DelegationStep, TaskStep
from memcli.traces.feeding import feed, heads
from memcli.traces.format import Format, Reading, Record
from memcli.values import FINAL_STATES, State, as_text
from memcli.wire.fields import Json, dig, first, flag, ident, listed, objects, word
from memcli.wire.results import state_of
from memcli.wire.times import parse_time

_SENDING = frozenset(
    {
        *("tasks/send", "tasks/sendsubscribe"),
        *("message/send", "message/stream"),
        *("sendmessage", "sendstreamingmessage"),
    }
)
_WRAPPERS = ("task", "statusUpdate", "artifactUpdate")
"""The keys under which version 1.0 puts what earlier ones sent bare."""


@dataclass
class _Task:
    request: str = ""
    task_id: str | None = None
    peer: str | None = None
    state: State = "submitted"
    time: datetime | None = None
    remark: str | None = None
    """What the agent said with its latest status."""
    artifacts: dict[str, list[Json]] = field(default_factory=dict)
    extra: Json = field(default_factory=dict)

    def take(self, news: Json) -> None:
        """Apply a task, a status update or an artifact update."""
        status = news.get("status") or {}
        time = parse_time(status.get("timestamp"))
        self.time = self.time or time
        self.state = state_of(status.get("state")) or self.state
        if status:
            self.remark = _text(dig(status, "message", "parts")) or None
        if context := ident(first(news, "contextId", "sessionId")):
            self.extra["context_id"] = context
        asked = (m for m in objects(news.get("history")) if word(m.get("role")).endswith("user"))
        self.request = self.request or _text(next(asked, {}).get("parts"))
        self._take_artifacts(news)

    def _take_artifacts(self, news: Json) -> None:
        """A task lists all of them afresh, and an update brings one chunk."""
        if whole := objects(news.get("artifacts")):
            self.artifacts = {
                ident(artifact.get("artifactId")) or str(position): _parts(artifact)
                for position, artifact in enumerate(whole)
            }
        if chunk := news.get("artifact"):
            name = ident(first(chunk, "artifactId", "index")) or "0"
            if not (flag(news.get("append")) or flag(chunk.get("append"))):
                self.artifacts[name] = []
            self.artifacts.setdefault(name, []).extend(_parts(chunk))

    def follow_up(self, text: str) -> None:
        self.extra.setdefault("follow_ups", []).append({"question": self.remark, "reply": text})

    def step(self, direction: str) -> TaskStep | DelegationStep:
        made = "\n".join(map(_text, self.artifacts.values())) or None
        failed = self.state == "failed"
        waiting = self.state in ("input-required", "auth-required")
        said = "\n".join(filter(None, (made, self.remark))) if waiting else made or self.remark
        return (TaskStep if direction == "in" else DelegationStep)(
            self.request,
            self.peer if direction == "out" else None,
            self.task_id,
            state=self.state,
            response=made if failed else said or None,
            error=self.remark if failed else None,
            timestamp=self.time,
            extra=self.extra or None,
        )


class _Reader:
    def __init__(self, reading: Reading) -> None:
        self.tasks: list[_Task] = []
        self._reading = reading
        self._by_id: dict[str | None, _Task] = {}
        self._by_request: dict[str | None, _Task] = {}
        self._peer: str | None = None

    def read(self, record: Json) -> None:
        request_id = ident(record.get("id"))
        if "method" in record:
            self._by_request.pop(request_id, None)
            if word(record["method"]) in _SENDING:
                self._by_request[request_id] = self._read_sent(record["params"])
        elif "result" in record:
            for result in objects(dig(record, "result", "tasks") or listed(record["result"])):
                self._read_result(result, self._by_request.get(request_id))
        elif "error" in record:
            if task := self._by_request.get(request_id):
                self._read_error(task, record["error"])
        elif "skills" in record:  # the peer's card
            self._peer = ident(record.get("name"))
        elif not self._read_result(record, None):
            self._reading.unknown[word(record.get("kind")) or "untyped"] += 1

    def _read_sent(self, params: Json) -> _Task:
        message = params["message"]
        text = _text(first(message, "parts", "content"))
        task_id = ident(message.get("taskId") or params.get("id"))
        if task := self._by_id.get(task_id):
            task.follow_up(text)
            return task
        return self._name(self._add(text), task_id)

    def _read_result(self, result: Json, sent: _Task | None) -> bool:
        news = first(result, *_WRAPPERS) or result
        message = news if "parts" in news else news.get("message")
        if isinstance(news.get("status"), dict) or "artifact" in news:
            task_id = ident(first(news, "taskId", "id"))
            unnamed = sent if sent and sent.task_id in (None, task_id) else None
            self._name(unnamed or self._by_id.get(task_id) or self._add(""), task_id).take(news)
        elif isinstance(message, dict):
            self._read_message(message, sent)
        else:
            return False
        return True

    def _read_message(self, message: Json, sent: _Task | None) -> None:
        if word(message.get("role")).endswith("user"):
            self._read_sent({"message": message})
        elif task := sent or self._by_id.get(ident(message.get("taskId"))):
            task.remark = _text(message.get("parts"))
            if task.state == "submitted":  # a bare message is the whole answer
                task.state = "completed"

    def _read_error(self, task: _Task, error: Any) -> None:
        # A late message that a finished task refuses does not undo that task.
        if task.state not in FINAL_STATES:
            task.state, task.remark = "failed", as_text(dig(error, "message") or error)

    def _add(self, request: str) -> _Task:
        self.tasks.append(_Task(request, peer=self._peer))
        return self.tasks[-1]

    def _name(self, task: _Task, task_id: str | None) -> _Task:
        if task_id:
            task.task_id, self._by_id[task_id] = task_id, task
        return task


def _parts(holder: Json) -> list[Json]:
    return objects(holder.get("parts"))


def _text(parts: Any) -> str:
    """Text parts run on, as they may be a stream's chunks. Other parts get a line each."""
    groups = groupby(objects(parts), key=lambda part: "text" in part)
    return "\n".join(("" if text else "\n").join(map(_part, group)) for text, group in groups)


def _part(part: Json) -> str:
    if "text" in part or "data" in part:
        return as_text(first(part, "text", "data"))
    file = part["file"] if isinstance(part.get("file"), dict) else part
    return f"[file: {first(file, 'name', 'filename', 'uri', 'url') or 'unnamed'}]"


def read(records: Iterable[Record], reading: Reading) -> list[Run]:
    reader = _Reader(reading)
    feed(records, reading, reader.read)
    return [Run("1", [task.step(reading.direction) for task in reader.tasks])]


def detect(head: Sequence[Record]) -> bool:
    return any(map(_is_own, heads(head)))


def _is_own(record: Json) -> bool:
    result = record.get("result") or record
    news = dig(result, "task") or dig(result, "statusUpdate") or result
    is_task = dig(news, "status", "state") and (dig(news, "id") or dig(news, "taskId"))
    return word(record.get("method")) in _SENDING or bool(is_task)


FORMAT = Format("a2a", detect, read)
