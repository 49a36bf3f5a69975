"""Calls that were made again, and why."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, cast

from memcli.analysis.ledger import Ledger, Record
from memcli.calls.harness import body, shown_lines
from memcli.calls.meaning import Declarations, Meaning, failed, meaning_of
from memcli.context.builder import Counter, Replay
from memcli.context.transcript import same_batch
from memcli.log.events import Entry
from memcli.log.fold import LogState
from memcli.steps import Outgoing
from memcli.values import FINAL_STATES

Cause = Literal["retry", "polling", "changed", "forgotten", "redundant"]
WASTEFUL: tuple[Cause, ...] = ("forgotten", "redundant")


@dataclass(frozen=True)
class Repeat:
    step: Outgoing
    of: Outgoing
    cause: Cause
    tokens: int
    """Those of the repeat's tool name, arguments and result."""


def find_repeats(
    entries: Sequence[Entry],
    counter: Counter,
    declared: Declarations | None = None,
    simulated: Replay | None = None,
) -> list[Repeat]:
    """A session's repeats, in order, from entries with step numbers.

    A result is forgotten once it has left the agent's own context, or if the `simulated` context
    would not have had it whole.
    """
    ledger, settled, found = Ledger(declared or {}), LogState(entries).steps, []

    def had(earlier: Outgoing, call: Outgoing, position: int) -> bool:
        if earlier.step_number not in ledger.state.in_context:
            return False
        if simulated is None or same_batch(call, earlier):
            return True
        return simulated.context(position).why(earlier.step_number)[0] == "whole"

    for position, entry in enumerate(entries):
        if isinstance(entry, Outgoing):
            call = cast(Outgoing, settled[entry.step_number])
            asked = meaning_of(call, declared or {})
            if earlier := next(_repeated(ledger, call, asked), None):
                cause = _cause(call, asked, earlier, ledger) or (
                    "redundant" if had(earlier.step, call, position) else "forgotten"
                )
                tokens = sum(map(counter, (call.peer or "", call.request, call.result)))
                found.append(Repeat(call, earlier.step, cause, tokens))
        ledger.feed(entry)
    return found


def same_result(call: Outgoing, asked: Meaning, earlier: Record) -> bool:
    """Whether the earlier result held all that the call returned."""
    if call.state != earlier.step.state:
        return False
    if asked.key == earlier.meaning.key:
        return body(call.result) == body(earlier.step.result)
    new, old = ("\n".join(map(str.strip, shown_lines(s.result))) for s in (call, earlier.step))
    return new == old if asked.view == earlier.meaning.view else f"\n{new}\n" in f"\n{old}\n"


def _repeated(ledger: Ledger, call: Outgoing, asked: Meaning) -> Iterator[Record]:
    for record in ledger.matches(asked):
        # Another path or range may be another file, or lines that were cut off: the result decides.
        certain = record.meaning.key == asked.key or record.meaning.view == asked.view
        if certain or same_result(call, asked, record):
            yield record


def _cause(call: Outgoing, asked: Meaning, earlier: Record, ledger: Ledger) -> Cause | None:
    """The cause, if the call had a reason other than the state of the context."""
    before = earlier.step
    if failed(before):
        return "retry"
    if asked.polls:
        return "polling"
    if before.state != "completed":
        if same_batch(call, before):
            return None
        return "polling" if before.task_id else "retry"
    if call.state in FINAL_STATES and not same_result(call, asked, earlier):
        return "changed"
    age = call.timestamp - before.timestamp if call.timestamp and before.timestamp else None
    if asked.ttl is not None and (age is None or age >= asked.ttl):
        return "polling"
    return "changed" if ledger.write_since(earlier) else None
