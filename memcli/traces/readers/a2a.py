"""A2A traffic of versions 0.1, 0.3 and 1.0: JSON-RPC messages, stream events or bare tasks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from memcli.log.runs import Run
from memcli.messages.a2a import PeerReply, is_from, parts_text, unwrapped, with_follow_up
from memcli.messages.fields import Json, dig, first, ident, listed, objects, word
from memcli.steps import DelegationStep, TaskStep
from memcli.traces.format import Format, Reading, Record, feed, objects_in
from memcli.traces.times import parse_time
from memcli.values import FINAL_STATES, as_text

_SENDING = frozenset(
    {
        *("tasks/send", "tasks/sendsubscribe"),
        *("message/send", "message/stream"),
        *("sendmessage", "sendstreamingmessage"),
    }
)


@dataclass
class _Task:
    request: str = ""
    task_id: str | None = None
    peer: str | None = None
    time: datetime | None = None
    reply: PeerReply | None = None
    extra: Json = field(default_factory=dict)

    def answered(self) -> PeerReply:
        self.reply = self.reply or PeerReply()
        return self.reply

    def take(self, news: Json) -> None:
        time = parse_time(dig(news, "status", "timestamp"))
        self.time = self.time or time
        self.answered().take_news(news)
        asked = (message for message in objects(news.get("history")) if is_from("user", message))
        self.request = self.request or _request(next(asked, {}))

    def step(self, direction: str) -> TaskStep | DelegationStep:
        reply = self.reply or PeerReply()
        context = {"context_id": reply.context_id} if reply.context_id else {}
        return (TaskStep if direction == "in" else DelegationStep)(
            self.request,
            self.peer if direction == "out" else None,
            self.task_id,
            state=reply.state if self.reply else "submitted",
            response=reply.response or None,
            error=reply.error,
            timestamp=self.time,
            extra=context | self.extra or None,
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
            self._reading.pass_over(record, unknown=word(record.get("kind")) or "untyped")

    def _read_sent(self, params: Json) -> _Task:
        message = params["message"]
        task_id = ident(message.get("taskId") or params.get("id"))
        if task := self._by_id.get(task_id):
            question = task.reply.response if task.reply else None
            task.extra |= with_follow_up(task.extra, question, _request(message))
            return task
        return self._name(self._add(_request(message)), task_id)

    def _read_result(self, result: Json, sent: _Task | None) -> bool:
        news = unwrapped(result)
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
        if is_from("user", message):
            self._read_sent({"message": message})
        elif task := sent or self._by_id.get(ident(message.get("taskId"))):
            task.answered().take_message(message)

    def _read_error(self, task: _Task, error: Any) -> None:
        # A late message that a finished task refuses does not undo that task.
        if task.answered().state not in FINAL_STATES:
            task.answered().fail(as_text(dig(error, "message") or error))

    def _add(self, request: str) -> _Task:
        self._reading.count(steps=1)
        self.tasks.append(_Task(request, peer=self._peer))
        return self.tasks[-1]

    def _name(self, task: _Task, task_id: str | None) -> _Task:
        if task_id:
            task.task_id, self._by_id[task_id] = task_id, task
        return task


def _request(message: Json) -> str:
    return parts_text(first(message, "parts", "content"))


def read(records: Iterable[Record], reading: Reading) -> list[Run]:
    reader = _Reader(reading)
    feed(records, reading, reader.read)
    return [Run("1", [task.step(reading.direction) for task in reader.tasks])]


def detect(head: Sequence[Record]) -> bool:
    return any(map(_is_own, objects_in(head)))


def _is_own(record: Json) -> bool:
    result = record.get("result") or record
    news = dig(result, "task") or dig(result, "statusUpdate") or result
    is_task = dig(news, "status", "state") and (dig(news, "id") or dig(news, "taskId"))
    return word(record.get("method")) in _SENDING or bool(is_task)


FORMAT = Format("a2a", detect, read)
