"""Refusing a file for how many records it has, or for how large their steps turn out."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from memcli.log import sizes
from memcli.log.events import Entry
from memcli.log.runs import Run
from memcli.steps import Step
from memcli.traces import limits
from memcli.traces.format import Reading, Record


def counted(records: Iterator[Record], reading: Reading) -> Iterator[Record]:
    """The records, up to the limit. Some readers hold them all before they make a step."""
    yield from islice(records, limits.RECORDS)
    if one_more := next(records, None):
        raise reading.too_many("records", limits.RECORDS, one_more.line)


def check_sizes(runs: list[Run], reading: Reading) -> None:
    for number, run in enumerate(runs, 1):
        session = f"session {number}" if len(runs) > 1 else "the session"
        steps = run.start.steps + sum(isinstance(entry, Step) for entry in run.entries)
        if steps > (limit := limits.SESSION_STEPS):
            reason = f"{session} has {steps:,} steps, more than the limit of {limit:,}"
            raise reading.refusal(f"{reason}. Split the file.")
        each = [sizes.size_of(vars(entry)) for entry in run.entries]
        if (largest := max(each, default=0)) > sizes.STEP_SIZE:
            step = _name(run.entries[: each.index(largest) + 1], run.start.steps)
            reason = sizes.too_large(f"{step} of {session}", largest, sizes.STEP_SIZE)
            # Steps do not know their lines, but only a long line can be the cause by itself.
            length, line = reading.longest_line
            place = line if length > largest // 2 else None
            raise reading.refusal(f"{reason}. Shorten it, or remove it.", place)
        if (total := sum(each)) > limits.SESSION_SIZE:
            reason = sizes.too_large(session, total, limits.SESSION_SIZE)
            raise reading.refusal(f"{reason}. Split the file.")


def _name(entries: list[Entry], before: int) -> str:
    """What to call the last of a run's first entries."""
    step = f"step {before + sum(isinstance(entry, Step) for entry in entries)}"
    return step if isinstance(entries[-1], Step) else f"what follows {step}"
