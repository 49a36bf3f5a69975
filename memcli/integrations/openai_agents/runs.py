"""Following the run that uses a session, of which the SDK tells each method only a part."""

from __future__ import annotations

import asyncio
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from agents import Agent, RunContextWrapper
from agents.usage import RequestUsage

Wrapper = RunContextWrapper[Any]

_caller: ContextVar[tuple[Run, object] | None] = ContextVar("memcli_caller", default=None)
"""The run that was last seen here, and the task in which it has called the model since."""


@dataclass(eq=False)
class Run:
    session: object
    """The address of the session that it was given."""
    wrapper: Wrapper | None = None
    agent: Agent[Any] | None = None
    fetched: int | None = None
    """How many items it started from, until it adds some."""
    steps: int = 0
    """How many steps the log had at its last model call."""
    _entries: int | None = None

    def expect_model_call(self) -> None:
        _caller.set((self, None))

    def takes_model_call(self, agent: Agent[Any]) -> bool:
        """An agent that runs as a tool inherits the filter, but is in a task of its own."""
        task, caller = asyncio.current_task(), _caller.get()
        if caller and caller[0].session != self.session and caller[0].wrapper:
            return False
        if is_own := caller in ((self, None), (self, task)) or agent is self.agent:
            _caller.set((self, task))
        return is_own

    def begin_turn(self) -> None:
        self._entries = len(self.wrapper.usage.request_usage_entries) if self.wrapper else None

    def take_usage(self) -> RequestUsage | None:
        """The turn's first usage, once. Any after it is of agents that ran as its tools."""
        start, self._entries = self._entries, None
        if start is None or self.wrapper is None:
            return None
        entries = self.wrapper.usage.request_usage_entries[start:]
        return next((each for each in entries if each.input_tokens), None)


def session_of_run(context: Wrapper) -> object:
    """The address of the memcli session that a tool's run was given, if it was given one."""
    run = caller[0] if (caller := _caller.get()) else None
    # Every context of one run has the same usage, also in an agent that runs as a tool.
    return run.session if run and run.wrapper and run.wrapper.usage is context.usage else None
