"""Whether a prompt was answered. Most traces give a prompt no state, and go on to the reply."""

from __future__ import annotations

from collections.abc import Iterable

from memcli.steps import ActionStep, Exchange, MessageStep, Step, TaskStep

# The tools with which agents that never write a message hand in their work.
_HANDS_IN = ("submit", "finish", "final_answer", "attempt_completion", "mark_task_complete")


def last_reply(steps: Iterable[Step]) -> int:
    """The number of the last step in which the agent itself answered, or 0."""
    return max((step.step_number for step in steps if _is_reply(step)), default=0)


def shown_state(step: Step, replied_at: int) -> str:
    """A step's state, if it has one. A prompt from before the agent's last reply is `answered`."""
    if isinstance(step, TaskStep) and step.state == "submitted" and step.step_number < replied_at:
        return "answered"
    return step.state if isinstance(step, Exchange) else ""


def _is_reply(step: Step) -> bool:
    if isinstance(step, MessageStep):
        return step.speaker is None
    return isinstance(step, ActionStep) and (step.is_final or step.tool_name in _HANDS_IN)
