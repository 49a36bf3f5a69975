"""The command that shows what sessions cost."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from memcli.cli.app import command
from memcli.cli.env import Env
from memcli.cli.options import Everywhere, Here, JsonOption, OfAgent, When, given_time
from memcli.cli.output import notice, paged, print_json
from memcli.system.locations import working_folder
from memcli.values import as_moment, wall_clock

if TYPE_CHECKING:
    from memcli.session.usage import By

ByOption = Annotated[
    Literal["day", "week", "month", "project", "model", "session", "tool"] | None,
    typer.Option(case_sensitive=False, help="Add up by this. Days are in your time zone."),
]


@command(
    "usage",
    ["usage", "usage --at 120", "usage --all --by day --since 7d", "usage --here --by week"],
    supports_at=True,
)
def usage(
    env: Env,
    everywhere: Everywhere = False,
    here: Here = False,
    agent: OfAgent = "",
    by: ByOption = None,
    since: When = None,
    as_json: JsonOption = False,
) -> None:
    """Show requests, tokens and cost as the provider counted them, and what filled the context."""
    when = given_time("--since", since)
    if everywhere or here or agent:
        env.stay_in_present("--all" if everywhere else "--here" if here else "--agent")
        _many_sessions(env, here, agent, by, as_moment(when, wall_clock()), as_json)
    else:
        _one_session(env, by, when, as_json)


def _many_sessions(
    env: Env, here: bool, agent: str, by: By | None, since: datetime | None, as_json: bool
) -> None:
    from memcli.cli.views import usage as view
    from memcli.session.usage import Usage

    every, only = env.every(), None
    if here or agent:
        from memcli.session.listing import Filter

        wanted = Filter(agent=agent, folder=working_folder() if here else "")
        only = {each.name for each in every if wanted(each)}
    found = Usage(env.catalog, every, since, only)
    if as_json or by not in (None, "session"):
        view.print_rows(found, _columns(by), as_json)
    else:
        view.print_sessions(found, env.catalog, apart=by == "session")
    env.warn_if_partial(found.sessions.values())
    for each in found.left_out_notices():
        notice(each)


def _columns(by: By | None) -> tuple[By, ...]:
    return (by,) if by else ("session", "model")


def _one_session(env: Env, by: By | None, when: datetime | timedelta | None, as_json: bool) -> None:
    from memcli.analysis.session import SessionAnalysis
    from memcli.cli.views import usage as view
    from memcli.cli.views.context_sizes import print_context_sizes, prompt_json
    from memcli.session.usage import Usage

    catalog = env.catalog
    session, at = env.existing(), env.at
    name, start = session.name, as_moment(when, session.now() or wall_clock())
    found = Usage.with_sub_agents(catalog, session.info(), start)
    env.warn_if_partial(catalog.sub_agents(name))
    if at is not None:
        found.stop_at(session)
    estimated, detailed = name in found.without_counts, not by and (at is not None or not as_json)
    analysis = SessionAnalysis(session.entries() if estimated or detailed else [], env.counter)
    sizes = analysis.sizes if estimated or detailed else None
    if sizes and sizes.prompts and estimated:
        found.estimate(name, sizes)
        lacks = "" if session.info().outdated else f"Session {name!r} has no token counts. "
        notice(f"{lacks}These are estimates from the transcript.")
    env.warn_if_outdated()
    if not (sizes and detailed):
        own = None if by in (None, "session") else name
        view.print_rows(found, _columns(by), as_json, own)
    elif as_json:
        print_json(prompt_json(sizes, at or 0))
    else:
        with paged() as out:
            view.print_session(out, found, env.catalog, session.info())
            print_context_sizes(out, analysis, at, found.fixed_prompt(name, analysis))
