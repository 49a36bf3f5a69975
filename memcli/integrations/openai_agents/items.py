"""The SDK's items, their place in a step's `extra`, and the steps that they make."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from memcli.integrations._adapter import as_delegation
from memcli.messages.read import Turn
from memcli.messages.responses import item_text
from memcli.steps import ActionStep, DelegationStep, MessageStep, Step

Item = dict[str, Any]
Placed = tuple[list[int], Item]
"""An item after its position in the conversation, by which the items of all steps sort."""

KEY = "openai_agents"
HANDOFF = "Take over the conversation."


def is_ours(step: Step) -> bool:
    return KEY in (step.extra or ())


def placed_in(step: Step) -> list[Placed]:
    return [(position, item) for position, item in (step.extra or {}).get(KEY, ())]


def items_of(steps: Iterable[Step]) -> list[Item]:
    """The items that these steps hold, in the order in which they were added."""
    placed = [each for step in steps for each in placed_in(step)]
    return [item for _, item in sorted(placed, key=lambda each: each[0])]


def shares(turn: Turn) -> list[list[int]]:
    """The indexes of each step's items. Reasoning and remarks go with the call that follows."""
    owners = {id(each): at for at, each in enumerate(turn.results)}
    found: list[list[int]] = [[] for _ in range(len(turn.calls) or 1)]
    called = 0
    for message in turn.messages:
        found[owners.get(id(message.body), min(called, len(found) - 1))].append(message.index or 0)
        called += len(message.calls)
    return found


def delegated(call: ActionStep, peer: str) -> DelegationStep:
    """An agent as a tool takes one `input`, and a handoff nothing, unless they were given types."""
    request = call.tool_args["input"] if call.tool_args.keys() == {"input"} else call.text
    return as_delegation(call, request if call.tool_args else HANDOFF, peer)


def as_released(step: Step, turn: Turn) -> Step:
    """As memcli 0.1 made it: with reasoning among its words, and with no images beside them."""
    items = {message.index: message.body for message in turn.messages}
    if not isinstance(step, ActionStep):
        words = _words(list(items.values()))
        return MessageStep(words) if turn.role == "reply" else replace(step, extra=None)
    for call, share in zip(turn.calls, shares(turn), strict=False):
        if step.call_id in (call.get("call_id"), call.get("id")):
            held = [items[index] for index in share]
            return replace(step, thought=_words(held[: held.index(call)]) or None)
    return step


def _words(items: Sequence[Item]) -> str:
    return "\n".join(filter(None, map(item_text, items)))
