"""One policy's contexts along a stored log, from the checkpoint that any process left."""

from __future__ import annotations

from memcli.context.builder import Builder, Checkpoint, Policy
from memcli.context.context import Context
from memcli.session.collector import collector_paused
from memcli.session.following import Cursor
from memcli.store import checkpoints
from memcli.store.log import Log
from memcli.text.tokens import Counter

_RULES = 1
"""Raise it with any change to sizes, or to when a policy compacts."""
_ENTRIES_BETWEEN = 50


class Contexts:
    def __init__(self, log: Log, policy: Policy, budget: int | None, counter: Counter) -> None:
        self._log, self._policy, self._budget, self._counter = log, policy, budget, counter
        self._key = f"{_RULES} {policy.name} {budget} {counter.encoding} {counter.exact}"
        self._cursor = Cursor(log, self._new_builder)
        self._stored: Checkpoint | None = None
        self._version = 0, 0

    def context(self) -> Context:
        with collector_paused(), self._cursor.caught_up() as builder:
            context, latest = builder.context(), builder.checkpoint
            stored = (
                self._stored if self._stored and latest and self._stored[0] == latest[0] else None
            )
            if latest and latest.entries >= (stored.entries if stored else 0) + _ENTRIES_BETWEEN:
                checkpoints.save(self._log, self._version, self._key, latest)
                self._stored = latest
            return context

    def _new_builder(self) -> Builder:
        with self._log.read() as log:
            self._version = log.session.id, log.session.epoch
            numbers = checkpoints.load(log, self._key) if self._policy.acts == "in bursts" else None
        self._stored = Checkpoint(*numbers) if numbers else None
        return Builder(self._policy, self._budget, self._counter, self._stored)
