"""A policy's context for the step that is wanted now. Steps passed on the way are skipped."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from memcli.cli.browser.background import in_background
from memcli.cli.browser.moment import Simulated
from memcli.cli.browser.settings import Settings
from memcli.context.builder import CountsTokens
from memcli.context.seeking import Seeker
from memcli.errors import MemcliError
from memcli.log.events import Entry


class Simulator:
    def __init__(self, settings: Settings, counter: CountsTokens) -> None:
        self.policy, self.budget, self._counter = settings.policy, settings.budget, counter
        self.latest = Simulated(0)
        self._seeker: Seeker | None = None
        self._done: tuple[Seeker, int] | None = None
        self._at = 0
        self._lock = asyncio.Lock()

    def restart(self, entries: Sequence[Entry]) -> None:
        """For a log or a budget that has changed."""
        self._seeker = Seeker(entries, self.policy, self.budget, self._counter)

    def want(self, at: int) -> bool:
        """Whether that needs a call of `catch_up`."""
        self._at = at
        return bool(self._seeker) and not self._lock.locked() and self._done != (self._seeker, at)

    async def catch_up(self, show: Callable[[], None]) -> None:
        async with self._lock:
            while self._seeker and self._done != (self._seeker, self._at):
                self._done = self._seeker, self._at
                self.latest = await in_background(partial(_simulate, *self._done))
                show()


def _simulate(seeker: Seeker, at: int) -> Simulated:
    try:
        return Simulated(at, seeker.context(at))
    except MemcliError as error:
        return Simulated(at, problem=str(error))
