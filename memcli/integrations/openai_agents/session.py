"""`MemorySession`: what the SDK is handed."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from typing import Any, cast

from agents import (
    Agent,
    FunctionTool,
    ModelResponse,
    RunHooks,
    SessionSettings,
    Tool,
    TResponseInputItem,
)
from agents.run import CallModelData, ModelInputData

from memcli.context.policies import PolicySpec
from memcli.errors import InvalidError
from memcli.integrations._adapter import MemoryOrPath, set_up
from memcli.integrations.openai_agents.items import Item
from memcli.integrations.openai_agents.recording import Items
from memcli.integrations.openai_agents.requests import Requests, peers_of
from memcli.integrations.openai_agents.runs import Run, Wrapper, session_of_run
from memcli.integrations.tools import MemoryTools, ScopedTools
from memcli.memory import session_of
from memcli.messages.responses import is_call, is_output

_logger = logging.getLogger("memcli")


class MemorySession:
    """The SDK's `Session`, kept in a `Memory` or in the database at a path.

    Pass it as `session`, its `input_filter` as `RunConfig.call_model_input_filter`, its `tools` to
    the agent, and its `hooks` to see calls while they run. Without a `budget` it only records.
    """

    def __init__(
        self,
        memory: MemoryOrPath,
        budget: int | None = None,
        policy: PolicySpec = "adaptive",
    ) -> None:
        setup = set_up(memory, budget, policy)
        self.memory, self._budget = setup.memory, setup.budget
        self._session = session_of(self.memory)
        self._items = Items(self._session)
        self._requests = Requests(setup, self._items)
        self._run = Run(self._session.address)
        self.session_id = self.memory.session
        self.session_settings: SessionSettings | None = None
        own = ScopedTools(self.memory, budget, self._reach)
        self.tools = [self._tool(own, schema["function"]) for schema in own.schemas("openai")]
        self.hooks: RunHooks[Any] = _Hooks(self._start_calls)

    # The SDK passes `wrapper`, which has the usage, only if all four methods take it.
    async def get_items(
        self, limit: int | None = None, *, wrapper: Wrapper | None = None
    ) -> list[TResponseInputItem]:
        """The items exactly as they were added, oldest first: all, or the last `limit`."""
        if limit is None and self.session_settings:
            limit = self.session_settings.limit
        # A run that is resumed has usage already, and brings its own history.
        starts = wrapper is not None and not wrapper.usage.requests
        items = await asyncio.to_thread(self._items.get, for_run=starts)
        if limit is not None and limit >= 0:
            items = items[max(len(items) - limit, 0) :]
        if wrapper is not None and wrapper is not self._run.wrapper:
            self._run = Run(self._session.address, wrapper, fetched=len(items) if starts else None)
            self._run.begin_turn()
        self._run.expect_model_call()
        return cast(list[TResponseInputItem], items)

    async def add_items(
        self, items: list[TResponseInputItem], *, wrapper: Wrapper | None = None
    ) -> None:
        """Record items in one commit: all of them, or none."""
        for at, item in enumerate(items):
            if not isinstance(item, dict):
                raise InvalidError(f"Item {at} must be a dict, not {type(item).__name__}.")
            if not isinstance(item.get("role"), str | None):
                raise InvalidError(f'Item {at} has a "role" that is not text.')
        if not (added := cast(list[Item], items)):
            return
        if wrapper is not None and wrapper is not self._run.wrapper:
            self._run = Run(self._session.address, wrapper)
        await asyncio.to_thread(self._add, added)
        called, answered = ({i["call_id"] for i in added if f(i)} for f in (is_call, is_output))
        if answered and called <= answered:
            self._run.expect_model_call()

    async def pop_item(self, *, wrapper: Wrapper | None = None) -> TResponseInputItem | None:
        """Hide the newest item, and return it. The log keeps it."""
        return cast(TResponseInputItem | None, await asyncio.to_thread(self._items.pop))

    async def clear_session(self, *, wrapper: Wrapper | None = None) -> None:
        """Start afresh. The history keeps everything."""
        await asyncio.to_thread(self._items.clear)

    async def input_filter(self, call: CallModelData[Any]) -> ModelInputData:
        """Record the instructions; under a budget, shorten the input until it fits."""
        if not self._run.takes_model_call(call.agent):
            return call.model_data
        given, text = cast(list[Item], call.model_data.input), call.model_data.instructions
        await asyncio.to_thread(self._begin_turn, given, text, call.agent)
        if self._budget is None:
            return call.model_data
        items = await asyncio.to_thread(self._requests.fit, given, text, call.agent)
        return ModelInputData(cast(list[TResponseInputItem], items), text)

    def _reach(self) -> set[int] | None:
        """In an unnamed session, what `clear_session` or `pop_item` removed may be another's."""
        if self._session.is_named:
            return None
        if not self._session.backlog.is_empty:  # Such a removal may be yet to be stored.
            return set()
        return {step.step_number for step in self._session.state().conversation()}

    def _tool(self, tools: MemoryTools, schema: dict[str, Any]) -> Tool:
        async def invoke(context: Wrapper, arguments: str) -> str:
            if session_of_run(context) != self._session.address:
                _logger.warning("%s was called in a run that has another session.", schema["name"])
                return "Error: This tool belongs to another session than this run's."
            return await asyncio.to_thread(tools.call, schema["name"], arguments)

        # Strict schemas allow neither optional parameters nor the free-form `args` of `check_call`.
        return FunctionTool(
            schema["name"],
            schema["description"],
            schema["parameters"],
            invoke,
            strict_json_schema=False,
        )

    def _add(self, items: list[Item]) -> None:
        self._count(items)
        self._items.add(items, peers_of(self._run.agent))
        self._run.fetched = None
        self._run.begin_turn()

    def _begin_turn(self, given: list[Item], instructions: str | None, agent: Agent[Any]) -> None:
        run = self._run
        if run.agent and run.agent is not agent and run.wrapper:
            self._count([])  # A handoff's filter may have kept the whole turn from the session.
            self._items.hand_over(agent.name, run.steps)
        if self._budget and run.fetched == len(given) - 1 and given[-1].get("role") == "user":
            # A streamed run adds its task only after this call, but an excerpt must name its step.
            self._items.start(given[-1:], {})
        self._items.instruct(instructions)
        self._items.steps()
        run.agent, run.fetched, run.steps = agent, None, self._items.last_number
        run.begin_turn()

    def _count(self, reply: list[Item]) -> None:
        if usage := self._run.take_usage():
            self._requests.record_usage(usage, reply, self._run.agent)

    def _start_calls(self, wrapper: Wrapper, agent: Agent[Any], reply: list[Item]) -> None:
        if wrapper is self._run.wrapper:
            self._run.agent = agent
            self._count(reply)
            if any(map(is_call, reply)):
                self._items.start(reply, peers_of(agent))


class _Hooks(RunHooks[Any]):
    """A session hears of a turn only after its tools have run."""

    def __init__(self, on_reply: Callable[[Wrapper, Agent[Any], list[Item]], None]) -> None:
        self._on_reply = on_reply

    async def on_llm_end(
        self, context: Wrapper, agent: Agent[Any], response: ModelResponse
    ) -> None:
        reply = cast(list[Item], response.to_input_items())
        await asyncio.to_thread(self._on_reply, context, agent, reply)
