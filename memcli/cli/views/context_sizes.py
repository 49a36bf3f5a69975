"""Printing what filled one session's context, for `usage`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import inf
from typing import Any

from rich.console import Console
from rich.text import Text

from memcli.analysis.cache_misses import CacheMiss
from memcli.analysis.carrying import known_sum
from memcli.analysis.context_size import UNSEEN, ContextSizes, PromptSize, Scale
from memcli.analysis.fixed_prompt import FixedPart
from memcli.analysis.session import SessionAnalysis
from memcli.calls.describe import headline
from memcli.cli.charts import (
    AXIS_WIDTH,
    CACHE_MISS,
    ChartColumn,
    category_label,
    column_chart,
    column_spans,
    describe_miss,
    swatches,
)
from memcli.cli.output import one_line, remark
from memcli.cli.views.table import Cell, Column, print_table
from memcli.text.units import format_dollars, format_tokens, plural

_CHART_HEIGHT, _WIDEST_CHART, _WIDEST_COLUMN, _BAR = 8, 100, 4, 24
_PARTS_SHOWN, _RESULTS_SHOWN, _MISSES_SHOWN = 10, 5, 3


def print_context_sizes(
    out: Console, analysis: SessionAnalysis, at: int | None, fixed: Sequence[FixedPart]
) -> None:
    """Chart the size of the context, and break it down after step `at` or at its peak."""
    sizes, misses, exact = analysis.sizes, analysis.cache_misses, analysis.counter.exact
    if (prompt := sizes.peak if at is None else sizes.at(at)) is None:
        return
    source = "estimated from the transcript" if sizes.estimated else "as reported"
    out.print(Text.assemble(("\nContext over time", "bold"), (f", {source}", "dim")))
    width = min(out.width, _WIDEST_CHART)
    out.print(*_chart(sizes, prompt, misses, width), *_dearest(misses), sep="\n", soft_wrap=True)
    size = f"{'~' if sizes.estimated else ''}{plural(prompt.tokens, 'token')}"
    when = f"{'At its peak, a' if at is None else 'A'}fter step {prompt.step:,}"
    out.print(Text(f"\n{when}: {size}", "bold"))
    _print_breakdown(out, sizes, prompt)
    if not sizes.estimated:
        counted_by = "tiktoken's count" if exact else "an estimate"
        remark(
            out,
            f"The total is reported. The parts are {counted_by}{_scaling(sizes.scale(prompt))}."
            f" Not in the transcript: {_unseen(sizes, prompt)}.",
        )
    _print_fixed_prompt(out, fixed)
    _print_costliest(out, sizes)


def _chart(
    sizes: ContextSizes, chosen: PromptSize, misses: Sequence[CacheMiss], width: int
) -> Iterator[Text]:
    """The lines of the chart. A column shows the largest of its requests, so no peak is lost."""
    prompts = sizes.prompts
    room = max(width - AXIS_WIDTH - 1, 10)
    cells = max(min(room // len(prompts), _WIDEST_COLUMN), 1)
    groups = [prompts[span] for span in column_spans(len(prompts), min(len(prompts), room))]
    starts = [0, *(group[-1].step + 1 for group in groups[:-1]), inf]
    columns = []
    for group, (start, end) in zip(groups, pairwise(starts), strict=True):
        tokens = max(prompt.tokens for prompt in group)
        style = "yellow" if any(prompt is chosen for prompt in group) else "blue"
        compacted = any(start <= number < end for number in sizes.compactions)
        missed = any(start <= miss.step < end for miss in misses)
        marks = [("▲", "dim")] * compacted + [CACHE_MISS] * missed + [("─", "dim")] * cells
        columns += [ChartColumn(tokens, style, mark) for mark in marks[:cells]]
    yield from column_chart(columns, _CHART_HEIGHT)
    first, last = prompts[0].step, prompts[-1].step
    steps = f"step {last:,}" if first == last else f"steps {first:,} to {last:,}"
    caption = f"{steps}, in {plural(len(prompts), 'request')}"
    if compactions := [f"{number:,}" for number in sizes.compactions]:
        listed = [*compactions[:6], "…"] if compactions[6:] else compactions
        caption += f"   ▲ compacted at {', '.join(listed)}"
    yield Text(" " * AXIS_WIDTH + caption, "dim")


def _dearest(misses: Sequence[CacheMiss]) -> Iterator[Text]:
    """The lines under the chart that explain its dearest cache misses."""
    ranked = sorted(misses, key=lambda miss: (-(miss.cost or 0), -miss.tokens))
    lines = [f"cache miss after step {m.step:,}: {describe_miss(m)}" for m in ranked]
    if others := len(lines[_MISSES_SHOWN:]):
        lines[_MISSES_SHOWN:] = [f"and {others:,} more. `memcli savings` adds them up"]
    for line in lines:
        yield Text.assemble(" " * AXIS_WIDTH, CACHE_MISS, (f" {line}", "dim"))


def _print_breakdown(out: Console, sizes: ContextSizes, prompt: PromptSize) -> None:
    breakdown = sizes.breakdown(prompt)
    unseen = breakdown.pop(UNSEEN, 0)
    parts = [(category_label(category), size) for category, size in breakdown.most_common()]
    if rest := parts[_PARTS_SHOWN:]:
        parts[_PARTS_SHOWN:] = [(plural(len(rest), "other"), sum(size for _, size in rest))]
    if unseen:
        parts.append((category_label(UNSEEN), unseen))
    most = max((size for _, size in parts), default=1)
    rows: list[list[Cell]] = [
        [
            label,
            f"~{size:,}",
            f"{size / prompt.tokens:.0%}",
            ("█" * round(size / most * _BAR), style),
        ]
        for (label, size), (_, style) in zip(
            parts, swatches(label for label, _ in parts), strict=True
        )
    ]
    columns = [
        Column("Part", 28, names=True),
        Column("Tokens", right=True),
        Column("Share", right=True),
    ]
    print_table(out, [*columns, Column("", fills=True)], rows)


def _unseen(sizes: ContextSizes, prompt: PromptSize) -> str:
    """What the provider may have counted that this transcript does not show."""
    kinds = {kind for kind, _ in sizes.fixed(prompt)}
    if "tools" in kinds:
        return "hidden reasoning and images"
    lacking = "tool schemas" if "system" in kinds else "system prompt, tool schemas"
    return f"any {lacking}, hidden reasoning and images"


def _print_fixed_prompt(out: Console, parts: Sequence[FixedPart]) -> None:
    if all(part.kind == "unseen" for part in parts):
        return
    rows: list[list[Cell]] = [
        [
            fixed_part_label(part),
            *(f"~{part.size:,}", f"~{format_tokens(part.tokens)}", format_dollars(part.cost)),
        ]
        for part in parts[:_PARTS_SHOWN]
    ]
    if rest := parts[_PARTS_SHOWN:]:
        tokens, cost = sum(part.tokens for part in rest), known_sum(part.cost for part in rest)
        rows.append(
            [plural(len(rest), "other"), "", f"~{format_tokens(tokens)}", format_dollars(cost)]
        )
    out.print(Text("\nThe fixed prompt: what every request carried", "bold"))
    figures = (Column(name, right=True) for name in ("Size", "In all", "Cost"))
    print_table(out, [Column("Part", fills=True, names=True), *figures], rows)
    if idle := [one_line(part.name) for part in parts if part.called is False]:
        remark(out, f"MCP servers that were never called: {', '.join(idle)}.")


def fixed_part_label(part: FixedPart) -> str:
    if part.kind == "mcp":
        return f"MCP server {part.name}"
    return category_label((part.kind, part.name))


def _scaling(scale: Scale) -> str:
    if scale == Scale():
        return ", unscaled"
    each = f", plus {scale.overhead:.0f} a step" if round(scale.overhead) else ""
    return f" times {scale.ratio:.2f}{each}, going by how this session's prompts grew"


def _print_costliest(out: Console, sizes: ContextSizes) -> None:
    rows: list[list[Cell]] = [
        [
            (each.call.handle, "cyan"),
            *(f"~{each.size:,}", f"{each.requests:,}", f"~{format_tokens(each.tokens)}"),
            headline(each.call),
        ]
        for each in sizes.carried()[:_RESULTS_SHOWN]
        if each.tokens
    ]
    if rows:
        out.print(Text("\nCostliest results: size times the requests that carried them", "bold"))
        figures = (Column(name, right=True) for name in ("Size", "Requests", "In all"))
        print_table(out, [Column("ID"), *figures, Column("Call", fills=True)], rows)


def prompt_json(sizes: ContextSizes, at: int) -> dict[str, Any] | None:
    if (prompt := sizes.at(at)) is None:
        return None
    breakdown = sizes.breakdown(prompt).most_common()
    return {
        "step": prompt.step,
        "tokens": prompt.tokens,
        "estimated": sizes.estimated,
        "scale": round(sizes.scale(prompt).ratio, 3),
        "parts": [
            {"kind": kind, "tool": tool or None, "tokens": n} for (kind, tool), n in breakdown
        ],
    }
