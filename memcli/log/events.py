"""Events: the entries of a log that are not steps. They are appended, so nothing is overwritten."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from datetime import datetime
from itertools import takewhile
from typing import Any, Literal, TypeVar, get_args

from memcli.steps import DelegationStep, Exchange, Outgoing, Step, Task, TaskStep, implied_state
from memcli.values import FINAL_STATES, State

E = TypeVar("E", bound=Exchange)

Choice = Literal["pin", "unpin", "compress", "expand", "release", "summary", "hide", "reset"]
"""The marks by which the user says how steps are to stand in contexts."""
PartsFact = Literal["prompt", "attach", "label"]
"""The marks whose text lists parts of the fixed prompt, as `prompt_parts` has them.

From the step that it names on, requests open with those parts (`prompt`). Or they are sent beside
that step (`attach`), or are what that step consists of (`label`).
"""
Fact = Literal["undo", "keep", "inherit", "move", "cut", PartsFact]
"""The marks that say what happened to steps.

They left the conversation (`undo`), stayed through the compaction just before (`keep`), were copied
from the session that this one forked from (`inherit`), belong before the last one named
(`move`), or were no longer sent whole by `fit` (`cut`). After a cut, `keep` means sent whole again.
"""
MarkName = Literal[Choice, Fact]
FACTS: tuple[Fact, ...] = get_args(Fact)
MARK_NAMES: tuple[MarkName, ...] = get_args(MarkName)


@dataclass(frozen=True)
class Update:
    """A change to the task whose step number is `target`. A field that is None stays as it was."""

    target: int
    state: State | None = None
    response: str | None = None
    error: str | None = None
    task_id: str | None = None
    extra: dict[str, Any] | None = None
    timestamp: datetime | None = None

    @classmethod
    def from_repeat(cls, known: Task, again: TaskStep | DelegationStep) -> Update:
        """Return the update implied by adding a task again. It never goes back to `submitted`."""
        state = None if again.state == "submitted" else again.state
        news = state, again.response, again.error
        return cls(known.step_number, *news, extra=again.extra, timestamp=again.timestamp)

    def apply(self, step: E) -> E:
        """Return the step as it stands after this update."""
        state = self.state or implied_state(self.response, self.error, step.state)
        changes: dict[str, Any] = {"state": state}
        if self.response is not None:
            changes[step.response_field] = self.response
        # An error explains a state, so it goes when the task moves on to a better one.
        recovered = state != step.state and (state == "completed" or state not in FINAL_STATES)
        if self.error is not None or recovered:
            changes["error"] = self.error or None
        if self.task_id is not None and step.kind != "call":
            changes["task_id"] = self.task_id
        if self.extra:
            changes["extra"] = step.extras | self.extra
        return step.unchecked_copy(**changes)


@dataclass(frozen=True)
class Mark:
    """A choice or a fact about the steps numbered `targets`. A reset has none."""

    name: MarkName
    targets: tuple[int, ...] = ()
    text: str | None = None
    """A summary's words, or the parts of a prompt."""
    timestamp: datetime | None = None


@dataclass(frozen=True)
class Request:
    """A call to a model, with the provider's token counts. The steps that follow are its reply.

    A count is None where the provider gave none, or none that makes sense.
    """

    model: str | None = None
    input_tokens: int | None = None
    """The whole prompt, cached or not."""
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    cache_write_1h_tokens: int | None = None
    """Those of the written ones that are kept for an hour, at a higher price."""
    output_tokens: int | None = None
    """With any reasoning."""
    reasoning_tokens: int | None = None
    cost: float | None = None
    """In US dollars, if the trace gave one."""
    key: str | None = None
    """An id that every copy of this request has, in whichever file, and no other request."""
    timestamp: datetime | None = None
    calls: int | None = None
    """How many model calls these counts add up, if more than one: then no prompt was this large."""
    estimate: int | None = None
    """memcli's own count of the prompt, if `fit` prepared it."""
    output_estimate: int | None = None
    """An estimate from the length of the reply, where `output_tokens` is plainly a placeholder."""
    host: str | None = None
    """Who ran the model, such as `groq` or `ollama`, where the trace says so apart from `model`."""
    tier: str | None = None
    """The service tier or speed, such as `fast`, `priority` or `flex`, unless it is standard."""
    region: str | None = None
    """Where the model had to run, such as `us`, unless that was anywhere."""
    side: str | None = None
    """What a side request was for: one that is paid for, but whose prompt is not the context.

    That is an `advisor`, the provider's own `compaction`, or an earlier `round` of the same reply.
    """
    miss_reason: str | None = None
    """Why the cache was missed, in the provider's word, such as `tools_changed`."""


COUNTS = tuple(each.name for each in fields(Request) if each.name.endswith("_tokens"))
LABELS = ("host", "tier", "region", "side", "miss_reason")
"""The fields of a request that hold one word."""

Event = Update | Mark | Request
Entry = Step | Event
"""One item of a log. An event stands after the step that it followed."""


def is_fact(entry: Entry) -> bool:
    """Whether an entry describes the agent's own conversation, and so must come from its trace."""
    return type(entry) is Request or (type(entry) is Mark and entry.name in FACTS)


def up_to(entries: Iterable[Entry], step_number: int) -> list[Entry]:
    """Return the entries up to this step, with the events that directly follow it."""
    return list(takewhile(lambda e: getattr(e, "step_number", 0) <= step_number, entries))


def numbered(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Yield the entries, each step with the number and id that a session would give it."""
    steps = calls = 0
    for entry in entries:
        if isinstance(entry, Step):
            steps += 1
            calls += (outgoing := isinstance(entry, Outgoing))
            id = (entry.id or f"TR-{calls}") if outgoing else None
            entry = entry.unchecked_copy(step_number=steps, id=id)
        yield entry


def steps_in(entries: Iterable[Entry]) -> list[Step]:
    return [entry for entry in entries if isinstance(entry, Step)]


def renumbered(event: Event, numbers: Mapping[int, int]) -> Event | None:
    """Return the event with its targets under new numbers, or None if none of them has one."""
    if isinstance(event, Update):
        return replace(event, target=numbers[event.target]) if event.target in numbers else None
    if isinstance(event, Request) or not event.targets:
        return event
    targets = tuple(numbers[each] for each in event.targets if each in numbers)
    return replace(event, targets=targets) if targets else None
