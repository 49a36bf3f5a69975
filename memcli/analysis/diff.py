"""What entered and left the rolling memory and the context between two moments of a session."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from memcli.context.context import Context
from memcli.context.parts import Part
from memcli.steps import Outgoing, Step


class Snapshot(NamedTuple):
    step: int
    held: Sequence[Outgoing]
    context: Context


class Move(NamedTuple):
    """How one step stood before and after: a task's state in the memory, a form in a context."""

    step: Step
    before: str | None
    """None if it entered."""
    after: str | None
    """None if it left."""
    why: str | None
    """Why it left."""


class SnapshotDiff(NamedTuple):
    before: Snapshot
    after: Snapshot
    memory: list[Move]
    context: list[Move]


def changes_between(before: Snapshot, after: Snapshot, steps: Iterable[Step]) -> SnapshotDiff:
    """`steps` are those of the session at the later moment."""
    known = {step.step_number: step for step in steps}
    states = ({task.step_number: task.state for task in each.held} for each in (before, after))
    memory = [
        Move(known[number], old, new, None if new else getattr(known[number], "pruned", None))
        for number, old, new in _differing(*states)
    ]
    context = [
        Move(known[number], old, new, None if new else after.context.why(number)[1])
        for number, old, new in _differing(_shown(before.context), _shown(after.context))
    ]
    return SnapshotDiff(before, after, memory, context)


def form_of(part: Part, step: Step) -> str:
    """Whether a part has one of its steps whole, excerpted, compressed or dropped."""
    if part.text:
        return "dropped" if part.form == "gap" else "compressed"
    return "excerpted" if step.step_number in part.shortened else "whole"


def _shown(context: Context) -> dict[int, str]:
    forms = (
        (step.step_number, form_of(part, step)) for part in context.parts for step in part.steps
    )
    return {number: form for number, form in forms if form != "dropped"}


def _differing(
    before: Mapping[int, str], after: Mapping[int, str]
) -> Iterator[tuple[int, str | None, str | None]]:
    for number in sorted({*before, *after}):
        if before.get(number) != after.get(number):
            yield number, before.get(number), after.get(number)
