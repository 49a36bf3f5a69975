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
        task = asyncio.current_task()
        if is_own := _caller.get() in ((self, None), (self, task)) or agent is self.agent:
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
