"""What a request costs at list prices, which come from the genai-prices package."""

from __future__ import annotations

from bisect import bisect_left
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from memcli.log.events import Request

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

_SLOT_SECONDS = 1800
"""Prices change on a date, or at a time of day, and so never within half an hour."""

_tariffs: dict[int, _Tariff] = {}


class Rates(NamedTuple):
    """What a token of each kind costs, in dollars."""

    input: float
    """One that is neither read from the cache nor written to it."""
    cache_read: float
    cache_write: float
    cache_write_1h: float
    output: float
    call: float
    """What a call costs on top of its tokens. Few models have such a fee."""

    def cost(self, request: Request) -> float:
        """What the counts of a request cost at these rates."""
        read, written = request.cached_tokens or 0, request.cache_write_tokens or 0
        for_an_hour = request.cache_write_1h_tokens or 0
        dollars = (
            self.input * ((request.input_tokens or 0) - read - written)
            + self.cache_read * read
            + self.cache_write * (written - for_an_hour)
            + self.cache_write_1h * for_an_hour
            + self.output * (request.output_tokens or 0)
            + self.call * (request.calls or 1)
        )
        return round(dollars, 12)


def cost_of(request: Request, now: datetime) -> float | None:
    """The cost that the trace gave, or else the list price. One without a time is priced `now`.

    None if its price is unknown, or its counts make no sense.
    """
    if request.cost is not None:
        return request.cost
    rates = rates_of(request, now) if _adds_up(request) else None
    return rates and rates.cost(request)


def rates_of(request: Request, now: datetime, prompt_size: float | None = None) -> Rates | None:
    """The list prices for a request's model, time, tier and region, or None if they are unknown.

    Long prompts can cost more, so they are those for `prompt_size`: by default the request's own.
    """
    slot = int((request.timestamp or now).timestamp() // _SLOT_SECONDS)
    if not request.model or not (tariff := _tariff(request.model, slot)):
        return None
    if prompt_size is None:
        prompt_size = (request.input_tokens or 0) / (request.calls or 1)
    return tariff.rates(prompt_size)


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
        self._tiers = sorted({tier.start for tier in tiers})
        """The prompt sizes past which all of a request costs more."""
        self._rates = [self._rates_at(start + 1) for start in (0, *self._tiers)]

    def rates(self, prompt_size: float) -> Rates:
        return self._rates[bisect_left(self._tiers, prompt_size)]

    def _rates_at(self, size: int) -> Rates:
        """The rates in the tier of this prompt size. The package is too slow to ask each time."""
        from genai_prices import Usage

        def price(input_tokens: int = size, **counts: int) -> Decimal:
            usage = Usage(input_tokens=input_tokens, **counts)
            return self._price.calc_price(usage)["total_price"]

        plain = price()
        uncached = price(size + 1) - plain
        return Rates(
            input=float(uncached),
            cache_read=float(price(size + 1, cache_read_tokens=1) - plain),
            cache_write=float(price(size + 1, cache_write_tokens=1) - plain),
            cache_write_1h=float(
                price(size + 1, cache_write_tokens=1, cache_write_1h_tokens=1) - plain
            ),
            output=float(price(output_tokens=1) - plain),
            call=float(plain - uncached * size),
        )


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
