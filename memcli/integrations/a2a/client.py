"""Sending tasks to an agent, and following them."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from itertools import compress
from time import monotonic
from typing import Any, TypeVar, cast
from uuid import uuid4

import httpx
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory
from a2a.client.errors import AgentCardResolutionError
from a2a.types import (
    AgentCard,
    CancelTaskRequest,
    GetTaskRequest,
    Message,
    Part,
    Role,
    SendMessageRequest,
    StreamResponse,
    SubscribeToTaskRequest,
    Task,
)
from a2a.utils.errors import A2AError, TaskNotFoundError
from google.protobuf.json_format import MessageToDict  # type: ignore[import-untyped, unused-ignore]

from memcli.errors import InvalidError, StoreError
from memcli.integrations.a2a.credentials import Credentials, Keyring, origin_of
from memcli.integrations.a2a.errors import (
    PeerError,
    blames_streaming,
    cause_of,
    is_wrong_dialect,
    lacks_streaming,
    may_pass,
    protocol_error,
    retry_after,
    was_refused,
)
from memcli.integrations.a2a.replies import SdkReply
from memcli.integrations.a2a.tasks import LOST, context_of, store_news
from memcli.integrations.a2a.token import LocalTransport, TokenFile, is_loopback
from memcli.log.events import Update
from memcli.messages.a2a import WAITING_STATES
from memcli.session.session import Session
from memcli.steps import DelegationStep
from memcli.values import FINAL_STATES, State

_BINDINGS = ["JSONRPC", "HTTP+JSON"]
_OLD_CARD_PATH = "/.well-known/agent.json"
_CONNECT_SECONDS = 10
_CARD_SECONDS = 15
_PROBE_SECONDS = 5

T = TypeVar("T")

_REFRESH_SECONDS = 2.0
_CALL_SECONDS = 30.0

_SETTLED = FINAL_STATES | WAITING_STATES
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0
_POLL_SECONDS = 30.0
_OUTAGE_SECONDS = 15.0
_LONGEST_RETRY_AFTER = 60.0
_SECONDS_BETWEEN_SAVES = 2.0  # Each save holds the whole response so far.


class Delivery:
    """Sends one message and records what comes of it. `task` is its stored step, kept current."""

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
        self._reply = SdkReply()
        self._was_sent = self._has_reply = False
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
            self._was_sent = True
            try:
                await self._listen(sender, message, block)
            except Exception:
                if not (self._has_reply and self.task.task_id):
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
                first, self._has_reply = not self._has_reply, True
                if first and not block and self._is_old_question():
                    self._store(Update(self.task.step_number, "submitted", response=""))
                    return
                changed = first or self._reply.state != self.task.state
                if changed or monotonic() - self._saved > _SECONDS_BETWEEN_SAVES:
                    self._save()
                asks = event.HasField("status_update") and self.task.state == "input-required"
                if asks or self.task.state in FINAL_STATES:
                    break
        if not self._has_reply:
            raise ValueError("it was empty")
        self._save()

    def _is_old_question(self) -> bool:
        """Return whether the reply shows the task as it was before our answer."""
        before, reply = self._answering, self._reply
        return bool(before and (before.state, before.response) == (reply.state, reply.response))

    async def _ask(self, peer: Peer) -> None:
        self._reply.take(await _poll(peer, self.task.task_id or ""))
        self._save()

    def _save(self) -> None:
        self._store(_update_from(self.task, self._reply, self._credentials))
        self._saved = monotonic()

    def _store(self, news: Update) -> None:
        self.task = store_news(self._session, news)

    def _stop(self, cause: str, *, refused: bool, still_there: bool) -> None:
        state: State = "unknown"
        if self._has_reply:
            self._save()
        elif refused or not self._was_sent:
            state = self._answering.state if self._answering else "failed"
            cause = f"Not delivered. {cause}"
        else:
            cause = f"{cause} It may have been delivered, and was not sent again."
        self.trouble = self._credentials.redact(cause)
        if not (self._has_reply and still_there):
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


def read_card(url: str, keyring: Keyring) -> dict[str, Any]:
    """Return an agent's card, as the JSON of protocol 1.0."""

    async def card(peer: Peer) -> dict[str, Any]:
        return dict(MessageToDict(peer.card))

    return _call(url, keyring.for_url(url), card, f"Could not read the card of {url}.")


