"""The input of a model call, shortened; and what the provider counted of it."""

from __future__ import annotations

import uuid
from collections.abc import Iterator, Sequence
from typing import Any

from agents import Agent, FunctionTool, Handoff, ToolOriginType
from agents.tool import get_function_tool_origin
from agents.usage import RequestUsage

from memcli.integrations._adapter import Setup
from memcli.integrations.openai_agents.items import (
    Item,
    as_released,
    delegated,
    is_ours,
    items_of,
)
from memcli.integrations.openai_agents.recording import Items
from memcli.memory import session_of
from memcli.messages.read import Turn, plain, read_reply
from memcli.messages.responses import is_output
from memcli.session.fit import Conversation
from memcli.steps import ActionStep, DelegationStep, Step


class Requests:
    """An input may be any part of the session, or none, so fitting one records no steps."""

    def __init__(self, setup: Setup, items: Items) -> None:
        self._setup, self._items = setup, items
        session = session_of(setup.memory)
        self._conversation = Conversation(session, is_ours, lambda n: items.may_hold(n))
        # These only grow, so that a step is still known in an input after it has been erased.
        self._stored: dict[int, str] = {}
        self._peers: set[tuple[str, str]] = set()
        self._orphans: list[Item] = []

    def fit(self, given: list[Item], instructions: str | None, agent: Agent[Any]) -> list[Item]:
        self._learn(agent)
        given = [item for item in given if item not in self._orphans]
        stored = set(self._stored.values())
        sent = self._conversation.fit(
            given,
            self._setup.budget,
            self._setup.policy,
            system=instructions,
            tools=_schemas(agent),
            adapt=lambda step, turn: self._as_stored(step, turn, stored),
            dialect="responses",
            record=False,
        )
        return [body or given[source or 0] for source, body in sent]

    def record_usage(
        self, usage: RequestUsage, reply: list[Item], agent: Agent[Any] | None
    ) -> None:
        model = getattr(agent.model, "model", agent.model) if agent else None
        counted = {"output": reply, "usage": plain(vars(usage)), "id": uuid.uuid4().hex}
        counted["model"] = model if isinstance(model, str) else ""
        self._conversation.record_reply(read_reply(counted)._replace(messages=[]))

    def _learn(self, agent: Agent[Any]) -> None:
        self._peers.update(peers_of(agent).items())
        for step in self._items.steps():
            if step.step_number not in self._stored and (items := items_of([step])):
                self._stored[step.step_number] = self._items.identity(step)
                if isinstance(step, DelegationStep) and step.peer:
                    self._peers.update((e["name"], step.peer) for e in items if "name" in e)
                elif step.kind == "message":  # Providers refuse an output that has no call.
                    self._orphans += filter(is_output, items)

    def _as_stored(self, step: Step, turn: Turn, stored: set[str]) -> Step:
        """The step in the form that the log has, whichever agent or version recorded it."""
        forms = [step]
        if isinstance(step, ActionStep):
            forms[:0] = (delegated(step, p) for n, p in self._peers if n == step.tool_name)
        forms.append(as_released(step, turn))
        return next((form for form in forms if self._items.identity(form) in stored), forms[0])


def peers_of(agent: Agent[Any] | None) -> dict[str, str]:
    """The agent behind each handoff, and behind each tool that is an agent."""
    peers = {name: peer for name, peer, _ in _handoffs(agent.handoffs if agent else ())}
    for tool in agent.tools if agent else ():
        origin = get_function_tool_origin(tool) if isinstance(tool, FunctionTool) else None
        if origin and origin.type == ToolOriginType.AGENT_AS_TOOL:
            peers[tool.name] = origin.agent_name or tool.name
    return peers


def _handoffs(given: Sequence[Agent[Any] | Handoff[Any, Any]]) -> Iterator[tuple[str, str, Any]]:
    """The name of each one's tool, that of its agent, and what the model is told of it."""
    for each in given:
        if isinstance(each, Handoff):
            yield each.tool_name, each.agent_name, [each.tool_description, each.input_json_schema]
        else:
            yield Handoff.default_tool_name(each), each.name, Handoff.default_tool_description(each)


def _schemas(agent: Agent[Any]) -> list[Item]:
    """About what the model is told of its tools. The provider's counts make up for the rest."""
    functions = (tool for tool in agent.tools if isinstance(tool, FunctionTool))
    told = [(each.name, [each.description, each.params_json_schema]) for each in functions]
    told += ((name, about) for name, _, about in _handoffs(agent.handoffs))
    return [
        {"type": "function", "name": name, "description": about, "parameters": {}, "strict": True}
        for name, about in told
    ]
