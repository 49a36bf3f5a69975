"""`attach`, and the memory tools as smolagents takes them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import smolagents  # type: ignore[import-untyped]

from memcli.context.policies import PolicySpec
from memcli.errors import InvalidError
from memcli.integrations._adapter import MemoryOrPath, Setup, set_up
from memcli.integrations.smolagents.recording import Recorder
from memcli.integrations.smolagents.requests import Budgeter
from memcli.integrations.tools import MemoryTools, ScopedTools
from memcli.memory import Memory
from memcli.steps import BY_MODEL, WRITTEN_IN, ScratchpadStep, Step


def attach(
    agent: smolagents.MultiStepAgent,
    memory: MemoryOrPath,
    budget: int | None = None,
    policy: PolicySpec = "adaptive",
    *,
    tools: bool | None = None,
) -> Memory:
    """Record the agent's steps from now on, in a memory or the file at a path; return the memory.

    Without a `budget` the model's requests stay as they were. With one they are shortened to fit,
    and `run(task, reset=False)` goes on from where an earlier process stopped. The memory
    tools are offered if there is a budget, unless `tools` says otherwise.
    """
    if not isinstance(agent, smolagents.MultiStepAgent):
        raise InvalidError(f"attach takes a ToolCallingAgent or a CodeAgent, not {agent!r:.80}.")
    if hasattr(agent, "memcli_recorder"):
        raise InvalidError("This agent has a memory already. Attach one only once.")
    setup = set_up(memory, budget, policy)
    if setup.offers_tools(tools):
        _offer(agent, _AgentsTools(agent, setup))
    agent.memcli_recorder = Budgeter(agent, setup) if budget else Recorder(agent, setup.memory)
    return setup.memory


class _AgentsTools(ScopedTools):
    """The memory tools of one agent, whose code may call them."""

    def __init__(self, agent: Any, setup: Setup) -> None:
        super().__init__(setup.memory, setup.budget, lambda: agent.memcli_recorder.reach())
        self._agent = agent

    def _store_note(self, note: ScratchpadStep) -> Step | None:
        recorder = self._agent.memcli_recorder
        if recorder.code:
            note = replace(note, extra=BY_MODEL | {WRITTEN_IN: recorder.code})
        with self._session.scopes.entering(recorder.scope):
            return super()._store_note(note)


def _offer(agent: Any, tools: MemoryTools) -> None:
    """Add the memory tools. The agent's own tool of the same name stands."""
    if getattr(agent, "executor_type", "local") != "local":
        raise InvalidError("Code that runs remotely cannot reach the memory. Pass tools=False.")
    for function, schema in zip(tools.functions(), tools.schemas(), strict=True):
        if function.__name__ not in agent.managed_agents:
            agent.tools.setdefault(function.__name__, _MemoryTool(function, schema["function"]))


class _MemoryTool(smolagents.Tool):  # type: ignore[misc]  # smolagents ships no types
    output_type = "string"
    skip_forward_signature_validation = True

    def __init__(self, function: Callable[..., str], schema: dict[str, Any]) -> None:
        super().__init__()
        self._function = function
        self.name, self.description = schema["name"], schema["description"]
        self.inputs = {
            name: spec | ({} if name in schema["parameters"]["required"] else {"nullable": True})
            for name, spec in schema["parameters"]["properties"].items()
        }

    def forward(self, *args: Any, **kwargs: Any) -> str:
        """smolagents calls an optional argument nullable, so a null stands for its default."""
        given = {k: v for k, v in kwargs.items() if v is not None}
        return self._function(*args, **given)
