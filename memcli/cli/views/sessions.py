"""The list of sessions, and what an import has to say."""

from __future__ import annotations

import os
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise, takewhile
from operator import eq
from pathlib import Path
from typing import Any, TypeVar

from rich.console import Console

from memcli.cli.env import Env
from memcli.cli.output import console, notice, say
from memcli.cli.views.table import Cell, Column, print_table
from memcli.errors import TraceError
from memcli.session.catalog import SessionInfo
from memcli.session.imports import Imported
from memcli.session.listing import agent_of, nested, project_name
from memcli.session.session import Session
from memcli.text.shorten import cut
from memcli.text.units import format_size, plural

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


def print_sessions(out: Console, found: Sequence[SessionInfo], current: str) -> None:
    """On a narrow screen, details give way to the title."""
    details = [
        (column, value)
        for width, column, value in _DETAILS
        if out.width >= width and any(map(value, found))
    ]
    when = "%Y-%m-%d %H:%M" if out.width >= _ROOM_FOR_TIMES else "%Y-%m-%d"
    starts = _starts(found, out.width // 4 if out.is_terminal else 200)
    columns = [
        Column(""),
        Column("Session"),
        Column("Last step"),
        *(column for column, _ in details),
    ]

    def row(each: SessionInfo, depth: int) -> list[Cell]:
        return [
            "*" if each.name == current else "",
            ("  " * (depth - 1) + "└ " * bool(depth) + starts[each.name], "cyan"),
            (f"{each.newest_time:{when}}" if each.newest_time else "-", "dim"),
            *(value(each) for _, value in details),
            "(partial) " * each.partial + (each.title or ""),
        ]

    print_table(out, [*columns, Column("Title", fills=True)], (row(*s) for s in nested(found)))


def _starts(found: Sequence[SessionInfo], width: int) -> dict[str, str]:
    """Long names cut to a start that still tells them apart, and so is enough for `use`."""
    split = {each.name: each.name.partition("/") for each in found}
    heads = sorted({head for head, _, _ in split.values()})
    keep = dict.fromkeys(heads, width - 1)
    for one, other in pairwise(heads):
        shared = len(list(takewhile(bool, map(eq, one, other))))
        keep[one], keep[other] = max(keep[one], shared + 1), max(keep[other], shared + 1)

    def start(head: str, slash: str, rest: str) -> str:
        if slash and head in split and len(head + rest) >= width:
            return f"…/{rest}"
        return (head if len(head) <= keep[head] + 1 else cut(head, 0, keep[head])) + slash + rest

    return {name: start(*parts) for name, parts in split.items()}


T = TypeVar("T")

_LISTED_SKIPS = 20


def import_json(env: Env, results: Sequence[Imported]) -> dict[str, Any]:
    names = dict.fromkeys(session.name for result in results for session in result.sessions)
    return {
        # Read again, since a later file may have turned out to be a session's parent.
        "sessions": [_session_json(env.catalog.open(name)) for name in names],
        "skipped": [skip._asdict() for result in results for skip in result.skipped],
        "notices": _notices(results),
    }


def _notices(results: Sequence[Imported]) -> list[str]:
    amiss = [each for result in results for each in result.notices]
    return amiss + [each for result in results for each in result.revisions]


def _session_json(session: Session) -> dict[str, Any]:
    info = session.info()
    about = {"name": info.name, "format": info.format, "parent": info.parent}
    return about | {"calls": info.outgoing, **session.tally()._asdict()}


def report_problems(*results: Imported) -> None:
    skipped = [skip for result in results for skip in result.skipped]
    for path, line, reason in skipped[:_LISTED_SKIPS]:
        notice(f"{path}{f':{line}' if line else ''}: skipped: {reason}")
    if len(skipped) > _LISTED_SKIPS:
        notice(f"Skipped {len(skipped) - _LISTED_SKIPS:,} more. --json lists them all.")
    notices = _notices(results)
    for each in notices[:_LISTED_SKIPS]:
        notice(each)
    if len(notices) > _LISTED_SKIPS:
        notice(f"And {len(notices) - _LISTED_SKIPS:,} more. --json lists them all.")
    if unknown := sum((result.unknown for result in results), Counter[str]()):
        listed = ", ".join(f"{kind} ({count:,})" for kind, count in unknown.most_common(10))
        notice(f"Passed over record types that memcli does not know: {listed}.")
    for result in results:
        for old, new in result.superseded:
            what = f"The file behind {old!r} was rewritten with another run"
            if old in result.misread:
                what = f"An older memcli misread the file behind {old!r}"
            notice(f"{what}. That session stays; the new one is {new!r}.")


def discovered() -> Iterator[Path]:
    """The traces of the agents on this computer. It says which it finds."""
    from memcli.system.agents import AGENTS, traces_here

    if not (found := list(traces_here())):
        names = ", ".join(dict.fromkeys(agent.title for agent in AGENTS))
        raise TraceError(
            f"No sessions were found in the usual folders of {names}. Name a file or a folder, or"
            " try `memcli replay sample:checkout`."
        )
    for agent, files in found:
        folder = os.path.commonpath([file.parent for file in files])
        notice(f"{agent.title}: {plural(len(files), 'file')} in {folder}")
    return (file for _, files in found for file in files)


def with_progress(files: Sequence[T]) -> Iterable[T]:
    out = console(stderr=True)
    if len(files) < 2 or not out.is_terminal:
        return files
    from rich.progress import track

    return track(files, "Importing", console=out, transient=True)


def summarise(env: Env, results: Sequence[Imported]) -> None:
    read = [result for result in results if result.sessions]
    names = list(dict.fromkeys(session.name for result in read for session in result.sessions))
    added, lines = sum(r.new_steps for r in read), sum(len(r.skipped) for r in read)
    found = f"{plural(len(read), 'file')}, {plural(len(names), 'session')}"
    say(f"{found}: {plural(added, 'new step')}.")
    if lines or len(read) < len(results):
        say(f"Skipped {plural(len(results) - len(read), 'file')} and {plural(lines, 'line')}.")
    following = f"use {shlex.quote(names[0])}" if len(names) == 1 else "sessions"
    say(f"Try {env.typed(following)}.", "dim")
