"""What the adapters share: their settings, their recorder, and a session for each thread.

The OpenAI Agents SDK needs its items back exactly as it gave them. So its adapter has a store of
its own, in `openai_agents/items.py`, and no `Recorder`.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property, partial
from typing import Any, Generic, TypeVar
from urllib.parse import quote

from memcli.context.compaction import Policy, check_budget
from memcli.context.policies import PolicySpec, resolve
from memcli.context.prompt import Sent
from memcli.errors import NotFoundError
from memcli.memory import Memory, beside, session_of
from memcli.messages.fields import Json
from memcli.messages.read import Adapt
from memcli.session.fit import Conversation
from memcli.session.scopes import ConversationScope
from memcli.steps import ActionStep, DelegationStep, Outgoing

MemoryOrPath = Memory | str | os.PathLike[str]

LOADED_SESSIONS = 64
"""How many sessions an adapter keeps loaded. Another is read again when its thread comes back."""


@dataclass(frozen=True)
class Setup:
    """An adapter's checked arguments."""

    memory: Memory
    budget: int | None
    policy: Policy

    def offers_tools(self, wanted: bool | None) -> bool:
        """Return whether to offer the memory tools. By default, only a budget calls for them."""
        return self.budget is not None if wanted is None else wanted


def set_up(memory: MemoryOrPath, budget: int | None, policy: PolicySpec) -> Setup:
    """Check an adapter's arguments, and open its memory only if they are good."""
    check_budget(budget)
    resolved = resolve(policy)
    return Setup(memory if isinstance(memory, Memory) else Memory(memory), budget, resolved)


class Recorder:
    """Records one conversation of a framework's agent in a session, and fits its requests.

    LangChain, Pydantic AI and smolagents each have a subclass, which translates their messages.
    What it knows is read from the log, so a new recorder can carry on where another stopped.
    """

    def __init__(self, memory: Memory, setup: Setup) -> None:
        self.memory, self.session, self.setup = memory, session_of(memory), setup

    @cached_property
    def conversation(self) -> Conversation:
        """The stored conversation. A subclass overrides this to take over steps that are there."""
        return Conversation(self.session)

    def fit(
        self, bodies: list[Json], system: Any, tools: Iterable[Json], adapt: Adapt, reserve: int = 0
    ) -> list[Sent] | None:
        """Record a request, and return what to send; or None, without a budget.

        Messages that memcli makes up have the shape of Chat Completions.
        """
        if self.setup.budget is None:
            self.conversation.follow(bodies, system=system, adapt=adapt)
            return None
        return self.conversation.fit(
            bodies,
            self.setup.budget,
            self.setup.policy,
            system=system,
            tools=list(tools),
            reserve=reserve,
            adapt=adapt,
            dialect="openai",
        )

    def record_return(
        self, call_id: str, text: str, failed: bool, extra: Json | None = None
    ) -> None:
        """Store what a call returned."""
        news: Json = {"state": "failed", "error": text} if failed else {"response": text}
        self.end_call(call_id, **news, extra=extra)

    def record_error(self, call_id: str | None, error: BaseException) -> None:
        """Store what a call raised."""
        self.end_call(call_id, **_failure(error))

    def end_call(self, call_id: str | None, *, if_running: bool = False, **news: Any) -> None:
        """Store how a call ended, now or when the database can take it.

        With `if_running`, an ending that is stored already stands.
        """
        conversation = self.conversation  # Opening it takes a lock that a write must not wait for.

        def write() -> None:
            with suppress(NotFoundError):  # The user may have had the call forgotten.
                call = conversation.call(call_id)
                if call and (call.state == "working" or not if_running):
                    self.session.update_task(call.handle, **news)

        self.session.backlog.write(write)


R = TypeVar("R", bound=Recorder)


