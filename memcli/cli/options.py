"""Options and arguments that several commands share, and their completion."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from memcli.cli.env import Env, Shell
from memcli.cli.output import one_line
from memcli.errors import InvalidError, MemcliError
from memcli.text.units import parse_count, parse_duration, plural
from memcli.values import as_utc, local

if TYPE_CHECKING:
    from memcli.context.compaction import Policy

Suggestion = tuple[str, str]
"""A word, and a preview of what it stands for."""

_NEWEST_TASKS = 200


T = TypeVar("T")

DEFAULT_BUDGET = "16k"

_COMMON = "Common options"


def ids(ctx: typer.Context, incomplete: str) -> list[Suggestion]:
    """Complete a step's id, the newest first."""
    from memcli.calls.describe import headline

    steps = []
    with suppress(MemcliError), _env(ctx) as env:
        steps = env.present.steps("task", "delegation", "call", last=_NEWEST_TASKS)
    found = (
        (word, one_line(headline(step), 60))
        for step in reversed(steps)
        for word in (getattr(step, "task_id", None), step.id)
        if word and word.isprintable()
    )
    return starting_with(incomplete, found)


def session_names(ctx: typer.Context, incomplete: str) -> list[Suggestion]:
    """Complete a session's name."""
    from memcli.session.listing import with_shown_titles

    sessions = []
    with suppress(MemcliError), _env(ctx) as env:
        typed = incomplete.lower()
        named = (each for each in env.catalog.every() if each.name.lower().startswith(typed))
        sessions = with_shown_titles(env.catalog, named)
    return [(s.name, one_line(f"{plural(s.steps, 'step')} {s.title or ''}", 60)) for s in sessions]


def starting_with(word: str, found: Iterable[Suggestion]) -> list[Suggestion]:
    return [each for each in found if each[0].lower().startswith(word.lower())]


def _env(ctx: typer.Context) -> Env:
    """Return the database and session that the line so far names."""
    given = {k: v for c in (ctx.find_root(), ctx) for k, v in c.params.items() if v}
    shell = ctx.obj if isinstance(ctx.obj, Shell) else Shell(session=os.getenv("MEMCLI_SESSION"))
    env = Env(shell, given.get("db"), given.get("session"))
    env.refreshes = False  # A key press must not wait for an import.
    return env


Db = Annotated[
    str | None,
    typer.Option(
        "--db",
        metavar="FILE",
        help="The database. Default: MEMCLI_DB, or one in your data folder.",
        rich_help_panel=_COMMON,
    ),
]
SessionName = Annotated[
    str | None,
    typer.Option(
        "--session",
        "-s",
        metavar="NAME",
        help="The session. A command that only reads takes the start of its name or id."
        " Default: MEMCLI_SESSION, or the current one.",
        autocompletion=session_names,
        rich_help_panel=_COMMON,
    ),
]
SessionArgument = Annotated[
    str | None,
    typer.Argument(
        metavar="SESSION",
        help="A session, or the start of its name. Default: the current one.",
        autocompletion=session_names,
    ),
]
Encoding = Annotated[
    str | None,
    typer.Option(
        "--encoding",
        metavar="NAME",
        help="The tiktoken encoding. Default: MEMCLI_ENCODING, or o200k_base.",
        rich_help_panel=_COMMON,
    ),
]
NoRefresh = Annotated[
    bool,
    typer.Option(
        "--no-refresh",
        help="Read the database as it is, without news from files or A2A agents."
        " Default: MEMCLI_NO_REFRESH.",
        rich_help_panel=_COMMON,
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Everywhere = Annotated[bool, typer.Option("--all", help="Every session.")]
Here = Annotated[bool, typer.Option("--here", help="Every session of this project.")]
OfAgent = Annotated[
    str,
    typer.Option(
        metavar="TEXT",
        show_default=False,
        help="Every session of this agent: claude-code, codex, live…",
    ),
]
StoreMasked = Annotated[
    bool,
    typer.Option("--redact", help="Mask secrets before storing them. Default: MEMCLI_REDACT."),
]
Id = Annotated[
    str,
    typer.Argument(
        metavar="ID",
        help="An id such as TR-7 or 7, or the other agent's own task id or its start.",
        autocompletion=ids,
    ),
]
When = Annotated[
    str | None,
    typer.Option(metavar="WHEN", help="A time (2026-03-01, 2026-03-01T09:30) or age (2h)."),
]
At = Annotated[int | None, typer.Option(min=0, max=10**9, metavar="N", help="Answer as of step N.")]
MaxSize = Annotated[
    str | None, typer.Option(metavar="N", help="How many tasks the rolling memory holds, or none.")
]
MaxAge = Annotated[
    str | None, typer.Option(metavar="AGE", help="For how long: 90s, 30m, 24h, 7d or none.")
]


BudgetOption = Annotated[
    str | None,
    typer.Option(
        metavar="TOKENS",
        help=f"The most tokens: 8000, 16k or none. Default: {DEFAULT_BUDGET}, or none for"
        " the policy recorded.",
    ),
]
PolicyOption = Annotated[
    str | None,
    typer.Option(
        "--policy",
        metavar="NAME",
        help="adaptive (the default), trim, window, mask, recorded, no_pruning,"
        " keep_last_n_steps:10, prune_old_observations, episodic:prefix=5,lookback=20, or your"
        " module:function.",
    ),
]


def parsed(option: str, parse: Callable[[str], T], text: str) -> T:
    """Parse an option's value, and report one that cannot be read as wrong usage."""
    try:
        return parse(text)
    except InvalidError as error:
        raise typer.BadParameter(str(error), param_hint=option) from None


def given_time(option: str, text: str | None) -> datetime | timedelta | None:
    try:
        with suppress(ValueError):
            return None if text is None else as_utc(local(datetime.fromisoformat(text.strip())))
        return parse_duration(text or "")
    except InvalidError:
        advice = f"{text!r} is not a time. Try 2026-03-01T09:30 or 2h."
        raise typer.BadParameter(advice, param_hint=option) from None


def given_policy(name: str | None) -> Policy:
    """Return the policy of this name. A user's module may lie in the working folder."""
    from memcli.context.policies import resolve

    # Last, and only for now, so that no file that happens to lie there stands in for a library.
    sys.path.append(folder := str(Path.cwd()))
    try:
        return parsed("--policy", resolve, "adaptive" if name is None else name)
    finally:
        if sys.path[-1] == folder:
            sys.path.pop()


def given_budget(budget: str | None, policy: str | None) -> int | None:
    """Return the budget for a policy. `recorded` has none unless one is asked for."""
    if budget is None and (policy or "").strip().lower() == "recorded":
        return None
    return parsed("--budget", parse_count, DEFAULT_BUDGET if budget is None else budget)


def given_limits(max_size: str | None, max_age: str | None) -> dict[str, Any]:
    """Return the limits that were given, as arguments for `Limits`."""
    given: dict[str, Any] = {}
    if max_size is not None:
        given["max_size"] = parsed("--max-size", parse_count, max_size)
    if max_age is not None:
        given["max_age"] = parsed("--max-age", parse_duration, max_age)
    return given
