"""What matters most in a session, and so what a summary or a policy should not lose.

`compactions` looks for these in the agent's own summary, and `compare` in each policy's context.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from memcli.calls.effects import ParsedCall
from memcli.steps import ActionStep, DelegationStep, Step

EssentialKind = Literal["instruction", "delegation", "file"]


class Essential(NamedTuple):
    """An instruction, a request to another agent, or an edited file."""

    kind: EssentialKind
    text: str
    """The instruction, the request, or the file's path."""
    steps: list[Step]
    """The steps that it comes from, oldest first. Only a file can have several."""


def essentials(steps: Sequence[Step]) -> Iterator[Essential]:
    """What matters in these steps: instructions and requests, then files."""
    files: dict[str, list[Step]] = {}
    for step in steps:
        if step.kind == "task":
            yield Essential("instruction", step.text, [step])
        elif isinstance(step, DelegationStep):
            yield Essential("delegation", step.request, [step])
        elif isinstance(step, ActionStep) and step.state == "completed":
            for path in ParsedCall(step).likely.written:
                files.setdefault(path, []).append(step)
    yield from (Essential("file", path, edits) for path, edits in files.items())
