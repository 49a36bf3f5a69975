"""One policy's contexts along a stored log, from the checkpoint that any process left."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

from memcli.context.builder import Builder, Checkpoint
from memcli.context.compaction import RULES, Cut, Policy
from memcli.context.context import Context
from memcli.errors import StoreError
from memcli.store import settings
from memcli.store.log import Log, LogFollower
from memcli.store.reader import Reader
from memcli.system.garbage import collector_paused
from memcli.text.tokens import TokenCounter

_ENTRIES_BETWEEN = 50
_MOST_CHECKPOINTS = 8


class Contexts:
    """Keeps a `Builder` up to date with a session, and saves its checkpoint now and then."""

    def __init__(self, log: Log, policy: Policy, budget: int | None, counter: TokenCounter) -> None:
        self._log, self._policy, self._budget, self._counter = log, policy, budget, counter
        self._key = f"{RULES} {policy.name} {budget} {counter.encoding} {counter.exact}"
        self._follower = LogFollower(log, self._new_builder)
        self._saved: Checkpoint | None = None
        self._version = 0, 0
        """The session's id and epoch that the builder holds for."""

    def context(self) -> Context:
        with collector_paused(), self._follower.caught_up() as builder:
            context, latest, saved = builder.context(), builder.checkpoint, self._saved
            since = saved.entries if saved and latest and saved.edits == latest.edits else 0
            if latest and latest.entries >= since + _ENTRIES_BETWEEN:
                self._save(latest)
            return context

    def _new_builder(self) -> Builder:
        with self._log.read() as log:
            self._version = log.session.id, log.session.epoch
            saved = _checkpoints(log).get(self._key) if self._policy.bursts else None
        self._saved = saved and Checkpoint(saved[0], saved[1], Cut.from_json(saved[2]))
        return Builder(self._policy, self._budget, self._counter, self._saved)

    def _save(self, checkpoint: Checkpoint) -> None:
        """Saving only spares time later, so a read-only or busy database is no reason to fail."""
        self._saved, db, (session_id, epoch) = checkpoint, self._log.db, self._version
        with suppress(StoreError), db.impatient(), db.writing as sql, self._log.read() as log:
            if (log.session.id, log.session.epoch) == self._version:
                others = [each for each in _checkpoints(log).items() if each[0] != self._key]
                kept = dict([*others[1 - _MOST_CHECKPOINTS :], (self._key, checkpoint)])
                key = settings.session_key(session_id, settings.CHECKPOINTS)
                settings.put(sql, key, json.dumps([epoch, kept]))


def _checkpoints(log: Reader) -> dict[str, Any]:
    """Return the session's checkpoints, unless a step has been rewritten since they were saved."""
    epoch, saved = json.loads(log.setting(settings.CHECKPOINTS) or "[0, {}]")
    return dict(saved) if epoch == log.session.epoch else {}
