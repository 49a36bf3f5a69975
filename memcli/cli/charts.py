"""The charts that the commands and the browser draw with characters, and their labels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, cycle, groupby
from math import ceil
from typing import TYPE_CHECKING, NamedTuple

from rich.text import Text

from memcli.text.units import format_tokens

if TYPE_CHECKING:
    from memcli.analysis.cache_misses import CacheMiss

CATEGORY_LABELS = {
    "unseen": "not in the transcript",
    "system": "system prompt",
    "tools": "built-in tools",
    "mcp": "MCP servers",
    "agents": "list of agents",
    "skills": "list of skills",
    "instructions": "instruction files",
    "summary": "summary",
    "conversation": "conversation",
    "tool": "calls and results",
}
"""What each kind of content in a prompt is called. The report uses these too."""

AXIS_WIDTH = 7
"""How many cells stand to the left of a chart's first column."""

FREE = "░", "bright_black"
"""How the unused part of a budget is drawn."""

CACHE_MISS = "$", "red"
"""The mark on a chart's axis for a request that missed the cache."""

_BLOCKS = " ▁▂▃▄▅▆▇█"
_ROWS_PER_LABEL = 4
# Each share has a character as well as a colour, so that a bar reads without colours too.
_SWATCHES = {
    "not in the transcript": ("%", "bright_black"),
    "system prompt": ("=", "magenta"),
    "built-in tools": ("$", "bright_magenta"),
    "MCP servers": ("m", "bright_blue"),
    "list of agents": ("a", "magenta"),
    "list of skills": ("s", "bright_magenta"),
    "instruction files": ("i", "bright_blue"),
    "summary": ("*", "bright_red"),
    "conversation": ("+", "blue"),
    "whole results": ("█", "green"),
    "excerpts": ("▒", "yellow"),
    "compressed": (":", "cyan"),
    "free": FREE,
}
_TOOL_CHARACTERS = "█▒#:@&o~"
_TOOL_COLOURS = ("green", "cyan", "yellow", "bright_cyan", "bright_yellow", "white")

Swatch = tuple[str, str]
"""A character and its style."""


def meter(filled: int, width: int) -> str:
    """Return a bar of `width` cells, of which the first `filled` are solid."""
    return "█" * filled + "░" * (width - filled)


class ChartColumn(NamedTuple):
    """One column of a chart of token counts."""

    tokens: int
    style: str
    mark: Swatch
    """What stands below it on the axis."""


def category_label(category: tuple[str, str]) -> str:
    """The name to show for a category of content: its tool's name, or else its kind's label."""
    kind, tool = category
    return tool or CATEGORY_LABELS[kind]


def describe_miss(miss: CacheMiss) -> str:
    """A cache miss in a few words: its cost and its cause."""
    cost = "" if miss.cost is None else f", ${miss.cost:,.2f}"
    return f"{format_tokens(miss.tokens)} tokens{cost}, {miss.why}"


def column_spans(items: int, columns: int) -> list[slice]:
    """The items that each column stands for. With too few, neighbouring columns share one."""
    starts = [items * x // columns for x in range(columns + 1)]
    return [slice(starts[x], max(starts[x + 1], starts[x] + 1)) for x in range(columns)]


def column_chart(columns: Sequence[ChartColumn], height: int, prefix: str = "") -> Iterator[Text]:
    """Yield `height` rows of blocks, and then the axis. `prefix` goes before each token count."""
    top = max(column.tokens for column in columns) or 1
    eighths = [ceil(column.tokens * 8 * height / top) for column in columns]
    for row in range(height, 0, -1):
        is_labelled = (height - row) % _ROWS_PER_LABEL == 0
        label = prefix + format_tokens(top * row / height) if is_labelled else ""
        blocks = (_BLOCKS[min(max(each - 8 * (row - 1), 0), 8)] for each in eighths)
        yield _chart_row(label, "│", zip(blocks, (each.style for each in columns), strict=True))
    yield _chart_row("0", "└", (column.mark for column in columns))


def _chart_row(label: str, edge: str, cells: Iterable[Swatch]) -> Text:
    row = Text.assemble((label.rjust(AXIS_WIDTH - 2).ljust(AXIS_WIDTH - 1) + edge, "dim"))
    for style, run in groupby(cells, key=lambda cell: cell[1]):
        row.append("".join(character for character, _ in run), style)
    row.rstrip()
    return row


def swatches(labels: Iterable[str]) -> list[Swatch]:
    """How to draw each share. Any label that has no swatch of its own is taken for a tool's."""
    for_tools = zip(cycle(_TOOL_CHARACTERS), cycle(_TOOL_COLOURS))
    return [_SWATCHES.get(label) or next(for_tools) for label in labels]


def share_bar(sizes: Sequence[int], drawn_as: Sequence[Swatch], width: int) -> Text:
    """A bar of exactly `width` cells, divided in proportion to the sizes."""
    bar, total = Text(), sum(sizes)
    for so_far, (character, style) in zip(accumulate(sizes), drawn_as, strict=True):
        bar.append(character * (round(so_far / total * width) - len(bar)), style)
    return bar
