"""The calls of a stored session, kept ready for `check` by reading only what is new."""

from __future__ import annotations

import threading

from memcli.analysis.ledger import Earlier, Ledger
from memcli.calls.meaning import Declaration
from memcli.steps import ActionStep
from memcli.store.log import Cursor, Log


class Checks:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._declared: dict[str, Declaration] = {}
        self._ledger = Ledger(self._declared)
        self._cursor: Cursor | None = None
        self._lock = threading.Lock()

    def declare(self, tool: str, declaration: Declaration) -> None:
        with self._lock:
            if self._declared.get(tool) != declaration:
                self._declared[tool] = declaration
                self._cursor = None  # It changes the meaning of past calls too.

    def check(self, call: ActionStep) -> Earlier | None:
        with self._lock:
            entries, cursor, afresh = self._log.since(self._cursor)
            self._cursor = None  # So that an interruption leaves no half-fed ledger in use.
            if afresh:
                self._ledger = Ledger(self._declared)
            for entry in entries:
                self._ledger.feed(entry)
            self._cursor = cursor
            return self._ledger.check(call, self._log.clock())
