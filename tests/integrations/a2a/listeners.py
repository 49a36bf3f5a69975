"""Listeners on loopback, and the official client to call them."""

import asyncio
import subprocess
from contextlib import asynccontextmanager, closing, contextmanager
from datetime import timedelta
from uuid import uuid4

import httpx
from a2a.client import ClientConfig, create_client
from a2a.types import Message, Part, Role, SendMessageRequest

from memcli import Memory
from memcli.integrations.a2a.command import AnsweringCommand
from memcli.integrations.a2a.replies import SdkReply
from memcli.integrations.a2a.server import Listener
from tests.programs import MEMCLI


@contextmanager
def listening(path, line=None, *, seconds=30, max_output=10_000, max_running=2, **options):
    """A listener that anyone may call, unless it is given a `token` or `no_token=False`."""
    options.setdefault("no_token", not options.get("token"))
    command = line and AnsweringCommand(line, timedelta(seconds=seconds), max_output, max_running)
    with (
        Memory(path) as memory,
        closing(Listener(memory, command=command, **options)) as listener,
    ):
        yield listener, memory


@asynccontextmanager
async def client_of(url, headers=None, **config):
    async with httpx.AsyncClient(
        headers=headers, timeout=30, trust_env=False, verify=False
    ) as http:
        yield await create_client(url, ClientConfig(httpx_client=http, **config))


def request(text, **fields):
    message = Message(
        message_id=uuid4().hex, role=Role.ROLE_USER, parts=[Part(text=text)], **fields
    )
    return SendMessageRequest(message=message)


async def folded(events, until=lambda reply: False):
    reply = SdkReply()
    async for event in events:
        reply.take(event)
        if until(reply):
            break
    return reply


def ask(url, text, **options):
    return send(url, request(text), **options)


def send(url, message, **options):
    async def asking():
        async with client_of(url, **options) as client:
            return await folded(client.send_message(message))

    return asyncio.run(asking())


@contextmanager
def started(*arguments):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*MEMCLI, *map(str, arguments)], text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()
