"""The command that shows what compactions kept and lost."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from memcli.cli.app import command
from memcli.cli.env import Env
from memcli.cli.options import JsonOption
from memcli.cli.output import paged, print_json, remark, say
from memcli.session import listing
from memcli.system import progress

if TYPE_CHECKING:
    from memcli.analysis.compactions import Compaction
    from memcli.analysis.session import SessionAnalysis
    from memcli.session.catalog import SessionInfo
    from memcli.session.session import Session


@command(
    "compactions",
    ["compactions", "compactions --full", "compactions --all", "compactions --json"],
    supports_at=True,
)
def compactions(
    env: Env,
    everywhere: Annotated[
        bool, typer.Option("--all", help="A table of every session's compactions.")
    ] = False,
    full: Annotated[
        bool, typer.Option("--full", help="Do not shorten summaries and lists.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Show what each compaction kept and lost, and what was read again."""
    from memcli.cli.views import compactions as view

    if everywhere:
        if full:
            raise typer.BadParameter("It does not go with --all.", param_hint="--full")
        _every_compaction(env, as_json)
        return
    found = _with_restored(_analysis(env, env.existing()))
    env.warn_if_outdated()
    if as_json:
        print_json([view.compaction_json(*each) for each in found])
    elif not found:
        never = "never" if env.at is None else "had not yet"
        id = env.short_id(env.session.name)
        say(f"The agent of session {id!r} {never} compacted its context.")
    else:
        with paged() as out:
            view.print_compactions(out, found, full)


def _every_compaction(env: Env, as_json: bool) -> None:
    from memcli.cli.views import compactions as view

    env.stay_in_present("--all")
    env.warn_if_partial(every := env.every())
    analysed = _analysed(env, listing.compacted(env.catalog, every))
    if as_json:
        print_json(
            [
                view.session_json(session, each) | view.compaction_json(each, shares)
                for session, analysis in analysed
                for each, shares in _with_restored(analysis)
            ]
        )
    elif found := [(s, each) for s, analysis in analysed for each in analysis.compactions]:
        with paged() as out:
            view.print_overview(out, found, listing.short_ids(every))
            remark(out, f"{env.typed('compactions -s SESSION')} lists them.")
    else:
        say("No session has a compaction.")


def _analysed(
    env: Env, sessions: list[SessionInfo]
) -> Iterator[tuple[SessionInfo, SessionAnalysis]]:
    with progress.task("Reading compactions", sum(each.steps for each in sessions)):
        for each in listing.with_shown_titles(env.catalog, sessions):
            yield each, _analysis(env, env.catalog.open(each.name))
            progress.advance(each.steps)


def _analysis(env: Env, session: Session) -> SessionAnalysis:
    from memcli.analysis.session import SessionAnalysis

    return SessionAnalysis(session.entries(), env.counter)


def _with_restored(analysis: SessionAnalysis) -> list[tuple[Compaction, list[float]]]:
    from memcli.analysis.compactions import restored

    found = analysis.compactions
    return list(zip(found, restored(analysis.history, found), strict=True))
