"""Answering incoming tasks, and recording each before its sender hears of it."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from copy import deepcopy
from datetime import datetime
from typing import Any

from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.context import ServerCallContext
from a2a.server.events import Event, EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import TaskUpdater
from a2a.types import (
    AgentCard,
    Artifact,
    Message,
    Part,
    Role,
    SendMessageRequest,
    Task,
    TaskArtifactUpdateEvent,
    TaskState,
    TaskStatus,
    TaskStatusUpdateEvent,
)
from a2a.utils.errors import UnsupportedOperationError
from a2a.utils.task import apply_history_length

from memcli.errors import MemcliError
from memcli.integrations.a2a.received import ARTIFACT, ReceivedTasks, wire_state
from memcli.integrations.a2a.replies import text_of, writable
from memcli.integrations.a2a.running import Command, CommandError
from memcli.steps import TaskStep
from memcli.values import State

Report = Callable[[TaskStep], None]


class Answerer(AgentExecutor):
    """Answers with a command's output or an acknowledgement, and reports each finished task."""

    def __init__(self, tasks: ReceivedTasks, command: Command | None, report: Report) -> None:
        self._tasks, self._command, self._report = tasks, command, report
        self._running: dict[str | None, asyncio.Task[None]] = {}
        self._why_canceled: str | None = None

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        if not context.message:
            return
        task = Task(
            id=context.task_id,
            context_id=context.context_id,
            status=TaskStatus(state=TaskState.TASK_STATE_SUBMITTED),
            history=[writable(context.message)],
        )
        answer = _Answer(TaskUpdater(event_queue, task.id, task.context_id))
        try:
            step = self._tasks.record(task.history[0])
        except MemcliError as error:
            await self._open(task, event_queue)
            await answer.end("failed", f"The request could not be recorded: {error}")
            return
        if isinstance(step, str):
            # A bare message opens no task. `Handler` answers with the one that this names.
            first = Message(message_id=task.id, role=Role.ROLE_AGENT, parts=[Part(text=step)])
            await event_queue.enqueue_event(first)
            return
        await self._open(task, event_queue)
        busy = self._command is not None and len(self._running) >= self._command.max_running
        request = text_of(context.message.parts)  # The stored one may be masked.
        work = asyncio.create_task(self._work(step, request, answer, busy))
        self._running[task.id] = work
        try:
            await work
        finally:
            del self._running[task.id]

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        if work := self._running.get(context.task_id):
            work.cancel()
            await asyncio.wait([work])

    async def stop(self) -> None:
        """Cancel whatever still runs."""
        self._why_canceled = "The agent stopped listening."
        if works := list(self._running.values()):
            for work in works:
                work.cancel()
            await asyncio.wait(works)

    async def _open(self, task: Task, event_queue: EventQueue) -> None:
        self._tasks.expect(task.id)
        await event_queue.enqueue_event(task)

    async def _work(self, step: TaskStep, request: str, answer: _Answer, busy: bool) -> None:
        state, problem = await self._outcome(step, request, answer, busy)
        ended = None
        try:
            ended = self._tasks.finish(answer.updater.task_id, state, answer.text, problem)
        finally:
            await answer.end(state, problem, self._tasks.changed_at(ended) if ended else None)
        if ended:
            self._report(ended)

    async def _outcome(
        self, step: TaskStep, request: str, answer: _Answer, busy: bool
    ) -> tuple[State, str | None]:
        if busy:
            return "rejected", "Too many commands are running. Try again later."
        try:
            await answer.updater.start_work()
            if self._command:
                await self._command.run(request, answer.add)
            else:
                await answer.add(f"Received and recorded as {step.handle}.")
        except CommandError as error:
            return "failed", str(error)
        except asyncio.CancelledError:
            return "canceled", self._why_canceled
        return "completed", None


class Handler(DefaultRequestHandler):
    """The SDK's request handler, except that a retried message gets its first task."""

    def __init__(self, answerer: Answerer, tasks: ReceivedTasks, card: AgentCard) -> None:
        super().__init__(answerer, tasks, card)
        self._tasks = tasks

    async def on_message_send(
        self, params: SendMessageRequest, context: ServerCallContext
    ) -> Message | Task:
        _refuse_follow_up(params.message)
        # A copy, since the SDK writes new ids into the message.
        result: Message | Task = await super().on_message_send(deepcopy(params), context)
        if isinstance(result, Message):
            async for task in self._tasks.follow(result.parts[0].text, params.message):
                result = apply_history_length(task, params.configuration)
                if params.configuration.return_immediately:
                    break
        return result

    async def on_message_send_stream(
        self, params: SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event, None]:
        _refuse_follow_up(params.message)
        first = None
        async with aclosing(super().on_message_send_stream(deepcopy(params), context)) as events:
            async for event in events:
                if isinstance(event, Message):
                    first = event.parts[0].text
                else:
                    yield event
        if first is None:
            return
        shown = None
        async for task in self._tasks.follow(first, params.message):
            if shown is None:
                yield apply_history_length(task, params.configuration)
            else:
                for change in _changes(shown, task):
                    yield change
            shown = task


def _refuse_follow_up(message: Message) -> None:
    if message.task_id:
        raise UnsupportedOperationError(
            "A task takes one message here. Send this without a taskId."
        )


def _changes(before: Task, task: Task) -> list[Event]:
    """The events that bring a caller who has seen `before` up to date."""
    old, new = ("".join(a.parts[0].text for a in each.artifacts) for each in (before, task))
    ids: dict[str, Any] = {"task_id": task.id, "context_id": task.context_id}
    events: list[Event] = []
    if new != old:
        grew = bool(old) and new.startswith(old)  # Masking may rewrite it when it is stored.
        artifact = Artifact(
            artifact_id=ARTIFACT, parts=[Part(text=new[len(old) :] if grew else new)]
        )
        events.append(TaskArtifactUpdateEvent(artifact=artifact, append=grew, **ids))
    if task.status.state != before.status.state:
        events.append(TaskStatusUpdateEvent(status=task.status, **ids))
    return events


class _Answer:
    """What the sender of one task is told."""

    def __init__(self, updater: TaskUpdater) -> None:
        self.updater = updater
        self._chunks: list[str] = []

    @property
    def text(self) -> str | None:
        return "".join(self._chunks) or None

    async def add(self, text: str) -> None:
        await self.updater.add_artifact([Part(text=text)], ARTIFACT, append=bool(self._chunks))
        self._chunks.append(text)

    async def end(self, state: State, problem: str | None, time: datetime | None = None) -> None:
        message = self.updater.new_agent_message([Part(text=problem)]) if problem else None
        await self.updater.update_status(
            wire_state(state), message, timestamp=time.isoformat() if time else None
        )
