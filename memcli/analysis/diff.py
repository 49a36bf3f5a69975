"""What entered and left the rolling memory and the context between two steps of a session."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from memcli.context.context import Context
from memcli.context.parts import Part
from memcli.steps import Outgoing, Step


class Snapshot(NamedTuple):
    """The tasks in the rolling memory, and the context, after one step."""

    step: int
    held: Sequence[Outgoing]
    context: Context


class Move(NamedTuple):
    """A change to one step: of its state in the rolling memory, or of its form in the context."""

    step: Step
    before: str | None
    """None if it entered."""
    after: str | None
    """None if it left."""
    why: str | None
    """Why it left."""


class SnapshotDiff(NamedTuple):
    """Two snapshots, and the steps that changed between them."""

    before: Snapshot
    after: Snapshot
    memory: list[Move]
    context: list[Move]


def changes_between(before: Snapshot, after: Snapshot, steps: Iterable[Step]) -> SnapshotDiff:
    """Compare two snapshots. `steps` are the session's at the later one."""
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
