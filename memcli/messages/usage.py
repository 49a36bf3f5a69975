"""Providers' token counts, as requests of the log."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from memcli.log.events import COUNTS, LABELS, Request
from memcli.messages.fields import Json, dig, first, ident, objects, word

_MAX_TOKENS = 10**12
_LABEL = re.compile(r"[\w.-]{1,40}", re.ASCII)
_STANDARD_TIERS = "", "standard", "default", "auto", "on_demand", "unspecified"
_ANY_REGION = "", "global", "not_available"
_MAKERS = "anthropic", "openai", "google"
_SIDES = {"advisor_message": "advisor", "compaction": "compaction"}


def counts_in(usage: Json) -> Json:
    """The counts in a `usage` of Anthropic, Chat or Responses, under the names of `Request`.

    Those of any side requests are a list under `sides`. Like the other functions that rename
    counts, it leaves checking them to `request_of`.
    """
    counts = _token_counts(usage) | billing_in(usage)
    iterations = objects(usage.get("iterations"))
    return counts | _split(iterations) if iterations else counts


def _token_counts(usage: Json) -> Json:
    read, written = usage.get("cache_read_input_tokens"), usage.get("cache_creation_input_tokens")
    prompt = usage.get("input_tokens")
    details = first(usage, "prompt_tokens_details", "input_tokens_details")
    if "prompt_tokens" in usage:
        prompt = usage["prompt_tokens"]
    elif details is None:  # Only Anthropic leaves what is cached out of the input.
        prompt = added(prompt, read, written)
    kept_long = dig(usage, "cache_creation", "ephemeral_1h_input_tokens") or dig(
        details, "cache_write_tokens_details", "ttl_12h_tokens"
    )
    output = first(usage, "output_tokens", "completion_tokens")
    about_output = first(usage, "completion_tokens_details", "output_tokens_details")
    thought = dig(about_output, "reasoning_tokens") or dig(about_output, "thinking_tokens")
    return {
        "input_tokens": prompt,
        "cached_tokens": dig(details, "cached_tokens") or read,
        "cache_write_tokens": dig(details, "cache_write_tokens") or written,
        "cache_write_1h_tokens": kept_long or None,
        "output_tokens": with_reasoning(prompt, output, usage.get("total_tokens"), thought),
        "reasoning_tokens": thought,
    }


def _split(iterations: list[Json]) -> Json:
    """Anthropic's `iterations` as `sides`, and as the counts of the last round if it had several.

    The totals beside them add up the rounds, and leave out an advisor and a compaction.
    """
    if any(each.get("type") == "fallback_message" for each in iterations):
        # A model that declined before it wrote anything is not paid for.
        iterations = [each for each in iterations[:-1] if each.get("output_tokens")] + iterations[
            -1:
        ]
    rounds = [each for each in iterations if word(each.get("type")) not in _SIDES]
    last = rounds[-1] if rounds else None
    sides = [
        _token_counts(each)
        | {"side": _SIDES.get(word(each.get("type")), "round"), "model": each.get("model")}
        for each in iterations
        if each is not last
    ]
    own = _token_counts(rounds[-1]) if len(rounds) > 1 else {}
    return own | {"sides": sides} if sides else {}


def billing_in(about: Any) -> Json:
    """The tier, region and cost that a response, its `usage` or its settings give, if any."""
    if not isinstance(about, dict):
        return {}
    found: Json = {}
    for key in ("service_tier", "speed"):
        if (tier := word(about.get(key))) not in _STANDARD_TIERS:
            found["tier"] = tier
    if (region := word(about.get("inference_geo"))) not in _ANY_REGION:
        found["region"] = region
    if (cost := about.get("cost")) is not None:
        found["cost"] = cost
        if about.get("is_byok"):  # With the user's own key, OpenRouter's `cost` is only its fee.
            upstream = as_cost(dig(about, "cost_details", "upstream_inference_cost"))
            found["cost"] = upstream and upstream + (as_cost(cost) or 0)
    return found


def hosted_by(provider: Any) -> Json:
    """A provider as a request's `host`. A maker's name often stands for any server with its API."""
    host = word(provider)
    return {"host": host} if host and host not in _MAKERS else {}


def gemini_counts(usage: Json) -> Json:
    """The counts in Gemini's `usageMetadata`, which leaves out any that is zero."""
    prompt, thoughts = usage.get("prompt_token_count"), usage.get("thoughts_token_count")
    return {
        "input_tokens": added(prompt, usage.get("tool_use_prompt_token_count")),
        "cached_tokens": usage.get("cached_content_token_count"),
        "output_tokens": added(usage.get("candidates_token_count") or 0, thoughts),
        "reasoning_tokens": thoughts,
    }


