"""Printing `usage`: what sessions cost."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from itertools import compress
from typing import NamedTuple

from rich.console import Console
from rich.text import Text

from memcli.analysis.usage import Totals, combined
from memcli.cli.output import one_line, paged, print_json, remark
from memcli.cli.views.table import Cell, Column, print_table
from memcli.session.catalog import Catalog, SessionInfo
from memcli.session.listing import nested, project_name, short_ids, with_shown_titles
from memcli.session.usage import By, Usage, dearest_first
from memcli.text.units import format_dollars, format_tokens, plural

_TOTALS_COLUMNS = [
    Column(name, right=True) for name in ("Requests", "Input", "Cached", "Output", "Peak", "Cost")
]
_ONLY_IF_WIDE, _WIDE = ("Cached", "Peak"), 100
"""Columns that make way for titles, on a screen that is not this wide."""
_WIDEST_ID = 28


class _SessionRow(NamedTuple):
    session: SessionInfo
    depth: int
    totals: Totals


def print_rows(usage: Usage, by: Sequence[By], as_json: bool, only: str | None = None) -> None:
    """Print a row of totals for each value of `by`, over all the sessions or `only` one."""
    names = None if only is None else [only]
    rows = usage.rows(*by, names=names)
    carried = usage.carried_by_tool(names) if "tool" in by else None

    def is_estimate(key: Sequence[str | None]) -> bool:
        return usage.estimated is not None and usage.estimated == (only or key[0])

    def parent(key: Sequence[str | None]) -> dict[str, str | None]:
        return {"parent": usage.sessions[key[0] or ""].parent} if by[0] == "session" else {}

    if as_json:
        print_json(
            [
                {"session": only, "model": None, **dict(zip(by, key, strict=True))}
                | parent(key)
                | asdict(totals)
                | {"estimated": is_estimate(key)}
                | ({} if carried is None else {"result_tokens": carried[key[0] or ""]})
                for key, totals in rows.items()
            ]
        )
        return
    headings = ("Week from" if each == "week" else each.capitalize() for each in by)
    columns = [Column(each, fills=True, names=True) for each in headings] + _TOTALS_COLUMNS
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


def print_sessions(usage: Usage, catalog: Catalog, apart: bool) -> None:
    """Print a row for each session. Its sub-agents count in it, or stand `apart` below it."""
    groups = _with_sub_agents(usage)
    if apart:
        rows = [row for group in groups for row in group]
    else:
        rows = [group[0]._replace(totals=_together(group)) for group in groups]
    ids = short_ids(catalog.every())
    titled = with_shown_titles(catalog, (row.session for row in rows))
    table: list[list[Cell]] = [
        ["↳ " * depth + (each.title or "-"), (ids[each.name], "cyan"), *_cells(totals, False)]
        for each, (_, depth, totals) in zip(titled, rows, strict=True)
    ]
    total = _together(rows)
    if len(rows) > 1:
        table.append([("Total", "bold"), "", *_cells(total, False)])
    columns = [
        Column("Title", fills=True),
        Column("Session", _WIDEST_ID, names=True),
        *_TOTALS_COLUMNS,
    ]
    with paged() as out:
        shown = [out.width >= _WIDE or each.heading not in _ONLY_IF_WIDE for each in columns]
        table = [list(compress(row, shown)) for row in table]
        _print_totals(out, list(compress(columns, shown)), table, total, usage)
        if not apart and any(group[1:] for group in groups):
            remark(out, "A session includes its sub-agents. To see them apart, add --by session.")


def _with_sub_agents(usage: Usage) -> list[list[_SessionRow]]:
    """Return each session's row followed by those of its sub-agents, the dearest in all first."""
    own, groups = usage.rows("session"), list[list[_SessionRow]]()
    for session, depth in nested(usage.sessions.values()):
        row = _SessionRow(session, depth, own.get((session.name,)) or combined([]))
        if depth == 0:
            groups.append([row])
        elif row.totals.requests:
            groups[-1].append(row)
    counted = (group for group in groups if _together(group).requests)
    return sorted(counted, key=lambda group: dearest_first(_together(group)))


def _together(rows: Sequence[_SessionRow]) -> Totals:
    return combined([row.totals for row in rows])


def print_session(out: Console, usage: Usage, catalog: Catalog, session: SessionInfo) -> None:
    """Print a session's totals for each model, and for its sub-agents."""
    name, estimated = session.name, bool(usage.estimated)
    out.print(_heading(catalog, session), no_wrap=True, overflow="ellipsis")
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


def _heading(catalog: Catalog, session: SessionInfo) -> Text:
    """A session's short id and title, and where it ran."""
    [titled] = with_shown_titles(catalog, [session])
    id = short_ids(catalog.every()).get(session.name, session.name)
    about = filter(None, (titled.title, project_name(session), session.branch))
    heading = Text.assemble((one_line(id), "bold"), "  ", (one_line(" · ".join(about)), "dim"))
    heading.rstrip()
    return heading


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
    remark(out, cost if table else why_empty(usage))


def why_empty(usage: Usage) -> str:
    if not usage.too_early:
        return "There are no requests to count."
    left_out = plural(usage.too_early, "earlier or undated request")
    return f"There are no requests since then. --since left out {left_out}."


def _cells(totals: Totals, estimated: bool) -> list[Cell]:
    shown = [f"{totals.requests:,}", _tokens(totals.input_tokens), _tokens(totals.cached_tokens)]
    shown += [format_output(totals), _tokens(totals.peak_context)]
    return [
        *("~" + cell if estimated and cell != "-" else cell for cell in shown),
        format_cost(totals),
    ]


def _tokens(count: int | None) -> str:
    return format_tokens(count) if count else "-"


def format_output(totals: Totals) -> str:
    """The output tokens. A `+` means that some of the counts are placeholders."""
    if totals.missing_output_tokens:
        return f"{format_tokens(totals.output_tokens)}+"
    return _tokens(totals.output_tokens)


def format_cost(totals: Totals) -> str:
    """A cost in dollars. A `+` marks a lower bound, and `about_cost` says why."""
    if totals.cost is None:
        return "-"
    is_partial = totals.unpriced_requests or totals.missing_cost
    return _dollars(totals.cost) + ("+" if is_partial else "")


def _dollars(cost: float) -> str:
    """A cost, with more digits where a short run costs less than a cent."""
    if cost and not round(cost, 4):
        return "<$0.0001"
    return format_dollars(cost) if cost >= 0.01 else f"${cost:.4f}"


def about_cost(totals: Totals) -> str:
    """Sentences that say where a cost comes from, and what it leaves out."""
    unpriced = f"{plural(totals.unpriced_requests, 'request')} without a known price"
    if totals.cost is None:
        said = f"No cost: {unpriced}."
    else:
        said = "Costs are list prices, unless the trace gives its own."
        said += f" A + leaves out {unpriced}." if totals.unpriced_requests else ""
    if totals.missing_output_tokens:
        worth = f" ({_dollars(totals.missing_cost)})" if totals.missing_cost else ""
        said += (
            " Some output counts are only placeholders: by the length of the replies, a + leaves"
            f" out about {format_tokens(totals.missing_output_tokens)} output tokens{worth}."
        )
    return said
