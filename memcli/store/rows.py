"""New rows of the log, gathered so that a table takes many in one statement."""

from __future__ import annotations

import sqlite3
from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import Any

from memcli.steps import Reason

_ROWS_AT_ONCE = 50, 7, 1
"""A statement of many rows beats `executemany`. With few sizes, each is compiled only once."""
_PRUNED = 7
"""The place of that column in `steps`."""


class Rows:
    def __init__(self, sql: sqlite3.Connection) -> None:
        self._sql = sql
        self.steps: dict[int, list[Any]] = {}
        self.bodies: list[tuple[int, str]] = []
        self.events: list[tuple[Any, ...]] = []

    def prune(self, key: int, reason: Reason) -> None:
        if row := self.steps.get(key):
            row[_PRUNED] = reason
        else:
            self._sql.execute("UPDATE steps SET pruned = ? WHERE key = ?", (reason, key))

    def store(self) -> None:
        if self.steps:
            self._insert("steps", list(self.steps.values()))
            self._insert("bodies", self.bodies)
            self.steps, self.bodies = {}, []
        if self.events:
            self._insert("events (session, after, target, time, json, kind)", self.events)
            self.events = []

    def _insert(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        if len(rows) == 1:  # As with every live append.
            self._sql.execute(_statement(table, len(rows[0]), 1), rows[0])
            return
        at = 0
        for size in _ROWS_AT_ONCE:
            while len(rows) - at >= size:
                values = list(chain.from_iterable(rows[at : at + size]))
                self._sql.execute(_statement(table, len(rows[0]), size), values)
                at += size


@cache
def _statement(table: str, columns: int, rows: int) -> str:
    row = f"({', '.join('?' * columns)})"
    return f"INSERT INTO {table} VALUES {', '.join([row] * rows)}"
