"""Commands that open the REPL, and move through the steps of a session."""

from __future__ import annotations

import re
from typing import Annotated

import typer

from memcli.cli import options
from memcli.cli.app import command
from memcli.cli.env import Env
from memcli.cli.options import BudgetOption, JsonOption, PolicyOption, given_budget, given_policy
from memcli.cli.output import paged, print_json, say
from memcli.errors import InvalidError
from memcli.text.units import plural

CountArgument = Annotated[
    int, typer.Argument(min=1, max=10**9, metavar="N", help="How many steps.")
]


def _places(ctx: typer.Context, incomplete: str) -> list[options.Suggestion]:
    ends = [("start", "The first step"), ("end", "The session as it is now")]
    return options.starting_with(incomplete, ends) + options.ids(ctx, incomplete)


@command("goto", ["goto 40", "goto TR-7", "goto end"], hidden=True)
def goto(
    env: Env,
    place: Annotated[
        str,
        typer.Argument(
            metavar="STEP", help="A step's number, an id, start or end.", autocompletion=_places
        ),
    ],
) -> None:
    """Move the cursor to a step. Other commands then answer as of it, until `:goto end`."""
    _check_in_repl(env)
    _move(env, _step_named(env, place))


@command("next", ["next", "next 10"], hidden=True)
def next_step(env: Env, count: CountArgument = 1) -> None:
    """Move the cursor forward. Past the last step is the session as it is now."""
    _check_in_repl(env)
    later = [] if env.cursor is None else [n for n in env.present.numbers() if n > env.cursor]
    _move(env, later[count - 1] if count <= len(later) else None)


@command("prev", ["prev", "prev 10"], hidden=True)
def previous_step(env: Env, count: CountArgument = 1) -> None:
    """Move the cursor back."""
    _check_in_repl(env)
    here = env.present.info().steps if env.cursor is None else env.cursor
    earlier = [0, *(number for number in env.present.numbers() if number < here)]
    _move(env, earlier[-min(count, len(earlier))])


@command("diff", ["diff --at 40", "diff 30 --at 40", "diff TR-7 --budget 8k"], supports_at=True)
def diff(
    env: Env,
    since: Annotated[
        str | None,
        typer.Argument(
            metavar="STEP",
            help="The step or id to compare with. Default: the step before.",
            autocompletion=_places,
        ),
    ] = None,
    budget: BudgetOption = None,
    policy: PolicyOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what entered and left the memory and the context at a step.

    For an imported trace, the default policy is recorded: the context that the agent really had.
    """
    from memcli.analysis.diff import Snapshot, changes_between
    from memcli.cli.views import diff as view

    here = env.existing().info().steps
    if policy is None and budget is None and env.session.info().imported:
        policy = "recorded"
    chosen, tokens = given_policy(policy), given_budget(budget, policy)
    there = max(here - 1, 0) if since is None else _step_named(env, since)
    other = env.present if there is None else env.present.as_of(there)
    moments = [
        Snapshot(each.info().steps, each.rolling().tasks, each.context(chosen, tokens))
        for each in sorted((other, env.session), key=lambda each: each.info().steps)
    ]
    later = max(env.session, other, key=lambda each: each.info().steps)
    found = changes_between(moments[0], moments[1], later.steps())
    if as_json:
        print_json(view.changes_json(found))
    else:
        with paged() as out:
            view.print_changes(out, found)


def _check_in_repl(env: Env) -> None:
    if not env.shell.in_repl:
        raise InvalidError("Only the REPL has a cursor. Here, try `memcli memory --at N`.")
    if missing := env.missing_session():
        raise InvalidError(missing)


def _step_named(env: Env, place: str) -> int | None:
    """Return the number of the step that the user means, or None for the end.

    A bare number is a step's, unless it is too large and is a task's id.
    """
    word, session = place.strip().lower(), env.present
    if word == "end":
        return None
    if word == "start":
        return next(iter(session.numbers()), 0)
    if re.fullmatch("[0-9]{1,18}", word) and (
        int(word) <= session.info().steps or not session.with_task_id(word)
    ):
        session.check_step(int(word))
        return int(word)
    return session.get(place).step_number


def _move(env: Env, number: int | None) -> None:
    from memcli.cli.views.diff import print_place

    last = env.present.info().steps
    step = env.present.get(f"step-{number}") if number else None
    env.move_cursor(number if last else None)
    if step:
        print_place(step, last)
    elif number is None or not last:
        say(f"At the end: the session as it is now, with {plural(last, 'step')}.")
    else:
        say("At the start, before the first step.")


@command("repl", ["repl", "repl -s devops", "repl < commands.txt"])
def repl(env: Env) -> None:
    """Open the REPL, where every command is `:name`. It also reads commands from a pipe."""
    if not env.shell.in_repl:
        from memcli.cli.repl import loop

        loop.run_repl(env)
