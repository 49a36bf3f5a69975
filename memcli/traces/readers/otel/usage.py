"""The token counts in model spans, from each convention's spelling."""

from __future__ import annotations

from typing import Any

from memcli.messages.builder import RunBuilder
from memcli.messages.content import Json, first, word
from memcli.messages.usage import added, as_count
from memcli.traces.counting import tell_request
from memcli.traces.spans import Span

_COUNTS = {
    "input_tokens": (
        *("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
        "llm.token_count.prompt",
    ),
    "cached_tokens": (
        *("gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens"),
        "llm.token_count.prompt_details.cache_read",
    ),
    "cache_write_tokens": (
        *("gen_ai.usage.cache_creation.input_tokens", "gen_ai.usage.cache_creation_input_tokens"),
        *("gen_ai.usage.cache_write.input_tokens", "llm.token_count.prompt_details.cache_write"),
        "gen_ai.usage.cache_write_input_tokens",
    ),
    "cache_write_1h_tokens": ("memcli.usage.cache_write_1h.input_tokens",),
    "output_tokens": (
        *("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"),
        "llm.token_count.completion",
    ),
    "reasoning_tokens": (
        *("gen_ai.usage.reasoning.output_tokens", "gen_ai.usage.reasoning_tokens"),
        *("llm.usage.reasoning_tokens", "llm.token_count.completion_details.reasoning"),
    ),
}
_MODEL = ("gen_ai.response.model", "gen_ai.request.model", "llm.model_name")
_COST_PARTS = ("gen_ai.usage.input_cost", "gen_ai.usage.output_cost")


def has_usage(span: Span) -> bool:
    kind = word(first(span.attributes, "openinference.span.kind", "gen_ai.operation.name"))
    counts = _counts(span.attributes).values()
    return not kind.startswith("embedding") and any(n not in (None, 0, "0") for n in counts)


def tell_usage(run: RunBuilder, span: Span, outer: list[Span], calls: int, after: int) -> None:
    """Tell a span's counts. The spans around it may be the ones that name the model."""
    model = next(filter(None, (first(each.attributes, *_MODEL) for each in (span, *outer))), None)
    calls = span.attributes.get("memcli.usage.calls", calls)
    about: Json = {"cost": _cost(span.attributes), "calls": calls, "after": after}
    identity = (span.trace_id, span.span_id, span.start) if span.span_id else ()
    tell_request(run, span.attributes, model, spelling=_counts, identity=identity, **about)


def _counts(attributes: Json) -> Json:
    counts = {name: first(attributes, *spellings) for name, spellings in _COUNTS.items()}
    asked, cached = counts["input_tokens"], (counts["cached_tokens"], counts["cache_write_tokens"])
    # The input should include what is cached, but some pass Anthropic's count on as it is.
    if added(0, *cached) > (as_count(asked) or 0):
        counts["input_tokens"] = added(asked, *cached)
    return counts


def _cost(attributes: Json) -> Any:
    parts = (attributes.get(name) for name in _COST_PARTS)
    total = first(attributes, "llm.cost.total", "gen_ai.usage.cost")
    return total or sum(part for part in parts if type(part) is float)
