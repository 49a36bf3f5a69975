"""`MemorySession`: following a run of the Agents SDK, and fitting its requests."""

from __future__ import annotations

import asyncio
import logging
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, cast

from agents import (
    Agent,
    FunctionTool,
    Handoff,
    ModelResponse,
    RunConfig,
    RunContextWrapper,
    RunHooks,
    SessionSettings,
    Tool,
    ToolOriginType,
    TResponseInputItem,
)
from agents.run import CallModelData, ModelInputData
from agents.tool import get_function_tool_origin
from agents.usage import RequestUsage

from memcli.context.policies import PolicySpec
from memcli.errors import InvalidError
from memcli.integrations.adapter import MemoryOrPath, Setup, set_up
from memcli.integrations.openai_agents import upgrade
from memcli.integrations.openai_agents.items import (
    Item,
    ItemStore,
    holds_items,
    items_of,
    to_delegation,
)
from memcli.integrations.openai_agents.models import calling_config, model_of
from memcli.integrations.tools import MemoryTools, ScopedTools
from memcli.memory import session_of
from memcli.messages.read import MessageGroup, plain, read_reply
from memcli.messages.tool_calls import is_call, is_output
from memcli.session.fit import Conversation
from memcli.steps import ActionStep, DelegationStep, Step

Wrapper = RunContextWrapper[Any]

_caller: ContextVar[tuple[SdkRun, object] | None] = ContextVar("memcli_caller", default=None)
"""The run that was last seen here, and the task in which it has called the model since."""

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
        self._items = ItemStore(self._session)
        self._fitter = InputFitter(setup, self._items)
        self._run = SdkRun(self._session.address)
        self.session_id = self.memory.session
        self.session_settings: SessionSettings | None = None
        own = ScopedTools(self.memory, budget, self._reach)
        self.tools = [self._tool(own, schema["function"]) for schema in own.schemas("openai")]
        self.hooks: RunHooks[Any] = _Hooks(self._start_calls)

    # The SDK passes `wrapper`, which has the usage, only if all four methods take it.
    async def get_items(
        self, limit: int | None = None, *, wrapper: Wrapper | None = None
    ) -> list[TResponseInputItem]:
        """Return the items exactly as they were added, oldest first: all, or the last `limit`."""
        if limit is None and self.session_settings:
            limit = self.session_settings.limit
        # A run that is resumed has usage already, and brings its own history.
        starts = wrapper is not None and not wrapper.usage.requests
        items = await asyncio.to_thread(self._items.get, for_run=starts)
        if limit is not None and limit >= 0:
            items = items[max(len(items) - limit, 0) :]
        if wrapper is not None and wrapper is not self._run.wrapper:
            self._run = SdkRun(
                self._session.address, wrapper, fetched=len(items) if starts else None
            )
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
            self._run = SdkRun(self._session.address, wrapper)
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
        items = await asyncio.to_thread(self._fitter.fit, given, text, call.agent)
        return ModelInputData(cast(list[TResponseInputItem], items), text)

    def _reach(self) -> set[int] | None:
        """Return the numbers of the steps that the memory tools may use, or None for all.

        In an unnamed session, what `clear_session` or `pop_item` removed may be another user's.
        """
        if self._session.is_named:
            return None
        if not self._session.backlog.is_empty:  # Such a removal may be yet to be stored.
            return set()
        return {step.step_number for step in self._session.state().conversation()}

    def _tool(self, tools: MemoryTools, schema: dict[str, Any]) -> Tool:
        async def invoke(context: Wrapper, arguments: str) -> str:
            if _session_of_run(context) != self._session.address:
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
        self._record_usage(items)
        self._items.add(items, _peers_of(self._run.agent))
        self._run.fetched = None
        self._run.begin_turn()

    def _begin_turn(self, given: list[Item], instructions: str | None, agent: Agent[Any]) -> None:
        run = self._run
        if run.agent and run.agent is not agent and run.wrapper:
            self._record_usage(
                []
            )  # A handoff's filter may have kept the whole turn from the session.
            self._items.hand_over(agent.name, run.steps)
        if self._budget and run.fetched == len(given) - 1 and given[-1].get("role") == "user":
            # A streamed run adds its task only after this call, but an excerpt must name its step.
            self._items.start(given[-1:], {})
        self._items.set_instructions(instructions)
        self._items.steps()
        run.agent, run.fetched, run.steps = agent, None, self._items.last_number
        run.begin_turn()

    def _record_usage(self, reply: list[Item]) -> None:
        if usage := self._run.take_usage():
            self._fitter.record_usage(usage, reply, model_of(self._run.agent, self._run.config))

    def _start_calls(self, wrapper: Wrapper, agent: Agent[Any], reply: list[Item]) -> None:
        if wrapper is self._run.wrapper:
            self._run.agent = agent
            self._record_usage(reply)
            if any(map(is_call, reply)):
                self._items.start(reply, _peers_of(agent))


class _Hooks(RunHooks[Any]):
    """Reports each reply at once, since a session hears of a turn only after its tools have run."""

    def __init__(self, on_reply: Callable[[Wrapper, Agent[Any], list[Item]], None]) -> None:
        self._on_reply = on_reply

    async def on_llm_end(
        self, context: Wrapper, agent: Agent[Any], response: ModelResponse
    ) -> None:
        reply = cast(list[Item], response.to_input_items())
        await asyncio.to_thread(self._on_reply, context, agent, reply)


