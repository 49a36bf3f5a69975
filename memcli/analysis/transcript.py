"""A session as a conversation to read, and which of its prompts were answered."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from memcli.calls.describe import is_notice, outcome_of
from memcli.calls.effects import unusable_result
from memcli.calls.results import unwrap
from memcli.log.fold import LogState
from memcli.steps import ActionStep, DelegationStep, Exchange, MessageStep, Outgoing, Step, TaskStep
from memcli.text.units import plural

AGENT = "Agent"
# The tools with which agents that never write a message hand in their work.
_HANDS_IN = ("submit", "finish", "final_answer", "attempt_completion", "mark_task_complete")


class Speech(NamedTuple):
    """Something that a user, the agent or its harness said."""

    step: Step
    speaker: str
    text: str
    kind: Literal["asked", "said", "aside"]
    """An aside is there for the model, not for a reader: a system prompt, a summary, a reminder."""


class CallEntry(NamedTuple):
    """A call, and what came of it in a few words."""

    step: Outgoing
    outcome: str


class Undone(NamedTuple):
    """Consecutive steps that were undone."""

    first: int
    last: int

    def __str__(self) -> str:
        steps = f"Steps {self.first} to {self.last} were"
        return f"{steps if self.last > self.first else f'Step {self.first} was'} undone."


TranscriptEntry = Speech | CallEntry | Undone
"""One thing to show. Unlike an entry of the log, it is never stored, and a step may give two."""


def dialogue(state: LogState, steps: Iterable[Step]) -> Iterator[TranscriptEntry]:
    """These steps in the conversation's order. Those that were undone are only mentioned."""
    ordered, undone = sorted(steps, key=lambda step: state.place(step.step_number)), state.undone()
    for is_undone, group in groupby(ordered, key=lambda step: step.step_number in undone):
        if is_undone:
            numbers = [step.step_number for step in group]
            yield Undone(min(numbers), max(numbers))
        else:
            yield from (item for step in group for item in _entries_of(step))


def _entries_of(step: Step) -> Iterator[TranscriptEntry]:
    if isinstance(step, Outgoing):
        if step.thought and step.thought.strip():
            yield Speech(step, AGENT, step.thought, "said")
        yield CallEntry(step, _outcome(step))
    elif isinstance(step, TaskStep):
        yield Speech(step, "User" if step.peer in (None, "user") else step.peer, step.task, "asked")
        if step.result:
            yield Speech(step, AGENT, step.result, "said")
    elif is_notice(step):
        yield Speech(step, "Harness", step.text, "aside")
    elif step.kind == "message":
        yield Speech(step, step.who or AGENT, step.text, "said")
    elif step.kind == "note":
        yield Speech(step, "Note", step.text, "said")
    else:
        name = "System prompt" if step.kind == "system" else "Compaction"
        yield Speech(step, name, step.text, "aside")


def _outcome(call: Outgoing) -> str:
    state = "" if call.state == "completed" else call.state
    if isinstance(call, DelegationStep):
        return ": ".join(filter(None, (state, call.result)))
    found = outcome_of(call.result, failed=unusable_result(call))
    words = ", ".join(filter(None, (state, found.status, found.words))) or "no output"
    lines = unwrap(call.result).body.strip().count("\n") + 1
    return words if lines == 1 or found.has_line_count else f"{words} ({plural(lines, 'line')})"


def shown_states(steps: Sequence[Step], newest_first: Iterable[Step]) -> list[str]:
    """The state to show for each of these steps, or "" for a step that has none.

    A prompt is stored as `submitted`, and shown as `answered` once the agent has replied after it.
    `newest_first` is the session's steps, which are read only back to the last reply, if at all.
    """
    states: list[str] = [step.state if isinstance(step, Exchange) else "" for step in steps]
    prompts = [
        n for n, step in enumerate(steps) if step.kind == "task" and states[n] == "submitted"
    ]
    if prompts and (reply := next(filter(_is_reply, newest_first), None)):
        for index in prompts:
            if steps[index].step_number < reply.step_number:
                states[index] = "answered"
    return states


def _is_reply(step: Step) -> bool:
    if isinstance(step, MessageStep):
        return step.speaker is None
    return isinstance(step, ActionStep) and (step.is_final or step.tool_name in _HANDS_IN)
