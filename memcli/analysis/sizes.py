"""How large the agent's own context was after each step, by memcli's count."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from memcli.log.events import Entry
from memcli.log.fold import LogState
from memcli.steps import Outgoing, Step

Sizes = Counter[str]
"""Tokens by kind of content."""
Point = tuple[int, Sizes]
"""A step's number, and the context after it."""

_KIND_OF = {"note": "message", "compaction": "summary"}


def sizes_of(step: Step, count: Callable[[str], int]) -> Sizes:
    if isinstance(step, Outgoing):
        thought, request, result = map(count, step.parts)
        return Sizes(call=thought + request, result=result)
    return Sizes({_KIND_OF.get(step.kind, step.kind): sum(map(count, step.parts))})


def total(many: Iterable[Sizes]) -> Sizes:
    found = Sizes()
    for sizes in many:
        found.update(sizes)
    return found


def growth(entries: Sequence[Entry], count: Callable[[str], int]) -> Iterator[Point]:
    """Each step counts with its last result, and a system prompt that is repeated only once."""
    state, held, prompts = LogState(), Sizes(), dict[str, int]()
    sizes = {number: sizes_of(step, count) for number, step in LogState(entries).steps.items()}
    for entry in entries:
        change = state.feed(entry)
        if change.is_new and (step := change.step):
            number = step.step_number
            if step.kind == "system" and prompts.get(step.text) in state.in_context:
                sizes[number] = Sizes()
            elif step.kind == "system":
                prompts[step.text] = number
            held = held + sizes[number]
        if change.left or change.returned:
            held = held + total(sizes[each] for each in change.returned)
            held = held - total(sizes[each] for each in change.left)
        if change.is_new:
            yield number, held
