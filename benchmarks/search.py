"""Searching 500,000 steps, against a bare ranked FTS5 query of the same index."""

from __future__ import annotations

import random
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import accumulate
from pathlib import Path

from benchmarks.harness import Result, compare
from memcli import ActionStep, Memory

STEPS, BATCH = 500_000, 5_000
VOCABULARY = [f"w{rank}" for rank in range(1, 20_001)]
ZIPF = list(accumulate(1 / rank for rank in range(1, len(VOCABULARY) + 1)))
QUERIES = {
    "a common word": ("w3", "w3"),
    "a word in 1% of steps": ("w100", "w100"),
    "a question": ("why did w40 w900 the w2500?", "w40 OR w900 OR w2500"),
}


def fill(memory: Memory) -> None:
    choose = partial(random.Random(0).choices, VOCABULARY, cum_weights=ZIPF, k=12)
    for start in range(0, STEPS, BATCH):
        memory.add_all(
            ActionStep("read", {"path": f"{number}.tf"}, observation=" ".join(choose()))
            for number in range(start, start + BATCH)
        )


def bare(sql: sqlite3.Connection, match: str) -> object:
    query = "SELECT rowid FROM search WHERE search MATCH ? ORDER BY rank LIMIT 20"
    return sql.execute(query, (match,)).fetchall()


def run(folder: Path) -> Iterator[Result]:
    path = folder / "search.db"
    with Memory(path) as memory:
        fill(memory)
        memory.search("w1")  # Builds the index.
        with closing(sqlite3.connect(path)) as sql:
            for name, (text, match) in QUERIES.items():
                yield compare(
                    f"Search {STEPS:,} steps for {name} / raw FTS5",
                    partial(memory.search, text),
                    partial(bare, sql, match),
                    target=2,
                    rounds=7,
                )
