"""The changes that sessions made to a file, as text and as JSON."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from rich.console import Console
from rich.text import Text

from memcli.cli.output import one_line, remark
from memcli.cli.views.search import session_heading
from memcli.cli.views.table import print_line
from memcli.session.catalog import Catalog, SessionInfo
from memcli.session.changes import FileChange
from memcli.session.listing import short_ids
from memcli.session.session import Session
from memcli.text.masking import redact
from memcli.text.units import plural

_REQUESTS_SHOWN, _CALLS_SHOWN = 5, 4


def change_json(session: Session, change: FileChange) -> dict[str, Any]:
    request = _request(session, change.requests[-1]) if change.requests else None
    about = {"id": change.id, "step": change.step, "time": change.time, "path": change.path}
    return about | {"request": request}


def print_changes(
    out: Console,
    catalog: Catalog,
    sessions: Sequence[SessionInfo],
    changes: Mapping[str, Sequence[FileChange]],
) -> None:
    """Print each session's changes under the requests that led to them."""
    ids = short_ids(catalog.every())
    for info in sessions:
        if info is not sessions[0]:
            out.print()
        out.print(session_heading(info, ids[info.name], out.width), soft_wrap=True)
        groups = [list(group) for _, group in groupby(changes[info.name], lambda c: c.requests)]
        for group in groups[:_REQUESTS_SHOWN]:
            for number in group[0].requests:
                print_line(out, Text(f"  {one_line(_request(catalog.open(info.name), number))}"))
            calls = [*dict.fromkeys(each.id for each in group)]
            listed = ", ".join(calls[:_CALLS_SHOWN] + ["…"] * bool(calls[_CALLS_SHOWN:]))
            paths = ", ".join(dict.fromkeys(one_line(each.path) for each in group))
            print_line(out, Text.assemble("    ", (listed, "cyan"), (f"  {paths}", "dim")))
        if more := groups[_REQUESTS_SHOWN:]:
            remark(out, f"  … and after {plural(len(more), 'more request')}. --json has them all.")


def _request(session: Session, number: int) -> str:
    return redact(session.get(f"step-{number}").text)
