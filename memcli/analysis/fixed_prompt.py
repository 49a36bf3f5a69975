"""The fixed prompt: what every request carries besides the conversation, and what that cost."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable
from typing import Literal, NamedTuple

from memcli.analysis.carrying import known_sum, payments
from memcli.analysis.context_size import UNSEEN, ContextHistory, ContextSizes

PartKind = Literal["system", "tools", "instructions", "skills", "agents", "mcp", "unseen"]


class FixedPart(NamedTuple):
    """One part of the fixed prompt, over the requests that carried it."""

    kind: PartKind
    name: str
    """The path of a file of instructions, or the name of an MCP server. Otherwise empty."""
    size: int
    """The most tokens that it took in one request."""
    tokens: int
    """The tokens that it took in all of them."""
    cost: float | None
    """What they paid for it. None if no price is known."""
    called: bool | None
    """For an MCP server, whether any of its tools was called."""


def find_fixed_prompt(
    history: ContextHistory, sizes: ContextSizes, places: Container[int] | None = None
) -> list[FixedPart]:
    """A session's fixed prompt, the dearest part first. `places` counts only some requests."""
    if not (paid := payments(history.entries, places).values()):
        return []
    first = sizes.breakdown(sizes.prompts[0])
    size = min(first[UNSEEN] + first["system", ""], *(each.tokens for each in sizes.prompts))
    cost = known_sum(each.cost(0, size) for each in paid)
    return [FixedPart("unseen", "", size, size * len(paid), cost, None)]


def combined_parts(parts: Iterable[FixedPart]) -> list[FixedPart]:
    """Add up the rows of each part, as of several sessions. The dearest come first."""
    groups = defaultdict[tuple[str, str], list[FixedPart]](list)
    for part in parts:
        groups[part.kind, part.name].append(part)
    sums = (
        max(group, key=lambda part: part.size)._replace(
            tokens=sum(part.tokens for part in group),
            cost=known_sum(part.cost for part in group),
            called=any(part.called for part in group) if kind == "mcp" else None,
        )
        for (kind, _), group in groups.items()
    )
    return sorted(sums, key=lambda part: (-(part.cost or 0), -part.tokens))
