"""Requests, added up as the provider counted them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from datetime import datetime
from itertools import accumulate
from math import fsum
from operator import attrgetter
from typing import NamedTuple, TypeVar

from memcli.analysis.prices import cost_of, cost_of_output
from memcli.log.events import Entry, Request
from memcli.steps import Outgoing, Step

K = TypeVar("K")

NO_TOOL = "(no tool)"
"""The group of the requests whose reply called no tool."""


class Charge(NamedTuple):
    """A request with its cost, in plain values that are quick to store and to add up."""

    place: int
    """How many of its session's requests came before it."""
    time: float | None
    """In seconds since 1970."""
    key: str | None
    model: str | None
    requests: int
    input_tokens: int
    cached_tokens: int
    cache_write_tokens: int
    output_tokens: int
    prompt_size: int | None
    cost: float | None
    missing_output_tokens: int
    missing_cost: float


@dataclass(frozen=True)
class Totals:
    """The token counts and the cost of some requests, added up."""

    requests: int
    input_tokens: int
    cached_tokens: int
    cache_write_tokens: int
    output_tokens: int
    peak_context: int | None
    """The largest prompt. None where the trace has only sums of several."""
    cost: float | None
    unpriced_requests: int
    missing_output_tokens: int = 0
    """An estimate of the output that placeholders leave out. The sums are then lower bounds."""
    missing_cost: float = 0
    """What that output would cost."""


def charges(requests: Iterable[Request], now: datetime) -> list[Charge]:
    """Price a session's requests. One without a time is priced as of `now`."""
    return [
        Charge(
            place,
            each.timestamp.timestamp() if each.timestamp else None,
            each.key,
            each.model,
            each.calls or 1,
            each.input_tokens or 0,
            each.cached_tokens or 0,
            each.cache_write_tokens or 0,
            each.output_tokens or 0,
            prompt_size(each),
            cost_of(each, now),
            missing := _missing_output(each),
            missing and cost_of_output(missing, each, now),
        )
        for place, each in enumerate(requests)
    ]


def _missing_output(request: Request) -> int:
    return max((request.output_estimate or 0) - (request.output_tokens or 0), 0)


def totals(charges: Sequence[Charge]) -> Totals:
    """Add up charges."""
    names = ("requests", "input_tokens", "cached_tokens", "cache_write_tokens", "output_tokens")
    requests, whole, cached, written, output = (_sum_of(charges, name) for name in names)
    costs = [each.cost for each in charges if each.cost is not None]
    return Totals(
        *(requests, whole, cached, written, output),
        max(filter(None, (each.prompt_size for each in charges)), default=None),
        round(fsum(costs), 6) if costs else None,
        len(charges) - len(costs),
        _sum_of(charges, "missing_output_tokens"),
        round(_sum_of(charges, "missing_cost"), 6),
    )


def combined(rows: Collection[Totals]) -> Totals:
    """Add up totals."""
    costs = [row.cost for row in rows if row.cost is not None]
    sums = {each.name: _sum_of(rows, each.name) for each in fields(Totals)}
    peak = max(filter(None, (row.peak_context for row in rows)), default=None)
    return replace(Totals(**sums), peak_context=peak, cost=sum(costs) if costs else None)


def _sum_of(many: Iterable[object], name: str) -> int:
    return sum(filter(None, map(attrgetter(name), many)))


def counted_once(sessions: Mapping[K, Sequence[Charge]]) -> dict[K, list[Charge]]:
    """Keep each request only in the first session that has it, as its fullest copy."""
    counted: dict[K, list[Charge]] = {}
    places: dict[str, tuple[list[Charge], int]] = {}
    for session, charges in sessions.items():
        own = counted[session] = []
        for charge in charges:
            if charge.key not in places:
                if charge.key:
                    places[charge.key] = own, len(own)
                own.append(charge)
                continue
            holder, at = places[charge.key]
            if charge.output_tokens > holder[at].output_tokens:
                holder[at] = charge._replace(place=holder[at].place)
    return counted


def prompt_size(request: Request) -> int | None:
    """The size of the context that a request had, if its counts are those of one call."""
    return None if request.calls or request.side else request.input_tokens


def reported_size(entries: Iterable[Entry]) -> tuple[int, int] | None:
    """The last prompt that the provider counted: the step that it ended with, and its tokens."""
    step, found = 0, None
    for entry in entries:
        if isinstance(entry, Step):
            step = entry.step_number
        elif isinstance(entry, Request) and (size := prompt_size(entry)):
            found = step, size
    return found


def tool_of(call: Outgoing) -> str:
    """The name that a call's tokens are listed under: its tool's, or `agent NAME`."""
    return (call.peer or "(unnamed)") if call.kind == "call" else f"agent {call.peer or ''}".strip()


def tools_called(entries: Iterable[Entry]) -> list[str]:
    """The tool that each request's reply called first."""
    called, is_waiting = list[str](), False
    for entry in entries:
        if isinstance(entry, Request):
            called.append(NO_TOOL)
            is_waiting = True
        elif is_waiting and isinstance(entry, Outgoing):
            called[-1], is_waiting = tool_of(entry), False
        elif isinstance(entry, Step) and entry.kind == "task":
            is_waiting = False
    return called


class ToolUse(NamedTuple):
    """What a session's requests had to do with its tools. A request is known by its place."""

    called: list[str]
    results: list[tuple[str, int, int, int]]
    """A result's tool and tokens, and the start and end of a range of requests that carried it."""
    exact: bool
    """Whether the tokens were counted with a vocabulary."""

    def called_by(self, charge: Charge) -> str:
        # Another program may have cut the session short since its charges were read.
        return self.called[charge.place] if charge.place < len(self.called) else NO_TOOL

    def carried_by(self, charges: Iterable[Charge]) -> Counter[str]:
        """Estimate how many input tokens of these requests were each tool's results."""
        counted = {each.place for each in charges if each.prompt_size}
        before = [0, *accumulate(place in counted for place in range(len(self.called)))]
        carried = Counter[str]()
        for tool, tokens, start, end in self.results:
            carried[tool] += tokens * (before[end] - before[start])
        return carried
