"""Requests, added up as the provider counted them."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from datetime import datetime
from typing import TypeVar

from memcli.analysis.prices import cost_of, summed
from memcli.log.events import Entry, Request
from memcli.steps import Outgoing, Step

K = TypeVar("K")

NO_TOOL = "(no tool)"


@dataclass(frozen=True)
class Totals:
    requests: int
    input_tokens: int
    cached_tokens: int
    cache_write_tokens: int
    output_tokens: int
    peak_context: int | None
    """The largest prompt. None where the trace has only sums of several."""
    cost: float | None
    unpriced_requests: int


def totals(requests: Sequence[Request], now: datetime) -> Totals:
    names = ("input_tokens", "cached_tokens", "cache_write_tokens", "output_tokens")
    whole, cached, written, output = (summed(requests, name) for name in names)
    dollars, unpriced = cost_of(requests, now)
    return Totals(
        sum(request.calls or 1 for request in requests),
        *(whole, cached, written, output),
        max(filter(None, map(prompt_size, requests)), default=None),
        None if dollars is None else round(dollars, 6),
        unpriced,
    )


def combined(rows: Collection[Totals]) -> Totals:
    costs = [row.cost for row in rows if row.cost is not None]
    sums = {each.name: summed(rows, each.name) for each in fields(Totals)}
    peak = max(filter(None, (row.peak_context for row in rows)), default=None)
    return replace(Totals(**sums), peak_context=peak, cost=sum(costs) if costs else None)


def prompt_size(request: Request) -> int | None:
    """The size of the context that a request had, if its counts are those of one call."""
    return None if request.calls else request.input_tokens


def reported_size(entries: Iterable[Entry]) -> tuple[int, int] | None:
    """The last prompt that the provider counted: the step that it ended with, and its tokens."""
    step, found = 0, None
    for entry in entries:
        if isinstance(entry, Step):
            step = entry.step_number
        elif isinstance(entry, Request) and (size := prompt_size(entry)):
            found = step, size
    return found


def counted_once(sessions: Mapping[K, Sequence[Request]]) -> dict[K, list[Request]]:
    """Each request under the first session that has it. Of its copies, the largest holds."""
    counted: dict[K, list[Request]] = {}
    places: dict[str, tuple[list[Request], int]] = {}
    for session, requests in sessions.items():
        own = counted[session] = []
        for request in requests:
            if request.key not in places:
                if request.key:
                    places[request.key] = own, len(own)
                own.append(request)
                continue
            holder, at = places[request.key]
            if (request.output_tokens or 0) > (holder[at].output_tokens or 0):
                holder[at] = request
    return counted


def grouped(pairs: Iterable[tuple[K, Request]], now: datetime) -> dict[K, Totals]:
    groups: defaultdict[K, list[Request]] = defaultdict(list)
    for key, request in pairs:
        groups[key].append(request)
    return {key: totals(requests, now) for key, requests in groups.items()}


def tool_of(call: Outgoing) -> str:
    return (call.peer or "(unnamed)") if call.kind == "call" else f"agent {call.peer or ''}".strip()


def tools_called(entries: Iterable[Entry]) -> dict[Request, deque[str]]:
    """The tool that each request's reply called first, in order for those that are equal."""
    called: defaultdict[Request, deque[str]] = defaultdict(deque)
    waiting: deque[str] | None = None
    for entry in entries:
        if isinstance(entry, Request):
            (waiting := called[entry]).append(NO_TOOL)
        elif waiting and isinstance(entry, Outgoing):
            waiting[-1], waiting = tool_of(entry), None
        elif isinstance(entry, Step) and entry.kind == "task":
            waiting = None
    return called