def langchain_counts(usage: Json, about: Any) -> Json:
    """The counts in LangChain's `usage_metadata`, with what `response_metadata` adds to them."""
    raw = dig(about, "token_usage") or dig(about, "usage")
    billing = hosted_by(dig(about, "model_provider")) | billing_in(about) | billing_in(raw)
    if isinstance(raw, dict) and (not usage or raw.get("iterations")):
        return counts_in(raw) | billing
    read, about_output = usage.get("input_token_details"), usage.get("output_token_details")
    short, long = (dig(read, f"ephemeral_{span}_input_tokens") for span in ("5m", "1h"))
    prompt, output, total = (usage.get(f"{name}_tokens") for name in ("input", "output", "total"))
    thought = _in_any_tier(about_output, "reasoning")
    return billing | {
        "input_tokens": prompt,
        "cached_tokens": _in_any_tier(read, "cache_read"),
        "cache_write_tokens": _in_any_tier(read, "cache_creation") or added(0, short, long) or None,
        "cache_write_1h_tokens": long or None,
        "output_tokens": with_reasoning(prompt, output, total, thought),
        "reasoning_tokens": thought,
    }


def pydantic_ai_counts(usage: Json, response: Json) -> Json:
    """The counts of Pydantic AI. Versions before 0.7 have other names, and most under `details`."""
    details = usage.get("details") or {}
    read = first(details, "cached_tokens", "cache_read_input_tokens", "cached_content_tokens")
    written = details.get("cache_creation_input_tokens")
    thought = first(details, "reasoning_tokens", "thoughts_tokens")
    counts = {
        "input_tokens": first(usage, "input_tokens", "request_tokens"),
        "cached_tokens": usage.get("cache_read_tokens", read),
        "cache_write_tokens": usage.get("cache_write_tokens", written),
        "cache_write_1h_tokens": usage.get("cache_write_1h_tokens") or None,
        "output_tokens": first(usage, "output_tokens", "response_tokens"),
        "reasoning_tokens": usage.get("output_reasoning_tokens") or thought,
    }
    if "message_iterations" in details:
        # Its totals and its cost include a compaction. It keeps no advisor's model or cost.
        advisor = {"side": "advisor", "model": "advisor", "cost": None}
        sides = [
            _anthropic_details(details, "compaction_") | {"side": "compaction"},
            _anthropic_details(details, "advisor_") | advisor,
        ]
        counts = _anthropic_details(details, "")
        counts |= {"calls": details["message_iterations"], "sides": sides}
    billing = billing_in(response.get("provider_details"))
    return counts | billing | hosted_by(response.get("provider_name"))


def _anthropic_details(details: Json, prefix: str) -> Json:
    own = {key.removeprefix(prefix): n for key, n in details.items() if key.startswith(prefix)}
    return _token_counts(own | {"cache_creation": own})


def _in_any_tier(details: Any, name: str) -> Any:
    """A count by name. The name may follow a service tier, as in `priority_cache_read`."""
    keys = details if isinstance(details, dict) else ()
    return next((details[key] for key in keys if key.endswith(name)), None)


