"""A connection to one agent, in whichever version of the protocol it turns out to speak."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from itertools import compress
from uuid import uuid4

import httpx
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory
from a2a.client.errors import AgentCardResolutionError
from a2a.types import (
    AgentCard,
    CancelTaskRequest,
    GetTaskRequest,
    SubscribeToTaskRequest,
    Task,
)

from memcli.errors import InvalidError
from memcli.integrations.a2a.admission import LocalTransport, TokenFile, is_loopback
from memcli.integrations.a2a.credentials import Credentials, origin_of
from memcli.integrations.a2a.failures import (
    PeerError,
    is_wrong_dialect,
    lacks_streaming,
    protocol_error,
)

_BINDINGS = ["JSONRPC", "HTTP+JSON"]
_OLD_CARD_PATH = "/.well-known/agent.json"
_CONNECT_SECONDS = 10
_CARD_SECONDS = 15
_PROBE_SECONDS = 5


@asynccontextmanager
async def connect(url: str, credentials: Credentials) -> AsyncIterator[Peer]:
    """Read the agent's card. Calls have no time limit of their own: the caller sets one."""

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
    """Only for the origin that the user named, so no card or redirect can borrow the token."""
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
        """Whether the card has requests go to this origin."""
        usable = [i for i in self.card.supported_interfaces if i.protocol_binding in _BINDINGS]
        return all(_is_at(interface.url, origin) for interface in usable)

    async def sender(self, *, stream: bool, block: bool) -> Client:
        """The client to send a message with, chosen by asking about a task that does not exist.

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
        """A client of version 0.3 or 1.0, whether or not the card offers that version."""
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
