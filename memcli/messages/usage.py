"""Providers' token counts, as requests of the log."""

from __future__ import annotations

import math
import re
from contextlib import suppress
from datetime import datetime
from typing import Any

from memcli.log.events import COUNTS, LABELS, Request
from memcli.messages.fields import Json, dig, first, ident

_MAX_TOKENS = 10**12
_LABEL = re.compile(r"[\w-]{1,40}", re.ASCII)


def counts_in(usage: Json) -> Json:
    """The counts in a `usage` of Anthropic, Chat or Responses, under the names of `Request`.

    Like the other functions that rename counts, it leaves checking them to `request_of`.
    """
    read, written = usage.get("cache_read_input_tokens"), usage.get("cache_creation_input_tokens")
    prompt = usage.get("input_tokens")
    details = first(usage, "prompt_tokens_details", "input_tokens_details")
    if "prompt_tokens" in usage:
        prompt = usage["prompt_tokens"]
    elif details is None:  # Only Anthropic leaves what is cached out of the input.
        prompt = added(prompt, read, written)
    output = first(usage, "completion_tokens_details", "output_tokens_details")
    return {
        "input_tokens": prompt,
        "cached_tokens": dig(details, "cached_tokens") or read,
        "cache_write_tokens": dig(details, "cache_write_tokens") or written,
        "cache_write_1h_tokens": dig(usage, "cache_creation", "ephemeral_1h_input_tokens") or None,
        "output_tokens": first(usage, "output_tokens", "completion_tokens"),
        "reasoning_tokens": dig(output, "reasoning_tokens") or dig(output, "thinking_tokens"),
    }


def gemini_counts(usage: Json) -> Json:
    """The counts in Gemini's `usageMetadata`, which leaves out any that is zero."""
    prompt, thoughts = usage.get("prompt_token_count"), usage.get("thoughts_token_count")
    return {
        "input_tokens": added(prompt, usage.get("tool_use_prompt_token_count")),
        "cached_tokens": usage.get("cached_content_token_count"),
        "output_tokens": added(usage.get("candidates_token_count") or 0, thoughts),
        "reasoning_tokens": thoughts,
    }


def langchain_counts(usage: Json) -> Json:
    """The counts in LangChain's `usage_metadata`."""
    read, output = usage.get("input_token_details"), usage.get("output_token_details")
    short, long = (dig(read, f"ephemeral_{span}_input_tokens") for span in ("5m", "1h"))
    return {
        "input_tokens": usage.get("input_tokens"),
        "cached_tokens": _in_any_tier(read, "cache_read"),
        "cache_write_tokens": _in_any_tier(read, "cache_creation") or added(0, short, long) or None,
        "cache_write_1h_tokens": long or None,
        "output_tokens": usage.get("output_tokens"),
        "reasoning_tokens": _in_any_tier(output, "reasoning"),
    }


def _in_any_tier(details: Any, name: str) -> Any:
    """A count by name. The name may follow a service tier, as in `priority_cache_read`."""
    keys = details if isinstance(details, dict) else ()
    return next((details[key] for key in keys if key.endswith(name)), None)


def input_counts(uncached: Any, read: Any, written: Any) -> Json:
    """The input counts of a producer that leaves cached tokens out of its input."""
    whole = added(uncached, read, written)
    return {"input_tokens": whole, "cached_tokens": read, "cache_write_tokens": written}


def with_cached(prompt: Any, output: Any, total: Any, *cached: Any) -> Any:
    """The whole input count. The total shows whether `prompt` already has the cached tokens."""
    return prompt if added(prompt, output) == as_count(total) else added(prompt, *cached)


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
    if cost is not None:
        fields["cost"] = _as_cost(cost)
    fields["key"], fields["timestamp"] = key, timestamp
    if "calls" in counts and (calls := as_count(counts["calls"]) or 0) > 1:
        fields["calls"] = calls
    if "estimate" in counts:
        fields["estimate"] = as_count(counts["estimate"])
    for name in LABELS:
        if type(word := counts.get(name)) is str and _LABEL.fullmatch(word):
            fields[name] = word
    return request, bad


def _as_cost(value: Any) -> float | None:
    """Dollars, also where they were saved as text. A producer that knows no price writes 0."""
    if isinstance(value, str):
        with suppress(ValueError):
            value = float(value)
    return value if type(value) in (int, float) and 0 < value < math.inf else None
