"""Which session a LangChain run is recorded in, and what its memory tools may reach."""

from __future__ import annotations

import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

from langchain_core.runnables import ensure_config
from langgraph.runtime import get_runtime

from memcli.integrations._adapter import Setup
from memcli.integrations._sessions import KEPT, Sessions
from memcli.integrations.langchain.recording import Recorder
from memcli.integrations.tools import ScopedTools
from memcli.memory import session_of
from memcli.session.scopes import ConversationScope


@dataclass(eq=False)
class Run:
    """One invocation of an agent."""

    recorder: Recorder
    is_isolated: bool
    """Whether its session may hold the conversations of others, which it must not reach."""
    scope: ConversationScope = field(default_factory=ConversationScope)


class _Call(NamedTuple):
    """A tool call that is running."""

    root: object
    """The address of the session that its middleware was given."""
    run: Run
    name: str


_calls: ContextVar[tuple[_Call, ...]] = ContextVar("memcli_calls", default=())
_lock = threading.Lock()
_in_use: WeakValueDictionary[object, Run] = WeakValueDictionary()
"""The run without a thread that is using each session, by the session's address."""


class Threads:
    """Each thread has a session, and so has each agent that runs inside a tool call.

    Runs without a thread take turns in the session that was given. One that finds another run
    there gets a session of its own.
    """

    def __init__(self, setup: Setup, resume: bool) -> None:
        self._root, self._budget, self._resume = session_of(setup.memory), setup.budget, resume
        self._sessions = sessions = Sessions(setup.memory, "langchain thread")
        self._recorder = lru_cache(KEPT)(lambda name: Recorder(sessions.open(name), setup))
        self._runs: WeakKeyDictionary[Any, dict[object, Run]] = WeakKeyDictionary()

    def current(self, *, for_request: bool = False) -> Run:
        """The caller's run. Its session is looked up each time, since it may have been erased."""
        thread, caller = ensure_config()["configurable"].get("thread_id"), self._caller()
        parent = caller.run.recorder.session.name if caller else None
        if caller and parent:  # No thread's id has a slash once it is escaped.
            name = self._sessions.claim(parent, f"calls/{caller.name}", parent)
        elif thread is not None:
            return Run(self._recorder(self._sessions.of_thread(thread)), is_isolated=False)
        else:
            name = self._sessions.without_thread()
        runs, key = self._runs_here()
        if (run := runs.get(key)) is None:
            recorder = self._recorder(name)
            is_isolated = not (self._resume and recorder.session.is_named)
            run = runs.setdefault(key, Run(recorder, is_isolated))
        if for_request and not self._resume and not _take(run):
            own = self._sessions.claim(name, f"runs/{uuid.uuid4().hex[:12]}", parent)
            run.recorder = self._recorder(own)
            _take(run)
        return run

    def tools(self) -> ScopedTools:
        """The memory tools of the run whose call this is."""
        call = self._caller()
        run = call.run if call else self.current()
        session = run.recorder.session

        def reach() -> set[int] | None:
            return run.scope.reach(session.info().id) if run.is_isolated else None

        return ScopedTools(run.recorder.memory, self._budget, reach)

    @contextmanager
    def running(self, run: Run, call: str) -> Iterator[None]:
        """Run a tool. An agent within it must not take the caller's conversation for its own."""
        token = _calls.set((*_calls.get(), _Call(self._root.address, run, call)))
        # What a tool adds to the given session belongs to no conversation there but its run's.
        scope = run.scope if run.recorder.session is self._root else ConversationScope(newest=-1)
        try:
            with self._root.scopes.entering(scope):
                yield
        finally:
            _calls.reset(token)

    def _caller(self) -> _Call | None:
        return next((c for c in reversed(_calls.get()) if c.root == self._root.address), None)

    def _runs_here(self) -> tuple[dict[object, Run], object]:
        """The runs of this invocation of a graph, and the key of the caller's among them.

        LangGraph makes a stream writer and a control for each invocation. Subgraphs share those,
        and differ by their namespace.
        """
        try:
            runtime = get_runtime()
        except RuntimeError:  # A memory tool was invoked outside any graph.
            return {}, None
        namespace = ensure_config()["configurable"].get("checkpoint_ns", "").rpartition("|")[0]
        with _lock:
            return self._runs.setdefault(runtime.stream_writer, {}), (runtime.control, namespace)


def _take(run: Run) -> bool:
    """Reserve the run's session for it, unless another run has."""
    with _lock:
        return _in_use.setdefault(run.recorder.session.address, run) is run


def release(run: Run) -> None:
    """Leave the run's session to the next. A run that ends unseen does so when it is collected."""
    with _lock:
        if _in_use.get(address := run.recorder.session.address) is run:
            del _in_use[address]


def has_checkpointer() -> bool:
    # `ExecutionInfo.thread_id` is documented to tell this, but is set without one too.
    return bool(ensure_config()["configurable"].get("__pregel_checkpointer"))
