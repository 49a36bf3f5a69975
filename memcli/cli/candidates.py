"""What could be typed as an id or a session, for completion in a shell and in the REPL."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress

import typer

from memcli.calls.describe import headline
from memcli.cli.env import Env, Shell
from memcli.cli.output import one_line
from memcli.errors import MemcliError
from memcli.session.listing import with_shown_titles
from memcli.text.units import plural

Candidate = tuple[str, str]
"""A word, and a preview of what it stands for."""

_NEWEST_TASKS = 200


def ids(ctx: typer.Context, incomplete: str) -> list[Candidate]:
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


def session_names(ctx: typer.Context, incomplete: str) -> list[Candidate]:
    sessions = []
    with suppress(MemcliError), _env(ctx) as env:
        typed = incomplete.lower()
        named = (each for each in env.catalog.every() if each.name.lower().startswith(typed))
        sessions = with_shown_titles(env.catalog, named)
    return [(s.name, one_line(f"{plural(s.steps, 'step')} {s.title or ''}", 60)) for s in sessions]


def starting_with(word: str, found: Iterable[Candidate]) -> list[Candidate]:
    return [each for each in found if each[0].lower().startswith(word.lower())]


def _env(ctx: typer.Context) -> Env:
    """The database and session that the line so far names."""
    given = {k: v for c in (ctx.find_root(), ctx) for k, v in c.params.items() if v}
    shell = ctx.obj if isinstance(ctx.obj, Shell) else Shell(session=os.getenv("MEMCLI_SESSION"))
    return Env(shell, given.get("db"), given.get("session"))
