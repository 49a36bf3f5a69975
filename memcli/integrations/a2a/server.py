"""A session served as an A2A agent, which records each task before it answers."""

from __future__ import annotations

import asyncio
import errno
import logging
import os
import re
import socket
import threading
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from copy import deepcopy
from datetime import datetime
from typing import Any

import uvicorn
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.context import ServerCallContext
from a2a.server.events import Event, EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.server.routes import create_jsonrpc_routes
from a2a.server.tasks import TaskUpdater
from a2a.types import (
    AgentCapabilities,
    AgentCard,
    AgentInterface,
    AgentSkill,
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
from starlette.applications import Starlette
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.types import ASGIApp

from memcli import __version__
from memcli.errors import InvalidError, MemcliError
from memcli.integrations.a2a.command import AnsweringCommand, CommandError
from memcli.integrations.a2a.inbox import ARTIFACT, ReceivedTasks, sdk_state
from memcli.integrations.a2a.replies import message_text, writable
from memcli.integrations.a2a.token import CARD_PATHS, Admission, TokenFile, is_loopback
from memcli.memory import Memory, session_of
from memcli.steps import TaskStep
from memcli.values import State

Report = Callable[[TaskStep], None]

MAX_REQUEST_BYTES = 1_000_000

_GRACE_SECONDS = 2


class Listener:
    """An A2A server, at `url` from when it is made until `close`. Port 0 is any free one.

    Callers need the token in `token_file`, or `token`. With `no_token`, they need neither.
    """

    def __init__(
        self,
        memory: Memory,
        host: str = "127.0.0.1",
        port: int = 0,
        *,
        command: AnsweringCommand | None = None,
        token: str | None = None,
        no_token: bool = False,
        report: Report = lambda _: None,
    ) -> None:
        token = None if no_token else token
        _check_access(host, token, no_token)
        self._socket = _bind(host, port)
        name = f"[{host}]" if ":" in host else host
        self.url = f"http://{name}:{self._socket.getsockname()[1]}"
        self._name, self._no_token = f"memcli {memory.session}", no_token
        self.token_file = TokenFile(self.url)
        tasks = ReceivedTasks(session_of(memory), self.url)
        try:
            tasks.fail_abandoned()
            self._saved = None if no_token else self._save_token(is_needed=not token)
        except BaseException:
            self._socket.close()
            raise
        self._answerer = Answerer(tasks, command, report)
        self._handler = Handler(self._answerer, tasks, self._card(self.url))
        self._server = _server(Admission(self._app(), is_loopback(host), self._saved, token))
        self._closing, self._closed = threading.Event(), threading.Event()
        threading.Thread(target=self._run, name="memcli-listen", daemon=True).start()

    def wait(self) -> None:
        """Block until it is closed."""
        self._closed.wait()

    def close(self) -> None:
        """Cancel running tasks and free the port. Closing again does nothing."""
        self._closing.set()
        self.wait()

    def _save_token(self, *, is_needed: bool) -> str | None:
        try:
            return self.token_file.create()
        except OSError as error:
            if not is_needed:
                return None
            raise MemcliError(
                f"Cannot save the token in {self.token_file.path}: {error.strerror}."
                " To use a token of your own instead, set MEMCLI_LISTEN_TOKEN."
            ) from None

    def _run(self) -> None:
        try:
            with self._socket:
                asyncio.run(self._serve())
        finally:
            self.token_file.remove(self._saved)
            self._closed.set()

    async def _serve(self) -> None:
        serving = asyncio.create_task(self._server.serve([self._socket]))
        serving.add_done_callback(lambda _: self._closing.set())
        while not self._closing.is_set():
            await asyncio.sleep(0.1)
        self._server.should_exit = True
        await self._answerer.stop()  # First, so that open streams hear how their tasks ended.
        await serving
        await self._answerer.stop()
        await self._handler.aclose()

    def _app(self) -> ASGIApp:
        routes = [Route(path, self._serve_card) for path in CARD_PATHS]
        routes += create_jsonrpc_routes(self._handler, "/", enable_v0_3_compat=True)
        return RequestBodyLimitMiddleware(Starlette(routes=routes), MAX_REQUEST_BYTES)

    async def _serve_card(self, request: Request) -> JSONResponse:
        # The address that the caller used is the one that it can reach, and trusts with a token.
        return JSONResponse(agent_card_to_dict(self._card(str(request.base_url))))

    def _card(self, url: str) -> AgentCard:
        does = "Records a request and answers it."
        card = AgentCard(
            name=self._name,
            description=does,
            version=__version__,
            supported_interfaces=[
                AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version=version)
                for version in ("1.0", "0.3")
            ],
            capabilities=AgentCapabilities(streaming=True),
            default_input_modes=["text/plain", "application/json"],
            default_output_modes=["text/plain"],
            skills=[AgentSkill(id="answer", name="Answer", description=does, tags=["text"])],
        )
        if not self._no_token:
            card.security_schemes["bearer"].http_auth_security_scheme.scheme = "Bearer"
            card.security_requirements.add().schemes["bearer"].SetInParent()
        return card


def _check_access(host: str, token: str | None, no_token: bool) -> None:
    if no_token and not is_loopback(host):
        raise InvalidError(
            f"Other machines could reach {host!r}, so listening there needs a token."
            " Leave out --no-token."
        )
    if token and not re.fullmatch(r"[!-~]+", token):
        raise InvalidError("A bearer token must be printable ASCII, with no spaces.")


def _bind(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if host.lower() == "localhost":  # Whatever the resolver makes of that name.
            family, address = socket.AF_INET, ("127.0.0.1", port)
        return socket.create_server(address, family=family)
    except (socket.gaierror, UnicodeError):
        cause = "there is no such address"
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        if error.errno == errno.EADDRINUSE:
            cause = "it is in use. Choose another with --port, or any free one with --port 0"
    raise MemcliError(f"Cannot listen on port {port} of {host}: {cause}.")


def _server(app: ASGIApp) -> uvicorn.Server:
    # With no handler, Python prints a traceback for each bad request, whose sender is told anyway.
    for name in ("a2a", "uvicorn"):
        if not logging.getLogger(name).handlers:
            logging.getLogger(name).addHandler(logging.NullHandler())
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    return uvicorn.Server(config)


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
    """Return the events that bring a caller who has seen `before` up to date."""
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


class Answerer(AgentExecutor):
    """Answers with a command's output or an acknowledgement, and reports each finished task."""

    def __init__(
        self, tasks: ReceivedTasks, command: AnsweringCommand | None, report: Report
    ) -> None:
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
        request = message_text(context.message.parts)  # The stored one may be masked.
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


class _Answer:
    """The output and the ending of one task, as they are sent to its caller."""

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
            sdk_state(state), message, timestamp=time.isoformat() if time else None
        )
