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


def cost_of(request: Request, now: datetime) -> float | None:
    """The cost that the trace gave, or else the list price. One without a time is priced `now`.

    None if its model is unknown, or its counts make no sense.
    """
    if request.cost is not None:
        return request.cost
    slot = int((request.timestamp or now).timestamp() // _SLOT_SECONDS)
    if request.model and _adds_up(request) and (tariff := _tariff(request.model, slot)):
        return tariff.cost(request)
    return None


def _adds_up(request: Request) -> bool:
    written = request.cache_write_tokens or 0
    return (
        request.input_tokens is not None
        and request.input_tokens >= (request.cached_tokens or 0) + written
        and written >= (request.cache_write_1h_tokens or 0)
    )


class _Rates(NamedTuple):
    """What a call and each of its counts add to a cost, in dollars.

    Cached tokens are among the input tokens too, so their rate is a discount.
    """

    call: float
    input: float
    cached: float
    written: float
    written_for_an_hour: float
    output: float


class _Tariff:
    """A model's prices over some period."""

    def __init__(self, price: ModelPrice) -> None:
        self._price = price
        tiers = (tier for each in vars(price).values() for tier in getattr(each, "tiers", ()))
        self._tiers = sorted({tier.start for tier in tiers})
        """The prompt sizes past which all of a request costs more."""
        self._rates = [self._rates_at(start + 1) for start in (0, *self._tiers)]

    def cost(self, request: Request) -> float:
        calls, whole = request.calls or 1, request.input_tokens or 0
        rates = self._rates[bisect_left(self._tiers, whole / calls)]
        dollars = (
            rates.call * calls
            + rates.input * whole
            + rates.cached * (request.cached_tokens or 0)
            + rates.written * (request.cache_write_tokens or 0)
            + rates.written_for_an_hour * (request.cache_write_1h_tokens or 0)
            + rates.output * (request.output_tokens or 0)
        )
        return round(dollars, 12)

    def _rates_at(self, size: int) -> _Rates:
        """The rates in the tier of this prompt size. The package is too slow to ask each time."""
        from genai_prices import Usage

        def price(input_tokens: int = size, **counts: int) -> Decimal:
            usage = Usage(input_tokens=input_tokens, **counts)
            return self._price.calc_price(usage)["total_price"]

        plain, written = price(), price(cache_write_tokens=1)
        per_token = price(size + 1) - plain
        return _Rates(
            call=float(plain - per_token * size),
            input=float(per_token),
            cached=float(price(cache_read_tokens=1) - plain),
            written=float(written - plain),
            written_for_an_hour=float(
                price(cache_write_tokens=1, cache_write_1h_tokens=1) - written
            ),
            output=float(price(output_tokens=1) - plain),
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
