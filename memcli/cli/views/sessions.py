"""The table of sessions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise, takewhile
from operator import eq

from rich.console import Console

from memcli.cli.views.table import Cell, Column, print_table
from memcli.session.catalog import SessionInfo
from memcli.session.listing import agent_of, nested, project_name
from memcli.text.shorten import with_ellipses
from memcli.text.units import format_size

Detail = tuple[int, Column, Callable[[SessionInfo], str]]
"""The width of screen from which a column is shown, the column, and what it holds."""

_DETAILS: list[Detail] = [
    (0, Column("Project", 16), project_name),
    (120, Column("Branch", 18, names=True), lambda each: each.branch or ""),
    (100, Column("Agent", 12), agent_of),
    (0, Column("Calls", right=True), lambda each: f"{each.outgoing:,}"),
    (140, Column("Size", right=True), lambda each: format_size(each.size)),
]
_ROOM_FOR_TIMES = 120


def print_sessions(out: Console, sessions: Sequence[SessionInfo], current: str) -> None:
    """Print a row for each session. On a narrow screen, details give way to the title."""
    details = [
        (column, value)
        for width, column, value in _DETAILS
        if out.width >= width and any(map(value, sessions))
    ]
    time_format = "%Y-%m-%d %H:%M" if out.width >= _ROOM_FOR_TIMES else "%Y-%m-%d"
    names = _short_names(sessions, out.width // 4 if out.is_terminal else 200)
    columns = [
        Column(""),
        Column("Session"),
        Column("Last step"),
        *(column for column, _ in details),
    ]

    def row(each: SessionInfo, depth: int) -> list[Cell]:
        indent = "  " * (depth - 1) + "└ " if depth else ""
        return [
            "*" if each.name == current else "",
            (indent + names[each.name], "cyan"),
            (f"{each.newest_time:{time_format}}" if each.newest_time else "-", "dim"),
            *(value(each) for _, value in details),
            ("(partial) " if each.partial else "") + (each.title or ""),
        ]

    print_table(out, [*columns, Column("Title", fills=True)], (row(*s) for s in nested(sessions)))


def _short_names(sessions: Sequence[SessionInfo], width: int) -> dict[str, str]:
    """Cut long names to a start that still tells them apart, and so is enough for `use`."""
    split = {each.name: each.name.partition("/") for each in sessions}
    heads = sorted({head for head, _, _ in split.values()})
    keep = dict.fromkeys(heads, width - 1)
    for one, other in pairwise(heads):
        shared = len(list(takewhile(bool, map(eq, one, other))))
        keep[one], keep[other] = max(keep[one], shared + 1), max(keep[other], shared + 1)

    def start(head: str, slash: str, rest: str) -> str:
        if slash and head in split and len(head + rest) >= width:
            return f"…/{rest}"
        is_short = len(head) <= keep[head] + 1
        return (head if is_short else with_ellipses(head, 0, keep[head])) + slash + rest

    return {name: start(*parts) for name, parts in split.items()}
