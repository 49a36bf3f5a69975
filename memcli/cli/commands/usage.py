"""The command that shows what sessions cost."""

from __future__ import annotations

from typing import Annotated, Literal

import typer

from memcli.cli.app import command
from memcli.cli.env import Env
from memcli.cli.options import JsonOption, When, given_time
from memcli.cli.output import notice, paged, print_json
from memcli.values import as_moment, wall_clock

ByOption = Annotated[
    Literal["day", "project", "model", "session", "tool"] | None,
    typer.Option(case_sensitive=False, help="Add up by this. Days are in UTC."),
]


@command(
    "usage",
    ["usage", "usage --at 120", "usage --all --by day --since 7d", "usage --by tool --json"],
    supports_at=True,
)
def usage(
    env: Env,
    everywhere: Annotated[bool, typer.Option("--all", help="Every session.")] = False,
    by: ByOption = None,
    since: When = None,
    as_json: JsonOption = False,
) -> None:
    """Show requests, tokens and cost as the provider counted them, and what filled the context."""
    from memcli.analysis.session import SessionAnalysis
    from memcli.cli.views import usage as view
    from memcli.cli.views.usage import print_context_sizes, prompt_json
    from memcli.session.usage import By as Grouping
    from memcli.session.usage import Usage

    when, catalog = given_time("--since", since), env.catalog
    # Two columns of names would leave neither readable.
    columns: tuple[Grouping, ...] = (
        ("session", "model") if as_json and not by else (by or "session",)
    )
    if everywhere:
        env.stay_in_present("--all")
        found = Usage(catalog, every := env.every(), as_moment(when, wall_clock()))
        view.print_rows(found, columns, as_json)
        env.warn_if_partial(every)
        for each in found.left_out_notices():
            notice(each)
        return

    session, at = env.existing(), env.at
    name, start = session.name, as_moment(when, session.now() or wall_clock())
    found = Usage.with_sub_agents(catalog, session.info(), start)
    env.warn_if_partial(catalog.sub_agents(name))
    if at is not None:
        found.stop_at(session)
    estimated, detailed = name in found.without_counts, not by and (at is not None or not as_json)
    sizes = SessionAnalysis(session.entries(), env.counter).sizes if estimated or detailed else None
    if sizes and sizes.prompts and estimated:
        found.estimate(name, sizes)
        lacks = "" if session.info().outdated else f"Session {name!r} has no token counts. "
        notice(f"{lacks}These are estimates from the transcript.")
    env.warn_if_outdated()
    if not (sizes and detailed):
        own = None if by == "session" else name
        view.print_rows(found, columns, as_json, own)
    elif as_json:
        print_json(prompt_json(sizes, at or 0))
    else:
        with paged() as out:
            view.print_session(out, found, session.info())
            print_context_sizes(out, sizes, at, env.counter.exact)
