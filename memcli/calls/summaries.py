"""A call and its result in one line, made without a model."""

from __future__ import annotations

from collections.abc import Iterable

from memcli.calls.descriptions import describe
from memcli.calls.outcomes import outcome_of
from memcli.steps import Outgoing
from memcli.text.shorten import clip

_WIDTH = 230
_LEAST_FOR_VALUES = 60
_MOST_FOR_VALUES = 130
_MOST_VALUES = 6
_MODEL_WIDTH = 600


def summarize(step: Outgoing, model_summary: str | None = None) -> str:
    """`description: outcome (salient values)`. A model's summary replaces only the outcome."""
    description = describe(step)
    found = outcome_of(step.result, failed=step.state == "failed")
    state = "" if step.state == "completed" else step.state
    status = ", ".join(filter(None, (state, found.status)))
    words, values = found.words, found.values
    if model_summary and model_summary.strip():
        # A short result is its own outcome, and so has no values apart from it.
        words, values = clip(model_summary, _MODEL_WIDTH), values or [found.words]
    line = f"{description}: {', '.join(filter(None, (status, words))) or 'no output'}"
    room = min(max(_WIDTH - len(line), _LEAST_FOR_VALUES), _MOST_FOR_VALUES)
    kept = _new_values(values, line, room)
    return f"{line} ({', '.join(kept)})" if kept else line


def _new_values(values: Iterable[str], said: str, room: int) -> list[str]:
    """Those not said yet, as far as they fit. The first is kept even if it is long."""
    kept: list[str] = []
    for value in values:
        if len(kept) == _MOST_VALUES:
            break
        if value not in said and len(value) <= (room if kept else 300):
            kept.append(value)
            said += f" {value}"
            room -= len(value) + 2
    return kept
