"""`MemoryCapability`: the hooks that record a run and fit its requests."""

from __future__ import annotations

import asyncio
from copy import copy
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

from pydantic_ai import (
    AgentRunResult,
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    FunctionToolset,
    RunContext,
)
from pydantic_ai.capabilities import (
    AbstractCapability,
    CapabilityOrdering,
    WrapModelRequestHandler,
    WrapToolExecuteHandler,
)
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.tools import ToolDefinition

from memcli.context.policies import PolicySpec
from memcli.integrations._adapter import MemoryOrPath, set_up
from memcli.integrations._sessions import KEPT, Sessions
from memcli.integrations.pydantic_ai.recording import Recorder
from memcli.integrations.tools import MemoryTools


class MemoryCapability(AbstractCapability[Any]):
    """Records an agent's runs in a memory or the file at a path, a session for each conversation.

    With a `budget`, requests are shortened to fit, and the run's own history stays whole. The
    memory tools are offered if there is a budget, unless `tools` says otherwise.
    """

    def __init__(
        self,
        memory: MemoryOrPath,
        budget: int | None = None,
        policy: PolicySpec = "adaptive",
        *,
        tools: bool | None = None,
    ) -> None:
        setup = set_up(memory, budget, policy)
        self.memory, self._budget = setup.memory, budget
        self._offers_tools = setup.offers_tools(tools)
        self._sessions = sessions = Sessions(setup.memory, "pydantic-ai conversation")
        self._load = lru_cache(KEPT)(lambda name: Recorder(sessions.open(name), setup))

    @cached_property
    def _recorder(self) -> Recorder:
        """Used only on a run's own copy, whose memory is that of its conversation."""
        return self._load(self.memory.session)

    @classmethod
    def get_serialization_name(cls) -> None:
        """It holds an open database, so it is no part of an agent's spec."""

    def get_ordering(self) -> CapabilityOrdering:
        """Last, to see a request as the other capabilities have left it."""
        return CapabilityOrdering(position="innermost")

    async def for_run(self, ctx: RunContext[Any]) -> MemoryCapability:
        conversation = ctx.conversation_id or ctx.run_id
        name = await asyncio.to_thread(self._sessions.of_thread, conversation)
        own = copy(self)
        own.memory = self._sessions.open(name)
        return own

    def get_toolset(self) -> FunctionToolset[Any] | None:
        if not self._offers_tools:
            return None
        return FunctionToolset(MemoryTools(self.memory, self._budget).functions())

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        messages = await asyncio.to_thread(self._recorder.request, request_context)
        return replace(request_context, messages=messages)

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: WrapModelRequestHandler,
    ) -> ModelResponse:
        """Not `after_model_request`, where another capability may have yet to redact the reply."""
        response = await handler(request_context)
        await asyncio.to_thread(self._recorder.reply, response)
        return response

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> Any:
        """A result is left to the next request, which has it as the model will see it."""
        try:
            return await handler(args)
        except (ApprovalRequired, CallDeferred):
            raise
        except BaseException as error:
            self._recorder.raised(call.tool_call_id, error)  # A cancelled task cannot await.
            raise

    async def after_run(
        self, ctx: RunContext[Any], *, result: AgentRunResult[Any]
    ) -> AgentRunResult[Any]:
        is_answered = not isinstance(result.output, DeferredToolRequests | None)
        await asyncio.to_thread(self._recorder.finish, result.all_messages()[-1:], is_answered)
        return result
