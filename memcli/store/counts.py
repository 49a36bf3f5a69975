"""Token counts of steps: made when first needed, then stored."""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Sequence
from typing import NamedTuple

from memcli.errors import StoreError
from memcli.steps import Step
from memcli.store.codec import NUMBERS
from memcli.store.log import Log
from memcli.text.tokens import TokenCounter


class Tokens(NamedTuple):
    counts: list[int]
    estimated: bool


def count_steps(log: Log, steps: Sequence[Step], counter: TokenCounter) -> Tokens:
    """The tokens in each step's thought, request and result. Estimates are not stored."""
    with log.read() as reader:
        keys = [reader.session.id * NUMBERS + step.step_number for step in steps]
        # A count is of a text, known by its checksum, so an update never leaves a stale one.
        stored = {
            (key, checksum): count
            for key, checksum, count in reader.sql.execute(
                "SELECT key, checksum, count FROM token_counts"
                " WHERE key BETWEEN ? AND ? AND encoding = ?",
                (min(keys, default=0), max(keys, default=0), counter.encoding),
            )
        }
    counts, new = [], []
    for key, step in zip(keys, steps, strict=True):
        checksum = zlib.crc32("\0".join(step.parts).encode(errors="surrogatepass"))
        if (count := stored.get((key, checksum))) is None:
            count = sum(map(counter, step.parts))
            new.append((key, counter.encoding, checksum, count))
        counts.append(count)
    if new and counter.exact:
        # Storing only saves time later: a read-only or busy database is no reason to fail.
        with contextlib.suppress(StoreError), log.db.impatient(), log.db.writing as sql:
            sql.executemany("INSERT OR REPLACE INTO token_counts VALUES (?, ?, ?, ?)", new)
    return Tokens(counts, estimated=bool(new) and not counter.exact)
