"""What a request costs at list prices, which come from the genai-prices package."""

from __future__ import annotations

import re
from bisect import bisect_left
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from itertools import starmap
from typing import TYPE_CHECKING, NamedTuple

from memcli.log.events import Request

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

_SLOT_SECONDS = 1800
"""Prices change on a date, or at a time of day, and so never within half an hour."""

_SURCHARGES = {None: Decimal(1), "us": Decimal("1.1")}
"""By region. The package lacks Anthropic's price for keeping a request in the US."""
_PROXY = re.compile(r"^(?:litellm_proxy|litellm|gateway)/")
_HOST_END = re.compile(r"/|:(?=[a-z])")
"""As in `groq/openai/gpt-oss-120b` and `anthropic:claude-sonnet-4-5`."""
_TAGGED = re.compile(r"(?<!-v\d)(?<!-v\d:\d):")
"""`deepseek-r1:8b` or `deepseek-r1:free`, but not the version in Bedrock's `…-v1:0`."""
_CLOSED = re.compile(r"(?:^|\.)(?:claude|gemini|grok|gpt-(?!oss)|o\d)")
"""The models that only their makers sell, so that a reseller's list price is the maker's."""

_tariffs: dict[tuple[str, str, str | None], _Tariff] = {}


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
    tariff = _tariff(request.host, request.model, request.tier, request.region, slot)
    if tariff is None:
        return None
    if prompt_size is None:
        prompt_size = (request.input_tokens or 0) / (request.calls or 1)
    return tariff.rates(prompt_size)


def cost_of_output(tokens: int, request: Request, now: datetime) -> float:
    """What so many more output tokens would add to a request's list price, if that is its cost."""
    rates = rates_of(request, now) if tokens and request.cost is None else None
    return tokens * rates.output if rates else 0


def _adds_up(request: Request) -> bool:
    written = request.cache_write_tokens or 0
    return (
        request.input_tokens is not None
        and request.input_tokens >= (request.cached_tokens or 0) + written
        and written >= (request.cache_write_1h_tokens or 0)
    )


class _Tariff:
    """A model's prices over some period."""

    def __init__(self, model: str, price: ModelPrice, surcharge: Decimal) -> None:
        self._model, self._price, self._surcharge = model, price, surcharge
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
            return self._price.calc_price(usage)["total_price"] * self._surcharge

        plain = price()
        uncached = price(size + 1) - plain
        written = price(size + 1, cache_write_tokens=1) - plain
        kept_long = price(size + 1, cache_write_tokens=1, cache_write_1h_tokens=1) - plain
        if kept_long == written > uncached and re.search("claude|gpt", self._model):
            # The package lacks this price for OpenAI and some hosts of Claude. Both makers double.
            kept_long = 2 * uncached
        return Rates(
            input=float(uncached),
            cache_read=float(price(size + 1, cache_read_tokens=1) - plain),
            cache_write=float(written),
            cache_write_1h=float(kept_long),
            output=float(price(output_tokens=1) - plain),
            call=float(plain - uncached * size),
        )


@cache
def _tariff(
    host: str | None, name: str | None, tier: str | None, region: str | None, slot: int
) -> _Tariff | None:
    if not name or region not in _SURCHARGES or not (model := _model(host, name)):
        return None
    if name.endswith("-fast") and "fast" not in model.id:  # Copilot's name for that speed.
        tier = "fast"
    price = _price(model, tier, datetime.fromtimestamp(slot * _SLOT_SECONDS, UTC))
    if price is None:
        return None
    if (key := (model.id, repr(price), region)) not in _tariffs:
        _tariffs[key] = _Tariff(model.id, price, _SURCHARGES[region])
    return _tariffs[key]


def _price(model: ModelInfo, tier: str | None, time: datetime) -> ModelPrice | None:
    """A model's price in a tier. Where it has none, the package would give the standard one."""
    if tier is None:
        return model.get_prices(time)
    for variant in model.price_variants or ():
        is_active = variant.constraint is None or variant.constraint.active(time)
        if is_active and list(variant.when.values()) == [tier]:
            return model.get_prices(time, variant.when)
    return None


@cache
def _model(host: str | None, name: str) -> ModelInfo | None:
    """Look a model up in its host's prices, and else in OpenRouter's or its maker's."""
    name = re.sub(r"@(?=\d{8}$)", "-", _PROXY.sub("", name.lower()))  # Vertex's dates follow an @.
    whole = f"{host}/{name}" if host else name
    host, *rest = _HOST_END.split(whole, maxsplit=1)
    if not rest or (f"{host}:" in whole and not _is_provider(host)):
        host, rest = None, [whole]
    own, bare = rest[0], rest[0].rpartition("/")[2]
    if _TAGGED.search(bare):  # Only OpenRouter lists such names. The others are local models.
        tagged = _listed("openrouter", routed := whole.removeprefix("openrouter/"))
        return tagged if tagged and tagged.id == routed else None
    places = [(host.removesuffix("_ai"), own), ("openrouter", whole), (None, whole)] if host else []
    if not host or _CLOSED.search(bare):
        places += [(None, bare), ("aws", bare)]
    return next(filter(None, starmap(_listed, places)), None)


def _listed(provider: str | None, name: str) -> ModelInfo | None:
    """A model in a provider's prices, or with None in those of the maker that its name shows."""
    from genai_prices.data_snapshot import get_snapshot

    with suppress(LookupError):
        return get_snapshot().find_provider_model(name, None, provider, None)[1]
    return None


def _is_provider(name: str) -> bool:
    from genai_prices.data_snapshot import find_provider_by_id, get_snapshot

    return find_provider_by_id(get_snapshot().providers, name) is not None
