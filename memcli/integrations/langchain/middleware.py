"""`MemoryMiddleware`: what the agent is handed."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import SystemMessage, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from memcli.context.builtin import PolicySpec
from memcli.integrations._adapter import MemoryOrPath, set_up
from memcli.integrations.langchain.messages import text_of, to_messages
from memcli.integrations.langchain.recording import Recorder
from memcli.integrations.tools import MemoryTools

_ToolResult = ToolMessage | Command[Any]


class MemoryMiddleware(AgentMiddleware[Any, Any]):
    """Records one conversation in `memory`, which may be a path.

    Without a `budget`, requests pass untouched. With one, the model is sent the session's context
    in place of the agent's messages. `tools` says whether the memory tools are offered; by default
    they are under a budget.
    """

    def __init__(
        self,
        memory: MemoryOrPath,
        budget: int | None = None,
        policy: PolicySpec = "adaptive",
        tools: bool | None = None,
    ) -> None:
        setup = set_up(memory, budget, policy)
        self.memory, self._budget, self._policy = setup.memory, setup.budget, setup.policy
        self._recorder = Recorder(self.memory)
        own = MemoryTools(self.memory, budget)
        offered = own.schemas() if setup.offers_tools(tools) else []
        self.tools = [_tool(own, **schema["function"]) for schema in offered]

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        response = handler(self._prepare(request))
        self._record(response)
        return response

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        response = await handler(await asyncio.to_thread(self._prepare, request))
        await asyncio.to_thread(self._record, response)
        return response

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _ToolResult]
    ) -> _ToolResult:
        with self._recording_failure(request):
            result = handler(request)
        self._recorder.response(_results(result))
        return result

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_ToolResult]]
    ) -> _ToolResult:
        with self._recording_failure(request):
            result = await handler(request)
        await asyncio.to_thread(self._recorder.response, _results(result))
        return result

    def _prepare(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        prompt = [request.system_message] if request.system_message else []
        self._recorder.request([*prompt, *request.messages])
        if self._budget is None:
            return request
        messages = list(to_messages(self.memory.context(self._budget, self._policy).parts))
        # LangChain sends the agent's prompt itself, and providers want any others at the start.
        sent = [text_of(each) for each in prompt]
        system = [m for m in messages if isinstance(m, SystemMessage) and text_of(m) not in sent]
        rest = [m for m in messages if not isinstance(m, SystemMessage)]
        return request.override(messages=[*system, *rest])

    def _record(self, response: ModelResponse[Any]) -> None:
        self._recorder.response(response.result, response.structured_response is not None)

    @contextmanager
    def _recording_failure(self, request: ToolCallRequest) -> Iterator[None]:
        try:
            yield
        except GraphBubbleUp:
            raise  # An interrupt: the call goes on when the graph does.
        except BaseException as error:
            self._recorder.failure(request.tool_call["id"], error)
            raise


def _results(result: object) -> list[ToolMessage]:
    """A tool's message, which may be inside a command."""
    if isinstance(result, Command) and isinstance(result.update, dict):
        result = result.update.get("messages")
    found = result if isinstance(result, list) else [result]
    return [each for each in found if isinstance(each, ToolMessage)]


def _tool(tools: MemoryTools, name: str, description: str, parameters: dict[str, Any]) -> BaseTool:
    def run(**arguments: Any) -> str:
        return tools.call(name, arguments)

    return StructuredTool(name=name, description=description, args_schema=parameters, func=run)
