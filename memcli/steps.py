"""Steps: the immutable values that a session's log is made of."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from itertools import groupby
from typing import Any, ClassVar, Literal, Self

from memcli.errors import InvalidError
from memcli.values import State, as_arguments, as_state, as_text, as_utc, check_extra, to_json

Kind = Literal["system", "task", "delegation", "call", "message", "note", "compaction"]
Reason = Literal["size", "age", "cleared"]

BY_MODEL = {"written_by": "model"}
"""The `extra` of a note that a model wrote with its `note` tool."""
WRITTEN_IN = "written_in"
"""The key in such a note's `extra` for the identity of the block of code that called the tool."""
ANSWERS = "answers"
"""The key in a task's `extra` for the id of the call whose questions the user answers in it."""


@dataclass(frozen=True, kw_only=True)
class Step:
    """The base of all steps. The memory gives out `step_number`, and `id` to outgoing steps."""

    kind: ClassVar[Kind]
    text_fields: ClassVar[tuple[str, ...]] = ()
    """The names of the fields that hold text, the main one first. For memcli's own use."""

    step_number: int = 0
    id: str | None = None
    timestamp: datetime | None = None
    extra: dict[str, Any] | None = None
    """JSON that memcli carries. Contexts send the images, files and reasoning in it."""

    def __post_init__(self) -> None:
        # The instance's own dict is the one way past `frozen` that costs next to nothing.
        own = self.__dict__
        for name in self.text_fields:
            if own[name] is not None and type(own[name]) is not str:
                own[name] = as_text(own[name])
        if self.text_fields and own[self.text_fields[0]] is None:
            own[self.text_fields[0]] = ""  # As SDKs give it for a message with no words.
        if self.timestamp is not None:
            own["timestamp"] = as_utc(self.timestamp)
        check_extra(self.extra)

    @property
    def text(self) -> str:
        """What the step says or asks."""
        return str(self.__dict__[self.text_fields[0]] or "")

    @property
    def parts(self) -> tuple[str, ...]:
        """Every text that the step puts before a model."""
        return (self.text,)

    @property
    def failed(self) -> bool:
        """Whether the step is shown and counted as a failure. Only a task or a call can fail."""
        return False

    @property
    def handle(self) -> str:
        """An id that names this step and no other: its `id`, or else `step-N`."""
        return self.id or f"step-{self.step_number}"

    @property
    def who(self) -> str | None:
        """The other party, if the step names one: a tool, a peer or a speaker."""
        return None

    @property
    def extras(self) -> dict[str, Any]:
        """The step's `extra`, or an empty dict if it has none."""
        return self.extra or {}

    def unchecked_copy(self, **changes: Any) -> Self:
        """Copy the step with changes that are known to be valid. For memcli's own use."""
        copy = object.__new__(type(self))
        copy.__dict__.update(self.__dict__, **changes)
        return copy

    def checked_copy(self, changes: dict[str, Any]) -> Self:
        """Copy the step as `dataclasses.replace` does, but faster. For memcli's own use."""
        copy = object.__new__(type(self))
        object.__setattr__(copy, "__dict__", self.__dict__ | changes)
        copy.__post_init__()
        return copy


@dataclass(frozen=True)
class SystemPromptStep(Step):
    """A system prompt: the agent's standing instructions."""

    kind = "system"
    text_fields = ("content",)

    content: str


@dataclass(frozen=True)
class MessageStep(Step):
    """A message from this agent, or from another `speaker`."""

    kind = "message"
    text_fields = ("content", "speaker")

    content: str
    speaker: str | None = None
    round: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.round is not None and type(self.round) is not int:
            raise InvalidError(f"A round must be a whole number, not {self.round!r}.")

    @property
    def who(self) -> str | None:
        return self.speaker


@dataclass(frozen=True)
class ScratchpadStep(Step):
    """A note, fact or plan. A pinned one is in every context."""

    kind = "note"
    text_fields = ("content",)

    content: str
    pinned: bool = False


@dataclass(frozen=True)
class CompactionStep(Step):
    """A point at which the traced agent compacted its own context, with its summary."""

    kind = "compaction"
    text_fields = ("summary",)

    summary: str = ""


