"""Requests to the model, within a budget."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from smolagents.agents import populate_template  # type: ignore[import-untyped]
from smolagents.models import get_tool_json_schema  # type: ignore[import-untyped]

from memcli.integrations._adapter import Setup
from memcli.integrations.smolagents.messages import is_plan, to_messages
from memcli.integrations.smolagents.recording import Recorder, wrap
from memcli.integrations.smolagents.steps import asked_in
from memcli.messages.read import MESSAGE


class Budgeter(Recorder):
    """Also fits the requests for actions, plans, and the answer given at `max_steps`."""

    def __init__(self, agent: Any, setup: Setup) -> None:
        super().__init__(agent, setup.memory)
        self._setup, self._concluding = setup, False
        wrap(agent, "_step_stream", self._keep_results)
        wrap(agent, "provide_final_answer", self._conclude)
        wrap(agent, "_generate_planning_step", self._plan)

    def _messages(self, write: Callable[..., Any], summary_mode: bool = False) -> list[Any]:
        agent, history, reserve = self._agent, self._history(), 0
        prompt = agent.memory.system_prompt
        tools = list(map(get_tool_json_schema, getattr(agent, "tools_and_managed_agents", ())))
        if summary_mode:
            reserve = self._excess(
                "planning", "update_plan_pre_messages", "update_plan_post_messages"
            )
        elif self._concluding:
            reserve = self._excess("final_answer", "pre_messages", "post_messages")
        with self._in_scope():
            sent = self._opened().fit(
                history.bodies,
                self._setup.budget,
                self._setup.policy,
                system=prompt.system_prompt,
                tools=None if summary_mode or self._concluding else tools,
                reserve=reserve,
                adapt=history.adapt,
            )
        bodies = [body or history.bodies[source or 0] for source, body in sent]
        # smolagents shows a planner no earlier plans.
        bodies = [body for body in bodies if not (summary_mode and is_plan(body))]
        return [*prompt.to_messages(summary_mode), *to_messages(bodies, agent)]

    def _excess(self, group: str, *names: str) -> int:
        """How much more room these prompts take than the system prompt, which they replace."""
        agent, count = self._agent, self._session.counter
        variables = {
            "task": agent.task,
            "tools": agent.tools,
            "managed_agents": agent.managed_agents,
            "remaining_steps": agent.max_steps - agent.step_number,
        }
        texts = (populate_template(agent.prompt_templates[group][n], variables) for n in names)
        needed = sum(MESSAGE + count(text) for text in texts)
        return max(needed - count(agent.memory.system_prompt.system_prompt), 0)

    def _keep_results(self, stream: Callable[..., Any], step: Any) -> Iterator[Any]:
        """One failure loses a batch's results. They go back in the step, for callbacks to see."""
        try:
            yield from stream(step)
        finally:
            if self._outcomes and step.tool_calls is None:
                step.tool_calls = asked_in(step)
                results = (each.result for each in self._outcomes if each.result)
                step.observations = "\n".join(results) or None

    def _conclude(self, conclude: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._concluding = True
        try:
            return conclude(*args, **kwargs)
        finally:
            self._concluding = False

    def _plan(self, plan: Callable[..., Any], task: str, is_first_step: bool, step: int) -> Any:
        """A first plan is made without the history, so a resumed run must not make one."""
        is_resumed = any(turn[0].kind == "task" for turn in self._earlier)
        return plan(task, is_first_step and not is_resumed, step)
