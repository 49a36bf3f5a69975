"""The SDK's items, and their place in a step's `extra`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from memcli.steps import Step
from memcli.wire.responses import is_call as is_call
from memcli.wire.responses import is_output as is_output
from memcli.wire.responses import item_text

text_of = item_text

Item = dict[str, Any]
Placed = tuple[list[int], Item]
"""An item after its position in the conversation, by which the items of all steps sort."""

KEY = "openai_agents"
INSTRUCTIONS = {"openai_agents_instructions": True}
"""The `extra` of an agent's instructions, which are no item."""


def placed_in(step: Step) -> list[Placed]:
    return [(position, item) for position, item in (step.extra or {}).get(KEY, ())]


def items_of(steps: Iterable[Step]) -> list[Item]:
    """The items that these steps hold, in the order in which they were added."""
    placed = [each for step in steps for each in placed_in(step)]
    return [item for _, item in sorted(placed, key=lambda each: each[0])]
