"""The command that erases."""

from __future__ import annotations

import sys
from datetime import timedelta
from typing import Annotated

import typer

from memcli.cli import candidates
from memcli.cli.app import command
from memcli.cli.env import Env
from memcli.cli.options import Json, parsed
from memcli.cli.output import notice, print_json, safe, say
from memcli.errors import InvalidError, NotFoundError, StoreError
from memcli.store import sessions
from memcli.store.log import Log
from memcli.text.units import format_size, parse_duration, plural

_LISTED = 10


@command(
    "forget",
    "Sessions",
    ["forget TR-7 --dry-run", "forget --session old-run", "forget --older-than 30d --all --yes"],
)
def forget(
    env: Env,
    ids: Annotated[
        list[str] | None,
        typer.Argument(metavar="ID...", help="Whole ids.", autocompletion=candidates.ids),
    ] = None,
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Erase the steps past this age, such as 30d.")
    ] = None,
    every: Annotated[
        bool, typer.Option("--all", help="With --older-than: in all sessions.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    as_json: Json = False,
) -> None:
    """Erase for good: steps by id or age, or with only --session NAME, that whole session."""
    from memcli.store import erasing, upkeep

    age = parsed("--older-than", parse_duration, older_than or "none")
    whole = not ids and older_than is None
    if (whole and not env.flagged_session) or (ids and age) or (every and not age):
        raise typer.BadParameter("Give ids, or --older-than AGE [--all], or --session NAME.")
    if not every and (missing := env.missing_session()):
        raise NotFoundError(missing)
    names = [each.name for each in sessions.every(env.db)] if every else [env.session]
    plan = {name: _doomed(Log(env.db, name), ids or [], age, whole) for name in names}
    plan = {
        name: steps
        for name, steps in plan.items()
        if steps or (whole and Log(env.db, name).session().id)
    }
    what = _describe(plan, whole)

    freed, scrubbed = 0, True
    if plan and not dry_run:
        _confirm(what, yes)
        before = upkeep.size_on_disk(env.db)
        with env.db.writing:
            for name, steps in plan.items():
                with Log(env.db, name).write() as log:
                    if whole:
                        erasing.erase_session(log)
                    else:
                        erasing.erase_steps(log, steps)
        scrubbed = upkeep.scrub(env.db)
        freed = max(before - upkeep.size_on_disk(env.db), 0)
        if whole and env.shell.current == env.session:
            env.shell.current = sessions.DEFAULT_SESSION
    if as_json:
        erased = [{"session": name, "ids": list(steps.values())} for name, steps in plan.items()]
        print_json({"erased": erased, "dry_run": dry_run, "freed": freed})
    elif not plan:
        say("There is nothing to erase.")
    else:
        say(
            f"Would erase {what}." if dry_run else f"Erased {what}, and freed {format_size(freed)}."
        )
    if not scrubbed:
        raise StoreError(
            "It is gone from memcli, but another program is reading the database, so its files"
            f" still hold the text. Close it, and run {env.typed('doctor --repair')}."
        )


def _doomed(log: Log, ids: list[str], age: timedelta | None, whole: bool) -> dict[int, str]:
    """The steps to erase: their ids, by number."""
    from memcli.store import erasing

    with log.read() as reader:
        handles = reader.handles()
        numbers = [reader.resolve(each, prefixes=False).step_number for each in ids]
        numbers += erasing.older_than(reader, age) if age else []
    return handles if whole else {number: handles[number] for number in numbers}


def _describe(plan: dict[str, dict[int, str]], whole: bool) -> str:
    handles = [handle for steps in plan.values() for handle in steps.values()]
    count = plural(len(handles), "step")
    if len(plan) != 1:
        return f"{count} of {plural(len(plan), 'session')}"
    session = f"session {next(iter(plan))!r}"
    if whole:
        return f"{session} ({count})"
    return f"{', '.join(handles) if len(handles) <= _LISTED else count} of {session}"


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
