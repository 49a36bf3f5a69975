"""Printing `usage`: what sessions cost, and what filled one session's context."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import pairwise
from math import inf
from typing import Any

from rich.console import Console
from rich.text import Text

from memcli.analysis.context_size import UNSEEN, ContextSizes, PromptSize, Scale
from memcli.analysis.usage import Totals, combined
from memcli.calls.describe import headline
from memcli.cli.charts import (
    AXIS_WIDTH,
    ChartColumn,
    category_label,
    column_chart,
    column_spans,
    swatches,
)
from memcli.cli.output import one_line, paged, print_json, remark
from memcli.cli.views.table import Cell, Column, print_table
from memcli.session.catalog import SessionInfo
from memcli.session.usage import By, Usage
from memcli.text.units import format_tokens, plural

_TOTALS_COLUMNS = [
    Column(name, right=True) for name in ("Requests", "Input", "Cached", "Output", "Peak", "Cost")
]
_CHART_HEIGHT, _WIDEST_CHART, _WIDEST_COLUMN, _BAR = 8, 100, 4, 24
_PARTS_SHOWN, _RESULTS_SHOWN = 10, 5


def print_rows(usage: Usage, by: Sequence[By], as_json: bool, only: str | None = None) -> None:
    """Print a row of totals for each value of `by`, over all the sessions or `only` one."""
    names = None if only is None else [only]
    rows = usage.rows(*by, names=names)
    carried = usage.carried_by_tool(names) if "tool" in by else None

    def is_estimate(key: Sequence[str | None]) -> bool:
        return usage.estimated is not None and usage.estimated == (only or key[0])

    if as_json:
        print_json(
            [
                {"session": only, "model": None, **dict(zip(by, key, strict=True))}
                | asdict(totals)
                | {"estimated": is_estimate(key)}
                | ({} if carried is None else {"result_tokens": carried[key[0] or ""]})
                for key, totals in rows.items()
            ]
        )
        return
    columns = [Column(each.capitalize(), fills=True, names=True) for each in by] + _TOTALS_COLUMNS
    table = [
        [*(k or "-" for k in key), *_cells(each, is_estimate(key))] for key, each in rows.items()
    ]
    if carried is not None:
        columns.append(Column("Results", right=True))
        for key, row in zip(rows, table, strict=True):
            row.append(f"~{format_tokens(size)}" if (size := carried[key[0] or ""]) else "")
    total = combined(rows.values())
    if len(rows) > 1:
        cells = [("Total", "bold"), *[""] * (len(by) - 1), *_cells(total, bool(usage.estimated))]
        table.append(cells + [""] * (len(columns) - len(cells)))
    with paged() as out:
        _print_totals(out, columns, table, total, usage)
        if carried:
            remark(
                out,
                "A request counts under the tool that its reply called first. Results is"
                " an estimate of all the input that was the tool's results.",
            )


def print_session(out: Console, usage: Usage, session: SessionInfo) -> None:
    """Print a session's totals for each model, and for its sub-agents."""
    name, estimated = session.name, bool(usage.estimated)
    about = " · ".join(one_line(each) for each in (session.folder, session.branch) if each)
    out.print(Text.assemble((one_line(name), "bold"), (f"  {about}" if about else "", "dim")))
    shares = usage.shares(name)
    table: list[list[Cell]] = [
        # Only the session's own row, the first, can be an estimate.
        [label, *_cells(each, estimated and not at)]
        for at, (label, each) in enumerate(shares)
    ]
    total = combined([each for _, each in shares])
    if len(table) > 1:
        table.append([("Total", "bold"), *_cells(total, estimated)])
    _print_totals(
        out, [Column("Model", fills=True, names=True), *_TOTALS_COLUMNS], table, total, usage
    )


def _print_totals(
    out: Console,
    columns: Sequence[Column],
    table: Sequence[Sequence[Cell]],
    total: Totals,
    usage: Usage,
) -> None:
    if table:
        print_table(out, columns, table)
    cost = "Estimates are not priced." if usage.estimated and not total.cost else about_cost(total)
    remark(out, cost if table else _why_empty(usage))


def _why_empty(usage: Usage) -> str:
    if not usage.too_early:
        return "There are no requests to count."
    left_out = plural(usage.too_early, "earlier or undated request")
    return f"There are no requests since then. --since left out {left_out}."


def _cells(totals: Totals, estimated: bool) -> list[Cell]:
    counts = totals.input_tokens, totals.cached_tokens, totals.output_tokens, totals.peak_context
    shown = [f"{totals.requests:,}", *(format_tokens(size) if size else "-" for size in counts)]
    return [
        *("~" + cell if estimated and cell != "-" else cell for cell in shown),
        format_cost(totals),
    ]


def format_cost(totals: Totals) -> str:
    """A cost in dollars. A `+` means that some requests have no known price."""
    if totals.cost is None:
        return "-"
    dollars = f"${totals.cost:,.2f}" if totals.cost >= 0.01 else f"${totals.cost:.4f}"
    if totals.cost and not round(totals.cost, 4):
        dollars = "<$0.0001"
    return f"{dollars}+" if totals.unpriced_requests else dollars


def about_cost(totals: Totals) -> str:
    """A sentence that says where a cost comes from, and what it leaves out."""
    unpriced = f"{plural(totals.unpriced_requests, 'request')} without a known price"
    if totals.cost is None:
        return f"No cost: {unpriced}."
    left_out = f" A + leaves out {unpriced}." if totals.unpriced_requests else ""
    return f"Costs are list prices, unless the trace gives its own.{left_out}"


def print_context_sizes(out: Console, sizes: ContextSizes, at: int | None, exact: bool) -> None:
    """Chart the size of the context, and break it down after step `at` or at its peak."""
    if (prompt := sizes.peak if at is None else sizes.at(at)) is None:
        return
    source = "estimated from the transcript" if sizes.estimated else "as reported"
    out.print(Text.assemble(("\nContext over time", "bold"), (f", {source}", "dim")))
    out.print(*_chart(sizes, prompt, min(out.width, _WIDEST_CHART)), sep="\n", soft_wrap=True)
    size = f"{'~' if sizes.estimated else ''}{plural(prompt.tokens, 'token')}"
    when = f"{'At its peak, a' if at is None else 'A'}fter step {prompt.step:,}"
    out.print(Text(f"\n{when}: {size}", "bold"))
    _print_breakdown(out, sizes, prompt)
    if not sizes.estimated:
        counted_by = "tiktoken's count" if exact else "an estimate"
        remark(
            out,
            f"The total is reported. The parts are {counted_by}{_scaling(sizes.scale(prompt))}."
            " Not in the transcript: any system prompt, tool schemas, hidden reasoning and images.",
        )
    _print_costliest(out, sizes)


def _chart(sizes: ContextSizes, chosen: PromptSize, width: int) -> Iterator[Text]:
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
        marks = ("▲" if compacted else "─").ljust(cells, "─")
        columns += [ChartColumn(tokens, style, (mark, "dim")) for mark in marks]
    yield from column_chart(columns, _CHART_HEIGHT)
    first, last = prompts[0].step, prompts[-1].step
    steps = f"step {last:,}" if first == last else f"steps {first:,} to {last:,}"
    caption = f"{steps}, in {plural(len(prompts), 'request')}"
    if compactions := [f"{number:,}" for number in sizes.compactions]:
        listed = [*compactions[:6], "…"] if compactions[6:] else compactions
        caption += f"   ▲ compacted at {', '.join(listed)}"
    yield Text(" " * AXIS_WIDTH + caption, "dim")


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
