"""Answering incoming tasks, and recording each before its sender hears of it."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.context import ServerCallContext
from a2a.server.events import EventQueue
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import Artifact, Message, Part, Role, Task, TaskState, TaskStatus

from memcli.errors import MemcliError, NotFoundError
from memcli.integrations.a2a.replies import text_of
from memcli.integrations.a2a.running import Command, CommandError
from memcli.memory import Memory
from memcli.steps import TaskStep
from memcli.values import FINAL_STATES, State

Report = Callable[[TaskStep], None]

_ARTIFACT = "answer"
_TASKS_CACHED = 100
_WIRE_STATES = {state: f"TASK_STATE_{state.upper()}" for state in FINAL_STATES}


class Answerer(AgentExecutor):
    """Answers with a command's output or an acknowledgement, and reports each finished task."""

    def __init__(self, memory: Memory, command: Command | None, report: Report) -> None:
        self.tasks = SessionTasks(memory)
        self._memory, self._command, self._report = memory, command, report
        self._running: dict[str | None, asyncio.Task[None]] = {}
        self._why_canceled: str | None = None

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        if context.current_task or not context.message:
            return  # The command has had its input, and must not run twice for one task.
        task = Task(
            id=context.task_id,
            context_id=context.context_id,
            status=TaskStatus(state=TaskState.TASK_STATE_SUBMITTED),
            history=[context.message],
        )
        self.tasks.expect(task.id)
        await event_queue.enqueue_event(task)
        answer = _Answer(TaskUpdater(event_queue, task.id, task.context_id))
        busy = self._command is not None and len(self._running) >= self._command.max_running
        work = asyncio.create_task(self._work(text_of(context.message.parts), answer, busy))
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

    async def _work(self, request: str, answer: _Answer, busy: bool) -> None:
        extra = {"context_id": answer.updater.context_id}
        step = TaskStep(request, task_id=answer.updater.task_id, state="working", extra=extra)
        try:
            step = self._memory.add(step)
        except MemcliError as error:
            await answer.end("failed", f"The request could not be recorded: {error}")
            return
        state, problem = await self._outcome(step, answer, busy)
        try:
            self._memory.update(step.handle, state=state, response=answer.text, error=problem)
        finally:
            await answer.end(state, problem)
        self._report(replace(step, state=state, response=answer.text, error=problem))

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
        await self.updater.add_artifact([Part(text=text)], _ARTIFACT, append=bool(self._chunks))
        self._chunks.append(text)

    async def end(self, state: State, problem: str | None) -> None:
        message = self.updater.new_agent_message([Part(text=problem)]) if problem else None
        await self.updater.update_status(TaskState.Value(_WIRE_STATES[state]), message)


class SessionTasks(InMemoryTaskStore):
    """The latest tasks from RAM, and older ones, also those of an earlier run, from the session."""

    def __init__(self, memory: Memory) -> None:
        super().__init__()
        self._memory = memory
        self._finished: deque[str] = deque()
        self._expected: set[str] = set()

    def expect(self, task_id: str) -> None:
        """Announce a new task. The SDK drops its events if it finds it already finished."""
        self._expected.add(task_id)

    async def save(self, task: Task, context: ServerCallContext) -> None:
        if TaskState.Name(task.status.state) in _WIRE_STATES.values():
            self._finished.append(task.id)
            for artifact in task.artifacts:  # One text, however the pipe cut it.
                artifact.parts[0].text = "".join(part.text for part in artifact.parts)
                del artifact.parts[1:]
        await super().save(task, context)
        self._expected.discard(task.id)
        if len(self._finished) > _TASKS_CACHED:
            await self.delete(self._finished.popleft(), context)

    async def get(self, task_id: str, context: ServerCallContext) -> Task | None:
        if task_id in self._expected:
            return None
        return await super().get(task_id, context) or self._recorded(task_id)

    def _recorded(self, task_id: str) -> Task | None:
        with suppress(NotFoundError):
            step = self._memory.get(task_id)
            # Only the whole id of a task that came over A2A opens anything of the session.
            if isinstance(step, TaskStep) and step.task_id == task_id:
                context_id = (step.extra or {}).get("context_id")
                if context_id and step.state in FINAL_STATES:
                    return _as_task(step, str(context_id))
        return None


def _as_task(step: TaskStep, context_id: str) -> Task:
    task = Task(
        id=step.task_id, context_id=context_id, status=TaskStatus(state=_WIRE_STATES[step.state])
    )
    if step.response:
        task.artifacts.append(Artifact(artifact_id=_ARTIFACT, parts=[Part(text=step.response)]))
    if step.error:
        why = Message(message_id=step.task_id, role=Role.ROLE_AGENT, parts=[Part(text=step.error)])
        task.status.message.CopyFrom(why)
    return task
