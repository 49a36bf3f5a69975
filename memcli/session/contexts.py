"""Contexts of a stored session, kept up to date by reading only what is new."""

from __future__ import annotations

import threading
from dataclasses import dataclass

from memcli.context.builder import Builder
from memcli.context.builtin import PolicySpec, resolve
from memcli.context.context import Context
from memcli.context.planning import Policy
from memcli.errors import InvalidError
from memcli.log.events import up_to
from memcli.store.log import Cursor, Log
from memcli.text.tokens import Counter

_KEPT_BUILDERS = 4


@dataclass
class _Live:
    builder: Builder
    cursor: Cursor


class Contexts:
    def __init__(self, log: Log, counter: Counter) -> None:
        self._log, self._counter = log, counter
        self._live: dict[tuple[Policy, int | None], _Live] = {}
        self._lock = threading.RLock()

    def get(self, budget: int | None, spec: PolicySpec, at: int | None) -> Context:
        policy = resolve(spec)
        if at is not None:
            return self._earlier(Builder(policy, budget, self._counter), at)
        with self._lock:
            # Out of the cache while it is fed, so that an interruption leaves no half-fed one.
            live = self._live.pop((policy, budget), None)
            entries, cursor, afresh = self._log.since(live.cursor if live else None)
            builder = (
                live.builder if live and not afresh else Builder(policy, budget, self._counter)
            )
            for entry in entries:
                builder.feed(entry)
            context = builder.context()
            self._live[policy, budget] = _Live(builder, cursor)
            if len(self._live) > _KEPT_BUILDERS:
                del self._live[next(iter(self._live))]
            return context

    def _earlier(self, builder: Builder, at: int) -> Context:
        with self._log.read() as log:
            entries, last = log.entries()[0], log.session.steps
        if type(at) is not int or not 0 <= at <= last:
            raise InvalidError(f"There is no step {at!r}: the session's last is {last}.")
        for entry in up_to(entries, at):
            builder.feed(entry)
        return builder.context()
