"""Requests, added up as the provider counted them, and their cost at list prices."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from memcli.log.events import Entry, Request
from memcli.steps import Outgoing, Step

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

_PRICED = (
    *("input_tokens", "cached_tokens", "cache_write_tokens", "cache_write_1h_tokens"),
    "output_tokens",
)
_SLOT_SECONDS = 1800
"""Prices change on a date, or at a time of day, and so never within half an hour."""

K = TypeVar("K")

NO_TOOL = "(no tool)"
"""The group of the requests whose reply called no tool."""
_tariffs: dict[int, _Tariff] = {}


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


def totals(requests: Sequence[Request], now: datetime) -> Totals:
    """Add up requests. One without a time is priced as of `now`."""
    names = ("input_tokens", "cached_tokens", "cache_write_tokens", "output_tokens")
    whole, cached, written, output = (_sum_of(requests, name) for name in names)
    dollars, unpriced = _cost_of(requests, now)
    return Totals(
        sum(request.calls or 1 for request in requests),
        *(whole, cached, written, output),
        max(filter(None, map(prompt_size, requests)), default=None),
        None if dollars is None else round(dollars, 6),
        unpriced,
    )


def totals_by_key(pairs: Iterable[tuple[K, Request]], now: datetime) -> dict[K, Totals]:
    """Add up the requests under each key."""
    groups: defaultdict[K, list[Request]] = defaultdict(list)
    for key, request in pairs:
        groups[key].append(request)
    return {key: totals(requests, now) for key, requests in groups.items()}


def combined(rows: Collection[Totals]) -> Totals:
    """Add up totals."""
    costs = [row.cost for row in rows if row.cost is not None]
    sums = {each.name: _sum_of(rows, each.name) for each in fields(Totals)}
    peak = max(filter(None, (row.peak_context for row in rows)), default=None)
    return replace(Totals(**sums), peak_context=peak, cost=sum(costs) if costs else None)


def _sum_of(many: Iterable[object], name: str) -> int:
    return sum(filter(None, map(attrgetter(name), many)))


def counted_once(sessions: Mapping[K, Sequence[Request]]) -> dict[K, list[Request]]:
    """Keep each request only in the first session that has it, as its fullest copy."""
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


def tool_of(call: Outgoing) -> str:
    """The name that a call's tokens are listed under: its tool's, or `agent NAME`."""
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


class _Cost(NamedTuple):
    dollars: float | None
    """The cost of the requests that have a price. None if none has."""
    unpriced: int
    """How many have no price: their model is unknown, or their counts make no sense."""


def _cost_of(requests: Iterable[Request], now: datetime) -> _Cost:
    """Add up the costs that the trace gave, and list prices for the other requests."""
    costs: list[float] = []
    alike: defaultdict[tuple[_Tariff, int], list[Request]] = defaultdict(list)
    unpriced = 0
    for request in requests:
        slot = int((request.timestamp or now).timestamp() // _SLOT_SECONDS)
        if request.cost is not None:
            costs.append(request.cost)
        elif request.model and _adds_up(request) and (tariff := _tariff(request.model, slot)):
            size = (request.input_tokens or 0) / (request.calls or 1)
            alike[tariff, bisect_left(tariff.tiers, size)].append(request)
        else:
            unpriced += 1
    costs += (tariff.total(group) for (tariff, _), group in alike.items())
    return _Cost(sum(costs) if costs else None, unpriced)


def _adds_up(request: Request) -> bool:
    written = request.cache_write_tokens or 0
    return (
        request.input_tokens is not None
        and request.input_tokens >= (request.cached_tokens or 0) + written
        and written >= (request.cache_write_1h_tokens or 0)
    )


class _Tariff:
    """A model's prices over some period."""

    def __init__(self, price: ModelPrice) -> None:
        self._price = price
        tiers = (tier for each in vars(price).values() for tier in getattr(each, "tiers", ()))
        self.tiers = sorted({tier.start for tier in tiers})
        """The prompt sizes past which all of a request costs more."""

    def total(self, requests: Sequence[Request]) -> float:
        """The cost of requests in one tier. Pricing their mean is exact, and far quicker."""
        from genai_prices import Usage

        count = sum(request.calls or 1 for request in requests)
        whole, read, written, for_an_hour, output = (
            round(Decimal(_sum_of(requests, name)) / count, 9) for name in _PRICED
        )
        mean = Usage(
            input_tokens=max(whole, read + written),  # Rounding may leave it a hair short.
            cache_read_tokens=read,
            cache_write_tokens=written,
            cache_write_1h_tokens=for_an_hour,
            output_tokens=output,
        )
        return float(self._price.calc_price(mean)["total_price"]) * count


@cache
def _tariff(model: str, slot: int) -> _Tariff | None:
    if (known := _model(model)) is None:
        return None
    price = known.get_prices(datetime.fromtimestamp(slot * _SLOT_SECONDS, UTC))
    if id(price) not in _tariffs:
        _tariffs[id(price)] = _Tariff(price)
    return _tariffs[id(price)]


@cache
def _model(name: str) -> ModelInfo | None:
    """Look a model up. Gateways write `anthropic/claude-…`, and Bedrock `us.anthropic.claude-…`."""
    from genai_prices.data_snapshot import get_snapshot

    bare = name.rpartition("/")[2]
    for provider in (None, "aws"):
        with suppress(LookupError):
            return get_snapshot().find_provider_model(bare, None, provider, None)[1]
    return None
