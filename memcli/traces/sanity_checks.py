"""Refusing a file that is too large, and noticing one that was read as the wrong format."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from itertools import dropwhile, islice

from memcli.log import sizes
from memcli.log.events import Entry, steps_in
from memcli.log.runs import Run
from memcli.messages.fields import listed
from memcli.steps import ActionStep, Step
from memcli.text.units import plural
from memcli.traces import limits
from memcli.traces.format import Format, Reading, Record

_MESSAGE_KEYS = {"role", "parts", "text", "content", "toolresult", "tooluse", "functionresponse"}
_LONGEST_PARSED = 1_000_000


def looks_misread(format: Format, runs: Sequence[Run], reading: Reading) -> str | None:
    """A warning if the runs look as if the file was read as the wrong format, or None.

    memcli's own format is never doubted, since it holds whatever was stored.
    """
    if format.name == "memcli":
        return None
    causes = list(_unread_blocks(reading))
    if not reading.since:  # The end of a file says nothing of the whole.
        steps = [steps_in(run.entries) for run in runs]
        causes += _no_results(steps) if format.results else ()
        causes += _raw_tasks([step for each in steps for step in each if step.kind == "task"])
    if not causes:
        return None
    return (
        f"read as {format.name}, {'; and '.join(causes)}. It may be in another format, or a newer"
        " version, so check it with `memcli show`."
    )


def _unread_blocks(reading: Reading) -> Iterator[str]:
    if blocks := [
        (kind, n) for kind, n in reading.unknown.most_common() if kind.endswith(" block")
    ]:
        count = sum(n for _, n in blocks)
        kinds = ", ".join(repr(kind.removesuffix(" block")[:40]) for kind, _ in blocks[:5])
        yield f"it has {plural(count, 'content block')} that memcli does not understand ({kinds})"


def _no_results(runs: list[list[Step]]) -> Iterator[str]:
    """Notice that no call has a result. A run's last calls, or one or two, may well have none."""
    if any(isinstance(step, ActionStep) and step.result for steps in runs for step in steps):
        return
    earlier = (s for steps in runs for s in dropwhile(lambda s: s.kind == "call", reversed(steps)))
    calls = [step for step in earlier if isinstance(step, ActionStep) and not step.is_final]
    if len(calls) > 2 or any(call.state == "working" for call in calls):
        yield "none of its calls has a result"


def _raw_tasks(tasks: list[Step]) -> Iterator[str]:
    """Notice that most of the user's messages are the JSON of a message, and not its text."""
    if (raw := sum(_is_wrapping(task.text) for task in tasks)) and 2 * raw >= len(tasks):
        yield f"the user's words are raw JSON in {raw:,} of {plural(len(tasks), 'message')}"


def _is_wrapping(text: str) -> bool:
    if not text.startswith(("{", "[")) or len(text) > _LONGEST_PARSED:
        return False
    try:
        values = listed(json.loads(text))
    except (ValueError, RecursionError):
        return False
    keys = (key for value in values if isinstance(value, dict) for key in value)
    return any(key.lower().replace("_", "") in _MESSAGE_KEYS for key in keys)


def limit_records(records: Iterator[Record], reading: Reading) -> Iterator[Record]:
    """Pass on the records up to the limit. Some readers hold them all before making a step."""
    yield from islice(records, limits.RECORDS)
    if one_more := next(records, None):
        raise reading.too_many("records", limits.RECORDS, one_more.line)


def check_sizes(runs: list[Run], reading: Reading) -> None:
    """Refuse the file if a step or a session is over its limit."""
    for number, run in enumerate(runs, 1):
        session = f"session {number}" if len(runs) > 1 else "the session"
        steps = run.start.steps + sum(isinstance(entry, Step) for entry in run.entries)
        if steps > (limit := limits.SESSION_STEPS):
            reason = f"{session} has {steps:,} steps, more than the limit of {limit:,}"
            raise reading.refusal(f"{reason}. Split the file.")
        each = [sizes.stored_size(vars(entry)) for entry in run.entries]
        if (largest := max(each, default=0)) > sizes.STEP_SIZE:
            step = _last_entry_name(run.entries[: each.index(largest) + 1], run.start.steps)
            reason = sizes.too_large(f"{step} of {session}", largest, sizes.STEP_SIZE)
            # Steps do not know their lines, but only a long line can be the cause by itself.
            length, line = reading.longest_line
            place = line if length > largest // 2 else None
            raise reading.refusal(f"{reason}. Shorten it, or remove it.", place)
        if (total := sum(each)) > limits.SESSION_SIZE:
            reason = sizes.too_large(session, total, limits.SESSION_SIZE)
            raise reading.refusal(f"{reason}. Split the file.")


def _last_entry_name(entries: list[Entry], before: int) -> str:
    """How an error names the last of these entries, which follow `before` steps."""
    step = f"step {before + sum(isinstance(entry, Step) for entry in entries)}"
    return step if isinstance(entries[-1], Step) else f"what follows {step}"
