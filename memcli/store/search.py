"""Asking the search index, within one snapshot."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from memcli.store.codec import to_micros
from memcli.store.search_index import Keys


@dataclass(frozen=True)
class Scope:
    """The steps that a search may return."""

    keys: Keys
    party: str | None = None
    state: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    at: int | None = None
    """The step that its one session is seen as of. The index knows steps only as they are now."""
    among: Collection[int] | None = None
    """The only keys in scope, if there is such a list."""

    def where(self, key: str) -> tuple[str, list[Any]]:
        """A condition on the column `key`, with its values."""
        changed = f"EXISTS (SELECT 1 FROM events WHERE target = f.key AND after > {self.at})"
        tests = [
            ("search_rows", "party = ?", self.party),
            ("steps", "state = ?" if self.at is None else f"(state = ? OR {changed})", self.state),
            ("steps", "time >= ?", to_micros(self.since)),
            ("steps", "time <= ?", to_micros(self.until)),
        ]
        given = [test for test in tests if test[2] is not None]
        filters = "".join(
            f" AND EXISTS (SELECT 1 FROM {table} AS f WHERE f.key = {key} AND {test})"
            for table, test, _ in given
        )
        values = [*self.keys, *(test[2] for test in given)]
        if self.among is not None:
            # The `+` keeps SQLite from running the search once for each key.
            filters += f" AND +{key} IN (SELECT value FROM json_each(?))"
            values.append(json.dumps(list(self.among)))
        return f"{key} BETWEEN ? AND ?{filters}", values


@dataclass(frozen=True)
class Index:
    """The part of the index that is in scope."""

    sql: sqlite3.Connection
    scope: Scope

    def ranked(self, phrases: Iterable[str], limit: int, prefix: bool = False) -> dict[int, float]:
        """BM25 by key, best and then newest first, of the steps that hold any of the phrases."""
        where, values = self.scope.where("search.rowid")
        match = " OR ".join(_quoted(phrase) + "*" * prefix for phrase in phrases)
        query = f"""SELECT rowid, -bm25(search) AS score FROM search
            WHERE search MATCH ? AND {where} ORDER BY score DESC, rowid DESC LIMIT ?"""
        return dict(self.sql.execute(query, (match, *values, limit))) if match else {}

    def occurs(self, phrase: str) -> bool:
        where, values = self.scope.where("search.rowid")
        query = f"SELECT 1 FROM search WHERE search MATCH ? AND {where} LIMIT 1"
        return self.sql.execute(query, (_quoted(phrase), *values)).fetchone() is not None

    def is_speaker(self, phrase: str) -> bool:
        """Whether the first step with this phrase for its party is a message."""
        query = """SELECT (SELECT kind FROM steps WHERE key = search.rowid) FROM search
            WHERE search MATCH ? AND rowid BETWEEN ? AND ? LIMIT 1"""
        first = self.sql.execute(query, (f"party: {_quoted(phrase)}", *self.scope.keys))
        return first.fetchall() == [("message",)]

    def speakers(self, keys: Iterable[int]) -> dict[int, str]:
        """Who said each of these steps that is in scope and is a message with a speaker."""
        where, values = self.scope.where("steps.key")
        query = f"""SELECT steps.key, party FROM json_each(?) AS wanted
            CROSS JOIN steps ON steps.key = wanted.value
            CROSS JOIN search_rows ON search_rows.key = steps.key
            WHERE kind = 'message' AND party != '' AND {where}"""
        return dict(self.sql.execute(query, (json.dumps(list(keys)), *values)))


def _quoted(phrase: str) -> str:
    """Between quotes, punctuation and `NOT` are only text."""
    return '"' + phrase.replace('"', " ") + '"'
