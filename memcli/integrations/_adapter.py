"""What the adapters have in common."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from memcli.context.builder import Policy, check_budget
from memcli.context.policies import PolicySpec, resolve
from memcli.errors import NotFoundError, TooLargeError
from memcli.memory import Memory, session_of
from memcli.session.session import lessened
from memcli.steps import ActionStep, DelegationStep, Outgoing, Task

MemoryOrPath = Memory | str | os.PathLike[str]


@dataclass(frozen=True)
class Setup:
    memory: Memory
    budget: int | None
    policy: Policy

    def offers_tools(self, wanted: bool | None) -> bool:
        """As the user says; else only under a budget, where there is something to fetch back."""
        return self.budget is not None if wanted is None else wanted


def set_up(memory: MemoryOrPath, budget: int | None, policy: PolicySpec) -> Setup:
    """An adapter's arguments, ready for use. A bad one is refused before a file is opened."""
    check_budget(budget)
    resolved = resolve(policy)
    return Setup(memory if isinstance(memory, Memory) else Memory(memory), budget, resolved)


def record_result(memory: Memory, handle: str, **news: Any) -> Task:
    """As `Memory.update`, but a result that is too large is cut, so that the agent goes on."""
    try:
        return memory.update(handle, **news)
    except TooLargeError:
        return memory.update(handle, **lessened(news))


def record_failure(memory: Memory, handle: str, error: BaseException) -> None:
    """End a call with what it raised. An interrupt or a cancellation is no failure."""
    state = "failed" if isinstance(error, Exception) else "canceled"
    record_result(memory, handle, state=state, error=f"{type(error).__name__}: {error}")


class PendingCall:
    """A call that is being made. It is stored, and then ended, whenever the database lets it."""

    def __init__(self, memory: Memory) -> None:
        self._memory, self._backlog = memory, session_of(memory).backlog
        self.step: Outgoing | None = None
        """The call as it was stored, once it is."""

    def store(self, call: Outgoing) -> None:
        """Store the call, unless it has a step by then."""

        def write() -> None:
            self.step = self.step or self._memory.add(call)

        self._backlog.write(write)

    def end(self, **news: Any) -> None:
        self._write(lambda handle: record_result(self._memory, handle, **news))

    @contextmanager
    def recording_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._write(partial(record_failure, self._memory, error=error))
            raise

    def _write(self, update: Callable[[str], object]) -> None:
        def write() -> None:
            with suppress(NotFoundError):  # It was erased while it ran.
                if self.step:
                    update(self.step.handle)

        self._backlog.write(write)


def as_delegation(call: ActionStep, request: str, peer: str) -> DelegationStep:
    """A call of a tool that is an agent."""
    return DelegationStep(request, peer, response=call.response, **shared_fields(call))


def shared_fields(call: Outgoing) -> dict[str, Any]:
    """What a call and a delegation have under the same names."""
    return {name: getattr(call, name) for name in ("state", "error", "thought", "call_id", "extra")}
