"""Which session a run belongs to: one for each thread, and one for each agent inside a call."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from functools import lru_cache
from urllib.parse import quote

from langchain_core.runnables import ensure_config

from memcli.integrations._adapter import Setup
from memcli.integrations.langchain.recording import Recorder
from memcli.memory import Memory, beside, session_of
from memcli.steps import Outgoing

_OWNER = "langchain thread"
_KEPT = 64
"""How many sessions stay loaded. Another is read again when its thread comes back."""
_RUNNING: ContextVar[tuple[Outgoing | None, ...]] = ContextVar("memcli_calls", default=())


class Threads:
    def __init__(self, setup: Setup) -> None:
        self._setup, self._root = setup, setup.memory
        self._recorder = lru_cache(_KEPT)(lambda name: Recorder(self._open(name), setup))

    def current(self, *, is_tool: bool = False) -> Recorder:
        """The database is asked each time, since a session may be erased and go to another."""
        name, thread = self._root.session, ensure_config()["configurable"].get("thread_id")
        if thread is not None:
            name = self._session_of(name, _escaped(str(thread)), may_keep_name=True)
        recorder = self._recorder(name)
        # The last call is the tool's own, and no agent runs within that.
        for call in _RUNNING.get()[: -1 if is_tool else None]:
            own = call and recorder.call(call.call_id)
            if call and own and own.timestamp == call.timestamp:
                # No thread's id has a slash once it is escaped.
                name = self._session_of(name, f"calls/{call.handle}", may_keep_name=False)
                recorder = self._recorder(name)
        return recorder

    def _session_of(self, parent: str, key: str, may_keep_name: bool) -> str:
        if may_keep_name and self._owner(parent) == key:
            return parent
        if self._owner(name := self._place(parent, key)) == key:
            return name
        with session_of(self._root).atomic():
            name = self._place(parent, key)  # Again, since another writer may have come between.
            if may_keep_name and self._owner(name) is None and self._owner(parent) in (None, key):
                name = parent
            memory = self._open(name)
            if name != parent and not session_of(memory).info().id:
                _copy_limits(self._root, memory)
            session_of(memory).set_setting(_OWNER, key)
        return name

    def _place(self, parent: str, key: str) -> str:
        name = f"{parent}/{key}"
        while self._owner(name) not in (None, key) or session_of(self._open(name)).info().imported:
            name += "+"  # Another conversation has that name.
        return name

    def _owner(self, name: str) -> str | None:
        return session_of(self._open(name)).setting(_OWNER)

    def _open(self, name: str) -> Memory:
        return self._root if name == self._root.session else beside(self._root, name)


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
