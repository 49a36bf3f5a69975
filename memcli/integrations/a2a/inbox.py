"""The tasks that a listener took, read from the session's log whenever a caller asks."""

from __future__ import annotations

import asyncio
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import cast

from a2a.server.context import ServerCallContext
from a2a.server.tasks import TaskStore
from a2a.types import (
    Artifact,
    ListTasksRequest,
    ListTasksResponse,
    Message,
    Part,
    Role,
    Task,
    TaskState,
    TaskStatus,
)
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE
from a2a.utils.errors import (
    InvalidParamsError,
    TaskNotCancelableError,
    TaskNotFoundError,
    UnsupportedOperationError,
)

from memcli.integrations.a2a.replies import message_text
from memcli.integrations.a2a.tasks import context_of
from memcli.log.events import Entry, Update
from memcli.session.session import Session
from memcli.steps import TaskStep, implied_state
from memcli.values import FINAL_STATES, State

ARTIFACT = "answer"

_MARK = "received_by_memcli"
"""In a task's `extra`: the URL of the listener that took it."""
_EPOCH = datetime.fromtimestamp(0, UTC)
_LOOK_SECONDS = 0.1


def sdk_state(state: State) -> TaskState:
    """Return the SDK's constant for a state."""
    name = "UNSPECIFIED" if state == "unknown" else state.upper().replace("-", "_")
    return cast(TaskState, TaskState.Value(f"TASK_STATE_{name}"))


_ENDINGS = set(map(sdk_state, FINAL_STATES))


class ReceivedTasks(TaskStore):
    """The SDK's task store, over a session's log. Only a running task's output is kept in RAM."""

    def __init__(self, session: Session, url: str) -> None:
        self._session, self._url = session, url
        self._index = session.follow(_Index)
        self._running: dict[str, str | None] = {}
        self._taken: dict[bytes, str] = {}
        """Task ids by message. Unlike the index, it still has those of erased tasks."""

    def expect(self, task_id: str) -> None:
        """Hide a new task until the SDK saves it. If it found it finished, it would drop events."""
        self._running[task_id] = None

    def record(self, message: Message) -> TaskStep | str:
        """Store a new message. For a retry, store nothing and give the first task's id."""
        step = self._as_step(message)
        key = _message_key(self._session.as_stored(step))
        with self._session.atomic():  # Another listener may serve the same session.
            if first := self._first_task(key):
                return first
            step = self._session.add(step)[0]
        self._taken[key] = message.task_id
        return step

    async def follow(self, task_id: str, retry: Message) -> AsyncIterator[Task]:
        """Yield the task that a retry belongs to: now, and repeatedly while it runs here."""
        if first := self._step(task_id):
            again = self._session.as_stored(self._as_step(retry))
            if again.request != first.request or context_of(again) not in ("", context_of(first)):
                raise InvalidParamsError(
                    "Another request had this messageId. Give each request a new messageId."
                )
        while True:
            is_running = task_id in self._running
            if task := self._task(task_id):
                yield task
            elif not is_running:
                raise TaskNotFoundError("This message was taken before, and its task was erased.")
            if not is_running:
                return
            await asyncio.sleep(_LOOK_SECONDS)

    def _as_step(self, message: Message) -> TaskStep:
        extra = {
            "context_id": message.context_id,
            "message_id": message.message_id,
            _MARK: self._url,
        }
        return TaskStep(
            message_text(message.parts), None, message.task_id, state="working", extra=extra
        )

    def _first_task(self, key: bytes) -> str | None:
        with self._index.caught_up() as index:
            row = index.rows.get(index.by_message.get(key, 0))
        if row is None:
            return self._taken.get(key)
        # A rejected task never reached the command, and its sender was told to try again.
        return None if row.state == "rejected" else row.task_id

    def finish(
        self, task_id: str, state: State, response: str | None, error: str | None
    ) -> TaskStep | None:
        """Store how a task ended, unless it was erased meanwhile."""
        with self._session.atomic():
            step = self._step(task_id)
            news = step and Update(step.step_number, state, response, error)
            return cast(TaskStep | None, news and self._session.update(news))

    def fail_abandoned(self) -> None:
        """End what a killed listener left running. It is gone, as this one has its address."""
        for row in self._rows():
            if row.state == "working" and row.listener == self._url:
                self.finish(row.task_id, "failed", None, "The agent was killed before it finished.")

    def changed_at(self, step: TaskStep) -> datetime:
        return self._session.last_update(step) or step.timestamp or _EPOCH

    async def save(self, task: Task, context: ServerCallContext) -> None:
        if task.id not in self._running:  # The SDK saves another's task only to cancel it.
            raise TaskNotCancelableError("This task is not running here.")
        output = ""
        for artifact in task.artifacts:  # One text, however the pipe cut it.
            artifact.parts[0].text = output = "".join(part.text for part in artifact.parts)
            del artifact.parts[1:]
        self._running[task.id] = output
        if task.status.state in _ENDINGS:
            del self._running[task.id]

    async def get(self, task_id: str, context: ServerCallContext) -> Task | None:
        return self._task(task_id)

    def _task(self, task_id: str) -> Task | None:
        output = self._running.get(task_id, "")
        step = None if output is None else self._step(task_id)
        return _as_task(step, self.changed_at(step), output) if step else None

    async def delete(self, task_id: str, context: ServerCallContext) -> None:
        raise UnsupportedOperationError("Only `memcli forget` erases a task.")

    def _step(self, task_id: str) -> TaskStep | None:
        """Return the task with exactly this id, if it came over A2A. No other step is served."""
        steps = (s for s in self._session.with_task_id(task_id) if isinstance(s, TaskStep))
        return next(filter(context_of, steps), None)

    def _rows(self) -> list[_Row]:
        with self._index.caught_up() as index:
            return list(index.rows.values())

    async def list(self, params: ListTasksRequest, context: ServerCallContext) -> ListTasksResponse:
        """List tasks, last changed first.

        A page token is a place in that order, so erasing a task cannot make it invalid.
        """
        rows = [row for row in self._rows() if row.matches(params)]
        size, total = params.page_size or DEFAULT_LIST_TASKS_PAGE_SIZE, len(rows)
        if params.page_token:
            start = _place_of(params.page_token)
            rows = [row for row in rows if row.place < start]
        rows.sort(key=lambda row: row.place, reverse=True)
        tasks = [await self.get(row.task_id, context) for row in rows[:size]]
        token = "{}.{}".format(*rows[size - 1].place) if len(rows) > size else ""
        return ListTasksResponse(
            tasks=filter(None, tasks), next_page_token=token, page_size=size, total_size=total
        )


