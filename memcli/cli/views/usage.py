"""What sessions cost, and what filled one session's context."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import pairwise
from math import inf
from typing import Any

from rich.console import Console
from rich.text import Text

from memcli.analysis.context_size import UNSEEN, Category, ContextSizes, PromptSize, Scale
from memcli.analysis.usage import Totals, combined
from memcli.calls.describe import headline
from memcli.cli.output import one_line, paged, print_json, remark
from memcli.cli.views.table import Cell, Column, print_table
from memcli.session.catalog import SessionInfo
from memcli.session.usage import By, Usage
from memcli.text.units import format_tokens, plural

_FIGURES = [
    Column(name, right=True) for name in ("Requests", "Input", "Cached", "Output", "Peak", "Cost")
]


def format_cost(totals: Totals) -> str:
    if totals.cost is None:
        return "-"
    dollars = f"${totals.cost:,.2f}" if totals.cost >= 0.01 else f"${totals.cost:.4f}"
    if totals.cost and not round(totals.cost, 4):
        dollars = "<$0.0001"
    return dollars + "+" * bool(totals.unpriced_requests)


def about_cost(totals: Totals) -> str:
    unpriced = f"{plural(totals.unpriced_requests, 'request')} without a known price"
    if totals.cost is None:
        return f"No cost: {unpriced}."
    left_out = f" A + leaves out {unpriced}." if totals.unpriced_requests else ""
    return f"Costs are list prices, unless the trace gives its own.{left_out}"


def print_rows(usage: Usage, by: Sequence[By], as_json: bool, only: str | None = None) -> None:
    """A row for each value of `by`, over all the sessions or `only` one."""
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
    columns = [Column(each.capitalize(), fills=True, names=True) for each in by] + _FIGURES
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
    """Its own requests by model, and its sub-agents' share beside them."""
    name, estimated = session.name, bool(usage.estimated)
    about = " · ".join(one_line(each) for each in (session.project, session.branch) if each)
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
    _print_totals(out, [Column("Model", fills=True, names=True), *_FIGURES], table, total, usage)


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
    sizes = totals.input_tokens, totals.cached_tokens, totals.output_tokens, totals.peak_context
    shown = [f"{totals.requests:,}", *(format_tokens(size) if size else "-" for size in sizes)]
    return [
        *("~" + cell if estimated and cell != "-" else cell for cell in shown),
        format_cost(totals),
    ]


_BANDS = {
    "unseen": "not in the transcript",
    "system": "system prompt",
    "summary": "summary",
    "conversation": "conversation",
}
_CHART_HEIGHT, _WIDEST_CHART, _BAR = 8, 100, 24
_BANDS_SHOWN, _RESULTS_SHOWN = 10, 5


def band_name(band: Category) -> str:
    return band[1] or _BANDS[band[0]]


def prompt_json(occupancy: ContextSizes, at: int) -> dict[str, Any] | None:
    if (prompt := occupancy.at(at)) is None:
        return None
    bands = occupancy.breakdown(prompt).most_common()
    return {
        "step": prompt.step,
        "tokens": prompt.tokens,
        "estimated": occupancy.estimated,
        "scale": round(occupancy.scale(prompt).ratio, 3),
        "parts": [{"kind": kind, "tool": tool or None, "tokens": n} for (kind, tool), n in bands],
    }


def print_occupancy(out: Console, occupancy: ContextSizes, at: int | None, exact: bool) -> None:
    if (prompt := occupancy.peak if at is None else occupancy.at(at)) is None:
        return
    source = "estimated from the transcript" if occupancy.estimated else "as reported"
    out.print(Text.assemble(("\nContext over time", "bold"), (f", {source}", "dim")))
    out.print(*_chart(occupancy, prompt, min(out.width, _WIDEST_CHART)), sep="\n", soft_wrap=True)
    size = f"{'~' * occupancy.estimated}{plural(prompt.tokens, 'token')}"
    when = f"{'At its peak, a' if at is None else 'A'}fter step {prompt.step:,}"
    out.print(Text(f"\n{when}: {size}", "bold"))
    _print_bands(out, occupancy, prompt)
    if not occupancy.estimated:
        ours = "tiktoken's count" if exact else "an estimate"
        remark(
            out,
            f"The total is reported. The parts are {ours}{_scaling(occupancy.scale(prompt))}."
            " Not in the transcript: any system prompt, tool schemas, hidden reasoning and images.",
        )
    _print_costliest(out, occupancy)


