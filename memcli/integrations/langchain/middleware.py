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

from memcli.context.policies import PolicySpec
from memcli.errors import InvalidError
from memcli.integrations._adapter import MemoryOrPath, set_up
from memcli.integrations.langchain.threads import Run, Threads, has_checkpointer, release
from memcli.integrations.tools import MemoryTools

_ToolResult = ToolMessage | Command[Any]


class MemoryMiddleware(AgentMiddleware[Any, Any]):
    """Records an agent in `memory`, which may be a path. Each thread has a session of its own.

    Without a `budget`, requests pass untouched. With one, their messages are shortened to fit it.
    `tools` says whether the memory tools are offered; by default they are under a budget. With
    `resume`, an agent that has no checkpointer carries on from the stored conversation.
    """

    def __init__(
        self,
        memory: MemoryOrPath,
        budget: int | None = None,
        policy: PolicySpec = "adaptive",
        tools: bool | None = None,
        *,
        resume: bool = False,
    ) -> None:
        if resume and budget is None:
            raise InvalidError("resume=True needs a budget, since the conversation keeps growing.")
        setup = set_up(memory, budget, policy)
        self.memory, self._threads, self._resume = setup.memory, Threads(setup, resume), resume
        offered = MemoryTools(self.memory).schemas() if setup.offers_tools(tools) else []
        self.tools = [self._tool(**schema["function"]) for schema in offered]

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        run = self._threads.current(for_request=True)
        with _ending_on_failure(run):
            response = handler(self._prepare(run, request))
        _record_reply(run, response, _is_private())
        return response

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        run = await asyncio.to_thread(self._threads.current, for_request=True)
        with _ending_on_failure(run):
            response = await handler(await asyncio.to_thread(self._prepare, run, request))
        await asyncio.to_thread(_record_reply, run, response, _is_private())
        return response

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _ToolResult]
    ) -> _ToolResult:
        run, call = self._find(request)
        with _recording_failure(run, request), self._threads.running(run, call):
            result = handler(request)
        _record_result(run, request, result)
        return result

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_ToolResult]]
    ) -> _ToolResult:
        run, call = await asyncio.to_thread(self._find, request)
        with _recording_failure(run, request), self._threads.running(run, call):
            result = await handler(request)
        await asyncio.to_thread(_record_result, run, request, result)
        return result

    def _prepare(self, run: Run, request: ModelRequest[Any]) -> ModelRequest[Any]:
        scopes, is_first = run.recorder.session.scopes, not run.scope.ending
        has_history = self._resume or any(each.type == "ai" for each in request.messages)
        if run.is_isolated and is_first and not has_history:
            run.recorder.conversation.start_afresh()
        with scopes.entering(run.scope):
            fitted = run.recorder.request(request, self._resume and not has_checkpointer())
            run.scope = scopes.current() or run.scope
        return fitted

    def _find(self, request: ToolCallRequest) -> tuple[Run, str]:
        run = self._threads.current()
        with run.recorder.session.scopes.entering(run.scope):
            return run, run.recorder.start(request)

    def _tool(self, name: str, description: str, parameters: dict[str, Any]) -> BaseTool:
        def run(**arguments: Any) -> str:
            return self._threads.tools().call(name, arguments)

        return StructuredTool(name=name, description=description, args_schema=parameters, func=run)


def _is_private() -> bool:
    """Whether middleware around this one keeps the reply out of streams, so as to redact it first.

    `PIIMiddleware` does, by a tag on the callbacks. A tag on the whole run is in its config too.
    """
    config = ensure_config()
    tags = getattr(config.get("callbacks"), "inheritable_tags", ())
    return TAG_NOSTREAM in tags and TAG_NOSTREAM not in config["tags"]


@contextmanager
def _ending_on_failure(run: Run) -> Iterator[None]:
    try:
        yield
    except BaseException:
        release(run)
        raise


@contextmanager
def _recording_failure(run: Run, request: ToolCallRequest) -> Iterator[None]:
    with _ending_on_failure(run):
        try:
            yield
        except GraphBubbleUp:
            raise  # An interrupt: the call goes on when the graph does.
        except BaseException as error:
            run.recorder.raised(request.tool_call["id"], error)
            raise


def _record_reply(run: Run, response: ModelResponse[Any], is_private: bool) -> None:
    with run.recorder.session.scopes.entering(run.scope):
        run.recorder.reply(response, is_private)
    if not getattr(response.result and response.result[-1], "tool_calls", None):
        release(run)


def _record_result(run: Run, request: ToolCallRequest, result: object) -> None:
    """A tool's message may be inside a command."""
    if isinstance(result, Command) and isinstance(result.update, dict):
        result = result.update.get("messages")
    for each in result if isinstance(result, list) else [result]:
        if isinstance(each, ToolMessage):
            run.recorder.result(each, request.tool)
    if request.tool and request.tool.return_direct:
        release(run)
