"""Calls that were made again, and why."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from memcli.analysis.ledger import Ledger, Record
from memcli.calls.meaning import Declarations, Meaning, body, failed, meaning_of, shown_lines
from memcli.context.builder import Builder, Counter
from memcli.context.builtin import PolicySpec
from memcli.context.transcript import same_batch
from memcli.log.events import Entry, Mark, Update
from memcli.steps import CompactionStep, Outgoing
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
    entries: Iterable[Entry],
    counter: Counter,
    budget: int | None = None,
    policy: PolicySpec = "adaptive",
    declared: Declarations | None = None,
) -> list[Repeat]:
    """A session's repeats, in order, from entries with step numbers.

    A result is forgotten after a recorded compaction, a reset or being hidden; and with a
    `budget`, also when `policy` would not have had it whole in the context.
    """
    entries, declared = list(entries), declared or {}
    ledger, calls = Ledger(declared), settled_calls(entries)
    sight = _Sight(Builder(policy, budget, counter) if budget is not None else None)
    found = []
    for entry in entries:
        if isinstance(entry, Outgoing):
            call = calls[entry.step_number]
            asked = meaning_of(call, declared)
            if earlier := next(_repeated(ledger, call, asked), None):
                cause = _cause(call, asked, earlier, ledger) or sight.cause(call, earlier.step)
                tokens = sum(map(counter, (call.peer or "", call.request, call.result)))
                found.append(Repeat(call, earlier.step, cause, tokens))
        ledger.feed(entry)
        sight.feed(entry)
    return found


def settled_calls(entries: Sequence[Entry]) -> dict[int, Outgoing]:
    """Each outgoing step with its late results, by step number."""
    calls: dict[int, Outgoing] = {}
    for entry in entries:
        if isinstance(entry, Outgoing):
            calls[entry.step_number] = entry
        elif isinstance(entry, Update) and entry.target in calls:
            calls[entry.target] = entry.apply(calls[entry.target])
    return calls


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


class _Sight:
    """Which results the agent still has before it."""

    def __init__(self, builder: Builder | None) -> None:
        self._builder = builder
        self._last = self._cleared = 0
        self._hidden: set[int] = set()

    def feed(self, entry: Entry) -> None:
        if isinstance(entry, Outgoing):
            self._last = entry.step_number
        elif isinstance(entry, CompactionStep) or (
            isinstance(entry, Mark) and entry.name == "reset"
        ):
            self._cleared = self._last
        elif isinstance(entry, Mark) and entry.name == "hide":
            self._hidden.update(entry.targets)
        if self._builder:
            self._builder.feed(entry)

    def cause(self, call: Outgoing, earlier: Outgoing) -> Cause:
        number = earlier.step_number
        if number <= self._cleared or number in self._hidden:
            return "forgotten"
        if self._builder and not same_batch(call, earlier):
            return "redundant" if self._builder.context().why(number)[0] == "whole" else "forgotten"
        return "redundant"
