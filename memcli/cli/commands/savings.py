"""The command that shows what the cost went on, and what to change."""

from __future__ import annotations

from typing import Annotated

import typer

from memcli.cli.app import command
from memcli.cli.env import Env
from memcli.cli.options import Everywhere, Here, JsonOption, OfAgent, When, given_time
from memcli.cli.output import notice, paged, print_json
from memcli.system.locations import working_folder
from memcli.values import as_moment, wall_clock


@command("savings", ["savings", "savings --here", "savings --all --since 30d"], reads=True)
def savings(
    env: Env,
    everywhere: Everywhere = False,
    here: Here = False,
    project: Annotated[
        str,
        typer.Option(
            metavar="TEXT", show_default=False, help="Every session whose project's path has this."
        ),
    ] = "",
    agent: OfAgent = "",
    since: When = None,
    as_json: JsonOption = False,
) -> None:
    """Show what to change so that sessions cost less, and what the cost went on."""
    from memcli.cli.views import savings as view
    from memcli.integrations.hooks.client_settings import configured_clients
    from memcli.session.listing import Filter
    from memcli.session.savings import find_savings
    from memcli.session.usage import Usage

    when = given_time("--since", since)
    if everywhere or here or project or agent:
        every = env.every()
        wanted = Filter(project=project, agent=agent, folder=working_folder() if here else "")
        only = {each.name for each in every if wanted(each)}
        usage = Usage(env.catalog, every, as_moment(when, wall_clock()), only)
    else:
        session = env.existing()
        env.point_to_other_sessions()
        start = as_moment(when, session.now() or wall_clock())
        usage = Usage.with_sub_agents(env.catalog, session.info(), start)
    of_all = bool(everywhere or agent) and not (here or project)
    found = find_savings(env.catalog, usage)
    if as_json:
        print_json(view.savings_json(found))
    else:
        with paged() as out:
            view.print_savings(out, found, usage, env.catalog, configured_clients(), of_all)
    env.warn_if_partial(usage.sessions.values())
    for each in usage.left_out_notices():
        notice(each)
