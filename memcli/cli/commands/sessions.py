"""Commands that list and choose sessions."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from memcli.cli import candidates
from memcli.cli.app import command
from memcli.cli.env import Env
from memcli.cli.options import Json, When, given_time
from memcli.cli.output import paged, print_json, say
from memcli.cli.views.sessions import print_sessions
from memcli.errors import NotFoundError
from memcli.session.catalog import SessionInfo
from memcli.session.listing import Filter, with_shown_titles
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
    found = with_shown_titles(env.catalog, list(filter(wanted, env.catalog.every()))[:limit])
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
        print_json(_sessions_json(env, with_shown_titles(env.catalog, [env.session.info()]))[0])
    else:
        say(f"Now in session {name!r}.")
