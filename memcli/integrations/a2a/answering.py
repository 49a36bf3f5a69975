"""Answering incoming tasks, and recording each before its sender hears of it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from datetime import datetime

from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.tasks import TaskUpdater
from a2a.types import Part, Task, TaskState, TaskStatus

from memcli.errors import MemcliError
from memcli.integrations.a2a.received import ARTIFACT, ReceivedTasks, wire_state
from memcli.integrations.a2a.replies import writable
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
        if context.current_task or not context.message:
            return  # The command has had its input, and must not run twice for one task.
        task = Task(
            id=context.task_id,
            context_id=context.context_id,
            status=TaskStatus(state=TaskState.TASK_STATE_SUBMITTED),
            history=[writable(context.message)],
        )
        answer = _Answer(TaskUpdater(event_queue, task.id, task.context_id))
        self._tasks.expect(task.id)
        await event_queue.enqueue_event(task)
        try:
            step = self._tasks.record(task.history[0])
        except MemcliError as error:
            await answer.end("failed", f"The request could not be recorded: {error}")
            return
        busy = self._command is not None and len(self._running) >= self._command.max_running
        work = asyncio.create_task(self._work(step, answer, busy))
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

    async def _work(self, step: TaskStep, answer: _Answer, busy: bool) -> None:
        state, problem = await self._outcome(step, answer, busy)
        ended = None
        try:
            ended = self._tasks.finish(answer.updater.task_id, state, answer.text, problem)
        finally:
            await answer.end(state, problem, self._tasks.changed_at(ended) if ended else None)
        if ended:
            self._report(ended)

    async def _outcome(
        self, step: TaskStep, answer: _Answer, busy: bool
    ) -> tuple[State, str | None]:
        if busy:
            return "rejected", "Too many commands are running. Try again later."
        try:
            await answer.updater.start_work()
            if self._command:
                await self._command.run(step.request, answer.add)
            else:
                await answer.add(f"Received and recorded as {step.handle}.")
        except CommandError as error:
            return "failed", str(error)
        except asyncio.CancelledError:
            return "canceled", self._why_canceled
        return "completed", None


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
