"""A connection to one agent, in whichever version of the protocol it turns out to speak."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from itertools import compress, product
from uuid import uuid4

import httpx
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory
from a2a.client.errors import AgentCardResolutionError
from a2a.types import (
    AgentCard,
    CancelTaskRequest,
    GetTaskRequest,
    Message,
    SendMessageRequest,
    StreamResponse,
    SubscribeToTaskRequest,
    Task,
)

from memcli.errors import InvalidError
from memcli.integrations.a2a.credentials import Credentials, origin_of
from memcli.integrations.a2a.failures import (
    PeerError,
    has_no_route,
    is_unsupported,
    is_wrong_dialect,
    refuses_streaming,
)

_BINDINGS = ["JSONRPC", "HTTP+JSON"]
_OLD_CARD_PATH = "/.well-known/agent.json"
_CONNECT_SECONDS = 10
_CARD_SECONDS = 15
_PROBE_SECONDS = 10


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
    ) as http:
        async with asyncio.timeout(_CARD_SECONDS):
            card = await _read_card(A2ACardResolver(http, url))
        yield Peer(http, card)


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
    """Cards misstate versions and streaming, so a call that the peer lacks is made another way."""

    def __init__(self, http: httpx.AsyncClient, card: AgentCard) -> None:
        self._http, self.card = http, card
        self._old = [i.protocol_version.startswith("0.") for i in card.supported_interfaces]
        self._legacy = all(self._old)  # The version to try first: the one that last worked.

    def is_at(self, origin: str) -> bool:
        """Whether the card has requests go to this origin."""
        usable = [i for i in self.card.supported_interfaces if i.protocol_binding in _BINDINGS]
        return all(_is_at(interface.url, origin) for interface in usable)

    async def send(
        self, message: Message, *, stream: bool, block: bool
    ) -> AsyncGenerator[StreamResponse]:
        """Deliver a message at most once, and yield what the peer reports."""
        refusals = []
        ways = (True, False) if stream and self.card.capabilities.streaming else (False,)
        for legacy, streaming in product((self._legacy, not self._legacy), ways):
            client = self._client(legacy, streaming=streaming, polling=not (streaming or block))
            heard = False
            try:
                async for event in client.send_message(SendMessageRequest(message=message)):
                    heard, self._legacy = True, legacy
                    yield event
            except Exception as error:
                if heard or not await _was_turned_away(error, client, streaming):
                    raise
                refusals.append(error)
            else:
                return
        raise refusals[0]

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
                if not is_wrong_dialect(error):
                    raise
                refusals.append(error)
            else:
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


async def _was_turned_away(error: Exception, client: Client, streaming: bool) -> bool:
    """Whether a message was refused for how it was sent, so that it can go another way.

    An agent that has read a message can raise the same errors as a server that lacks the method.
    So unless the error settles it, a harmless call of the same kind must be refused too.
    """
    if streaming and refuses_streaming(error):
        return True
    if streaming and is_unsupported(error):
        return await _is_refused(client, streaming, is_unsupported)
    if not is_wrong_dialect(error):
        return False
    return has_no_route(error) or await _is_refused(
        client, streaming, lambda other: is_wrong_dialect(other) or is_unsupported(other)
    )


async def _is_refused(
    client: Client, streaming: bool, is_refusal: Callable[[Exception], bool]
) -> bool:
    """Ask for a task that does not exist. A peer that has the method says just that."""
    nothing = str(uuid4())
    try:
        async with asyncio.timeout(_PROBE_SECONDS):
            if streaming:
                await anext(client.subscribe(SubscribeToTaskRequest(id=nothing)))
            else:
                await client.get_task(GetTaskRequest(id=nothing))
    except Exception as error:
        return is_refusal(error)
    return False
