"""The command that shows what compactions kept and lost."""

from __future__ import annotations

from typing import Annotated

import typer

from memcli.cli.app import command
from memcli.cli.env import Env
from memcli.cli.options import JsonOption
from memcli.cli.output import paged, print_json, say


@command(
    "compactions",
    ["compactions", "compactions --full", "compactions --json"],
    supports_at=True,
)
def compactions(
    env: Env,
    full: Annotated[
        bool, typer.Option("--full", help="Do not shorten summaries and lists.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Show what each compaction kept and lost, and what was read again."""
    from memcli.analysis.compactions import restored
    from memcli.analysis.session import SessionAnalysis
    from memcli.cli.views import compactions as view

    analysis = SessionAnalysis(env.existing().entries(), env.counter)
    found = [(each, restored(analysis.entries, each)) for each in analysis.compactions]
    env.warn_if_outdated()
    if as_json:
        print_json([view.compaction_json(*each) for each in found])
    elif not found:
        never = "never" if env.at is None else "had not yet"
        say(f"The agent of session {env.session.name!r} {never} compacted its context.")
    else:
        with paged() as out:
            view.print_compactions(out, found, full)
