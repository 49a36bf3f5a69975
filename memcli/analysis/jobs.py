"""Processes that outlived the call that started them, and may change files at any time."""

from __future__ import annotations

import re
from collections import Counter

from memcli.calls.effects import Meaning
from memcli.calls.results import still_running, unwrap
from memcli.steps import Outgoing


class Jobs:
    def __init__(self) -> None:
        # By what the harness calls them. One that it gives no name is never seen to end.
        self._running: dict[str | None, tuple[Outgoing, set[str]]] = {}
        self._named: Counter[str] = Counter()

    def note(self, write: Outgoing, meaning: Meaning) -> None:
        if meaning.background or still_running(write.result):
            job = None if meaning.background else unwrap(write.result).running
            _, names = self._running.pop(job, (write, set()))
            new = set(re.findall(r"[\w.-]+", write.request + write.result[:500])) - names
            names |= new
            self._named.update(new)
            self._running[job] = write, names
        elif meaning.awaits and unwrap(write.result).exit_code is not None:
            self._named.subtract(self._running.pop(meaning.awaits, (write, set()))[1])

    def touching(self, name: str | None) -> Outgoing | None:
        """The latest job, if any names this file. With no name, a read may depend on any file."""
        if self._running and (name is None or self._named[name]):
            return next(reversed(self._running.values()))[0]
        return None