@dataclass(eq=False)
class SdkRun:
    """What is known of one `Runner.run`, which the SDK never names to a session."""

    session: object
    """The address of the session that it was given."""
    wrapper: Wrapper | None = None
    agent: Agent[Any] | None = None
    fetched: int | None = None
    """How many items it started from, until it adds some."""
    steps: int = 0
    """How many steps the log had at its last model call."""
    config: RunConfig | None = field(default_factory=calling_config)
    _entries: int | None = None

    def expect_model_call(self) -> None:
        _caller.set((self, None))

    def takes_model_call(self, agent: Agent[Any]) -> bool:
        """Return whether a model call is this run's own.

        An agent that runs as a tool inherits the input filter, but is in another asyncio task.
        """
        task, caller = asyncio.current_task(), _caller.get()
        if caller and caller[0].session != self.session and caller[0].wrapper:
            return False
        if is_own := caller in ((self, None), (self, task)) or agent is self.agent:
            _caller.set((self, task))
        return is_own

    def begin_turn(self) -> None:
        self._entries = len(self.wrapper.usage.request_usage_entries) if self.wrapper else None

    def take_usage(self) -> RequestUsage | None:
        """Return the turn's first usage, once. Any later one is of an agent that ran as a tool."""
        start, self._entries = self._entries, None
        if start is None or self.wrapper is None:
            return None
        entries = self.wrapper.usage.request_usage_entries[start:]
        return next((each for each in entries if each.input_tokens), None)


def _session_of_run(context: Wrapper) -> object:
    """Return the address of the memcli session that a tool's run was given, if any."""
    run = caller[0] if (caller := _caller.get()) else None
    # Every context of one run has the same usage, also in an agent that runs as a tool.
    return run.session if run and run.wrapper and run.wrapper.usage is context.usage else None


class InputFitter:
    """Fits a model's input to the budget.

    It records no steps, since an input may be any part of the session, or none of it.
    """

    def __init__(self, setup: Setup, items: ItemStore) -> None:
        self._setup, self._items = setup, items
        session = session_of(setup.memory)
        self._conversation = Conversation(session, holds_items, lambda n: items.may_resend(n))
        # These only grow, so that a step is still known in an input after it has been erased.
        self._stored: dict[int, str] = {}
        self._peers: set[tuple[str, str]] = set()
        self._orphans: list[Item] = []
        self._has_old_steps = False

    def fit(self, given: list[Item], instructions: str | None, agent: Agent[Any]) -> list[Item]:
        self._update(agent)
        given = [item for item in given if item not in self._orphans]
        stored = set(self._stored.values())
        sent = self._conversation.fit(
            given,
            self._setup.budget,
            self._setup.policy,
            system=instructions,
            tools=_schemas(agent),
            adapt=lambda step, group: self._as_stored(step, group, stored),
            dialect="responses",
            record=False,
        )
        return [body or given[source or 0] for source, body in sent]

    def record_usage(self, usage: RequestUsage, reply: list[Item], model: dict[str, Any]) -> None:
        counted = {"output": reply, "usage": plain(vars(usage)), "id": uuid.uuid4().hex}
        self._conversation.record_reply(read_reply(counted | model)._replace(messages=[]))

    def _update(self, agent: Agent[Any]) -> None:
        """Take note of the agent's peers, and of the steps that were stored since last time."""
        self._peers.update(_peers_of(agent).items())
        for step in self._items.steps():
            if step.step_number not in self._stored and (items := items_of([step])):
                self._stored[step.step_number] = self._items.identity(step)
                self._has_old_steps |= upgrade.is_old(step)
                if isinstance(step, DelegationStep) and step.peer:
                    self._peers.update((e["name"], step.peer) for e in items if "name" in e)
                elif step.kind == "message":  # Providers refuse an output that has no call.
                    self._orphans += filter(is_output, items)

    def _as_stored(self, step: Step, group: MessageGroup, stored: set[str]) -> Step:
        """Return the step in the form that the log has, whichever agent or version stored it."""
        forms = [step]
        if isinstance(step, ActionStep):
            forms[:0] = (to_delegation(step, p) for n, p in self._peers if n == step.tool_name)
        if self._has_old_steps:
            forms.append(upgrade.old_form(step, group))
        if len(forms) == 1:
            return step
        return next((form for form in forms if self._items.identity(form) in stored), forms[0])


def _peers_of(agent: Agent[Any] | None) -> dict[str, str]:
    """Return the agent behind each handoff and each tool that is an agent, by the tool's name."""
    peers = {name: peer for name, peer, _ in _handoffs(agent.handoffs if agent else ())}
    for tool in agent.tools if agent else ():
        origin = get_function_tool_origin(tool) if isinstance(tool, FunctionTool) else None
        if origin and origin.type == ToolOriginType.AGENT_AS_TOOL:
            peers[tool.name] = origin.agent_name or tool.name
    return peers


def _handoffs(given: Sequence[Agent[Any] | Handoff[Any, Any]]) -> Iterator[tuple[str, str, Any]]:
    """Yield each handoff's tool name, its agent's name, and what the model is told of it."""
    for each in given:
        if isinstance(each, Handoff):
            yield each.tool_name, each.agent_name, [each.tool_description, each.input_json_schema]
        else:
            yield Handoff.default_tool_name(each), each.name, Handoff.default_tool_description(each)


def _schemas(agent: Agent[Any]) -> list[Item]:
    """Return roughly what the model is told of its tools. The provider's counts correct it."""
    functions = (tool for tool in agent.tools if isinstance(tool, FunctionTool))
    told = [(each.name, [each.description, each.params_json_schema]) for each in functions]
    told += ((name, about) for name, _, about in _handoffs(agent.handoffs))
    return [
        {"type": "function", "name": name, "description": about, "parameters": {}, "strict": True}
        for name, about in told
    ]
