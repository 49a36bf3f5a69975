"""A context as the input of one model call."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import TYPE_CHECKING

from memcli.context.parts import Part, pieces
from memcli.errors import BudgetError
from memcli.integrations.openai_agents.items import INSTRUCTIONS, Item, items_of, placed_in
from memcli.memory import Memory, session_of
from memcli.steps import ActionStep, Step
from memcli.values import as_arguments, to_json
from memcli.wire import rendering
from memcli.wire.messages import MESSAGE
from memcli.wire.responses import is_call, is_output, item_text, output_of

if TYPE_CHECKING:
    from memcli.context.builtin import PolicySpec

_SHARES = (1.0, 0.9, 0.75, 0.5, 0.25)
"""Raw items can take more than the steps made of them, so less of the budget is tried in turn."""


def unsaved(stored: Sequence[Item], given: Sequence[Item]) -> list[Item] | None:
    """The end of a call's input that is not stored yet; None if it is another conversation."""
    last_seen = {_identity(item): at for at, item in enumerate(given)}
    shared = [item for item in stored if _identity(item) in last_seen]
    if not shared:
        return None if stored else list(given)
    tail = list(given[last_seen[_identity(shared[-1])] + 1 :])
    # An agent that runs as a tool may be handed the user's very words, and nothing else of ours.
    only_words = all(item.get("role") == "user" for item in shared)
    return None if only_words and (len(shared) < len(stored) or any(map(is_call, tail))) else tail


def fitted(
    memory: Memory, budget: int, policy: PolicySpec, instructions: str, tail: list[Item]
) -> list[Item]:
    """The context followed by `tail`. With the instructions, they take at most `budget` tokens."""
    count = session_of(memory).counter
    standing = MESSAGE + count(instructions) if instructions else 0
    reserved = _tokens(tail, count)
    for share in _SHARES:
        parts = memory.context(max(int((budget - reserved) * share), 1), policy).parts
        for as_text in (False, True):
            items = _paired([*_items(parts, instructions, as_text), *tail])
            if (needed := standing + _tokens(items, count)) <= budget:
                return items
    raise BudgetError(
        f"The items that must stay whole do not fit a budget of {budget:,} tokens."
        f" They need {needed:,}. Raise the budget, or unpin something.",
        needed,
    )


def _identity(item: Item) -> tuple[str, str]:
    """The SDK drops ids and provider data as it replays items, so equality would not do."""
    return str(item.get("role") or item.get("type")), str(item.get("call_id") or item_text(item))


def _tokens(items: Sequence[Item], count: Callable[[str], int]) -> int:
    return sum(MESSAGE + count(item_text(item)) + count(item.get("name") or "") for item in items)


def _items(parts: Sequence[Part], instructions: str, as_text: bool) -> Iterator[Item]:
    """With `as_text`, a shortened turn is told in words, which leaves its reasoning behind."""
    for piece in pieces(parts):
        if isinstance(piece, str):
            yield {"role": "user", "content": piece}
        elif _is_instructions(piece.steps[0], instructions):
            continue
        elif not all(map(placed_in, piece.steps)) or (as_text and piece.form == "excerpt"):
            yield from rendering.to_plain([piece.steps], {})
        elif isinstance(piece.steps[0], ActionStep):
            calls = {s.call_id: s for s in piece.steps if isinstance(s, ActionStep)}
            for item in items_of(piece.steps):
                yield _as_shown(item, calls.get(item.get("call_id")))
        else:
            yield from _said(piece.steps[0])


def _is_instructions(step: Step, instructions: str) -> bool:
    """They are sent apart from the items."""
    return step.extra == INSTRUCTIONS or (step.kind == "system" and step.text == instructions)


def _said(step: Step) -> list[Item]:
    items = items_of([step])
    if step.text == "\n".join(filter(None, map(item_text, items))):
        # Reasoning is refused without the item that followed it.
        dangling = list(takewhile(lambda item: item.get("type") == "reasoning", reversed(items)))
        return items[: len(items) - len(dangling)]
    if step.kind == "message":
        return [{"role": "assistant", "content": step.text}]
    return [items[0] | {"content": _with_text(items[0].get("content"), step.text)}]


def _as_shown(item: Item, call: ActionStep | None) -> Item:
    """A function's call or output, with the text that the policy left it."""
    kind, text = item.get("type"), item_text(item)
    if call and kind == "function_call" and as_arguments(text) != call.tool_args:
        return item | {"arguments": to_json(call.tool_args)}
    if call and kind == "function_call_output" and not _is_whole(item, call):
        return item | {"output": _with_text(item.get("output"), call.result)}
    return item


def _is_whole(output: Item, call: ActionStep) -> bool:
    """A step's result may also state an exit code, which the model is not told twice."""
    result = output_of(output["type"], output)
    return call.result in (
        item_text(output),
        "\n".join(filter(None, (result.output, result.error))),
    )


def _with_text(content: object, text: str) -> str | list[Item]:
    """Content with other words, and the same images and files."""
    if not isinstance(content, list):
        return text
    media = [block for block in content if isinstance(block, dict) and "text" not in block]
    return [{"type": "input_text", "text": text}, *media]


def _paired(items: Sequence[Item]) -> list[Item]:
    """Without halves of a pair, which a pop or an interrupted run leaves and providers refuse."""
    called = {item["call_id"] for item in items if is_call(item)}
    halves = called ^ {item["call_id"] for item in items if is_output(item)}
    kept: list[Item] = []
    for item in items:
        if not (is_call(item) or is_output(item)) or item["call_id"] not in halves:
            kept.append(item)
        else:
            while kept and kept[-1].get("type") == "reasoning":
                kept.pop()
    return kept
