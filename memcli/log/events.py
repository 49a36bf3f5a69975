"""Events: whatever changes a step later. They are appended, so the log loses nothing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile
from typing import Any, Literal, TypeVar, get_args

from memcli.steps import DelegationStep, Exchange, Outgoing, Step, Task, TaskStep, implied_state
from memcli.values import FINAL_STATES, State

E = TypeVar("E", bound=Exchange)

MarkName = Literal["pin", "unpin", "compress", "expand", "release", "summary", "hide", "reset"]
MARK_NAMES: tuple[MarkName, ...] = get_args(MarkName)


@dataclass(frozen=True)
class Update:
    """News of the task whose step number is `target`. A field that is None stays as it was."""

    target: int
    state: State | None = None
    response: str | None = None
    error: str | None = None
    task_id: str | None = None
    extra: dict[str, Any] | None = None
    timestamp: datetime | None = None

    @classmethod
    def from_repeat(cls, known: Task, again: TaskStep | DelegationStep) -> Update:
        """What it says when a task is added again. No task goes back to being `submitted`."""
        state = None if again.state == "submitted" else again.state
        news = state, again.response, again.error
        return cls(known.step_number, *news, extra=again.extra, timestamp=again.timestamp)

    def apply(self, step: E) -> E:
        state = self.state or implied_state(self.response, self.error, step.state)
        changes: dict[str, Any] = {"state": state}
        if self.response is not None:
            changes[step._response_field] = self.response
        # An error explains a state, so it goes when the task moves on to a better one.
        recovered = state != step.state and (state == "completed" or state not in FINAL_STATES)
        if self.error is not None or recovered:
            changes["error"] = self.error or None
        if self.task_id is not None and step.kind != "call":
            changes["task_id"] = self.task_id
        if self.extra:
            changes["extra"] = (step.extra or {}) | self.extra
        return step._with(**changes)


@dataclass(frozen=True)
class Mark:
    """A choice about how the steps numbered `targets` stand in contexts. A reset has none."""

    name: MarkName
    targets: tuple[int, ...] = ()
    text: str | None = None
    """A summary's words."""
    timestamp: datetime | None = None


Event = Update | Mark
Entry = Step | Update | Mark
"""One item of a log. An event stands after the step that it followed."""


def up_to(entries: Iterable[Entry], step_number: int) -> list[Entry]:
    """Everything that came before the step after this one."""
    return list(takewhile(lambda e: getattr(e, "step_number", 0) <= step_number, entries))


def numbered(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Steps from a file or a caller, with the numbers and ids that a session would give them."""
    steps = calls = 0
    for entry in entries:
        if isinstance(entry, Step):
            steps += 1
            calls += (outgoing := isinstance(entry, Outgoing))
            id = (entry.id or f"TR-{calls}") if outgoing else None
            entry = entry._with(step_number=steps, id=id)
        yield entry
