"""A generation's model, token counts and cost, as a span's attributes."""

from __future__ import annotations

from typing import Any

from memcli.messages.content import Json, dig, embedded, first, word
from memcli.messages.usage import added, as_count


def usage_of(generation: Json) -> Json:
    counts = {key.lower(): n for key, n in embedded(generation.get("usageDetails")).items()}
    older = embedded(generation.get("usage"))
    if not counts and word(older.get("unit")) in ("", "tokens"):
        counts = {key.lower(): n for key, n in older.items()}
    asked = first(counts, "input", "input_tokens", "prompt_tokens")
    made = first(counts, "output", "output_tokens", "completion_tokens")
    # Each token should stand under one name, but some producers count theirs in `input` too.
    if added(asked, made) != as_count(counts.get("total")):
        asked, made = added(asked, *_parts(counts, "input")), added(made, *_parts(counts, "output"))
    cost = dig(generation, "costDetails", "total")
    return {
        "gen_ai.response.model": first(generation, "model", "providedModelName"),
        "gen_ai.usage.input_tokens": asked,
        "gen_ai.usage.cache_read.input_tokens": _named(counts, "cache_read", "cached"),
        "gen_ai.usage.cache_creation.input_tokens": _named(counts, "cache_creation", "cache_write"),
        "gen_ai.usage.output_tokens": made,
        "gen_ai.usage.reasoning_tokens": _named(counts, "reasoning", "thoughts"),
        "llm.cost.total": cost or first(generation, "totalCost", "calculatedTotalCost"),
    }


def _parts(counts: Json, side: str) -> list[Any]:
    """As in Langfuse's own totals, every name with `input` in it is a part of the input."""
    return [n for key, n in counts.items() if side in key and key not in (side, f"{side}_tokens")]


def _named(counts: Json, *words: str) -> Any:
    found = [n for key, n in counts.items() if any(each in key for each in words)]
    return max(found, key=lambda n: as_count(n) or 0, default=None)
