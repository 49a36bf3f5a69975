"""`MemoryMiddleware`: what the agent is handed."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import ToolMessage
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.constants import TAG_NOSTREAM
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from memcli.context.builtin import PolicySpec
from memcli.integrations._adapter import MemoryOrPath, set_up
from memcli.integrations.langchain.recording import Recorder
from memcli.integrations.langchain.threads import Threads, has_checkpointer, running
from memcli.integrations.tools import MemoryTools
from memcli.steps import Outgoing

_ToolResult = ToolMessage | Command[Any]


class MemoryMiddleware(AgentMiddleware[Any, Any]):
    """Records an agent in `memory`, which may be a path. Each thread has a session of its own.

    Without a `budget`, requests pass untouched. With one, their messages are shortened to fit it.
    `tools` says whether the memory tools are offered; by default they are under a budget.
    """

    def __init__(
        self,
        memory: MemoryOrPath,
        budget: int | None = None,
        policy: PolicySpec = "adaptive",
        tools: bool | None = None,
    ) -> None:
        setup = set_up(memory, budget, policy)
        self.memory, self._threads = setup.memory, Threads(setup)
        offered = MemoryTools(self.memory).schemas() if setup.offers_tools(tools) else []
        self.tools = [self._tool(**schema["function"]) for schema in offered]

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        recorder, fitted = self._prepare(request)
        response = handler(fitted)
        recorder.reply(response, _is_private())
        return response

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        recorder, fitted = await asyncio.to_thread(self._prepare, request)
        response = await handler(fitted)
        await asyncio.to_thread(recorder.reply, response, _is_private())
        return response

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _ToolResult]
    ) -> _ToolResult:
        recorder, call = self._find(request)
        with _recording_failure(recorder, request), running(call):
            result = handler(request)
        _record(recorder, request, result)
        return result

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_ToolResult]]
    ) -> _ToolResult:
        recorder, call = await asyncio.to_thread(self._find, request)
        with _recording_failure(recorder, request), running(call):
            result = await handler(request)
        await asyncio.to_thread(_record, recorder, request, result)
        return result

    def _prepare(self, request: ModelRequest[Any]) -> tuple[Recorder, ModelRequest[Any]]:
        recorder = self._threads.current()
        return recorder, recorder.request(request, carries_on=not has_checkpointer())

    def _find(self, request: ToolCallRequest) -> tuple[Recorder, Outgoing | None]:
        recorder = self._threads.current()
        return recorder, recorder.start(request)

    def _tool(self, name: str, description: str, parameters: dict[str, Any]) -> BaseTool:
        def run(**arguments: Any) -> str:
            return self._threads.current(is_tool=True).tools.call(name, arguments)

        return StructuredTool(name=name, description=description, args_schema=parameters, func=run)


def _is_private() -> bool:
    """Whether middleware around this one keeps the reply out of streams, so as to redact it first.

    `PIIMiddleware` does, by a tag on the callbacks. A tag on the whole run is in its config too.
    """
    config = ensure_config()
    tags = getattr(config.get("callbacks"), "inheritable_tags", ())
    return TAG_NOSTREAM in tags and TAG_NOSTREAM not in config["tags"]


@contextmanager
def _recording_failure(recorder: Recorder, request: ToolCallRequest) -> Iterator[None]:
    try:
        yield
    except GraphBubbleUp:
        raise  # An interrupt: the call goes on when the graph does.
    except BaseException as error:
        recorder.raised(request.tool_call["id"], error)
        raise


def _record(recorder: Recorder, request: ToolCallRequest, result: object) -> None:
    """A tool's message may be inside a command."""
    if isinstance(result, Command) and isinstance(result.update, dict):
        result = result.update.get("messages")
    for each in result if isinstance(result, list) else [result]:
        if isinstance(each, ToolMessage):
            recorder.result(each, request.tool)
