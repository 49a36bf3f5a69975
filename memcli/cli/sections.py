"""How a step is split for display. The terminal, the browser and the report only style it."""

from __future__ import annotations

import json
from typing import Any, Literal, NamedTuple

from memcli.steps import ActionStep, Step, Task, TaskStep

Label = Literal["Text", "Thought", "Request", "Response", "Error"]


class Section(NamedTuple):
    """One labelled part of a step."""

    label: Label
    content: str | dict[str, Any]
    """A text, or the arguments of a tool call."""

    @property
    def text(self) -> str:
        """The content as plain text, with a line for each argument."""
        if isinstance(self.content, str):
            return self.content
        return "\n".join(f"{name}:{_argument(value)}" for name, value in self.content.items())


def sections(step: Step) -> list[Section]:
    """The parts that a step has, in reading order. A request or a response may be empty."""
    if not isinstance(step, Task):
        return [Section("Text", step.text)]
    found = []
    if not isinstance(step, TaskStep) and step.thought:
        found.append(Section("Thought", step.thought))
    found.append(Section("Request", step.tool_args if isinstance(step, ActionStep) else step.text))
    if step.response is not None:
        found.append(Section("Response", step.response))
    if step.error:
        found.append(Section("Error", step.error))
    return found


def _argument(value: Any) -> str:
    """What follows an argument's name. A text of several lines is indented, not escaped."""
    if not isinstance(value, str):
        return " " + json.dumps(value, ensure_ascii=False)
    return "\n  " + value.replace("\n", "\n  ") if "\n" in value else " " + value
