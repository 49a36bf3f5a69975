"""The commands that erase: `forget` at once, and `limits` from now on."""

from __future__ import annotations

import sys
from datetime import timedelta
from typing import Annotated, Any

import typer

from memcli.cli import candidates
from memcli.cli.app import command
from memcli.cli.env import Env
from memcli.cli.options import Json, MaxAge, MaxSize, given_limits, parsed
from memcli.cli.output import notice, print_json, safe, say
from memcli.cli.views.tasks import describe_limits
from memcli.errors import InvalidError, StoreError
from memcli.session import erase
from memcli.session.catalog import DEFAULT_SESSION
from memcli.session.session import Session
from memcli.text.units import format_duration, format_size, parse_duration, parse_size, plural

Plan = dict[Session, dict[int, str]]
"""The steps that are to go from each session: their ids, by number."""

DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]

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
    dry_run: DryRun = False,
    yes: Yes = False,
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
    resuming = not dry_run and erase.is_erasing(catalog)
    if every:
        sessions = [catalog.open(each.name) for each in catalog.every()]
    elif whole:
        sessions = [catalog.open(each.name) for each in erase.with_sub_agents(env.session)]
        if not (sessions or resuming):  # An interrupted erase may have taken it already.
            env.existing()
    else:
        sessions = [env.existing()]
    if whole:
        plan = {each: erase.every_id(each) for each in sessions}
        what = _describe_sessions(plan, env.session.name)
    else:
        plan = {each: steps for each in sessions if (steps := erase.chosen(each, ids or [], age))}
        what = _describe_steps(plan)

    freed, scrubbed = erase.Erased()
    if plan and not dry_run:
        _confirm(what, yes)
        freed, scrubbed = erase.erase_session(env.session) if whole else erase.erase(plan)
        if whole and env.shell.current in {each.name for each in plan}:
            env.shell.current = DEFAULT_SESSION
    elif resuming:
        freed, scrubbed = erase.finish_erasing(catalog)
    if as_json:
        print_json({"erased": _as_json(plan), "dry_run": dry_run, "freed": freed})
    elif not plan:
        say("Finished an earlier erase." if resuming else "There is nothing to erase.")
    elif dry_run:
        say(f"Would erase {what}.")
    else:
        say(f"Erased {what}, and freed {format_size(freed)}.")
    _check_scrubbed(env, scrubbed)


@command(
    "limits",
    [
        "limits",
        "limits --max-size 20 --max-age 2h",
        "limits --history-age 30d --history-size 100MB",
    ],
)
def limits(
    env: Env,
    max_size: MaxSize = None,
    max_age: MaxAge = None,
    history_age: Annotated[
        str | None, typer.Option(metavar="AGE", help="Erase steps past this age, or none.")
    ] = None,
    history_size: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Erase the oldest past this size, or none.")
    ] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Show or set how much the rolling memory and the history keep.

    Raising a limit brings nothing back. What passes a history limit is erased for good, here and
    in the live sessions named SESSION/…. If steps would go at once, it asks first.
    """
    rolling, session = given_limits(max_size, max_age), env.session
    given: dict[str, Any] = {}
    if history_age is not None:
        given["age"] = parsed("--history-age", parse_duration, history_age)
    if history_size is not None:
        given["size"] = parsed("--history-size", parse_size, history_size)
    history = erase.HistoryLimits(**given)
    past = erase.past_limits(session, history) if given else {}
    plan = {env.catalog.open(name): steps for name, steps in past.items()}
    what = _describe_steps(plan)

    if not dry_run:
        if plan:
            _confirm(what, yes)
        if rolling:
            session.change_limits(rolling)
        if given:
            erase.limit_history(session, history)
    scrubbed = dry_run or not plan or erase.finish_erasing(env.catalog).scrubbed
    info = session.info()
    age, size = info.history_age, info.history_size
    if as_json:
        held = {"max_size": info.max_size, "max_age_seconds": info.max_age}
        stored = {"history_age_seconds": age, "history_bytes": size}
        print_json(held | stored | {"erased": _as_json(plan), "dry_run": dry_run})
    elif dry_run:
        say(f"Would erase {what if plan else 'nothing'} now. No limit was changed.")
    else:
        say(f"Limits of session {info.name!r}: {describe_limits(info.limits)}.")
        kept = [format_duration(timedelta(seconds=age))] if age else []
        kept += [format_size(size)] if size else []
        if kept:
            say(f"Its history is erased past {' or '.join(kept)}.")
        if plan:
            say(f"Erased {what}.")
    _check_scrubbed(env, scrubbed)


def _as_json(plan: Plan) -> list[dict[str, object]]:
    return [{"session": each.name, "ids": list(steps.values())} for each, steps in plan.items()]


def _check_scrubbed(env: Env, scrubbed: bool) -> None:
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
        notice("Nothing was changed.")
        raise typer.Exit(1)
