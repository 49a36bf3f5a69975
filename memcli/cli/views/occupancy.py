"""One session's context: its size over time, and what filled it."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from math import inf
from typing import Any

from rich.console import Console
from rich.text import Text

from memcli.analysis.context_size import UNSEEN, Band, Occupancy, Prompt, Scale
from memcli.calls.describe import headline
from memcli.cli.output import remark
from memcli.cli.views.table import Cell, Column, print_table
from memcli.text.units import format_tokens, plural

_BANDS = {
    "unseen": "not in the transcript",
    "system": "system prompt",
    "summary": "summary",
    "conversation": "conversation",
}
_CHART_HEIGHT, _WIDEST_CHART, _BAR = 8, 100, 24
_BANDS_SHOWN, _RESULTS_SHOWN = 10, 5


def band_name(band: Band) -> str:
    return band[1] or _BANDS[band[0]]


def prompt_json(occupancy: Occupancy, at: int) -> dict[str, Any] | None:
    if (prompt := occupancy.at(at)) is None:
        return None
    bands = occupancy.bands(prompt).most_common()
    return {
        "step": prompt.step,
        "tokens": prompt.tokens,
        "estimated": occupancy.estimated,
        "scale": round(occupancy.scale(prompt).ratio, 3),
        "parts": [{"kind": kind, "tool": tool or None, "tokens": n} for (kind, tool), n in bands],
    }


def print_occupancy(out: Console, occupancy: Occupancy, at: int | None, exact: bool) -> None:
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
    each = f", plus {scale.wrapping:.0f} a step" if round(scale.wrapping) else ""
    return f" times {scale.ratio:.2f}{each}, going by how this session's prompts grew"


def _chart(occupancy: Occupancy, chosen: Prompt, width: int) -> Iterator[Text]:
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


def _print_bands(out: Console, occupancy: Occupancy, prompt: Prompt) -> None:
    bands = occupancy.bands(prompt)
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


def _print_costliest(out: Console, occupancy: Occupancy) -> None:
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
