"""What matters most in a session, and so what a summary or a policy should not lose.

`compactions` looks for these in the agent's own summary, and `compare` in each policy's context.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from memcli.calls.describe import gist, summarize
from memcli.calls.effects import ParsedCall
from memcli.steps import ActionStep, DelegationStep, Step

EssentialKind = Literal["instruction", "delegation", "file", "error"]
"""The kinds, in the order of how much it hurts to lose one."""


class Essential(NamedTuple):
    """An instruction, a request to another agent, an edited file, or an error that is not fixed."""

    kind: EssentialKind
    text: str
    """The instruction, the request, the file's path, or a summary of the failed call."""
    steps: list[Step]
    """The steps that it comes from, oldest first. Only a file can have several."""


def essentials(steps: Sequence[Step], *, errors: bool = True) -> Iterator[Essential]:
    """What matters in these steps: instructions and requests, then files, then any errors."""
    files: dict[str, list[Step]] = {}
    failures: dict[tuple[str, ...], ActionStep] = {}
    for step in steps:
        if step.kind == "task":
            yield Essential("instruction", step.text, [step])
        elif isinstance(step, DelegationStep):
            yield Essential("delegation", step.request, [step])
        elif isinstance(step, ActionStep) and step.state == "completed":
            for path in ParsedCall(step).likely.written:
                files.setdefault(path, []).append(step)
            if failures:
                failures.pop(attempt_key(step), None)
        elif errors and isinstance(step, ActionStep) and _is_failed_write(step):
            failures[attempt_key(step)] = step
    yield from (Essential("file", path, edits) for path, edits in files.items())
    yield from (Essential("error", summarize(step), [step]) for step in failures.values())


def attempt_key(call: ActionStep) -> tuple[str, ...]:
    """A key that stays the same when a call is tried again with other options, or other lines."""
    parsed = ParsedCall(call)
    if written := parsed.likely.written:
        return tuple(written)
    if parsed.certain.polls:
        return (call.tool_name,)
    return call.tool_name, *gist(call).split(maxsplit=2)[:2]


def _is_failed_write(call: ActionStep) -> bool:
    return call.state == "failed" and ParsedCall(call).certain.access == "write"
