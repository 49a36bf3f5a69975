"""Asking peers about themselves, and about tasks that they already have."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from a2a.types import Task
from a2a.utils.errors import A2AError, TaskNotFoundError
from google.protobuf.json_format import MessageToDict  # type: ignore[import-untyped, unused-ignore]

from memcli.errors import StoreError
from memcli.integrations.a2a.credentials import Credentials, Keyring
from memcli.integrations.a2a.failures import PeerError, cause_of, protocol_error
from memcli.integrations.a2a.peer import Peer, connect
from memcli.integrations.a2a.replies import Reply
from memcli.integrations.a2a.sent import LOST, store_news
from memcli.log.events import Update
from memcli.session.session import Session
from memcli.steps import DelegationStep

T = TypeVar("T")

_REFRESH_SECONDS = 2.0
_CALL_SECONDS = 30.0


def news_of(task: DelegationStep, reply: Reply, credentials: Credentials) -> Update:
    """What a peer's reply says of a task, fit to be stored."""
    said = reply.response_for(task), reply.error
    response, error = (text and credentials.redact(text) for text in said)
    extra = {"context_id": reply.context_id} if reply.context_id else None
    return Update(task.step_number, reply.state, response, error, reply.task_id or None, extra)


def read_card(url: str, keyring: Keyring) -> dict[str, Any]:
    """An agent's card, as the JSON of protocol 1.0."""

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
    reply = Reply()
    reply.take(latest)
    return store_news(session, news_of(task, reply, credentials))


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
