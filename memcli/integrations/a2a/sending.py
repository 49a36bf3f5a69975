"""Sending a stored request, and recording whatever comes of it."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from time import monotonic
from typing import cast
from uuid import uuid4

from a2a.client import Client
from a2a.types import Message, Part, Role, SendMessageRequest, StreamResponse, Task

from memcli.errors import StoreError
from memcli.integrations.a2a.credentials import Credentials
from memcli.integrations.a2a.failures import (
    blames_streaming,
    cause_of,
    may_pass,
    retry_after,
    was_refused,
)
from memcli.integrations.a2a.following import news_of
from memcli.integrations.a2a.peer import Peer, connect
from memcli.integrations.a2a.replies import Reply
from memcli.integrations.a2a.sent import WAITING_STATES, context_of, store_news
from memcli.log.events import Update
from memcli.session.session import Session
from memcli.steps import DelegationStep
from memcli.values import FINAL_STATES, State

_SETTLED = FINAL_STATES | WAITING_STATES
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0
_POLL_SECONDS = 30.0
_OUTAGE_SECONDS = 15.0
_LONGEST_RETRY_AFTER = 60.0
_SECONDS_BETWEEN_SAVES = 2.0  # Each save holds the whole response so far.


class Delivery:
    """One message on its way. `task` is its stored step, as it stands."""

    def __init__(
        self,
        session: Session,
        task: DelegationStep,
        credentials: Credentials,
        warn: Callable[[str], None],
        answering: DelegationStep | None = None,
    ) -> None:
        """`answering` is the task as it was before this message, if the message is an answer."""
        self.task = task
        self.trouble: str | None = None
        """Why the delivery, or the wait, came to an early end."""
        self._session, self._credentials, self._warn = session, credentials, warn
        self._answering = answering
        self._reply = Reply()
        self._left = self._heard = False
        self._saved = 0.0

    def run(self, text: str, *, wait: bool, seconds: float | None) -> None:
        """Send once. With `wait`, follow the task until it ends or asks for something."""
        try:
            asyncio.run(self._exchange(text, wait, seconds))
        except StoreError:
            raise
        except KeyboardInterrupt:
            self._stop("Interrupted.", refused=False, still_there=True)
            raise
        except Exception as error:  # The SDK lets through whatever its parsers raise.
            patience_ended = isinstance(error, TimeoutError)
            cause = cause_of(error)
            if wait and blames_streaming(error):
                cause += " Without --wait, memcli asks for no stream."
            self._stop(cause, refused=was_refused(error), still_there=patience_ended)

    async def _exchange(self, text: str, wait: bool, seconds: float | None) -> None:
        message = Message(
            message_id=str(uuid4()),
            role=Role.ROLE_USER,
            parts=[Part(text=text.encode(errors="replace").decode())],
            task_id=self.task.task_id,
            context_id=context_of(self.task),
        )
        url, credentials = self.task.peer or "", self._credentials
        async with asyncio.timeout(seconds), connect(url, credentials) as peer:
            # A new task is not sent blocking, since its id must be stored before anything can drop.
            block = wait and self._answering is not None
            sender = await peer.sender(stream=wait, block=block)
            if credentials and not peer.is_at(credentials.origin):
                self._warn(f"The card names another origin. Credentials go only to {url}.")
            self._left = True
            try:
                await self._listen(sender, message, block)
            except Exception:
                if not (self._heard and self.task.task_id):
                    raise
                await self._ask(peer)  # The stream broke, but the task may have outlived it.
            pause = _FIRST_PAUSE
            while wait and self.task.task_id and self.task.state not in _SETTLED:
                await asyncio.sleep(pause)
                await self._ask(peer)
                pause = min(pause * 1.5, _LONGEST_PAUSE)

    async def _listen(self, sender: Client, message: Message, block: bool) -> None:
        replies = sender.send_message(SendMessageRequest(message=message))
        async with aclosing(cast(AsyncGenerator[StreamResponse], replies)) as events:
            async for event in events:
                self._reply.take(event)
                first, self._heard = not self._heard, True
                if first and not block and self._is_old_question():
                    self._store(Update(self.task.step_number, "submitted", response=""))
                    return
                changed = first or self._reply.state != self.task.state
                if changed or monotonic() - self._saved > _SECONDS_BETWEEN_SAVES:
                    self._save()
                asks = event.HasField("status_update") and self.task.state == "input-required"
                if asks or self.task.state in FINAL_STATES:
                    break
        if not self._heard:
            raise ValueError("it was empty")
        self._save()

    def _is_old_question(self) -> bool:
        """A peer that answers at once may show the task as it was before our answer."""
        before, reply = self._answering, self._reply
        return bool(before and (before.state, before.response) == (reply.state, reply.response))

    async def _ask(self, peer: Peer) -> None:
        self._reply.take(await _poll(peer, self.task.task_id or ""))
        self._save()

    def _save(self) -> None:
        self._store(news_of(self.task, self._reply, self._credentials))
        self._saved = monotonic()

    def _store(self, news: Update) -> None:
        self.task = store_news(self._session, news)

    def _stop(self, cause: str, *, refused: bool, still_there: bool) -> None:
        state: State = "unknown"
        if self._heard:
            self._save()
        elif refused or not self._left:
            state = self._answering.state if self._answering else "failed"
            cause = f"Not delivered. {cause}"
        else:
            cause = f"{cause} It may have been delivered, and was not sent again."
        self.trouble = self._credentials.redact(cause)
        if not (self._heard and still_there):
            self._store(Update(self.task.step_number, state, error=self.trouble))


async def _poll(peer: Peer, task_id: str) -> Task:
    """Ask for a task, sitting out a short outage. Unlike sending, asking is safe to repeat."""
    pause, deadline = _FIRST_PAUSE, None
    while True:
        try:
            async with asyncio.timeout(_POLL_SECONDS):
                return await peer.get(task_id)
        except Exception as error:
            deadline = deadline or monotonic() + _OUTAGE_SECONDS
            if not may_pass(error) or monotonic() >= deadline:
                raise
            await asyncio.sleep(max(pause, min(retry_after(error), _LONGEST_RETRY_AFTER)))
            pause = min(pause * 2, _LONGEST_PAUSE)