@dataclass(frozen=True, kw_only=True)
class Exchange(Step):
    """A request and what came of it, under the same names whichever way it went.

    Every exchange has `request`, `peer`, `task_id` and `response`. A `state` that is left out
    follows from the result.
    """

    _unanswered: ClassVar[State] = "submitted"
    response_field: ClassVar[str] = "response"

    state: State = None  # type: ignore[assignment]  # never None once constructed
    error: str | None = None
    pruned: Reason | None = field(default=None, compare=False)
    """Why an outgoing step had left the rolling memory when it was read."""

    def __post_init__(self) -> None:
        super().__post_init__()
        own = self.__dict__
        own["error"] = self.error or None
        own["state"] = self.implied_state if own["state"] is None else as_state(self.state)

    def with_result(self, text: str) -> Self:
        """Copy the step with another text for its result. An error stays an error."""
        response, error = (None, text) if self.error else (text, None)
        return self.unchecked_copy(**{self.response_field: response, "error": error})

    @property
    def who(self) -> str | None:
        return getattr(self, "peer", None)

    @property
    def implied_state(self) -> State:
        return implied_state(self.__dict__[self.response_field], self.error, self._unanswered)

    @property
    def failed(self) -> bool:
        """Whether the state is `failed`, or `rejected` with an error. No text is interpreted."""
        return self.state == "failed" or (self.state == "rejected" and self.error is not None)

    @property
    def result(self) -> str:
        """The response and the error, as one text."""
        return "\n".join(filter(None, (self.__dict__[self.response_field], self.error)))

    @property
    def parts(self) -> tuple[str, ...]:
        return (self.__dict__.get("thought") or "", self.text, self.result)


@dataclass(frozen=True)
class TaskStep(Exchange):
    """An incoming task: what a user or another agent asked of this agent."""

    kind = "task"
    text_fields = ("task", "peer", "task_id", "response", "error")

    task: str
    peer: str | None = None
    task_id: str | None = None
    _: KW_ONLY
    response: str | None = None

    @property
    def request(self) -> str:
        return self.task


@dataclass(frozen=True)
class DelegationStep(Exchange):
    """An outgoing task: what this agent asked of another agent."""

    kind = "delegation"
    text_fields = (
        "request",
        "peer",
        "task_id",
        "response",
        "error",
        "thought",
        "batch",
        "call_id",
    )

    request: str
    peer: str | None = None
    task_id: str | None = None
    _: KW_ONLY
    response: str | None = None
    thought: str | None = None
    batch: str | None = None
    call_id: str | None = None


@dataclass(frozen=True)
class ActionStep(Exchange):
    """A tool call with its result. Calls made in parallel share a `batch`."""

    kind = "call"
    _unanswered = "working"
    response_field = "observation"
    text_fields = (
        "tool_name",
        "thought",
        "observation",
        "error",
        "raw_llm_response",
        "batch",
        "call_id",
    )

    tool_name: str = ""
    tool_args: dict[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    thought: str | None = None
    observation: str | None = None
    is_final: bool = False
    raw_llm_response: str | None = None
    batch: str | None = None
    call_id: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.__dict__["tool_args"] = as_arguments(self.tool_args)

    @property
    def text(self) -> str:
        return to_json(self.tool_args)

    @property
    def request(self) -> str:
        return self.text

    @property
    def peer(self) -> str:
        return self.tool_name

    @property
    def task_id(self) -> None:
        return None

    @property
    def response(self) -> str | None:
        return self.observation


Outgoing = DelegationStep | ActionStep
Task = TaskStep | DelegationStep | ActionStep

STEP_TYPES: dict[str, type[Step]] = {
    step_type.kind: step_type
    for step_type in (
        SystemPromptStep,
        TaskStep,
        DelegationStep,
        ActionStep,
        MessageStep,
        ScratchpadStep,
        CompactionStep,
    )
}


def implied_state(response: str | None, error: str | None, otherwise: State) -> State:
    """Return the state that a result implies where none is given."""
    if error is not None:
        return "failed"
    return otherwise if response is None else "completed"


def is_models_note(step: Step) -> bool:
    """Whether this is a model's note. It may repeat what a tool said, so it is never the user's."""
    return step.kind == "note" and BY_MODEL.items() <= step.extras.items()


def batches(steps: Iterable[Step]) -> list[list[Step]]:
    """Group neighbouring calls that were made together. Every other step is a group of its own."""
    runs = groupby(steps, lambda step: getattr(step, "batch", None) or step.step_number)
    return [list(run) for _, run in runs]


def with_lines(step: Step, first: int, last: int) -> Step:
    """Copy a step with only these lines, from 1, of its result; or of its text, if it has none."""
    lines = (step.result if isinstance(step, Exchange) else step.text).split("\n")
    if not 1 <= first <= min(last, len(lines)):
        raise InvalidError(f"{step.handle} has lines 1 to {len(lines)}, not {first} to {last}.")
    text = "\n".join(lines[first - 1 : last])
    return (
        step.with_result(text)
        if isinstance(step, Exchange)
        else step.unchecked_copy(**{step.text_fields[0]: text})
    )
