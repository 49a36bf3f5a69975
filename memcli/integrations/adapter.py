"""What the adapters share: their settings, their recorder, and a session for each thread."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any
from urllib.parse import quote

from memcli.context.compaction import Policy, check_budget
from memcli.context.fit import Sent
from memcli.context.policies import PolicySpec, resolve
from memcli.errors import NotFoundError
from memcli.memory import Memory, beside, session_of
from memcli.messages.fields import Json
from memcli.messages.read import Adapt
from memcli.session.fit import Conversation
from memcli.session.recording import Owns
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
    return session_of(memory).update_task(handle, **news)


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


class Recorder:
    """What it knows is read from the log, so another can carry on where it stopped."""

    def __init__(self, memory: Memory, setup: Setup, owns: Owns | None = None) -> None:
        self.memory, self._setup = memory, setup
        self.session = session_of(memory)
        self.conversation = Conversation(self.session, owns)

    def fit(
        self, bodies: list[Json], system: Any, tools: Iterable[Json], adapt: Adapt
    ) -> list[Sent] | None:
        """Record a request, and return what to send; or None, without a budget.

        Messages that memcli makes up have the shape of Chat Completions.
        """
        budget, policy = self._setup.budget, self._setup.policy
        if budget is None:
            self.conversation.follow(bodies, system=system, adapt=adapt)
            return None
        return self.conversation.fit(
            bodies, budget, policy, system=system, tools=list(tools), adapt=adapt, dialect="openai"
        )

    def returned(self, call_id: str, text: str, failed: bool, extra: Json | None = None) -> None:
        news: Json = {"state": "failed", "error": text} if failed else {"response": text}
        self.end_call(
            call_id, lambda call: record_result(self.memory, call.handle, **news, extra=extra)
        )

    def raised(self, call_id: str | None, error: BaseException) -> None:
        self.end_call(call_id, lambda call: record_failure(self.memory, call.handle, error))

    def end_call(self, call_id: str | None, end: Callable[[Outgoing], object]) -> None:
        """Store how a call ended, now or when the database can take it."""

        def write() -> None:
            with suppress(NotFoundError):  # The user may have had the call forgotten.
                if call := self.conversation.call(call_id):
                    end(call)

        self.session.backlog.write(write)


KEPT = 64
"""How many sessions an adapter keeps loaded. Another is read again when its thread comes back."""


class Sessions:
    """`setting` is the name under which a session remembers whose it is."""

    def __init__(self, root: Memory, setting: str) -> None:
        self._root, self._setting = root, setting

    def of_thread(self, thread: object) -> str:
        """The name of a thread's session, `SESSION/THREAD`.

        In a database of version 0.2 or earlier, the first thread owns `SESSION` itself.
        """
        name, key = self._root.session, _escaped(str(thread))
        return name if self._owner(name) == key else self.claim(name, key)

    def without_thread(self) -> str:
        """The name of the session for runs that have no thread, which is never a thread's."""
        name = self._root.session
        return name if self._owner(name) is None else self.claim(name, "runs/main")

    def claim(self, under: str, key: str, parent: str | None = None) -> str:
        """The name of the session for `key`, which is made if need be."""
        name = f"{under}/{key}"
        while (owner := self._owner(name)) != key and (owner is not None or self._is_in_use(name)):
            name += "+"  # Another conversation has that name.
        memory = self.open(name)
        if owner is None and (backlog := session_of(memory).backlog).is_empty:
            backlog.write(partial(self._create, memory, key, parent))
        return name

    def open(self, name: str) -> Memory:
        return self._root if name == self._root.session else beside(self._root, name)

    def _create(self, memory: Memory, key: str, parent: str | None) -> None:
        session = session_of(memory)
        with session.atomic():
            if not session.info().id:
                _copy_limits(self._root, memory)
            session.set_setting(self._setting, key)
            if parent:
                session.set_parent(parent)

    def _owner(self, name: str) -> str | None:
        session = session_of(self.open(name))
        return session.backlog.read(partial(session.setting, self._setting), None)

    def _is_in_use(self, name: str) -> bool:
        """Whether a session has a conversation. One that has only notes awaits its thread."""
        session = session_of(self.open(name))
        return session.backlog.read(
            lambda: session.info().imported or bool(session.steps("task", first=1)), False
        )


def _escaped(thread: str) -> str:
    """Printable, and different for different ids."""
    return "".join(
        each if each.isprintable() and each not in "%/" else quote(each, "", errors="surrogatepass")
        for each in thread
    )


def _copy_limits(source: Memory, target: Memory) -> None:
    info = session_of(source).info()
    session_of(target).change_limits(vars(info.limits))
    age = timedelta(seconds=info.history_age) if info.history_age else None
    target.limit_history(max_age=age, max_bytes=info.history_size)
