"""Records an agent's steps, by wrapping its methods and through its callbacks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import smolagents  # type: ignore[import-untyped]

from memcli.integrations._adapter import instruct
from memcli.integrations.smolagents.steps import (
    PLAN,
    Outcome,
    from_action,
    image_extra,
)
from memcli.memory import Memory, session_of
from memcli.steps import MessageStep, ScratchpadStep, SystemPromptStep, TaskStep


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Put `wrapper` in a method's place, on this object alone. It gets the method first."""
    setattr(owner, name, partial(wrapper, getattr(owner, name)))


def has_tasks(memory: Memory, count: int) -> bool:
    """Whether there have been at least so many since the last reset."""
    return len(session_of(memory).state("task").conversation()) >= count


class Recorder:
    """Stores each step as it ends, and changes nothing that the agent does."""

    def __init__(self, agent: Any, memory: Memory) -> None:
        self._agent, self._memory = agent, memory
        self._outcomes: list[Outcome] = []
        self._task_images: list[Any] = []
        wrap(agent.memory, "reset", self._reset)
        wrap(agent, "_run_stream", self._run)  # Tasks fire no callback.
        if hasattr(agent, "execute_tool_call"):
            wrap(agent, "execute_tool_call", self._execute)  # A step has its results only joined.
        agent.step_callbacks.register(smolagents.ActionStep, self._on_action)
        agent.step_callbacks.register(smolagents.PlanningStep, self._on_plan)

    def _reset(self, reset: Callable[[], None]) -> None:
        reset()
        if has_tasks(self._memory, 1):  # Notes left for the first run are meant for it.
            self._memory.reset()

    def _run(self, run: Callable[..., Any], task: str, **options: Any) -> Iterator[Any]:
        prompt = SystemPromptStep(self._agent.memory.system_prompt.system_prompt)
        instruct(self._memory, [prompt], is_ours=lambda _: True)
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
        self._memory.add(ScratchpadStep(step.plan, extra=PLAN))


def _observation(result: object) -> str:
    """Media go to the agent's state, under a name by which later calls can pass them on."""
    names = {smolagents.AgentImage: "image.png", smolagents.AgentAudio: "audio.mp3"}
    name = names.get(type(result))
    return f"Stored '{name}' in memory." if name else str(result).strip()
