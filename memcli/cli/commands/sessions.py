"""Commands that list, choose, search and browse sessions."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.text import Text

from memcli.analysis.search import Hit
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
from memcli.cli.output import notice, one_line, paged, print_json, safe, say
from memcli.cli.views.sessions import print_sessions
from memcli.errors import InvalidError, NotFoundError
from memcli.session.catalog import SessionInfo
from memcli.session.listing import Filter, with_shown_titles
from memcli.text.units import parse_count
from memcli.text.words import party
from memcli.values import as_moment, as_state, iso, wall_clock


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
    as_json: JsonOption = False,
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
        typer.Argument(metavar="NAME", help="A session.", autocompletion=options.session_names),
    ],
    create: Annotated[bool, typer.Option("--create", help="Start it if it is new.")] = False,
    as_json: JsonOption = False,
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


@command(
    "search",
    [
        'search "ImportError: cannot import"',
        "search timeout --tool run --state failed --since 2h",
        'search "why did the deploy fail?" --all --semantic',
    ],
    supports_at=True,
)
def search(
    env: Env,
    text: Annotated[
        str, typer.Argument(metavar="TEXT", help="Words, a path, a pasted error or a question.")
    ],
    all_sessions: Annotated[bool, typer.Option("--all", help="Search every session.")] = False,
    tool: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this tool, peer or speaker.")
    ] = None,
    state: Annotated[
        str | None,
        typer.Option(
            "--state", metavar="STATE", help="Only tasks in this state, such as failed or answered."
        ),
    ] = None,
    since: When = None,
    until: When = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="At most N hits.")] = 20,
    semantic: Annotated[
        bool | None,
        typer.Option(
            "--semantic/--no-semantic",
            help="By meaning too: MEMCLI_EMBEDDING_MODEL or the default model, a download.",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Search everything that was said and done. Exact matches come first."""
    from memcli.session.search import search as search_session

    if all_sessions:
        env.stay_in_present("--all")
    answered = state is not None and state.strip().lower() == "answered"
    stored = "submitted" if answered else state
    find = partial(
        search_session,
        env.session,
        text,
        tool=tool,
        state=None if stored is None else parsed("--state", as_state, stored),
        since=given_time("--since", since),
        until=given_time("--until", until),
        all_sessions=all_sessions,
        semantic=semantic,
    )
    hits = _answered(env, find, limit) if answered else find(limit)
    env.warn_if_partial(env.catalog.every() if all_sessions else [])
    missing = None if all_sessions else env.missing_session()
    if as_json:
        print_json([_hit_json(hit) for hit in hits])
    elif hits:
        with paged() as out:
            _print_hits(out, env, hits, all_sessions)
    elif all_sessions:
        notice("Nothing matches in any session.")
    elif not missing:
        notice(f"Nothing matches in session {env.session.name!r}. --all tries each.")
    if missing:
        notice(missing)


def _answered(env: Env, find: Callable[[int], list[Hit]], limit: int) -> list[Hit]:
    """Find answered prompts. The index has them as `submitted`, so look until there are enough."""
    asked = limit
    while True:
        hits = find(asked)
        kept = [hit for hit, state in _with_states(env, hits) if state == "answered"]
        if len(kept) >= limit or len(hits) < asked:
            return kept[:limit]
        asked *= 4


def _with_states(env: Env, hits: list[Hit]) -> list[tuple[Hit, str]]:
    states: dict[tuple[str, int], str] = {}
    for name in {hit.session for hit in hits}:
        session = env.catalog.open(name) if env.at is None else env.session
        steps = [hit.step for hit in hits if hit.session == name]
        for step, state in zip(steps, session.shown_states(steps), strict=True):
            states[name, step.step_number] = state
    return [(hit, states[hit.session, hit.step.step_number]) for hit in hits]


def _hit_json(hit: Hit) -> dict[str, Any]:
    return {
        "session": hit.session,
        "step": hit.step.step_number,
        "id": hit.step.id,
        "score": hit.score,
        "exact": hit.exact,
        "snippet": hit.snippet,
        "highlights": hit.highlights,
        "time": iso(hit.step.timestamp),
    }


def _print_hits(out: Console, env: Env, hits: list[Hit], with_session: bool) -> None:
    first_loose = next((hit for hit in hits if not hit.exact), None)
    for hit, state in _with_states(env, hits):
        if hit is first_loose:
            lead = "No exact match." if hit is hits[0] else "\nNo more exact matches."
            out.print(Text(f"{lead} These match loosely:", "bold"))
        _print_hit(out, hit, _heading(hit, state, with_session))


def _print_hit(out: Console, hit: Hit, heading: Text) -> None:
    """Print a hit as two lines in a pipe, or with its snippet wrapped in a terminal."""
    snippet = _snippet(hit)
    lines = snippet.wrap(out, max(out.width - 2, 1)) if out.is_terminal else [snippet]
    out.print(heading, soft_wrap=not out.is_terminal)
    out.print(*(Text.assemble("  ", line) for line in lines), sep="\n", soft_wrap=True)


def _heading(hit: Hit, state: str, with_session: bool) -> Text:
    step, pruned = hit.step, getattr(hit.step, "pruned", None)
    details = (
        party(step) or step.kind,
        state,
        step.timestamp and f"{step.timestamp:%Y-%m-%d %H:%M} UTC",
        pruned and f"pruned: {pruned}",
        with_session and f"in {hit.session}",
    )
    shown = " · ".join(one_line(detail, 80) for detail in details if detail)
    return Text.assemble((step.handle, "bold cyan"), "  ", (shown, "dim"))


def _snippet(hit: Hit) -> Text:
    text, at = Text(), 0
    for start, end in hit.highlights:
        text.append(safe(hit.snippet[at:start]))
        text.append(safe(hit.snippet[start:end]), "bold yellow")
        at = end
    return text.append(safe(hit.snippet[at:]))


@command(
    "browse",
    ["browse", "browse --list", "browse 4f2a --follow", "browse --policy trim --budget 8k"],
)
def browse(
    env: Env,
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="SESSION",
            help="A session, or the start of its name. Default: the current one.",
            autocompletion=options.session_names,
        ),
    ] = None,
    listed: Annotated[bool, typer.Option("--list", help="Start at the list of sessions.")] = False,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Start at the end, and keep up as it grows.")
    ] = False,
    policy: PolicyOption = None,
    budget: Annotated[
        str | None,
        typer.Option(metavar="TOKENS", help=f"The policy's budget. Default: {DEFAULT_BUDGET}."),
    ] = None,
) -> None:
    """Look through sessions full-screen: each step, and the memory at that step."""
    chosen, tokens = given_policy(policy), parsed("--budget", parse_count, budget or DEFAULT_BUDGET)
    session = env.existing(env.by_prefix(name) if name else env.present.name)
    if not (sys.stdin.isatty() and sys.stdout.isatty()) or os.environ.get("TERM") == "dumb":
        others = ", ".join(map(env.typed, ("sessions", "show", "context --at N", "compactions")))
        raise InvalidError(f"The browser needs a terminal. Use {others} or {env.typed('report')}.")

    from memcli.cli.browser.app import Browser
    from memcli.cli.browser.state import ViewSettings

    is_wanted = name or env.named_session or follow or session.info().steps
    step = None if name or follow else env.cursor
    settings = ViewSettings(chosen, tokens, bool(policy or budget), follow, step)
    browser = Browser(env.catalog, session.name if is_wanted and not listed else None, settings)
    browser.run()
    if browser.return_code:
        raise typer.Exit(browser.return_code)