@dataclass(eq=False)
class AgentRun(Generic[R]):
    """A run of an agent, which keeps to its own conversation whichever thread does its work."""

    recorder: R
    is_isolated: bool
    """Whether its session may hold the conversations of others, which it must not reach."""
    scope: ConversationScope = field(default_factory=ConversationScope)

    def entering(self) -> AbstractContextManager[None]:
        """Give this run's conversation whatever is recorded within the block."""
        return self.recorder.session.scopes.entering(self.scope)

    @contextmanager
    def requesting(self) -> Iterator[None]:
        """Enter the conversation, and keep the scope that a request within the block begins."""
        with self.entering():
            yield
            self.scope = self.recorder.session.scopes.current() or self.scope

    def reach(self) -> set[int] | None:
        """Return the numbers of the steps that its memory tools may use, or None for all."""
        return self.scope.reach(self.recorder.session.info().id) if self.is_isolated else None


class PendingCall:
    """A call that is being made. It is stored, and then ended, whenever the database lets it."""

    def __init__(self, memory: Memory) -> None:
        self._memory, self._session = memory, session_of(memory)
        self.step: Outgoing | None = None
        """The call as it was stored, once it is."""

    def store(self, call: Outgoing) -> None:
        """Store the call, unless it has a step by then."""

        def write() -> None:
            self.step = self.step or self._memory.add(call)

        self._session.backlog.write(write)

    def end(self, **news: Any) -> None:
        """Store how the call ended. It takes the arguments of `Memory.update`."""

        def write() -> None:
            with suppress(NotFoundError):  # It was erased while it ran.
                if self.step:
                    self._session.update_task(self.step.handle, **news)

        self._session.backlog.write(write)

    @contextmanager
    def recording_failure(self) -> Iterator[None]:
        """End the call with any exception that the block raises, and raise that again."""
        try:
            yield
        except BaseException as error:
            self.end(**_failure(error))
            raise


class ThreadSessions:
    """Finds or makes a session for each thread, under the session that an adapter was given.

    Each session stores its thread's id in the setting that `setting` names.
    """

    def __init__(self, root: Memory, setting: str) -> None:
        self._root, self._setting = root, setting

    def of_thread(self, thread: object) -> str:
        """Return the name of a thread's session, `SESSION/THREAD`.

        In a database of version 0.2 or earlier, the first thread owns `SESSION` itself.
        """
        name, key = self._root.session, _escaped(str(thread))
        return name if self._owner(name) == key else self.claim(name, key)

    def without_thread(self) -> str:
        """Return the name of the session for runs without a thread. It is never a thread's."""
        name = self._root.session
        return name if self._owner(name) is None else self.claim(name, "runs/main")

    def claim(self, under: str, key: str, parent: str | None = None) -> str:
        """Return the name of the session for `key`, and make that session if need be."""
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
        """Return whether a session has a conversation. One with only notes is still free."""
        session = session_of(self.open(name))
        return session.backlog.read(
            lambda: session.info().imported or bool(session.steps("task", first=1)), False
        )


def as_delegation(call: ActionStep, request: str, peer: str) -> DelegationStep:
    """Return the call of a tool that is an agent as a request to that agent."""
    return DelegationStep(request, peer, response=call.response, **shared_fields(call))


def shared_fields(call: Outgoing) -> dict[str, Any]:
    """Return the fields that a call and a delegation have under the same names."""
    return {name: getattr(call, name) for name in ("state", "error", "thought", "call_id", "extra")}


def _failure(error: BaseException) -> Json:
    """Return the fields of a call that raised. An interrupt or a cancellation is no failure."""
    state = "failed" if isinstance(error, Exception) else "canceled"
    return {"state": state, "error": f"{type(error).__name__}: {error}"}


def _escaped(thread: str) -> str:
    """Return a thread's id as printable text without a slash. Different ids stay different."""
    return "".join(
        each if each.isprintable() and each not in "%/" else quote(each, "", errors="surrogatepass")
        for each in thread
    )


def _copy_limits(source: Memory, target: Memory) -> None:
    info = session_of(source).info()
    session_of(target).change_limits(vars(info.limits))
    age = timedelta(seconds=info.history_age) if info.history_age else None
    target.limit_history(max_age=age, max_bytes=info.history_size)