@dataclass(frozen=True)
class _Row:
    """The fields of a task by which a list is sorted and filtered. It holds none of its text."""

    number: int
    task_id: str
    context_id: str | None
    listener: object
    state: State
    nanoseconds: int

    @property
    def place(self) -> tuple[int, int]:
        return self.nanoseconds, self.number

    def matches(self, params: ListTasksRequest) -> bool:
        return (
            params.context_id in ("", self.context_id)
            and params.status in (TaskState.TASK_STATE_UNSPECIFIED, sdk_state(self.state))
            and params.status_timestamp_after.ToNanoseconds() <= self.nanoseconds
        )


class _Index:
    """A view of the log, with a row for each task that a listener took."""

    def __init__(self) -> None:
        self.rows: dict[int, _Row] = {}
        self.by_message: dict[bytes, int] = {}

    def feed(self, entry: Entry) -> None:
        if isinstance(entry, TaskStep) and entry.task_id and (url := entry.extras.get(_MARK)):
            number, time = entry.step_number, _nanoseconds(entry.timestamp)
            row = _Row(number, entry.task_id, context_of(entry), url, entry.state, time)
            self.rows[number] = row
            self.by_message[_message_key(entry)] = number
        elif isinstance(entry, Update) and (old := self.rows.get(entry.target)):
            state = entry.state or implied_state(entry.response, entry.error, old.state)
            time = _nanoseconds(entry.timestamp)
            self.rows[old.number] = replace(old, state=state, nanoseconds=time)


def _message_key(step: TaskStep) -> bytes:
    """Return a hash of the message's id, since a caller can make the id as long as it likes."""
    return sha256(
        str(step.extras.get("message_id") or step.task_id).encode(errors="replace")
    ).digest()


def _nanoseconds(time: datetime | None) -> int:
    return ((time or _EPOCH) - _EPOCH) // timedelta(microseconds=1) * 1000


def _place_of(token: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"([0-9]{1,21})\.([0-9]{1,10})", token)):
        raise InvalidParamsError("The page token is not one that this agent gave.")
    return int(found[1]), int(found[2])


def _as_task(step: TaskStep, changed: datetime, output: str | None) -> Task:
    status = TaskStatus(state=sdk_state(step.state), timestamp=changed)
    task = Task(id=step.task_id, context_id=context_of(step), status=status)

    def message(id: str, role: Role, text: str) -> Message:
        ids = {"message_id": id, "task_id": task.id, "context_id": task.context_id}
        return Message(role=role, parts=[Part(text=text)], **ids)

    asked = str(step.extras.get("message_id") or task.id)
    task.history.append(message(asked, Role.ROLE_USER, step.request))
    if answer := step.response or output:
        task.artifacts.append(Artifact(artifact_id=ARTIFACT, parts=[Part(text=answer)]))
    if step.error:
        task.status.message.CopyFrom(message(f"{task.id}-error", Role.ROLE_AGENT, step.error))
    return task
