"""Requests to the model, built from the session within a budget."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from smolagents.agents import populate_template  # type: ignore[import-untyped]

from memcli.context.builtin import PolicySpec
from memcli.context.parts import Part
from memcli.integrations.smolagents.recording import has_tasks, wrap
from memcli.integrations.smolagents.steps import (
    PLAN,
    to_messages,
)
from memcli.memory import Memory, session_of
from memcli.wire.messages import MESSAGE


class Budgeter:
    """Builds the requests for actions, plans, and the answer given at `max_steps`."""

    def __init__(self, agent: Any, memory: Memory, budget: int, policy: PolicySpec) -> None:
        self._agent, self._memory, self._budget, self._policy = agent, memory, budget, policy
        self._concluding = False
        agent.write_memory_to_messages = self._messages
        wrap(agent, "provide_final_answer", self._conclude)
        wrap(agent, "_generate_planning_step", self._plan)

    def _messages(self, summary_mode: bool = False) -> list[Any]:
        budget = self._budget
        if summary_mode:
            budget -= self._excess(
                "planning", "update_plan_pre_messages", "update_plan_post_messages"
            )
        elif self._concluding:
            budget -= self._excess("final_answer", "pre_messages", "post_messages")
        context = self._memory.context(max(budget, 1), self._policy)
        parts = [part for part in context.parts if not _is_left_out(part, summary_mode)]
        return [*self._agent.memory.system_prompt.to_messages(summary_mode), *to_messages(parts)]

    def _excess(self, group: str, *names: str) -> int:
        """How much more room these prompts take than the system prompt, which they replace."""
        agent, count = self._agent, session_of(self._memory).counter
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
        return plan(task, is_first_step and not has_tasks(self._memory, 2), step)


def _is_left_out(part: Part, summary_mode: bool) -> bool:
    """smolagents sends the system prompt itself, and shows a planner no earlier plans."""
    if part.text:
        return False
    return part.steps[0].kind == "system" or (summary_mode and part.steps[0].extra == PLAN)