def cancel(session: Session, task: DelegationStep, keyring: Keyring) -> DelegationStep:
    """Ask the peer to cancel a task, and record the state that it then reports."""
    url, task_id = task.peer or "", task.task_id or ""
    credentials = keyring.for_url(url)
    failure = f"Could not cancel {task.handle}."
    latest = _call(url, credentials, lambda peer: peer.cancel(task_id), failure)
    return _record(session, task, latest, credentials)


def refresh(session: Session, tasks: Sequence[DelegationStep], keyring: Keyring) -> dict[str, str]:
    """Ask after all these tasks at once, briefly. Returns the cause for each peer that failed.

    A task whose peer cannot be asked stays as it was last seen.
    """
    by_peer: dict[str, list[DelegationStep]] = defaultdict(list)
    for task in tasks:
        by_peer[task.peer or ""].append(task)

    async def ask_all() -> list[str | None]:
        return await asyncio.gather(
            *(_refresh(session, *each, keyring) for each in by_peer.items())
        )

    return {url: cause for url, cause in zip(by_peer, asyncio.run(ask_all()), strict=True) if cause}


async def _refresh(
    session: Session, url: str, tasks: Sequence[DelegationStep], keyring: Keyring
) -> str | None:
    credentials = Credentials(url)
    try:
        credentials = keyring.for_url(url)
        async with asyncio.timeout(_REFRESH_SECONDS), connect(url, credentials) as peer:
            asking = (_refresh_one(session, peer, task, credentials) for task in tasks)
            for error in filter(None, await asyncio.gather(*asking, return_exceptions=True)):
                raise error
    except StoreError as error:
        return str(error)
    except Exception as error:  # The SDK lets through whatever its parsers raise.
        return credentials.redact(cause_of(error))
    return None


async def _refresh_one(
    session: Session, peer: Peer, task: DelegationStep, credentials: Credentials
) -> None:
    try:
        _record(session, task, await peer.get(task.task_id or ""), credentials)
    except A2AError as error:
        if not isinstance(protocol_error(error), TaskNotFoundError):
            raise
        cause = "The peer no longer knows this task. It may have restarted."
        store_news(session, Update(task.step_number, "unknown", error=cause, extra={LOST: True}))


def _record(
    session: Session, task: DelegationStep, latest: Task, credentials: Credentials
) -> DelegationStep:
    reply = SdkReply()
    reply.take(latest)
    return store_news(session, _update_from(task, reply, credentials))


def _update_from(task: DelegationStep, reply: SdkReply, credentials: Credentials) -> Update:
    """Return the update that a peer's reply makes to a task, with our credentials masked."""
    said = reply.response_for(task), reply.error
    response, error = (text and credentials.redact(text) for text in said)
    extra = {"context_id": reply.context_id} if reply.context_id else None
    return Update(task.step_number, reply.state, response, error, reply.task_id or None, extra)


def _call(
    url: str, credentials: Credentials, call: Callable[[Peer], Awaitable[T]], failure: str
) -> T:
    async def connected() -> T:
        async with asyncio.timeout(_CALL_SECONDS), connect(url, credentials) as peer:
            return await call(peer)

    try:
        return asyncio.run(connected())
    except Exception as error:
        raise PeerError(f"{failure} {credentials.redact(cause_of(error))}") from None


@asynccontextmanager
async def connect(url: str, credentials: Credentials) -> AsyncIterator[Peer]:
    """Read an agent's card, and yield the agent. The caller sets the time limit of its calls."""

    async def authorize(request: httpx.Request) -> None:
        # This runs for each hop of a redirect, which inherits the headers of the hop before.
        if _is_at(str(request.url), credentials.origin):
            request.headers.update(credentials.headers)
            if credentials.query:
                request.url = request.url.copy_merge_params(credentials.query)
            return
        for name in (*credentials.headers, "cookie"):
            request.headers.pop(name, None)
        for name, value in credentials.query.items():
            if request.url.params.get(name) == value:
                request.url = request.url.copy_remove_param(name)

    async with httpx.AsyncClient(
        timeout=httpx.Timeout(None, connect=_CONNECT_SECONDS),
        follow_redirects=True,
        event_hooks={"request": [authorize]},
        mounts=_local_transport(credentials.origin),
    ) as http:
        async with asyncio.timeout(_CARD_SECONDS):
            card = await _read_card(A2ACardResolver(http, url))
        yield Peer(http, card)


