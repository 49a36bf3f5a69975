"""What could be typed as an id or a session, for completion in a shell and in the REPL."""

from __future__ import annotations

import os
from collections.abc import Callable

import typer

from memcli.calls.descriptions import headline
from memcli.cli.env import Env, Shell
from memcli.cli.output import one_line
from memcli.errors import MemcliError
from memcli.steps import Task
from memcli.text.units import plural

Candidate = tuple[str, str]
"""A word, and a preview of what it stands for."""

_NEWEST_TASKS = 200


def ids(ctx: typer.Context, incomplete: str) -> list[Candidate]:
    def look_up(env: Env) -> list[Candidate]:
        steps = env.session.steps("task", "delegation", "call", last=_NEWEST_TASKS)
        return [
            (word, one_line(headline(step), 60))
            for step in reversed(steps)
            if isinstance(step, Task)
            for word in filter(None, (step.task_id, step.id))
            if word.isprintable()
        ]

    return _matching(ctx, incomplete, look_up)


def session_names(ctx: typer.Context, incomplete: str) -> list[Candidate]:
    def look_up(env: Env) -> list[Candidate]:
        return [
            (each.name, one_line(f"{plural(each.steps, 'step')} {each.title or ''}", 60))
            for each in env.catalog.every()
        ]

    return _matching(ctx, incomplete, look_up)


def _matching(
    ctx: typer.Context, incomplete: str, look_up: Callable[[Env], list[Candidate]]
) -> list[Candidate]:
    given = {k: v for c in (ctx.find_root(), ctx) for k, v in c.params.items() if v}
    shell = ctx.obj if isinstance(ctx.obj, Shell) else Shell(session=os.getenv("MEMCLI_SESSION"))
    try:
        with Env(shell, given.get("db"), given.get("session")) as env:
            found = look_up(env)
    except MemcliError:
        return []
    return [each for each in found if each[0].lower().startswith(incomplete.lower())]
