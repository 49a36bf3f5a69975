"""The command that checks the database and the set-up."""

from __future__ import annotations

import os
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import typer
from rich.text import Text

from memcli.cli.app import command
from memcli.cli.env import Env
from memcli.cli.options import Json
from memcli.cli.output import notice, print_json, safe, say
from memcli.errors import InvalidError, StoreError
from memcli.integrations.hooks import clients
from memcli.integrations.hooks.clients import CLIENTS, CODEX, Client
from memcli.integrations.hooks.install import Hook, Server, installed
from memcli.machine.locations import expanded
from memcli.session import erase
from memcli.text.units import format_age, format_size
from memcli.values import wall_clock

_EXTRAS = {
    "semantic": "fastembed",
    "mcp": "mcp",
    "llm": "openai",
    "otel": "opentelemetry.proto_json",
}
_STYLES = {"ok": "green", "note": "yellow", "fail": "bold red"}


class Check(NamedTuple):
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
    as_json: Json = False,
) -> None:
    """Check the database and the set-up, and say what to do."""
    if backup:
        if not env.catalog.file:
            raise InvalidError(f"{env.path} does not exist yet, so there is nothing to back up.")
        erase.back_up(env.catalog, expanded(backup))
        notice(f"Backed up to {backup}.")
    if repair and env.catalog.file:
        erase.repair(env.catalog)
    checks: list[Check] = []
    try:
        checks.extend(_database(env))
    except StoreError as error:
        checks.append(Check("database", "fail", str(error)))
    checks += [*_set_up(env), *_hooks(env)]
    if as_json:
        print_json([check._asdict() for check in checks])
    for name, status, detail in () if as_json else checks:
        say(Text.assemble((f"{status:6}", _STYLES[status]), (f"{name:12}", "bold"), safe(detail)))
    if any(check.status == "fail" for check in checks):
        raise typer.Exit(1)


def _database(env: Env) -> Iterator[Check]:
    if not (file := env.catalog.file):
        yield Check("database", "ok", f"{env.path} will be created by the first write.")
        return
    size, schema, faults, problems, is_erasing = erase.health(env.catalog)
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
    if problems:
        yield Check("index", "fail", f"{' '.join(problems)} Run {env.typed('doctor --repair')}.")
    else:
        yield Check("index", "ok", "consistent")
    if is_erasing:
        unfinished = "An erase is not finished, so the database's files may still hold its text."
        yield Check("erasing", "fail", f"{unfinished} Run {env.typed('doctor --repair')}.")


def _set_up(env: Env) -> Iterator[Check]:
    if env.counter.exact:
        yield Check("vocabulary", "ok", env.encoding)
    else:
        advice = "Go online without MEMCLI_OFFLINE, or point TIKTOKEN_CACHE_DIR at a copy."
        yield Check("vocabulary", "note", f"Missing, so token counts are estimates. {advice}")
    for extra, module in _EXTRAS.items():
        if find_spec(module.partition(".")[0]) and find_spec(module):
            yield Check(extra, "ok", "installed")
        else:
            yield Check(extra, "note", f"Optional. In a clone: pip install '.[{extra}]'")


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
    for title, found in ((Hook.title, hooks), (Server.title, servers)):
        for each in found:
            where = f"The {title} is in {each.path}"
            if not Path(each.command[0]).exists():
                gone = f"{where}, but {each.command[0]} is gone. Run {install} again."
                yield Check(client.name, "fail", gone)
            elif each.database != str(expanded(env.path).absolute()):
                yield Check(client.name, "note", f"{where}, for the database {each.database}.")
            else:
                yield Check(client.name, "ok", f"{where}.")
    if hooks and not any(clients.latest(client.name, failed=failed) for failed in (False, True)):
        approval = ", once you have approved it in Codex" if client is CODEX else ""
        yield Check(
            client.name, "note", f"It has not run yet. It runs after a compaction{approval}."
        )


def _last_runs(client: str | None) -> Iterator[Check]:
    ran, failure = (clients.latest(client, failed=failed) for failed in (False, True))
    for outcome in filter(None, (ran, failure)):
        is_news = outcome.failed and not (ran and ran.time > outcome.time)
        age = format_age(wall_clock() - outcome.time)
        what = f"The hook last {'failed' if outcome.failed else 'ran'} {age} ago. {outcome.detail}"
        yield Check(client or "hook", "note" if is_news else "ok", what)
