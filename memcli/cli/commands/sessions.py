"""Commands that list, choose and configure sessions."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import timedelta
from pathlib import PureWindowsPath
from typing import Annotated, Any

import typer
from rich.console import Console

from memcli.cli import candidates
from memcli.cli.app import command
from memcli.cli.env import Env
from memcli.cli.options import Json, MaxAge, MaxSize, given_limits, parsed
from memcli.cli.output import paged, print_json, say
from memcli.cli.views.table import Cell, Column, print_table
from memcli.cli.views.tasks import describe_limits
from memcli.errors import NotFoundError
from memcli.log.window import Limits
from memcli.session.catalog import SessionInfo
from memcli.text.units import format_duration, format_size, parse_duration, parse_size
from memcli.values import iso, wall_clock

PANEL = "Sessions"

_ROOM_FOR_DETAILS = 100


@command(
    "sessions", PANEL, ["sessions", "sessions checkout --since 7d", "sessions --limit 5 --json"]
)
def list_sessions(
    env: Env,
    text: Annotated[
        str | None,
        typer.Argument(metavar="TEXT", help="Words of the name, title, format or project."),
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="AGE", help="Only those active this lately, such as 7d.")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="At most so many.")] = None,
    as_json: Json = False,
) -> None:
    """List the sessions, the most recently active first. A star marks the current one."""
    recent = Limits(max_age=parsed("--since", parse_duration, since or "none"))
    words, now = (text or "").casefold().split(), wall_clock()
    found = [
        each
        for each in env.catalog.every()
        if all(
            word in f"{each.name} {each.title} {each.format} {each.project}".casefold()
            for word in words
        )
        and not (recent.max_age and (not each.newest or recent.expired(each.newest_time, now)))
    ][:limit]
    if as_json:
        print_json(_sessions_json(env, found))
        return
    if not found:
        advice = f"No sessions yet. Try {env.typed('replay sample:two-agents')}."
        say("No session matches." if words or since else advice)
        return
    with paged() as out:
        _print_sessions(out, found, env.session.name)


def _print_sessions(out: Console, found: list[SessionInfo], current: str) -> None:
    """On a narrow screen the time of day, the size and the project give way to the title."""
    wide = out.width >= _ROOM_FOR_DETAILS
    when = "%Y-%m-%d %H:%M" if wide else "%Y-%m-%d"
    columns = [
        Column(""),
        Column("Session", widest=max(36, out.width // 2)),
        Column("Last step"),
        Column("Calls", right=True),
        *([Column("Size", right=True), Column("Project", 20)] if wide else []),
        Column("Title", fills=True),
    ]
    rows: Iterator[list[Cell]] = (
        [
            "*" if each.name == current else "",
            (each.name, "cyan"),
            (f"{each.newest_time:{when}}" if each.newest_time else "-", "dim"),
            f"{each.outgoing:,}",
            *([format_size(each.size), _folder_name(each.project)] if wide else []),
            "(partial) " * each.partial + (each.title or ""),
        ]
        for each in found
    )
    print_table(out, columns, rows)


def _folder_name(path: str | None) -> str:
    return PureWindowsPath(path or "").name  # It knows both kinds of slash.


def _sessions_json(env: Env, found: list[SessionInfo]) -> list[dict[str, Any]]:
    files = env.catalog.files()
    return [_session_json(each, env.session.name, files.get(each.source)) for each in found]


def _session_json(session: SessionInfo, current: str, path: str | None) -> dict[str, Any]:
    return {
        "name": session.name,
        "current": session.name == current,
        "title": session.title,
        "format": session.format,
        "parent": session.parent,
        "time": iso(session.newest_time),
        "steps": session.steps,
        "calls": session.outgoing,
        "size": session.size,
        "project": session.project,
        "branch": session.branch,
        "model": session.model,
        "path": path,
        "partial": bool(session.partial),
    }


@command("use", PANEL, ["use devops", "use experiment --create"])
def use(
    env: Env,
    name: Annotated[str, typer.Argument(metavar="NAME", autocompletion=candidates.session_names)],
    create: Annotated[bool, typer.Option("--create", help="Start it if it is new.")] = False,
    as_json: Json = False,
) -> None:
    """Choose the current session."""
    if missing := env.missing_session(name):
        if not create:
            raise NotFoundError(f"{missing} Add --create to start it.")
        env.catalog.open(name).create()
    env.use(name)
    if as_json:
        print_json(_sessions_json(env, [env.session.info()])[0])
    else:
        say(f"Now in session {name!r}.")


@command(
    "limits",
    PANEL,
    [
        "limits",
        "limits --max-size 20 --max-age 2h",
        "limits --history-age 30d --history-size 100MB",
    ],
)
def limits(
    env: Env,
    max_size: MaxSize = None,
    max_age: MaxAge = None,
    history_age: Annotated[
        str | None, typer.Option(metavar="AGE", help="Erase steps past this age, or none.")
    ] = None,
    history_size: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Erase the oldest past this size, or none.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show or change the limits. Raising one brings nothing back; history limits erase for good."""
    history: dict[str, Any] = {}
    if history_age is not None:
        history["max_age"] = parsed("--history-age", parse_duration, history_age)
    if history_size is not None:
        history["max_bytes"] = parsed("--history-size", parse_size, history_size)
    memory = env.memory(**given_limits(max_size, max_age))
    if history:
        memory.limit_history(**history)
    session = env.session.info()
    age, size = session.history_age, session.history_size
    if as_json:
        rolling = {"max_size": session.max_size, "max_age_seconds": session.max_age}
        print_json(rolling | {"history_age_seconds": age, "history_bytes": size})
        return
    say(f"Limits of session {session.name!r}: {describe_limits(session.limits)}.")
    kept = [format_duration(timedelta(seconds=age))] if age else []
    kept += [format_size(size)] if size else []
    if kept:
        say(f"Its history is erased past {' or '.join(kept)}.")