def input_counts(uncached: Any, read: Any, written: Any) -> Json:
    """The input counts of a producer that leaves cached tokens out of its input."""
    whole = added(uncached, read, written)
    return {"input_tokens": whole, "cached_tokens": read, "cache_write_tokens": written}


def output_estimate(output: int, characters: int) -> int | None:
    """The likely tokens in a reply of this length, if its `output` count is far too small for it.

    Real replies have about 3 characters to a token, and hardly ever more than 4.
    """
    return characters // 3 if characters > 6 * output + 20 else None


def with_cached(prompt: Any, output: Any, total: Any, *cached: Any) -> Any:
    """The whole input count. The total shows whether `prompt` already has the cached tokens."""
    return prompt if added(prompt, output) == as_count(total) else added(prompt, *cached)


def with_reasoning(prompt: Any, output: Any, total: Any, reasoning: Any) -> Any:
    """The whole output count. The total shows if `output` lacks the reasoning, as at xAI."""
    is_apart = reasoning and total and added(prompt, output, reasoning) == as_count(total)
    return added(output, reasoning) if is_apart else output


def added(main: Any, *others: Any) -> Any:
    """The sum of token counts. A bad `main` is returned as it is, and a bad other counts as 0."""
    whole = as_count(main)
    if whole is None:
        return main
    for each in others:
        whole += as_count(each) or 0
    return whole


def as_count(value: Any) -> int | None:
    """A number of tokens, also where it was saved as `12.0` or `"12"`."""
    if type(value) is not int:
        text = ident(value) if isinstance(value, str | float) else None
        value = int(text) if text and text.isascii() and text.isdecimal() and len(text) < 20 else -1
    return value if 0 <= value < _MAX_TOKENS else None


def request_of(
    counts: Json,
    cost: Any = None,
    *,
    model: str | None = None,
    key: str | None = None,
    timestamp: datetime | None = None,
) -> tuple[Request | None, list[str]]:
    """A request with the counts that are valid, and the names of those that are not.

    If all counts are zero there is no request: producers write zeros where they have no counts.
    """
    # Filled in place, as a frozen class's own constructor takes longer than all the rest.
    request = object.__new__(Request)
    fields, bad, is_counted = vars(request), [], False
    fields["model"] = model
    for name in COUNTS:
        if (given := counts.get(name)) is not None:
            fields[name] = count = as_count(given)
            if count is None:
                bad.append(name)
            elif count:
                is_counted = True
    if not (bad or is_counted):
        return None, []
    for name in ("input_tokens", "output_tokens"):
        if name not in fields:
            bad.append(name)
    if (cost := cost or counts.get("cost")) is not None:
        fields["cost"] = 0 if cost == 0 and counts.get("side") else as_cost(cost)
    fields["key"], fields["timestamp"] = key, timestamp
    if "calls" in counts and (calls := as_count(counts["calls"]) or 0) > 1:
        fields["calls"] = calls
    for name in ("estimate", "output_estimate"):
        if name in counts:
            fields[name] = as_count(counts[name])
    for name in LABELS:
        if type(label := counts.get(name)) is str and _LABEL.fullmatch(label):
            fields[name] = label
    return request, bad


def side_counts(counts: Json, cost: Any, model: Any) -> Iterator[Json]:
    """The counts of a reply's side requests, each with its `model`. They go before its own."""
    shared = {name: counts.get(name) for name in ("host", "tier", "region")}
    # A cost that the trace gives is that of the whole reply.
    shared["cost"] = 0 if as_cost(cost or counts.get("cost")) else None
    for side in counts.get("sides", ()):
        own = shared | side | {"model": ident(side.get("model") or model)}
        if own["side"] == "advisor" and own["tier"] == "fast":  # Speed is set for the main model.
            own["tier"] = None
        yield own


def as_cost(value: Any) -> float | None:
    """Dollars, also where they were saved as text. A producer that knows no price writes 0."""
    if isinstance(value, str):
        with suppress(ValueError):
            value = float(value)
    return value if type(value) in (int, float) and 0 < value < math.inf else None
