"""A memory inside a smolagents `ToolCallingAgent` or `CodeAgent`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import smolagents  # type: ignore[import-untyped]
from smolagents.agents import populate_template  # type: ignore[import-untyped]

from memcli.context.policies import PolicySpec, resolve
from memcli.context.sizer import MESSAGE
from memcli.errors import InvalidError
from memcli.events import Mark
from memcli.integrations._smolagents_steps import Outcome, from_action, image_extra, to_messages
from memcli.integrations.tools import MemoryTools
from memcli.memory import Memory
from memcli.steps import MessageStep, ScratchpadStep, SystemPromptStep, TaskStep

__all__ = ["attach"]

_PLAN = {"smolagents": "plan"}


def attach(
    agent: smolagents.MultiStepAgent,
    memory: Memory | str | os.PathLike[str],
    budget: int | None = None,
    policy: PolicySpec = "adaptive",
    *,
    tools: bool | None = None,
) -> Memory:
    """Record the agent's steps from now on, in a memory or the file at a path; return the memory.

    Without a `budget` the model's requests stay as they were. With one they are built from the
    session, so `run(task, reset=False)` goes on from where an earlier process stopped. The memory
    tools are offered if there is a budget, unless `tools` says otherwise.
    """
    if not isinstance(agent, smolagents.MultiStepAgent):
        raise InvalidError(f"attach takes a ToolCallingAgent or a CodeAgent, not {agent!r:.80}.")
    if hasattr(agent, "_memcli"):
        raise InvalidError("This agent has a memory already. Attach one only once.")
    if budget is not None and (type(budget) is not int or budget < 1):
        raise InvalidError(f"A budget must be a whole number of tokens from 1 up, not {budget!r}.")
    policy = resolve(policy)
    memory = memory if isinstance(memory, Memory) else Memory(memory)
    if tools or (tools is None and budget):
        _offer(agent, MemoryTools(memory, budget))
    agent._memcli = _Recorder(agent, memory)
    if budget:
        _Budgeter(agent, memory, budget, policy)
    return memory


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Put `wrapper` in a method's place, on this object alone. It gets the method first."""
    setattr(owner, name, partial(wrapper, getattr(owner, name)))


def _has_tasks(memory: Memory, count: int) -> bool:
    with memory._log.read() as log:
        return len(log.unhidden(["task"])) >= count


class _Recorder:
    """Stores each step as it ends, and changes nothing that the agent does."""

    def __init__(self, agent: Any, memory: Memory) -> None:
        self._agent, self._memory = agent, memory
        self._outcomes: list[Outcome] = []
        self._task_images: list[Any] = []
        _wrap(agent.memory, "reset", self._reset)
        _wrap(agent, "_run_stream", self._run)  # Tasks fire no callback.
        if hasattr(agent, "execute_tool_call"):
            _wrap(agent, "execute_tool_call", self._execute)  # A step has its results only joined.
        agent.step_callbacks.register(smolagents.ActionStep, self._on_action)
        agent.step_callbacks.register(smolagents.PlanningStep, self._on_plan)

    def _reset(self, reset: Callable[[], None]) -> None:
        reset()
        if _has_tasks(self._memory, 1):  # Notes left for the first run are meant for it.
            self._memory.reset()

    def _run(self, run: Callable[..., Any], task: str, **options: Any) -> Iterator[Any]:
        self._record_system_prompt()
        self._task_images = list(options.get("images") or ())
        stored = self._memory.add(
            TaskStep(task, state="working", extra=image_extra(self._task_images))
        )
        try:
            for event in run(task=task, **options):
                if isinstance(event, smolagents.FinalAnswerStep):
                    # As the task's response, the answer would stand before the work in contexts.
                    self._memory.add(MessageStep(str(event.output) or "(no answer)"))
                    self._memory.update(stored.handle, state="completed")
                yield event
        except Exception as error:
            self._memory.update(stored.handle, state="failed", extra={"error": str(error)})
            raise

    def _record_system_prompt(self) -> None:
        """A changed prompt hides the earlier ones, which would otherwise stay in every context."""
        prompt = self._agent.memory.system_prompt.system_prompt
        earlier = self._memory.steps(SystemPromptStep)
        if earlier and earlier[-1].content == prompt:
            return
        if earlier:
            with self._memory._log.write() as log:
                numbers = tuple(step.step_number for step in earlier)
                log.add_event(Mark("hide", numbers, timestamp=log.wall_clock))
        self._memory.add(SystemPromptStep(prompt))

    def _execute(self, execute: Callable[..., Any], tool_name: str, arguments: Any) -> Any:
        call = Outcome(tool_name, arguments, delegated=tool_name in self._agent.managed_agents)
        try:
            result = execute(tool_name, arguments)
        except Exception as error:
            self._outcomes.append(replace(call, error=str(error) or type(error).__name__))
            raise
        self._outcomes.append(replace(call, result=_observation(result)))
        return result

    def _on_action(self, step: Any) -> None:
        outcomes, self._outcomes = self._outcomes, []
        steps = from_action(step, outcomes)
        # smolagents puts the task's images on every step again.
        own = {id(image) for image in self._task_images}
        images = [image for image in step.observations_images or () if id(image) not in own]
        if steps:
            self._memory.add_all([*steps[:-1], replace(steps[-1], extra=image_extra(images))])

    def _on_plan(self, step: Any) -> None:
        self._memory.add(ScratchpadStep(step.plan, extra=_PLAN))


