"""Which session a run belongs to: one for each thread, and one for each agent inside a call."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache

from langchain_core.runnables import ensure_config

from memcli.integrations._adapter import Setup
from memcli.integrations._sessions import KEPT, Sessions
from memcli.integrations.langchain.recording import Recorder
from memcli.steps import Outgoing

_RUNNING: ContextVar[tuple[Outgoing | None, ...]] = ContextVar("memcli_calls", default=())


class Threads:
    def __init__(self, setup: Setup) -> None:
        self._sessions = sessions = Sessions(setup.memory, "langchain thread")
        self._recorder = lru_cache(KEPT)(lambda name: Recorder(sessions.open(name), setup))

    def current(self, *, is_tool: bool = False) -> Recorder:
        """The database is asked each time, since a session may be erased and go to another."""
        name = self._sessions.of_thread(ensure_config()["configurable"].get("thread_id"))
        recorder = self._recorder(name)
        # The last call is the tool's own, and no agent runs within that.
        for call in _RUNNING.get()[: -1 if is_tool else None]:
            own = call and recorder.conversation.call(call.call_id)
            if call and own and own.timestamp == call.timestamp:
                # No thread's id has a slash once it is escaped.
                name = self._sessions.claim(name, f"calls/{call.handle}", may_keep_name=False)
                recorder = self._recorder(name)
        return recorder


@contextmanager
def running(call: Outgoing | None) -> Iterator[None]:
    """An agent that runs within this must not take the caller's conversation for its own."""
    token = _RUNNING.set((*_RUNNING.get(), call))
    try:
        yield
    finally:
        _RUNNING.reset(token)


def has_checkpointer() -> bool:
    # `ExecutionInfo.thread_id` is documented to tell this, but is set without one too.
    return bool(ensure_config()["configurable"].get("__pregel_checkpointer"))
