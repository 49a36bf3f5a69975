"""The command that erases."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from memcli.cli import candidates
from memcli.cli.app import command
from memcli.cli.env import Env
from memcli.cli.options import Json, parsed
from memcli.cli.output import notice, print_json, safe, say
from memcli.errors import InvalidError, StoreError
from memcli.session import upkeep
from memcli.session.catalog import DEFAULT_SESSION
from memcli.session.session import Session
from memcli.text.units import format_size, parse_duration, plural

Plan = dict[Session, dict[int, str]]
"""The steps that are to go from each session: their ids, by number."""

_LISTED, _NAMED = 10, 3


@command(
    "forget",
    ["forget TR-7 --dry-run", "forget --session old-run", "forget --older-than 30d --all --yes"],
)
def forget(
    env: Env,
    ids: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="ID",
            help="Ids such as TR-7 or step-3, written in full.",
            autocompletion=candidates.ids,
        ),
    ] = None,
    older_than: Annotated[
        str | None,
        typer.Option(
            metavar="AGE",
            help="Erase the steps past this age, such as 30d, but not system prompts in use.",
        ),
    ] = None,
    every: Annotated[
        bool, typer.Option("--all", help="With --older-than: in all sessions.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    as_json: Json = False,
) -> None:
    """Erase steps or a whole session for good.

    Give ids, or --older-than. With only --session NAME, that whole session is erased,
    with its sub-agents' sessions.
    """
    age = parsed("--older-than", parse_duration, older_than or "none")
    whole = not ids and older_than is None
    if (whole and not env.flagged_session) or (ids and age) or (every and not age):
        raise typer.BadParameter("Give ids, or --older-than AGE [--all], or --session NAME.")
    catalog = env.catalog
    resuming = not dry_run and upkeep.is_erasing(catalog)
    if every:
        sessions = [catalog.open(each.name) for each in catalog.every()]
    elif whole:
        sessions = [catalog.open(each.name) for each in upkeep.with_sub_agents(env.session)]
        if not (sessions or resuming):  # An interrupted erase may have taken it already.
            env.existing()
    else:
        sessions = [env.existing()]
    if whole:
        plan = {each: upkeep.every_id(each) for each in sessions}
        what = _describe_sessions(plan, env.session.name)
    else:
        plan = {each: steps for each in sessions if (steps := upkeep.chosen(each, ids or [], age))}
        what = _describe_steps(plan)

    freed, scrubbed = upkeep.Erased()
    if plan and not dry_run:
        _confirm(what, yes)
        freed, scrubbed = upkeep.erase_session(env.session) if whole else upkeep.erase(plan)
        if whole and env.shell.current in {each.name for each in plan}:
            env.shell.current = DEFAULT_SESSION
    elif resuming:
        freed, scrubbed = upkeep.finish_erasing(catalog)
    if as_json:
        erased = [{"session": s.name, "ids": list(steps.values())} for s, steps in plan.items()]
        print_json({"erased": erased, "dry_run": dry_run, "freed": freed})
    elif not plan:
        say("Finished an earlier erase." if resuming else "There is nothing to erase.")
    elif dry_run:
        say(f"Would erase {what}.")
    else:
        say(f"Erased {what}, and freed {format_size(freed)}.")
    if not scrubbed:
        raise StoreError(
            "It is gone from memcli, but another program is reading the database, so its files"
            f" still hold the text. Close it, and run {env.typed('doctor --repair')}."
        )


def _describe_steps(plan: Plan) -> str:
    handles = [handle for steps in plan.values() for handle in steps.values()]
    count = plural(len(handles), "step")
    if len(plan) != 1:
        return f"{count} of {plural(len(plan), 'session')}"
    listed = ", ".join(handles) if len(handles) <= _LISTED else count
    return f"{listed} of session {next(iter(plan)).name!r}"


def _describe_sessions(plan: Plan, name: str) -> str:
    sizes = {session.name: len(steps) for session, steps in plan.items()}
    own = f"session {name!r} ({plural(sizes.pop(name, 0), 'step')})"
    if not sizes:
        return own
    names = ", ".join(map(repr, sorted(sizes)[:_NAMED])) + ", …" * (len(sizes) > _NAMED)
    steps = plural(sum(sizes.values()), "step")
    return f"{own} and its {plural(len(sizes), 'sub-agent session')} ({steps}: {names})"


def _confirm(what: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise InvalidError(
            f"This would erase {what}, and there is no terminal to ask on. Add --yes."
        )
    if not typer.confirm(safe(f"Erase {what}? This cannot be undone."), err=True):
        notice("Nothing was erased.")
        raise typer.Exit(1)
