"""Commands that check the database, and that erase."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import typer
from rich.text import Text

from memcli.cli import options
from memcli.cli.app import command
from memcli.cli.env import Env, first_few
from memcli.cli.options import JsonOption, MaxAge, MaxSize, given_limits, parsed
from memcli.cli.output import notice, print_json, safe, say
from memcli.cli.views.tasks import describe_limits
from memcli.errors import InvalidError, StoreError
from memcli.integrations.hooks import clients
from memcli.integrations.hooks.clients import CLIENTS, CODEX, Client
from memcli.integrations.hooks.events import NO_START
from memcli.integrations.hooks.install import Hook, Installed, Server, StatusLine, installed, query
from memcli.session import erase, watch
from memcli.session.catalog import DEFAULT_SESSION, engine
from memcli.session.session import Session
from memcli.system import extras, shells
from memcli.system.locations import default_database, expanded
from memcli.text.units import (
    format_age,
    format_duration,
    format_size,
    parse_duration,
    parse_size,
    plural,
)
from memcli.values import wall_clock

_STYLES = {"ok": "green", "note": "yellow", "fail": "bold red"}


Plan = dict[Session, dict[int, str]]
"""The steps that are to go from each session: their ids, by number."""

DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]

_LISTED, _NAMED = 10, 3


class Check(NamedTuple):
    """One line of `doctor`'s report."""

    check: str
    status: Literal["ok", "note", "fail"]
    detail: str


