"""`MemorySession`: what the SDK is handed."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar, cast

from agents import FunctionTool, SessionSettings, Tool, TResponseInputItem
from agents.run import CallModelData, ModelInputData

from memcli.context.builtin import PolicySpec
from memcli.errors import InvalidError
from memcli.integrations._adapter import MemoryOrPath, instruct, set_up
from memcli.integrations.openai_agents import recording, requests
from memcli.integrations.openai_agents.items import INSTRUCTIONS, Item, items_of
from memcli.integrations.tools import MemoryTools
from memcli.memory import session_of
from memcli.session.session import Session
from memcli.steps import SystemPromptStep

T = TypeVar("T")


class MemorySession:
    """The SDK's `Session`, kept in a `Memory` or in the database at a path.

    Pass it as `session`, its `input_filter` as `RunConfig.call_model_input_filter`, and its
    `tools` to the agent. Without a `budget` it only records.
    """

    def __init__(
        self,
        memory: MemoryOrPath,
        budget: int | None = None,
        policy: PolicySpec = "adaptive",
    ) -> None:
        setup = set_up(memory, budget, policy)
        self.memory, self._budget, self._policy = setup.memory, setup.budget, setup.policy
        self._session = session_of(self.memory)
        self.session_id = self.memory.session
        self.session_settings: SessionSettings | None = None
        own = MemoryTools(self.memory, budget)
        self.tools = [_tool(own, schema["function"]) for schema in own.schemas("openai")]

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """The items exactly as they were added, oldest first: all, or the last `limit`."""
        if limit is None and self.session_settings:
            limit = self.session_settings.limit
        items = await asyncio.to_thread(self._items)
        if limit is not None and limit >= 0:
            items = items[max(len(items) - limit, 0) :]
        return cast(list[TResponseInputItem], items)

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        """Record items in one commit: all of them, or none."""
        for at, item in enumerate(items):
            if not isinstance(item, dict):
                raise InvalidError(f"Item {at} must be a dict, not {type(item).__name__}.")
        if items:
            await self._write(lambda each: recording.add(each, cast(list[Item], items)))

    async def pop_item(self) -> TResponseInputItem | None:
        """Hide the newest item, and return it. The log keeps it."""
        return cast(TResponseInputItem | None, await self._write(recording.pop))

    async def clear_session(self) -> None:
        """Start afresh. The history keeps everything."""
        await self._write(recording.clear)

    async def input_filter(self, call: CallModelData[Any]) -> ModelInputData:
        """Record the instructions; under a budget, replace the input with a context that fits."""
        data, instructions = call.model_data, call.model_data.instructions or ""
        tail = requests.unsaved(await asyncio.to_thread(self._items), cast(list[Item], data.input))
        if tail is None:  # An agent that runs as a tool shares the filter, but not the session.
            return data
        await asyncio.to_thread(self._instruct, instructions)
        if self._budget is None:
            return data
        items = await asyncio.to_thread(
            requests.fitted, self.memory, self._budget, self._policy, instructions, tail
        )
        return ModelInputData(cast(list[TResponseInputItem], items), data.instructions)

    def _instruct(self, instructions: str) -> None:
        prompts = [SystemPromptStep(instructions, extra=INSTRUCTIONS)] if instructions else []
        instruct(self.memory, prompts, is_ours=lambda step: step.extra == INSTRUCTIONS)

    def _items(self) -> list[Item]:
        return items_of(self._session.state().conversation())

    async def _write(self, change: Callable[[Session], T]) -> T:
        def commit() -> T:
            with self._session.atomic():
                return change(self._session)

        return await asyncio.to_thread(commit)


def _tool(tools: MemoryTools, schema: dict[str, Any]) -> Tool:
    async def invoke(_: object, arguments: str) -> str:
        return await asyncio.to_thread(tools.call, schema["name"], arguments)

    # Strict schemas allow neither optional parameters nor the free-form `args` of `check_call`.
    return FunctionTool(
        schema["name"],
        schema["description"],
        schema["parameters"],
        invoke,
        strict_json_schema=False,
    )
