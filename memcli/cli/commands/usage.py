"""Commands that show what the model really had: its cost, and what compactions lost."""

from __future__ import annotations

from typing import Annotated, Literal

import typer

from memcli.cli.app import command
from memcli.cli.env import Env
from memcli.cli.options import Json, When, given_time
from memcli.cli.output import notice, paged, print_json, say
from memcli.text.units import plural
from memcli.values import as_moment, wall_clock

By = Annotated[
    Literal["day", "project", "model", "session", "tool"] | None,
    typer.Option(case_sensitive=False, help="Add up by this. Days are in UTC."),
]


@command(
    "usage",
    ["usage", "usage --at 120", "usage --all --by day --since 7d", "usage --by tool --json"],
    travels=True,
)
def usage(
    env: Env,
    everywhere: Annotated[bool, typer.Option("--all", help="Every session.")] = False,
    by: By = None,
    since: When = None,
    as_json: Json = False,
) -> None:
    """Show requests, tokens and cost as the provider counted them, and what filled the context."""
    from memcli.analysis.context_size import Occupancy
    from memcli.cli.views import usage as view
    from memcli.cli.views.occupancy import print_occupancy, prompt_json
    from memcli.session.usage import By as Grouping
    from memcli.session.usage import Usage

    when, catalog = given_time("--since", since), env.catalog
    # Two columns of names would leave neither readable.
    columns: tuple[Grouping, ...] = (
        ("session", "model") if as_json and not by else (by or "session",)
    )
    if everywhere:
        env.stay_in_present("--all")
        found = Usage(catalog, every := catalog.every(), as_moment(when, wall_clock()))
        view.print_rows(found, columns, as_json)
        env.warn_if_partial(every)
        outdated = {each.name for each in every if each.outdated}
        if lacking := len(set(found.without_counts) - outdated):
            notice(f"Left out: {plural(lacking, 'session')} without token counts.")
        if outdated:
            notice(
                f"Left out: {plural(len(outdated), 'session')} that an older memcli imported."
                " Import the files again to add their token counts."
            )
        return

    session, at = env.existing(), env.at
    name, start = session.name, as_moment(when, session.now() or wall_clock())
    found = Usage.with_sub_agents(catalog, session.info(), start)
    env.warn_if_partial(catalog.sub_agents(name))
    if at is not None:
        found.stop_at(session)
    estimated, detailed = name in found.without_counts, not by and (at is not None or not as_json)
    occupancy = Occupancy(session.entries(), env.counter) if estimated or detailed else None
    if occupancy and occupancy.prompts and estimated:
        found.estimate(name, occupancy)
        lacks = "" if session.info().outdated else f"Session {name!r} has no token counts. "
        notice(f"{lacks}These are estimates from the transcript.")
    env.warn_if_outdated()
    if not (occupancy and detailed):
        own = None if by == "session" else name
        view.print_rows(found, columns, as_json, own)
    elif as_json:
        print_json(prompt_json(occupancy, at or 0))
    else:
        with paged() as out:
            view.print_session(out, found, session.info())
            print_occupancy(out, occupancy, at, env.counter.exact)


@command(
    "compactions",
    ["compactions", "compactions --full", "compactions --json"],
    travels=True,
)
def compactions(
    env: Env,
    full: Annotated[
        bool, typer.Option("--full", help="Do not shorten summaries and lists.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show what each of the agent's own compactions kept and lost, and what was read again."""
    from memcli.analysis.compactions import find_compactions, restored
    from memcli.cli.views import compactions as view

    entries = env.existing().entries()
    found = [(each, restored(entries, each)) for each in find_compactions(entries, env.counter)]
    env.warn_if_outdated()
    env.warn_if_fitted("context")
    if as_json:
        print_json([view.compaction_json(*each) for each in found])
    elif not found:
        never = "never" if env.at is None else "had not yet"
        say(f"The agent of session {env.session.name!r} {never} compacted its context.")
    else:
        with paged() as out:
            view.print_compactions(out, found, full)
