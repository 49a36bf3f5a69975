"""Steps that are no work themselves: they bring instructions, a plan, or another agent's report."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Literal

from memcli.calls.descriptions import gist
from memcli.calls.inner import inner_calls
from memcli.calls.tool_names import words_of
from memcli.steps import ActionStep, Step

Purpose = Literal["instruction", "plan", "report"]

_TOOLS: dict[Purpose, re.Pattern[str]] = {
    "instruction": re.compile(
        r"(?:.*_)?(?:skill|ask_user(?:_question)?|request_user_input|ask_human|fetch_rules)"
    ),
    "plan": re.compile(
        r"todo_?write|write_todos|(?:update|set|make)_(?:plan|todos?)|exit_plan_mode"
        r"|task_(?:create|tracker)|think"
    ),
    "report": re.compile(r"task_output|agent_output|wait_agent"),
}
_RULES_FILE = re.compile(r"(?:^|[ /])(?:SKILL|AGENTS|CLAUDE|GEMINI)\.md\b|\.cursorrules\b")
_LOADED = re.compile(r"\s*(?:Base directory for this skill|<skill>|/[\w:-]+ )")
_REPORTED = re.compile(r"\s*<(?:task-notification|subagent_notification)>")


def is_notice(step: Step) -> bool:
    """Whether the harness said it, and neither the user nor the model."""
    return getattr(step, "speaker", None) == "harness"


def purpose_of(step: Step) -> Purpose | None:
    if is_notice(step):
        if _REPORTED.match(step.text):
            return "report"
        return "instruction" if _LOADED.match(step.text) else None
    if not isinstance(step, ActionStep) or step.state == "failed":
        return None
    if found := purpose_of_tool(inner_calls(step).calls[0][0]):
        return found
    # `repr` is several times cheaper than the JSON of `text`, and this sees every call.
    is_read = ".md" in repr(step.tool_args) and len(step.text) < min(400, len(step.result))
    return "instruction" if is_read and _RULES_FILE.search(gist(step)) else None


@lru_cache(maxsize=1024)
def purpose_of_tool(tool: str) -> Purpose | None:
    name = words_of(tool)
    return next((purpose for purpose, names in _TOOLS.items() if names.fullmatch(name)), None)


def replaces_the_plan(call: ActionStep) -> bool:
    """Whether a call that plans gives the whole plan, and not one thought or item more."""
    return words_of(call.tool_name) not in ("think", "task_create")


def plan_lines(call: ActionStep) -> Iterator[str]:
    """The plan in a call's arguments: its texts, and a line for each item with its status."""
    for value in inner_calls(call).calls[0][1].values():
        for item in value if isinstance(value, list) else [value]:
            if line := _item(item) if isinstance(item, dict) else isinstance(item, str) and item:
                yield line


def _item(item: dict[str, Any]) -> str:
    texts = (each for key, each in item.items() if key != "status" and isinstance(each, str))
    words = max(texts, key=lambda each: " " in each, default="")
    return f"{item['status']}: {words}" if item.get("status") else words
