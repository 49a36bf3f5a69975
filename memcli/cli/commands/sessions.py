"""Commands that list, choose and browse sessions."""

from __future__ import annotations

import os
import sys
from datetime import timedelta
from typing import Annotated, Any

import typer

from memcli.cli import options
from memcli.cli.app import command
from memcli.cli.env import Env
from memcli.cli.options import (
    DEFAULT_BUDGET,
    JsonOption,
    PolicyOption,
    When,
    given_policy,
    given_time,
    parsed,
)
from memcli.cli.output import paged, print_json, say
from memcli.cli.views.sessions import print_resume, print_sessions
from memcli.errors import InvalidError, NotFoundError
from memcli.session.catalog import SessionInfo
from memcli.session.listing import Filter, resume_command, short_ids, with_shown_titles
from memcli.system.locations import working_folder
from memcli.text.units import parse_count
from memcli.values import as_moment, iso, wall_clock

_LIVE_FOR = timedelta(minutes=15)


def _part_of(what: str) -> Any:
    return typer.Option(metavar="TEXT", show_default=False, help=f"Part of the {what}")


@command(
    "sessions",
    ["sessions --here", "sessions checkout --since 7d", "sessions --file src/cart.py"],
    reads=True,
)
def list_sessions(
    env: Env,
    text: Annotated[
        str,
        typer.Argument(
            metavar="TEXT",
            show_default=False,
            help="Words of the id, title, agent, project or branch, or a date.",
        ),
    ] = "",
    here: Annotated[bool, typer.Option("--here", help="Only those of this project.")] = False,
    project: Annotated[str, _part_of("project's path.")] = "",
    branch: Annotated[str, _part_of("branch.")] = "",
    agent: Annotated[str, _part_of("agent: claude-code, codex, live…")] = "",
    file: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="Those that changed this file, each with the request."),
    ] = None,
    since: When = None,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="List at most N.")] = None,
    as_json: JsonOption = False,
) -> None:
    """List the sessions, the most recently active first. A star marks the current one."""
    start = as_moment(given_time("--since", since), wall_clock())
    wanted = Filter(text, project, branch, agent, working_folder() if here else "", start)
    matching = list(filter(wanted, env.every()))
    if file is not None:
        _list_changes(env, matching, file, limit, as_json)
        return
    found = with_shown_titles(env.catalog, matching[:limit])
    if as_json:
        print_json(_sessions_json(env, found))
    elif found:
        _print_list(env, found)
    elif wanted != Filter():
        say("No session matches.")
    else:
        say(f"No sessions yet. Try {env.typed('replay sample:two-agents')}.")


def _list_changes(
    env: Env, sessions: list[SessionInfo], file: str, limit: int | None, as_json: bool
) -> None:
    from memcli.cli.views.changes import change_json, print_changes
    from memcli.session.changes import changes_to

    if not file.strip():
        raise typer.BadParameter("It is empty.", param_hint="--file")
    changes = changes_to(env.catalog, sessions, file)
    found = with_shown_titles(env.catalog, [s for s in sessions if s.name in changes][:limit])
    if as_json:
        rows = _sessions_json(env, found)
        for row in rows:
            session = env.catalog.open(row["name"])
            row["changes"] = [change_json(session, each) for each in changes[session.name]]
        print_json(rows)
    elif found:
        with paged() as out:
            print_changes(out, env.catalog, found, changes)
    else:
        say(f"No session edited or wrote {file}, as far as their calls show.")


def _print_list(env: Env, found: list[SessionInfo]) -> None:
    """Print the table, and how to resume the current session or else the latest."""
    ids, files = short_ids(env.catalog.every()), env.catalog.files()
    commands = {s.name: line for s in found if (line := resume_command(s, files.get(s.source)))}
    with paged() as out:
        print_sessions(out, found, env.current, ids)
        if commands:
            name = env.current if env.current in commands else next(iter(commands))
            hint = env.typed("sessions SESSION") if len(commands) > 1 else None
            print_resume(out, ids.get(name, name), commands[name], hint)


