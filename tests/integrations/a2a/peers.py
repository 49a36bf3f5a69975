"""Agents on loopback, served by the official SDK. What they do depends on what they are told."""

import asyncio
import json
import socket
import threading
import time
from contextlib import suppress

import pytest
import uvicorn
from a2a.helpers.proto_helpers import new_data_part, new_task_from_user_message, new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, Part
from a2a.utils import errors
from starlette.applications import Starlette
from starlette.responses import JSONResponse, RedirectResponse, Response

OLD_METHODS = {"message/send", "message/stream", "tasks/get", "tasks/cancel", "tasks/resubscribe"}
every_dialect = pytest.mark.parametrize(
    "dialect",
    [
        pytest.param({"binding": binding, "version": v, "speaks": [v]}, id=f"{binding}-{v}")
        for binding in ("JSONRPC", "HTTP+JSON")
        for v in ("0.3", "1.0")
    ],
)


def until(condition):
    deadline = time.monotonic() + 20
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


class Agent(AgentExecutor):
    def __init__(self):
        self.heard, self.contexts = [], []
        self.release = threading.Event()

    async def execute(self, context, event_queue):
        text = context.get_user_input()
        self.heard.append(text)
        self.contexts.append(context.context_id)
        if text == "direct":
            await event_queue.enqueue_event(new_text_message("just so"))
            return
        if text.startswith("raise "):
            raise getattr(errors, text.split()[1])("Not for a downstream agent")
        if text == "act and refuse":
            raise errors.UnsupportedOperationError("Streaming is not supported by the agent")
        if text == "mute":
            await self._released()
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        if text == "ask":
            await task.requires_input(task.new_agent_message([Part(text="Which city?")]))
            return
        await task.start_work()
        if text.startswith("slow"):
            await self._released()
        if text.endswith("remark"):
            await task.start_work(task.new_agent_message([Part(text="It is 4.")]))
            await self._released()
        elif text == "parts":
            await task.add_artifact([Part(text="Total: 12"), Part(text="3 items left")])
        elif text == "chunks":
            await task.add_artifact([Part(text="one ")], "a")
            await task.add_artifact([Part(text="two")], "a", append=True)
            await task.add_artifact([new_data_part({"city": "Oslo"})], "b")
            await task.add_artifact([Part(raw=b"\0\1", filename="map.png")], "c")
        else:
            await task.add_artifact([Part(text=f"echo: {text}")])
        await task.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()

    async def _released(self):
        while not self.release.is_set():
            await asyncio.sleep(0.01)


class Forgetful(InMemoryTaskStore):
    """Gives no history, as a peer may, so an earlier status is gone for good."""

    async def get(self, task_id, context):
        if task := await super().get(task_id, context):
            del task.history[:]
        return task


class Server:
    """Its card states `version` and `streaming`; `speaks` and `streams` are the truth.

    `methods` are all that it accepts; `endpoint` and `redirect` send callers elsewhere.
    `gateway(call)` may give a response in the agent's place. A call is a method or a path.
    """

    def __init__(
        self,
        version="1.0",
        streaming=True,
        methods=None,
        endpoint=None,
        redirect=None,
        token=None,
        binding="JSONRPC",
        speaks=("0.3", "1.0"),
        streams=True,
        port=0,
    ):
        self.agent, self.requests, self.gateway = Agent(), [], lambda call: None
        self._methods, self._redirect, self._token = methods, redirect, token
        listener = socket.create_server(("127.0.0.1", port))
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        interface = AgentInterface(
            url=f"{endpoint or self.url}/", protocol_binding=binding, protocol_version=version
        )
        card, truth = (
            AgentCard(
                name="Echo",
                description="Says it back.",
                supported_interfaces=[interface],
                capabilities=AgentCapabilities(streaming=each),
            )
            for each in (streaming, streams)
        )
        handler = DefaultRequestHandler(self.agent, Forgetful(), truth)
        if binding == "JSONRPC":
            routes = create_jsonrpc_routes(handler, "/", enable_v0_3_compat="0.3" in speaks)
            self._methods = methods if "1.0" in speaks else OLD_METHODS
        else:
            routes = create_rest_routes(handler, enable_v0_3_compat="0.3" in speaks)
            routes = [each for each in routes if "1.0" in speaks or each.path.startswith("/v1/")]
        self._app = Starlette(routes=[*create_agent_card_routes(card), *routes])
        config = uvicorn.Config(self._serve, interface="asgi3", lifespan="off", log_config=None)
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=asyncio.run, args=[self._run(listener)], daemon=True)
        self._thread.start()
        until(lambda: self._server.started)

    async def _run(self, listener):
        self._loop = asyncio.get_running_loop()
        with suppress(asyncio.CancelledError):
            await self._server.serve([listener])

    async def _serve(self, scope, receive, send):
        body, more = b"", True
        while more:
            part = await receive()
            body, more = body + part.get("body", b""), part.get("more_body")
        self.requests.append(repr((scope["headers"], scope["query_string"])))
        pending = [{"type": "http.request", "body": body}]

        async def again():
            return pending.pop() if pending else await receive()

        await self._route(scope, json.loads(body or "{}"))(scope, again, send)

    def _route(self, scope, call):
        if self._redirect:
            query = scope["query_string"].decode()
            return RedirectResponse(f"{self._redirect}{scope['path']}?{query}")
        if self._token and self._token not in self.requests[-1]:
            return Response(status_code=401)
        if call and self._methods and call["method"] not in self._methods:
            error = {"code": -32601, "message": "Method not found"}
            return JSONResponse({"jsonrpc": "2.0", "id": call["id"], "error": error})
        return self.gateway(call.get("method") or scope["path"]) or self._app

    def die(self):
        """Drop every connection with no goodbye, as a killed process does."""

        def drop():
            for server in self._server.servers:
                server.close()
            for connection in list(self._server.server_state.connections):
                connection.transport.abort()
            # Not `should_exit`, which the SSE library takes to mean every server in the process.
            for task in asyncio.all_tasks():
                task.cancel()

        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(drop)
            self._thread.join(10)