@command("doctor", ["doctor", "doctor --backup copy.db", "doctor --repair"])
def doctor(
    env: Env,
    backup: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also take a consistent copy.")
    ] = None,
    repair: Annotated[
        bool,
        typer.Option(
            "--repair", help="First finish any erase, rebuild the index, and shrink the file."
        ),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Check the database and the set-up, and say what to do."""
    if backup:
        if not env.catalog.file:
            raise InvalidError(f"{env.path} does not exist yet, so there is nothing to back up.")
        env.catalog.back_up(expanded(backup))
        notice(f"Backed up to {backup}.")
    if repair and env.catalog.file:
        env.catalog.repair()
    checks = [_sqlite()]
    try:
        checks.extend(_database(env))
    except StoreError as error:
        checks.append(Check("database", "fail", str(error)))
    checks += [*_set_up(env), *_hooks(env)]
    if as_json:
        print_json([check._asdict() for check in checks])
    width = max(len(each.check) for each in checks) + 2
    for name, status, detail in () if as_json else checks:
        label = Text.assemble((f"{status:6}", _STYLES[status]), (name.ljust(width), "bold"))
        say(label + safe(detail))
    if any(check.status == "fail" for check in checks):
        raise typer.Exit(1)


def _sqlite() -> Check:
    if fault := engine.fault():
        return Check("sqlite", "fail", fault)
    version = f"version {engine.version()}"
    if engine.has_wal_reset_bug():
        risk = "A rare bug in it can corrupt a database that several programs write at once."
        return Check("sqlite", "note", f"{version}. {risk} SQLite 3.51.3 mends it.")
    return Check("sqlite", "ok", version)


def _database(env: Env) -> Iterator[Check]:
    if not (file := env.catalog.file):
        yield Check("database", "ok", f"{env.path} will be created by the first write.")
        return
    size, schema, faults, problems, is_erasing = env.catalog.health()
    yield Check("database", "ok", f"{file}, {format_size(size)}")
    if os.name == "posix" and file.stat().st_mode & 0o077:
        yield Check("privacy", "note", "Others can read it. `chmod 600` it, to stop that.")
    yield Check("schema", "ok", f"version {schema}")
    if faults:
        advice = "Restore a backup, or `export` the sessions that still read into a new database."
        yield Check("integrity", "fail", f"{'; '.join(faults)}. {advice}")
        return
    yield Check("integrity", "ok", "sound")
    if partial := [each for each in env.catalog.every() if each.partial]:
        status: Literal["note", "fail"] = "fail" if any(each.run for each in partial) else "note"
        yield Check("imports", status, env.describe_partial(partial))
    yield from _history(env)
    if problems:
        yield Check("index", "fail", f"{' '.join(problems)} Run {env.typed('doctor --repair')}.")
    else:
        yield Check("index", "ok", "consistent")
    if is_erasing:
        unfinished = "An erase is not finished, so the database's files may still hold its text."
        yield Check("erasing", "fail", f"{unfinished} Run {env.typed('doctor --repair')}.")


def _history(env: Env) -> Iterator[Check]:
    """Name the watched folders, and the sessions that memcli alone still has."""
    folders = [home for _, home in watch.watched(env.catalog).folders if Path(home).is_dir()]
    if not folders:
        return
    yield Check("watching", "ok", ", ".join(folders))
    paths = env.catalog.files()
    imported = [each for each in env.catalog.every() if each.source in paths and not each.parent]
    gone = sum(not Path(paths[each.source]).exists() for each in imported)
    kept = f"memcli keeps {plural(gone, 'session')} whose file is gone. " if gone else ""
    yield Check(
        "history",
        "note" if gone else "ok",
        f"{kept}Claude Code deletes transcripts after 30 days, but their sessions stay here. To"
        f" erase old ones, run {env.typed('forget --older-than 30d --all')}.",
    )


def _set_up(env: Env) -> Iterator[Check]:
    if env.counter.exact:
        yield Check("vocabulary", "ok", env.encoding)
    else:
        advice = "Go online without MEMCLI_OFFLINE, or point TIKTOKEN_CACHE_DIR at a copy."
        yield Check("vocabulary", "note", f"Missing, so token counts are estimates. {advice}")
    for extra in extras.EXTRAS:
        if extras.is_installed(extra):
            yield Check(extra, "ok", "installed")
        else:
            yield Check(extra, "note", f"Optional. {extras.how_to_install(extra)}")


def _hooks(env: Env) -> Iterator[Check]:
    for client in CLIENTS.values():
        try:
            yield from _installation(env, client)
        except (InvalidError, OSError) as error:
            yield Check(client.name, "note", str(error))
        yield from _last_runs(client.name)
    yield from _last_runs(None)


def _installation(env: Env, client: Client) -> Iterator[Check]:
    install = env.typed(f"hook install {client.name}")
    hooks, servers = (list(installed(kind(client), Path.cwd())) for kind in (Hook, Server))
    if not hooks:
        yield Check(client.name, "note", f"No hook. Optional: {install}")
    lines = list(installed(StatusLine(), Path.cwd())) if client is StatusLine.client else []
    for title, found in ((Hook.title, hooks), (Server.title, servers), (StatusLine.title, lines)):
        for each in found:
            where = f"The {title} is in {each.path}"
            if not Path(each.command[0]).exists():
                gone = f"{where}, but {each.command[0]} is gone. Run {install} again."
                yield Check(client.name, "fail", gone)
            elif found is hooks and query(each.path, Hook(client).missing):
                again = env.typed(_install_again(client, each))
                older = f"{where}, from an older memcli. Run {again} again to upgrade it."
                yield Check(client.name, "note", older)
            elif found is not lines and each.database != str(expanded(env.path).absolute()):
                yield Check(client.name, "note", f"{where}, for the database {each.database}.")
            else:
                yield Check(client.name, "ok", f"{where}.")
    if hooks and not any(clients.latest(client.name, failed=failed) for failed in (False, True)):
        approval = ", once you have approved it in Codex" if client is CODEX else ""
        start = "" if NO_START in hooks[0].command else "when a session starts and "
        when = f"It runs {start}after a compaction{approval}."
        yield Check(client.name, "note", f"It has not run yet. {when}")


def _install_again(client: Client, hook: Installed) -> str:
    """Return the command that installs a hook where it is, and with the options that it has."""
    words = ["hook", "install", client.name]
    if hook.path != client.hooks_file(None):
        words.append("--project")
    if hook.database and hook.database != default_database():
        words += ["--db", hook.database]
    words += [option for option in ("--redact", NO_START) if option in hook.command]
    return shells.join(words)


def _last_runs(client: str | None) -> Iterator[Check]:
    ran, failure = (clients.latest(client, failed=failed) for failed in (False, True))
    for outcome in filter(None, (ran, failure)):
        is_news = outcome.failed and not (ran and ran.time > outcome.time)
        age = format_age(wall_clock() - outcome.time)
        what = f"The hook last {'failed' if outcome.failed else 'ran'} {age} ago. {outcome.detail}"
        yield Check(client or "hook", "note" if is_news else "ok", what)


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
            autocompletion=options.ids,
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
    as_json: JsonOption = False,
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
    resuming = not dry_run and catalog.is_erasing()
    if every:
        sessions = [catalog.open(each.name) for each in env.every()]
    elif whole:
        sessions = [catalog.open(each.name) for each in erase.with_sub_agents(env.session)]
        if not (sessions or resuming):  # An interrupted erase may have taken it already.
            env.existing()
    else:
        sessions = [env.existing()]
    if whole:
        plan = {each: erase.all_steps(each) for each in sessions}
        what = _describe_sessions(plan, env.session.name)
    else:
        plan = {
            each: steps
            for each in sessions
            if (steps := erase.steps_to_erase(each, ids or [], age))
        }
        what = _describe_steps(plan)

    freed, scrubbed = erase.Erased()
    if plan and not dry_run:
        confirm_erase(env, what, yes)
        freed, scrubbed = erase.erase_session(env.session) if whole else erase.erase_steps(plan)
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
    check_scrubbed(env, scrubbed)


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
    as_json: JsonOption = False,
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
            confirm_erase(env, what, yes)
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
    check_scrubbed(env, scrubbed)


def _as_json(plan: Plan) -> list[dict[str, object]]:
    return [{"session": each.name, "ids": list(steps.values())} for each, steps in plan.items()]


def check_scrubbed(env: Env, scrubbed: bool) -> None:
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
    names = first_few(list(map(repr, sorted(sizes))), _NAMED)
    steps = plural(sum(sizes.values()), "step")
    return f"{own} and its {plural(len(sizes), 'sub-agent session')} ({steps}: {names})"


def confirm_erase(env: Env, what: str, yes: bool) -> None:
    if yes and env.is_latest:  # Another session may have become the latest since the user looked.
        raise InvalidError(f"This would erase {what}. With --yes, name it with --session.")
    if yes:
        return
    if not sys.stdin.isatty():
        raise InvalidError(
            f"This would erase {what}, and there is no terminal to ask on. Add --yes."
        )
    if not typer.confirm(safe(f"Erase {what}? This cannot be undone."), err=True):
        notice("Nothing was changed.")
        raise typer.Exit(1)