def _scaling(scale: Scale) -> str:
    if scale == Scale():
        return ", unscaled"
    each = f", plus {scale.overhead:.0f} a step" if round(scale.overhead) else ""
    return f" times {scale.ratio:.2f}{each}, going by how this session's prompts grew"


def _chart(occupancy: ContextSizes, chosen: PromptSize, width: int) -> Iterator[Text]:
    """A column is the largest of its requests, so that no peak is lost."""
    prompts, margin = occupancy.prompts, 7
    room = max(width - margin - 1, 10)
    wide = max(min(room // len(prompts), 4), 1)
    count = min(len(prompts), room)
    groups = [
        prompts[len(prompts) * n // count : len(prompts) * (n + 1) // count] for n in range(count)
    ]
    top = max(prompt.tokens for prompt in prompts) or 1
    halves = [max(round(max(p.tokens for p in g) / top * _CHART_HEIGHT * 2), 1) for g in groups]
    styles = ["yellow" if any(p is chosen for p in group) else "blue" for group in groups]
    for row in range(_CHART_HEIGHT, 0, -1):
        label = format_tokens(top * row / _CHART_HEIGHT) if row % 4 == 0 else ""
        line = Text(f"{label:>{margin - 2}} │", "dim")
        for height, style in zip(halves, styles, strict=True):
            line.append(" ▄█"[min(max(height - 2 * row + 2, 0), 2)] * wide, f"not dim {style}")
        line.rstrip()
        yield line
    starts = [0, *(group[-1].step + 1 for group in groups[:-1]), inf]
    axis = "".join(
        ("▲" if any(start <= n < end for n in occupancy.compactions) else "─").ljust(wide, "─")
        for start, end in pairwise(starts)
    )
    yield Text(f"{'0':>{margin - 2}} └{axis}", "dim")
    first, last = prompts[0].step, prompts[-1].step
    steps = f"step {last:,}" if first == last else f"steps {first:,} to {last:,}"
    ends = f"{steps}, in {plural(len(prompts), 'request')}"
    marked = ", ".join(f"{number:,}" for number in occupancy.compactions[:6])
    more = ", …" * (len(occupancy.compactions) > 6)
    yield Text(" " * margin + ends + (f"   ▲ compacted at {marked}{more}" if marked else ""), "dim")


def _print_bands(out: Console, occupancy: ContextSizes, prompt: PromptSize) -> None:
    bands = occupancy.breakdown(prompt)
    unseen = bands.pop(UNSEEN, 0)
    largest = bands.most_common()
    named = [(band_name(band), size, "green" if band[1] else "blue") for band, size in largest]
    if rest := named[_BANDS_SHOWN:]:
        named[_BANDS_SHOWN:] = [(plural(len(rest), "other"), sum(n for _, n, _ in rest), "green")]
    named += [(band_name(UNSEEN), unseen, "magenta")] * bool(unseen)
    most = max((size for _, size, _ in named), default=1)
    rows: list[list[Cell]] = [
        [
            name,
            f"~{size:,}",
            f"{size / prompt.tokens:.0%}",
            ("█" * round(size / most * _BAR), style),
        ]
        for name, size, style in named
    ]
    columns = [
        Column("Part", 28, names=True),
        Column("Tokens", right=True),
        Column("Share", right=True),
    ]
    print_table(out, [*columns, Column("", fills=True)], rows)


def _print_costliest(out: Console, occupancy: ContextSizes) -> None:
    rows: list[list[Cell]] = [
        [
            (each.call.handle, "cyan"),
            *(f"~{each.size:,}", f"{each.requests:,}", f"~{format_tokens(each.tokens)}"),
            headline(each.call),
        ]
        for each in occupancy.carried()[:_RESULTS_SHOWN]
        if each.tokens
    ]
    if rows:
        out.print(Text("\nCostliest results: size times the requests that carried them", "bold"))
        figures = (Column(name, right=True) for name in ("Size", "Requests", "In all"))
        print_table(out, [Column("ID"), *figures, Column("Call", fills=True)], rows)
