"""Laying out text for a terminal. Tables stay quick at a hundred thousand rows."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text

from memcli.cli.output import one_line
from memcli.text.shorten import shorten, without_middle

Cell = str | tuple[str, str]
"""A text, perhaps with a style."""

_GAP = "  "
_NARROWEST_FILL = 12
_LONGEST_NAME = 1000
_ROWS_AT_ONCE = 500


@dataclass(frozen=True)
class Column:
    """A table's column: its heading, its greatest width, and how its cells are set."""

    heading: str
    widest: int = 200
    right: bool = False
    fills: bool = False
    """Whether it takes the room that the others leave."""
    names: bool = False
    """Whether it holds names or paths, which often differ only at their ends."""


def print_table(out: Console, columns: Sequence[Column], rows: Iterable[Sequence[Cell]]) -> None:
    """Print a table with one line for each row. Cells are cut to fit."""
    cells = [[(column.heading, "bold") for column in columns]]
    limits = [_LONGEST_NAME if column.names else out.width for column in columns]
    cells += [[_cell(cell, n) for cell, n in zip(row, limits, strict=True)] for row in rows]
    widths = [
        min(max(cell_len(row[at][0]) for row in cells), column.widest)
        for at, column in enumerate(columns)
    ]
    spare = out.width - sum(widths) - len(_GAP) * (len(columns) - 1)
    for at, column in enumerate(columns):
        if column.fills and spare < 0:
            widths[at] = max(widths[at] + spare, min(widths[at], _NARROWEST_FILL))
    for start in range(0, len(cells), _ROWS_AT_ONCE):
        lines = cells[start : start + _ROWS_AT_ONCE]
        out.print(Segments([s for row in lines for s in _line(row, columns, widths)]), crop=False)


def print_wrapped(out: Console, rows: Iterable[tuple[Text, str]]) -> None:
    """Print labelled sentences, each wrapped beside its label and never cut."""
    listed = list(rows)
    indent = max((label.cell_len for label, _ in listed), default=0) + len(_GAP)
    for label, sentence in listed:
        lines = textwrap.wrap(sentence, max(out.width - indent, _NARROWEST_FILL))
        padding = " " * (indent - label.cell_len) if lines else ""
        out.print(label + padding + f"\n{' ' * indent}".join(lines), soft_wrap=True)


def print_line(out: Console, line: Text) -> None:
    """Print a text on one line, cut to the width of the screen."""
    line.plain = fit_width(line.plain, out.width)
    out.print(line, soft_wrap=True)


def fit_width(text: str, width: int, cut: Callable[[str, int], str] = shorten) -> str:
    """Cut a text to at most `width` terminal cells. A character may take two."""
    shown, limit = text, width
    while (over := cell_len(shown) - max(width, 1)) > 0:
        shown = cut(text, limit := min(limit, len(shown) - (over + 1) // 2))
    return shown


def _cell(cell: Cell, limit: int) -> tuple[str, str]:
    text, style = (cell, "") if isinstance(cell, str) else cell
    return one_line(text, limit), style


def _line(
    row: Sequence[tuple[str, str]], columns: Sequence[Column], widths: Sequence[int]
) -> Iterator[Segment]:
    pending = ""  # Padding is written only where something follows it.
    for (text, style), column, width in zip(row, columns, widths, strict=True):
        shown = fit_width(text, width, without_middle if column.names else shorten)
        padding = " " * (width - cell_len(shown))
        pending += padding if column.right else ""
        if shown and style:
            yield from (Segment(pending), Segment(shown, Style.parse(style)))
        elif shown:
            yield Segment(pending + shown)
        pending = "" if shown else pending
        pending += _GAP if column.right else padding + _GAP
    yield Segment.line()
