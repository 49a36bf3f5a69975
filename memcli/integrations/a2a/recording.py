"""A wrapper round the SDK's client that records what a user's own agent asks."""

from __future__ import annotations

import logging
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Self, cast

from a2a.client import Client
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    Message,
    SendMessageRequest,
    StreamResponse,
    SubscribeToTaskRequest,
    Task,
)

from memcli.errors import MemcliError
from memcli.integrations.a2a.errors import was_refused
from memcli.integrations.a2a.replies import SdkReply, message_text
from memcli.memory import Memory, session_of
from memcli.messages.a2a import with_follow_up
from memcli.steps import DelegationStep
from memcli.values import FINAL_STATES, State

_logger = logging.getLogger(__name__)


class RecordingClient:
    """Wraps an A2A `client`, and records its requests and their results in `memory` under `peer`.

    Arguments, results and exceptions pass through unchanged. What the database cannot take is
    stored when it can.
    """

    def __init__(self, client: Client, memory: Memory, peer: str) -> None:
        self._client, self._memory, self._peer = client, memory, peer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.close()

    def send_message(
        self, request: SendMessageRequest, **options: Any
    ) -> AsyncIterator[StreamResponse]:
        return _recorded(
            self._client.send_message(request, **options),
            lambda: _CallRecorder(
                self._memory, partial(self._store, request.message), sending=True
            ),
        )

    def subscribe(
        self, request: SubscribeToTaskRequest, **options: Any
    ) -> AsyncIterator[StreamResponse]:
        events = self._client.subscribe(request, **options)
        return _recorded(events, lambda: self._recorder_for(request.id))

    async def get_task(self, request: GetTaskRequest, **options: Any) -> Task:
        with self._recorder_for(request.id).watching() as record:
            task = await self._client.get_task(request, **options)
            record.take(task)
        return task

    async def cancel_task(self, request: CancelTaskRequest, **options: Any) -> Task:
        with self._recorder_for(request.id).watching() as record:
            task = await self._client.cancel_task(request, **options)
            record.take(task)
        return task

    def _store(self, message: Message) -> DelegationStep:
        text = message_text(message.parts)
        if known := self._known(message.task_id):
            asked = with_follow_up(known.extra, known.response, text)
            return cast(DelegationStep, self._memory.update(known.handle, extra=asked))
        extra = {"context_id": message.context_id} if message.context_id else None
        step = DelegationStep(text, self._peer, message.task_id or None, extra=extra)
        return self._memory.add(step)

    def _recorder_for(self, task_id: str) -> _CallRecorder:
        return _CallRecorder(self._memory, partial(self._known, task_id), sending=False)

    def _known(self, task_id: str) -> DelegationStep | None:
        # Not `Memory.get`: an id means something only together with its peer.
        steps = session_of(self._memory).with_task_id(task_id) if task_id else []
        sent = (step for step in steps if isinstance(step, DelegationStep))
        return next((step for step in sent if step.peer == self._peer), None)


class _CallRecorder:
    """Keeps a stored request up to date during one call. With no step, it stores nothing."""

    def __init__(
        self, memory: Memory, find: Callable[[], DelegationStep | None], sending: bool
    ) -> None:
        """`find` returns the request's step, which it may have to store first."""
        self._memory, self._sending = memory, sending
        self._step: DelegationStep | None = None
        self._reply = SdkReply()
        self._has_reply = self._unsaved = False

        def begin() -> None:
            self._step = find()

        self._write(begin)

    def take(self, event: StreamResponse | Task) -> None:
        before = self._reply.state
        self._reply.take(event)
        first, self._has_reply, self._unsaved = not self._has_reply, True, True
        # An update holds the whole response, so one for each chunk would be quadratic.
        if first or self._reply.state != before:
            self._save_reply()

    @contextmanager
    def watching(self) -> Iterator[Self]:
        """Store how the call ends."""
        try:
            yield self
        except BaseException as error:
            self._save_reply()
            if isinstance(error, Exception) or (self._sending and not self._has_reply):
                self._write(partial(self._save_failure, error))
            raise
        self._save_reply()
        if self._sending and not self._has_reply:
            self._write(partial(self._save, state="unknown", error="The peer's reply was empty."))

    def _write(self, write: Callable[[], None]) -> None:
        try:
            session_of(self._memory).backlog.write(write)
        except MemcliError as error:  # Such as a request that was erased meanwhile.
            _logger.warning("News of an A2A task was not recorded: %s", error)

    def _save_reply(self) -> None:
        if self._unsaved:
            self._unsaved = False
            self._write(self._store_reply)

    def _store_reply(self) -> None:
        if self._step:
            reply = self._reply
            self._save(
                state=reply.state,
                response=reply.response_for(self._step),
                error=reply.error,
                task_id=reply.task_id,
                extra={"context_id": reply.context_id} if reply.context_id else None,
            )

    def _save_failure(self, error: BaseException) -> None:
        state: State | None = None  # A failed look-up says nothing about the task.
        if self._sending and (self._has_reply or not was_refused(error)):
            state = "unknown"
        elif self._sending and self._step and not self._step.task_id:
            state = "failed"
        self._save(state=state, error=_cause(error))

    def _save(self, *, state: State | None, **news: Any) -> None:
        if self._step is None:
            return
        stored = self._memory.get(self._step.handle)
        if not isinstance(stored, DelegationStep):
            return
        if stored.state in FINAL_STATES and state not in FINAL_STATES:
            return  # A slower call must not undo an ending that another has seen.
        news["state"] = state or stored.state
        if _changes_step(stored, news):
            updated = session_of(self._memory).update_task(stored.handle, **news)
            self._step = cast(DelegationStep, updated)


def _changes_step(step: DelegationStep, fields: dict[str, Any]) -> bool:
    """Return whether these fields would change the step, so that polling adds no events."""
    merged = fields | {"extra": step.extras | (fields.get("extra") or {})}
    return any(value and value != getattr(step, name) for name, value in merged.items())


def _cause(error: BaseException) -> str:
    if response := getattr(error.__cause__, "response", None):
        # The error's own text quotes the URL, which may hold a key.
        return f"The peer answered HTTP {response.status_code}."
    return f"{type(error).__name__}: {error}".removesuffix(": ")


async def _recorded(
    events: AsyncIterator[StreamResponse], begin: Callable[[], _CallRecorder]
) -> AsyncIterator[StreamResponse]:
    """Yield the same events, and record them. As in the SDK, nothing happens before the first."""
    try:
        with begin().watching() as record:
            async for event in events:
                record.take(event)
                yield event
    finally:
        if isinstance(events, AsyncGenerator):
            await events.aclose()