def _observation(result: object) -> str:
    """Media go to the agent's state, under a name by which later calls can pass them on."""
    names = {smolagents.AgentImage: "image.png", smolagents.AgentAudio: "audio.mp3"}
    name = names.get(type(result))
    return f"Stored '{name}' in memory." if name else str(result).strip()


class _Budgeter:
    """Builds the requests for actions, plans, and the answer given at `max_steps`."""

    def __init__(self, agent: Any, memory: Memory, budget: int, policy: PolicySpec) -> None:
        self._agent, self._memory, self._budget, self._policy = agent, memory, budget, policy
        self._concluding = False
        agent.write_memory_to_messages = self._messages
        _wrap(agent, "provide_final_answer", self._conclude)
        _wrap(agent, "_generate_planning_step", self._plan)

    def _messages(self, summary_mode: bool = False) -> list[Any]:
        budget = self._budget
        if summary_mode:
            budget -= self._excess(
                "planning", "update_plan_pre_messages", "update_plan_post_messages"
            )
        elif self._concluding:
            budget -= self._excess("final_answer", "pre_messages", "post_messages")
        parts = [
            part
            for part in self._memory.context(max(budget, 1), self._policy).parts
            if part.text
            or not (
                part.steps[0].kind == "system" or (summary_mode and part.steps[0].extra == _PLAN)
            )
        ]
        return [*self._agent.memory.system_prompt.to_messages(summary_mode), *to_messages(parts)]

    def _excess(self, group: str, *names: str) -> int:
        """How much more room these prompts take than the system prompt, which they replace."""
        agent, count = self._agent, self._memory._counter
        variables = {
            "task": agent.task,
            "tools": agent.tools,
            "managed_agents": agent.managed_agents,
            "remaining_steps": agent.max_steps - agent.step_number,
        }
        texts = (populate_template(agent.prompt_templates[group][n], variables) for n in names)
        needed = sum(MESSAGE + count(text) for text in texts)
        return max(needed - count(agent.memory.system_prompt.system_prompt), 0)

    def _conclude(self, conclude: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._concluding = True
        try:
            return conclude(*args, **kwargs)
        finally:
            self._concluding = False

    def _plan(self, plan: Callable[..., Any], task: str, is_first_step: bool, step: int) -> Any:
        """A first plan is made without the history, so a resumed run must not make one."""
        return plan(task, is_first_step and not _has_tasks(self._memory, 2), step)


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
