"""What a peer has said about one request, folded into a state and a text."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from a2a.types import Artifact, Message, Part, Role, StreamResponse, Task, TaskState, TaskStatus
from google.protobuf.json_format import MessageToDict  # type: ignore[import-untyped, unused-ignore]

from memcli.values import State, to_json

_STATES: dict[int, State] = {
    TaskState.TASK_STATE_SUBMITTED: "submitted",
    TaskState.TASK_STATE_WORKING: "working",
    TaskState.TASK_STATE_INPUT_REQUIRED: "input-required",
    TaskState.TASK_STATE_AUTH_REQUIRED: "auth-required",
    TaskState.TASK_STATE_COMPLETED: "completed",
    TaskState.TASK_STATE_FAILED: "failed",
    TaskState.TASK_STATE_CANCELED: "canceled",
    TaskState.TASK_STATE_REJECTED: "rejected",
}
_FAILURES = ("failed", "rejected")
_QUESTIONS = ("input-required", "auth-required")


class Reply:
    """The sum of the events taken so far. Its state is `unknown` until one says otherwise."""

    def __init__(self) -> None:
        self.task_id: str | None = None
        self.context_id: str | None = None
        self.state: State = "unknown"
        self._artifacts: dict[str | int, list[str]] = {}
        self._remark = ""

    @property
    def response(self) -> str | None:
        """The artifacts, followed by the peer's question if it has one; else its latest remark."""
        texts = ["".join(chunks) for chunks in self._artifacts.values()]
        if self.state in _QUESTIONS or not (any(texts) or self.state in _FAILURES):
            texts.append(self._remark)
        return "\n".join(filter(None, texts)) or ("" if self.state == "completed" else None)

    @property
    def error(self) -> str | None:
        """The reason that the peer gave for a failed or rejected task."""
        return self._remark or None if self.state in _FAILURES else None

    def take(self, event: StreamResponse | Task | Message) -> None:
        """Fold in one event. A message that belongs to no task is a completed answer."""
        if isinstance(event, Task):
            self._take_task(event)
        elif isinstance(event, Message):
            self._take_message(event)
        elif event.HasField("task"):
            self._take_task(event.task)
        elif event.HasField("message"):
            self._take_message(event.message)
        elif event.HasField("status_update"):
            self._take_ids(event.status_update.task_id, event.status_update.context_id)
            self._take_status(event.status_update.status)
        elif event.HasField("artifact_update"):
            update = event.artifact_update
            self._take_ids(update.task_id, update.context_id)
            self._take_artifact(update.artifact, update.artifact.artifact_id, update.append)
            if self.state == "unknown":
                self.state = "working"

    def _take_ids(self, task_id: str, context_id: str) -> None:
        self.task_id = task_id or self.task_id
        self.context_id = context_id or self.context_id

    def _take_task(self, task: Task) -> None:
        self._take_ids(task.id, task.context_id)
        self._take_status(task.status)
        if task.artifacts:
            self._artifacts.clear()
        for position, artifact in enumerate(task.artifacts):
            self._take_artifact(artifact, artifact.artifact_id or position, append=True)
        # Some peers leave their answer in the history alone.
        last = task.history[-1] if task.history else None
        if last and last.role == Role.ROLE_AGENT and self.state == "completed":
            self._remark = self._remark or text_of(last.parts)

    def _take_message(self, message: Message) -> None:
        if self.state == "unknown":
            self.state = "completed"
        self._take_ids(message.task_id, message.context_id)
        self._remark = text_of(message.parts)

    def _take_status(self, status: TaskStatus) -> None:
        self.state = _STATES.get(status.state, "unknown")
        self._remark = text_of(status.message.parts)

    def _take_artifact(self, artifact: Artifact, key: str | int, append: bool) -> None:
        chunks = self._artifacts.get(key, []) if append else []
        for part in artifact.parts:
            _extend(chunks, part)
        self._artifacts[key] = chunks


def text_of(parts: Iterable[Part]) -> str:
    """A message's parts, one a line: text as it is, data as JSON, and a file by its name."""
    return "\n".join(filter(None, map(_part_text, parts)))


def _extend(chunks: list[str], part: Part) -> None:
    """Text runs on, since a stream cuts it anywhere. Data and files get a line of their own."""
    if part.HasField("text"):
        if chunks and not chunks[-1] and part.text:
            chunks.append("\n")
        chunks.extend(filter(None, [part.text]))
    else:
        apart = "\n" if chunks and not chunks[-1].endswith("\n") else ""
        chunks += [apart + _part_text(part), ""]  # The empty chunk marks a line as closed.


def _part_text(part: Part) -> str:
    if part.HasField("data"):
        return to_json(_whole_numbers(MessageToDict(part.data)))
    if part.HasField("url") or part.HasField("raw"):
        content = part.url or f"{len(part.raw):,} bytes"
        return f"[file: {', '.join(filter(None, (part.filename, part.media_type, content)))}]"
    return part.text


def _whole_numbers(value: Any) -> Any:
    """Protobuf has only floats, so the 3 that a peer sent would show as 3.0."""
    if isinstance(value, dict):
        return {key: _whole_numbers(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [_whole_numbers(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