def _local_transport(origin: str) -> dict[str, LocalTransport]:
    """Return the transport that adds a local listener's token, for the named origin alone.

    So no card or redirect can borrow the token.
    """
    file = TokenFile(origin)
    is_local = origin.startswith("http:") and (is_loopback(file.address) or file.read())
    return {origin: LocalTransport(origin)} if is_local else {}


async def _read_card(resolver: A2ACardResolver) -> AgentCard:
    for path in (None, _OLD_CARD_PATH):
        try:
            return await resolver.get_agent_card(path)
        except AgentCardResolutionError as error:
            if error.status_code != httpx.codes.NOT_FOUND:
                raise
    raise PeerError("There is no agent card at /.well-known/agent-card.json under this URL.")


def _is_at(url: str, origin: str) -> bool:
    try:
        return origin_of(url) == origin
    except InvalidError:
        return False


class Peer:
    """An agent to call. Cards misstate versions and streaming, so it finds out what works."""

    def __init__(self, http: httpx.AsyncClient, card: AgentCard) -> None:
        self._http, self.card = http, card
        self._old = [i.protocol_version.startswith("0.") for i in card.supported_interfaces]
        self._legacy = all(self._old)  # The version to try first: the one that last worked.

    def is_at(self, origin: str) -> bool:
        """Return whether the card sends all requests to this origin."""
        usable = [i for i in self.card.supported_interfaces if i.protocol_binding in _BINDINGS]
        return all(_is_at(interface.url, origin) for interface in usable)

    async def sender(self, *, stream: bool, block: bool) -> Client:
        """Return a client to send with, chosen by asking about a task that does not exist.

        An agent that has acted on a message can raise the same errors as a server that lacks the
        method. So no refusal makes it safe to send again, and the way must be found beforehand.
        """
        self.check_usable()
        stream = stream and self.card.capabilities.streaming
        nothing = str(uuid4())
        # A peer that cannot look up tasks in either version shows nothing, so its card stands.
        if not await _fails(self.get(nothing), is_wrong_dialect) and stream:
            events = self._client(self._legacy, streaming=True).subscribe(
                SubscribeToTaskRequest(id=nothing)
            )
            stream = not await _fails(anext(events), lacks_streaming)
        return self._client(self._legacy, streaming=stream, polling=not (stream or block))

    async def get(self, task_id: str) -> Task:
        return await self._call(lambda client: client.get_task(GetTaskRequest(id=task_id)))

    async def cancel(self, task_id: str) -> Task:
        return await self._call(lambda client: client.cancel_task(CancelTaskRequest(id=task_id)))

    def check_usable(self) -> None:
        if not any(i.protocol_binding in _BINDINGS for i in self.card.supported_interfaces):
            raise PeerError("The peer's card offers neither JSON-RPC nor HTTP+JSON.")

    async def _call(self, call: Callable[[Client], Awaitable[Task]]) -> Task:
        refusals = []
        for legacy in (self._legacy, not self._legacy):
            try:
                task = await call(self._client(legacy))
            except Exception as error:
                if is_wrong_dialect(error):
                    refusals.append(error)
                    continue
                if protocol_error(error):  # Such as "no such task": the peer understood the call.
                    self._legacy = legacy
                raise
            self._legacy = legacy
            return task
        raise refusals[0]

    def _client(self, legacy: bool, *, streaming: bool = False, polling: bool = False) -> Client:
        """Return a client of version 0.3 or 1.0, whether or not the card offers that version."""
        self.check_usable()
        card = AgentCard()
        card.CopyFrom(self.card)
        if legacy not in self._old or all(self._old):
            for interface in card.supported_interfaces:
                # The SDK knows no 0.2, which 0.3 barely changed.
                interface.protocol_version = "0.3" if legacy else "1.0"
        elif legacy:
            del card.supported_interfaces[:]
            card.supported_interfaces.extend(compress(self.card.supported_interfaces, self._old))
        config = ClientConfig(
            streaming=streaming,
            polling=polling,
            httpx_client=self._http,
            supported_protocol_bindings=list(_BINDINGS),
        )
        return ClientFactory(config).create(card)


async def _fails(call: Awaitable[object], in_this_way: Callable[[Exception], bool]) -> bool:
    try:
        async with asyncio.timeout(_PROBE_SECONDS):
            await call
    except Exception as error:
        return in_this_way(error)
    return False
