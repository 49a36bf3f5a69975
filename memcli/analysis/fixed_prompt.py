"""The fixed prompt: what every request carries besides the conversation, and what that cost."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable
from typing import NamedTuple

from memcli.analysis.carrying import known_sum, payments
from memcli.analysis.context_size import UNSEEN, Category, ContextHistory, ContextSizes
from memcli.log.prompt_parts import MCP_SERVER, PART_KINDS, server_name
from memcli.steps import ActionStep, Step
from memcli.values import as_text

_ORDER = UNSEEN[0], *PART_KINDS


class FixedPart(NamedTuple):
    """One part of the fixed prompt, over the requests that carried it."""

    kind: str
    """A `PartKind`, or `unseen` for what the first request held and the transcript does not."""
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
    """A session's fixed prompt, the dearest part first. `places` counts only some requests.

    A server that it called but does not list, as a sub-agent may, has a row of no tokens. That
    tells `combined_parts`, which drops such rows, that the server was called.
    """
    if not (paid := payments(history.entries, places)):
        return []
    # Later prompts hold more that is unseen, but that is reasoning and images.
    unseen = min(sizes.breakdown(sizes.prompts[0])[UNSEEN], *(p.tokens for p in sizes.prompts))
    carried = defaultdict[Category, list[tuple[int, float | None]]](list)
    for position, prompt in zip(sizes.positions, sizes.prompts, strict=True):
        if payment := paid.get(position):
            parts, start = sizes.fixed(prompt), 0
            parts[UNSEEN] = min(unseen, prompt.tokens - parts.total())
            for part in sorted(+parts, key=lambda part: _ORDER.index(part[0])):
                carried[part].append((parts[part], payment.cost(start, parts[part])))
                start += parts[part]
    called, found = servers_called(history.state.steps.values()), []
    for (kind, name), requests in carried.items():
        tokens, costs = zip(*requests, strict=True)
        was_called = name in called if kind == "mcp" else None
        found.append(FixedPart(kind, name, max(tokens), sum(tokens), known_sum(costs), was_called))
    unlisted = sorted(name for name in called if ("mcp", name) not in carried)
    return combined_parts(found) + [FixedPart("mcp", name, 0, 0, None, True) for name in unlisted]


def servers_called(steps: Iterable[Step]) -> set[str]:
    """The names of the MCP servers that these steps used."""
    names = set[str]()
    for call in steps:
        if isinstance(call, ActionStep):
            names.update(MCP_SERVER.findall(f"{call.tool_name} {call.extras.get('namespace')}"))
            if call.tool_name == "exec":  # Codex calls tools from a script.
                names.update(MCP_SERVER.findall(as_text(call.tool_args.get("input"))))
            if "mcp" in call.tool_name.lower() and (server := call.tool_args.get("server")):
                name = server_name(as_text(server))  # It read one of the server's resources.
                names.update((name, name.replace("-", "_")))  # Codex's names have no hyphens.
    return names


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
    return sorted(
        (part for part in sums if part.tokens), key=lambda part: (-(part.cost or 0), -part.tokens)
    )
