"""Commands that list, choose and configure sessions."""

from __future__ import annotations

from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

import typer

from memcli.cli import candidates
from memcli.cli.app import command
from memcli.cli.env import Env
from memcli.cli.options import Json, MaxAge, MaxSize, When, given_limits, given_time, parsed
from memcli.cli.output import paged, print_json, say
from memcli.cli.views.sessions import print_sessions
from memcli.cli.views.tasks import describe_limits
from memcli.errors import NotFoundError
from memcli.session.catalog import SessionInfo
from memcli.session.listing import Filter
from memcli.text.units import format_duration, format_size, parse_duration, parse_size
from memcli.values import as_moment, iso, wall_clock


def _part_of(what: str) -> Any:
    return typer.Option(metavar="TEXT", show_default=False, help=f"Part of the {what}")


@command(
    "sessions",
    ["sessions --here", "sessions checkout --since 7d", "sessions --agent codex --branch main"],
)
def list_sessions(
    env: Env,
    text: Annotated[
        str,
        typer.Argument(
            metavar="TEXT",
            show_default=False,
            help="Words of the name, title, agent, project or branch, or a date.",
        ),
    ] = "",
    here: Annotated[bool, typer.Option("--here", help="Only those of this folder.")] = False,
    project: Annotated[str, _part_of("project's path.")] = "",
    branch: Annotated[str, _part_of("branch.")] = "",
    agent: Annotated[str, _part_of("agent: claude-code, codex, live…")] = "",
    since: When = None,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="List at most N.")] = None,
    as_json: Json = False,
) -> None:
    """List the sessions, the most recently active first. A star marks the current one."""
    start = as_moment(given_time("--since", since), wall_clock())
    wanted = Filter(text, project, branch, agent, str(Path.cwd()) if here else "", start)
    found = list(filter(wanted, env.catalog.every()))[:limit]
    if as_json:
        print_json(_sessions_json(env, found))
    elif found:
        with paged() as out:
            print_sessions(out, found, env.present.name)
    elif wanted != Filter():
        say("No session matches.")
    else:
        say(f"No sessions yet. Try {env.typed('replay sample:two-agents')}.")


def _sessions_json(env: Env, found: list[SessionInfo]) -> list[dict[str, Any]]:
    files = env.catalog.files()
    return [_session_json(each, env.present.name, files.get(each.source)) for each in found]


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


@command("use", ["use devops", "use experiment --create"])
def use(
    env: Env,
    name: Annotated[
        str,
        typer.Argument(metavar="NAME", help="A session.", autocompletion=candidates.session_names),
    ],
    create: Annotated[bool, typer.Option("--create", help="Start it if it is new.")] = False,
    as_json: Json = False,
) -> None:
    """Choose the current session, by its name or the start of it."""
    if create and env.missing_session(name):
        env.catalog.open(name).create()
    try:
        name = env.by_prefix(name)
    except NotFoundError as error:
        raise NotFoundError(f"{error} Add --create to start it.") from None
    env.use(name)
    if as_json:
        print_json(_sessions_json(env, [env.session.info()])[0])
    else:
        say(f"Now in session {name!r}.")


@command(
    "limits",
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
    """Show or set how much the rolling memory and the history keep.

    Raising a limit brings nothing back. What passes a history limit is erased for good.
    """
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
