"""Whose words a step has: the user's, or those that memcli wrote for an agent."""

from __future__ import annotations

import re

from memcli.calls.results import veto_of
from memcli.calls.tools import snake_case
from memcli.messages.content import BRIEF_START, HANDOFF_START
from memcli.steps import Outgoing, Step, is_models_note

_ASKS_THE_USER = re.compile(r"ask_user|ask_human|request_user_input")


def is_users(step: Step) -> bool:
    """Whether a step has words of the user, or for a sub-agent those of its parent."""
    if step.kind == "task":
        return step.who in (None, "user", "parent")
    if isinstance(step, Outgoing):
        is_question = _ASKS_THE_USER.search(snake_case(step.who or ""))
        return veto_of(step) is not None or bool(is_question and step.state == "completed")
    return step.kind == "note" and not is_models_note(step)


def has_brief(text: str) -> bool:
    """Whether a text holds a brief or a handoff, which only retells what stands elsewhere."""
    return BRIEF_START in text or HANDOFF_START in text
