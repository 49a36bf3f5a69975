"""A connection to one agent, in whichever version of the protocol it turns out to speak."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager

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
    Task,
)

from memcli.errors import InvalidError
from memcli.integrations.a2a.credentials import Credentials, origin_of
from memcli.integrations.a2a.failures import PeerError, is_wrong_dialect

_BINDINGS = ["JSONRPC", "HTTP+JSON"]
_OLD_CARD_PATH = "/.well-known/agent.json"
_CONNECT_SECONDS = 10
_CARD_SECONDS = 15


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
    """Cards misstate versions, so a call to a method that the peer lacks is made the other way."""

    def __init__(self, http: httpx.AsyncClient, card: AgentCard) -> None:
        self._http, self.card = http, card

    def is_at(self, origin: str) -> bool:
        """Whether the card has requests go to this origin."""
        usable = [i for i in self.card.supported_interfaces if i.protocol_binding in _BINDINGS]
        return all(_is_at(interface.url, origin) for interface in usable)

    async def send(
        self, message: Message, *, stream: bool, block: bool
    ) -> AsyncGenerator[StreamResponse]:
        """Deliver a message at most once, and yield what the peer reports."""
        refusals = []
        for streaming in (True, False) if stream and self.card.capabilities.streaming else (False,):
            for client in self._clients(streaming=streaming, polling=not (streaming or block)):
                heard = False
                try:
                    async for event in client.send_message(SendMessageRequest(message=message)):
                        heard = True
                        yield event
                except Exception as error:
                    if heard or not is_wrong_dialect(error):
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
        for client in self._clients():
            try:
                return await call(client)
            except Exception as error:
                if not is_wrong_dialect(error):
                    raise
                refusals.append(error)
        raise refusals[0]

    def _clients(self, *, streaming: bool = False, polling: bool = False) -> Iterator[Client]:
        """A client for the newest version that the card states, then one for the other."""
        self.check_usable()
        config = ClientConfig(
            streaming=streaming,
            polling=polling,
            httpx_client=self._http,
            supported_protocol_bindings=list(_BINDINGS),
        )
        old = [i.protocol_version.startswith("0.") for i in self.card.supported_interfaces]
        for legacy in (all(old), not all(old)):
            card = AgentCard()
            card.CopyFrom(self.card)
            if legacy not in old or all(old):  # The SDK knows no 0.2, which 0.3 barely changed.
                for interface in card.supported_interfaces:
                    interface.protocol_version = "0.3" if legacy else "1.0"
            elif legacy:
                del card.supported_interfaces[:]
                stated = zip(self.card.supported_interfaces, old, strict=True)
                card.supported_interfaces.extend(each for each, is_old in stated if is_old)
            yield ClientFactory(config).create(card)
