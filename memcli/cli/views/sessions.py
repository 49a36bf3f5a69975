"""The table of sessions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from rich.console import Console

from memcli.cli.output import one_line, remark, write
from memcli.cli.views.table import Cell, Column, print_table
from memcli.session.catalog import SessionInfo
from memcli.session.listing import agent_of, nested, project_name
from memcli.text.units import format_size
from memcli.values import local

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


def print_sessions(
    out: Console, sessions: Sequence[SessionInfo], current: str, ids: Mapping[str, str]
) -> None:
    """Print a row for each session. On a narrow screen, details give way to the title."""
    details = [
        (column, value)
        for width, column, value in _DETAILS
        if out.width >= width and any(map(value, sessions))
    ]
    time_format = "%Y-%m-%d %H:%M" if out.width >= _ROOM_FOR_TIMES else "%Y-%m-%d"
    columns = [Column(""), Column("Title", fills=True), Column("Session"), Column("Last step")]

    def row(each: SessionInfo, depth: int) -> list[Cell]:
        indent = "· " * (depth - 1) + "└ " if depth else ""
        id, time = ids.get(each.name, each.name), each.newest_time
        if depth and id != each.name and "/" in id:  # Its parent's row has the start.
            id = f"…/{id.partition('/')[2]}"
        return [
            "*" if each.name == current else "",
            indent + ("(partial) " if each.partial else "") + (each.title or "-"),
            (id, "cyan"),
            (f"{local(time):{time_format}}" if time else "-", "dim"),
            *(value(each) for _, value in details),
        ]

    columns += (column for column, _ in details)
    print_table(out, columns, (row(*each) for each in nested(sessions)))


def print_resume(out: Console, id: str, command: str, for_another: str | None) -> None:
    """Print the command that resumes a session, on one line so that it can be copied."""
    other = f" (for another, {for_another})" if for_another else ""
    remark(out, f"\nTo resume {one_line(id)}{other}:")
    write(out, f"  {command}")
