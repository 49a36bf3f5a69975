"""Calls that were made again, and why."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby
from typing import Literal, cast

from memcli.analysis.ledger import Ledger, Record
from memcli.calls.effects import Declarations, Meaning, failed, meaning_of
from memcli.calls.results import body, says_unchanged, shown_lines
from memcli.context.builder import CountsTokens, Replay
from memcli.context.turns import same_batch
from memcli.log.events import Entry
from memcli.log.fold import LogState
from memcli.steps import Outgoing, Step, TaskStep

Cause = Literal["retry", "polling", "changed", "recheck", "forgotten", "redundant"]
WASTEFUL: tuple[Cause, ...] = ("forgotten", "redundant")
_SHORTEST_LOOP = 3


@dataclass(frozen=True)
class Repeat:
    step: Outgoing
    of: Outgoing
    cause: Cause
    tokens: int
    """Those of the repeat's tool name, arguments and result."""
    loop: str | None = None
    """The id of the first repeat in its loop: three or more calls in a row that are all repeats."""


def find_repeats(
    entries: Sequence[Entry],
    counter: CountsTokens,
    declared: Declarations | None = None,
    simulated: Replay | None = None,
) -> list[Repeat]:
    """A session's repeats, in order, from entries with step numbers.

    A result is forgotten once it has left the agent's own context, or if the `simulated` context
    would not have had it whole. A call that a fork inherited can be repeated, but is no repeat.
    """
    ledger, settled, found = Ledger(declared or {}), LogState(entries), []

    def had(call: Outgoing, position: int, earlier: Outgoing) -> bool:
        if earlier.step_number not in ledger.state.in_context:
            return False
        if simulated is None or same_batch(call, earlier):
            return True
        return simulated.context(position).why(earlier.step_number)[0] == "whole"

    for position, entry in enumerate(entries):
        if isinstance(entry, Outgoing) and entry.step_number not in settled.inherited:
            call = cast(Outgoing, settled.steps[entry.step_number])
            asked = meaning_of(call, declared or {})
            if verdict := _judge(ledger, call, asked, partial(had, call, position)):
                tokens = sum(map(counter, (call.peer or "", call.request, call.result)))
                found.append(Repeat(call, *verdict, tokens))
        ledger.feed(entry)
    return _with_loops(found, settled.steps.values())


def _with_loops(repeats: list[Repeat], steps: Iterable[Step]) -> list[Repeat]:
    """A new call or a new task ends a run of repeats."""
    by_number = {repeat.step.step_number: repeat for repeat in repeats}
    numbers = (step.step_number for step in steps if isinstance(step, Outgoing | TaskStep))
    found = []
    for repeated, group in groupby(numbers, by_number.__contains__):
        run = [by_number[number] for number in group] if repeated else []
        loop = run[0].step.handle if len(run) >= _SHORTEST_LOOP else None
        found += [replace(repeat, loop=loop) for repeat in run]
    return found


def same_result(call: Outgoing, asked: Meaning, earlier: Record) -> bool:
    """Whether the earlier result held all that the call returned."""
    if call.state != earlier.step.state:
        return False
    if says_unchanged(call.result):
        return True
    if asked.key == earlier.meaning.key:
        return body(call.result) == body(earlier.step.result)
    new, old = ("\n".join(map(str.strip, shown_lines(s.result))) for s in (call, earlier.step))
    return new == old if asked.view == earlier.meaning.view else f"\n{new}\n" in f"\n{old}\n"


def _repeated(ledger: Ledger, call: Outgoing, asked: Meaning) -> Iterator[Record]:
    """The earlier calls that it repeats, newest first."""
    matches = ledger.matches(asked)
    again = next((record for record in matches if record.meaning.key == asked.key), None)

    def counts(record: Record) -> bool:
        if record.meaning.key == asked.key or same_result(call, asked, record):
            return True
        # Another path or range may be another file, or lines that were cut off. And another tool
        # may lay the same lines out in its own way, so the very same call is better evidence.
        return record.meaning.view == asked.view and not (again and same_result(call, asked, again))

    return filter(counts, matches)


def _reason(call: Outgoing, asked: Meaning, earlier: Record) -> Cause | None:
    """Why the earlier call's result would not have served, even if it was in the context."""
    before = earlier.step
    if failed(before):
        return "retry"
    if asked.polls:
        return "polling"
    if before.state != "completed":
        if same_batch(call, before):
            return None
        return "polling" if before.task_id else "retry"
    if _has_result(call) and not same_result(call, asked, earlier):
        return "changed"
    age = call.timestamp - before.timestamp if call.timestamp and before.timestamp else None
    return "polling" if asked.ttl is not None and (age is None or age >= asked.ttl) else None


def _judge(
    ledger: Ledger, call: Outgoing, asked: Meaning, had: Callable[[Outgoing], bool]
) -> tuple[Outgoing, Cause] | None:
    """The call that this one repeats, and why. None if it is no repeat."""
    earlier = _repeated(ledger, call, asked)
    if not (latest := next(earlier, None)):
        return None
    if reason := _reason(call, asked, latest):
        return latest.step, reason
    copies = chain([latest], (record for record in earlier if not _reason(call, asked, record)))
    if held := next((record for record in copies if had(record.step)), None):
        return held.step, "recheck" if ledger.write_since(held) else "redundant"
    # Without a result, nothing shows that a write in between left it the same.
    unsure = not _has_result(call) and ledger.write_since(latest)
    return latest.step, "recheck" if unsure else "forgotten"


def _has_result(call: Outgoing) -> bool:
    return call.state in ("completed", "failed")