def _sessions_json(env: Env, found: list[SessionInfo]) -> list[dict[str, Any]]:
    files = env.catalog.files()
    return [_session_json(each, env.current, files.get(each.source)) for each in found]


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
        "folder": session.folder,
        "branch": session.branch,
        "model": session.model,
        "path": path,
        "partial": bool(session.partial),
        "resume": resume_command(session, path),
    }


@command("use", ["use devops", "use --latest", "use experiment --create"])
def use(
    env: Env,
    name: Annotated[
        str | None,
        typer.Argument(metavar="NAME", help="A session.", autocompletion=options.session_names),
    ] = None,
    latest: Annotated[
        bool,
        typer.Option("--latest", help="Go back to the latest of whichever project you are in."),
    ] = False,
    create: Annotated[bool, typer.Option("--create", help="Start it if it is new.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Choose the current session, by the start of its name or id. It stays so until --latest."""
    if (name is None) != latest or (latest and create):
        raise typer.BadParameter("Give either a session's name or --latest.")
    if name is not None and create and env.missing_session(name):
        env.catalog.open(name).create()
    try:
        env.use(None if name is None else env.by_prefix(name))
    except NotFoundError as error:
        raise NotFoundError(f"{error} Add --create to start it.") from None
    if as_json:
        print_json(_sessions_json(env, with_shown_titles(env.catalog, [env.session.info()]))[0])
    else:
        say(f"Now in session {env.short_id(env.current)!r}.")


@command(
    "browse",
    ["browse", "browse --list", "browse --follow", "browse 4f2a --policy trim --budget 8k"],
    reads=True,
)
def browse(
    env: Env,
    name: options.SessionArgument = None,
    listed: Annotated[bool, typer.Option("--list", help="Start at the list of sessions.")] = False,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Find the live session, and keep up with it.")
    ] = False,
    policy: PolicyOption = None,
    budget: Annotated[
        str | None,
        typer.Option(metavar="TOKENS", help=f"The policy's budget. Default: {DEFAULT_BUDGET}."),
    ] = None,
) -> None:
    """Look through sessions full-screen: each step, and the memory at that step."""
    chosen, tokens = given_policy(policy), parsed("--budget", parse_count, budget or DEFAULT_BUDGET)
    if follow and not (name or env.named_session):
        name = _live_session(env)
    session = env.existing(env.by_prefix(name) if name else env.current)
    if not (sys.stdin.isatty() and sys.stdout.isatty()) or os.environ.get("TERM") == "dumb":
        others = ", ".join(map(env.typed, ("sessions", "show", "context --at N", "compactions")))
        raise InvalidError(f"The browser needs a terminal. Use {others} or {env.typed('report')}.")

    from memcli.cli.browser.app import Browser
    from memcli.cli.browser.state import ViewSettings

    is_wanted = name or env.named_session or follow or session.info().steps
    step = None if name or follow else env.cursor
    settings = ViewSettings(chosen, tokens, bool(policy or budget), follow, step, env.refreshes)
    browser = Browser(env.catalog, session.name if is_wanted and not listed else None, settings)
    departure = browser.run()
    if browser.return_code:
        raise typer.Exit(browser.return_code)
    if departure:
        from memcli.cli import launch

        left = env.catalog.open(departure.session)
        if departure.to:
            launch.hand_off(env, left, departure.to)
        else:
            launch.resume(env, left)


def _live_session(env: Env) -> str | None:
    """Return a session that is being written: the current one, one of this project, or any."""
    active = [*filter(Filter(since=wall_clock() - _LIVE_FOR), env.every())]
    parents = {each.parent for each in active}  # One is silent while its sub-agent works.
    live = [s for s in env.every() if not s.parent and (s in active or s.name in parents)]
    is_here = Filter(folder=working_folder())
    live.sort(key=lambda each: (each.name != env.current, not is_here(each)))
    return live[0].name if live else None
