"""Commands that show and record tasks."""

from __future__ import annotations

import re
import sys
from contextlib import nullcontext, suppress
from functools import partial
from typing import Annotated, Any, Literal

import typer

from memcli.cli import live
from memcli.cli.app import command
from memcli.cli.env import Env
from memcli.cli.options import Id, JsonOption, parsed
from memcli.cli.output import console, notice, paged, print_json, say, to_strict_json, write
from memcli.cli.views import tasks as views
from memcli.errors import InvalidError, NotFoundError
from memcli.session.rolling import RollingMemory, of_kind
from memcli.steps import STEP_TYPES, ActionStep, DelegationStep, Step, Task, TaskStep, with_lines
from memcli.text.units import plural
from memcli.values import as_arguments, as_state

_how_many = partial(typer.Option, min=0, max=10**9, metavar="N")
KindOption = Annotated[
    Literal["agent", "tool"] | None,
    typer.Option(case_sensitive=False, help="Only tasks for agents, or only tool calls."),
]


@command(
    "memory",
    ["memory", "memory --at 40", "memory --watch", "memory --kind agent --json", "memory clear"],
    supports_at=True,
)
def memory(
    env: Env,
    action: Annotated[
        Literal["clear"] | None,
        typer.Argument(
            metavar="clear", case_sensitive=False, help="Empty it. The history keeps everything."
        ),
    ] = None,
    kind: KindOption = None,
    watch: Annotated[bool, typer.Option("--watch", help="Follow it live, until Ctrl-C.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show the rolling memory: the agent's latest outgoing requests."""
    if action and kind:
        raise typer.BadParameter("`clear` empties all of the memory.", param_hint="--kind")
    if action and watch:
        raise typer.BadParameter("`clear` leaves nothing to watch.", param_hint="--watch")
    if action:
        _clear(env, as_json)
    elif watch:
        env.stay_in_present("--watch")
        with suppress(KeyboardInterrupt):
            _watch(env, kind, as_json)
    else:
        if kind != "tool":
            live.refresh(env, live.is_held)
        _show_rolling(env, kind, as_json)


def _watch(env: Env, kind: str | None, as_json: bool) -> None:
    """Show each change: redrawn in a terminal, and in a pipe as a table or a line of JSON."""
    redraw = sys.stdout.isatty() and not as_json
    for held in live.watch(env, ask_peers=kind != "tool", redraw=redraw):
        if as_json:
            print(to_strict_json([views.task_json(task) for task in of_kind(held, kind)]))
            continue
        if redraw:
            console().clear()
        _show_rolling(env, kind, page=False)
        say("Watching. Ctrl-C ends it." if redraw else "", "dim")


def _clear(env: Env, as_json: bool) -> None:
    if env.at is not None:  # It cannot be undone, and the user is looking at other tasks.
        advice = f"Type {env.typed('goto end')} first" if env.cursor == env.at else "Leave out --at"
        raise InvalidError(f"The memory cannot be cleared as it was at step {env.at}. {advice}.")
    cleared = RollingMemory(env.session).clear()
    if as_json:
        print_json({"cleared": cleared})
    else:
        say(f"Cleared {plural(cleared, 'task')} from the rolling memory. The history keeps them.")


def _show_rolling(env: Env, kind: str | None, as_json: bool = False, page: bool = True) -> None:
    held, now, limits, pruned = env.session.rolling()
    tasks = of_kind(held, kind)
    if as_json:
        print_json([views.task_json(task) for task in tasks])
    else:
        with paged() if page else nullcontext(console()) as out:
            views.print_rolling(out, tasks, now, limits, pruned)
        if not tasks and env.present.info().steps:
            say(f"Nothing is held. Try {env.typed('history')} for every task.")
        elif not tasks:
            say(f"Nothing yet. Try {env.typed('replay sample:two-agents')}, or your own trace.")
    if missing := env.missing_session():
        notice(missing)


@command(
    "task", ["task TR-7", "task 1234-5678 --json", "task TR-7 --lines 10-40"], supports_at=True
)
def task(
    env: Env,
    id: Id,
    lines: Annotated[
        str | None, typer.Option(metavar="A-B", help="Only these lines of the result: 10-40, 10-.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show one request or tool call in full, with its result."""
    wanted = None if lines is None else _line_range(lines)
    live.refresh_one(env, id)
    step = env.session.get(id)
    if wanted is None:
        _show_step(env, step, as_json)
        return
    step = with_lines(step, *wanted)
    if as_json:
        print_json(views.step_json(step))
    else:
        with paged() as out:
            write(out, step.result if isinstance(step, Task) else step.text)


def _line_range(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,9})(?:(-|:|\.\.)(\d{1,9})?)?", text.strip())
    if found is None:
        raise typer.BadParameter(f"{text!r} is not a range. Try 10-40.", param_hint="--lines")
    first, dash, last = found.groups()
    return int(first), int(last or (10**9 if dash else first))


@command("memoryTask", ["memoryTask TR-7"], hidden=True, supports_at=True)
def memory_task(env: Env, id: Id, as_json: JsonOption = False) -> None:
    """Show one task of the rolling memory in full."""
    live.refresh_one(env, id)
    step = RollingMemory(env.session).get(id)
    if step is None:
        found = env.session.get(id)
        why = getattr(found, "pruned", None)
        raise NotFoundError(
            f"{id} is not in the rolling memory ({f'pruned: {why}' if why else 'not outgoing'})."
            f" {env.typed(f'task {found.handle}')} shows it."
        )
    _show_step(env, step, as_json)


def _show_step(env: Env, step: Step, as_json: bool) -> None:
    (count,), estimated = env.session.count_tokens([step])
    standing = views.standing(env.session.marks(), step)
    child = (
        env.catalog.answering(env.session.name, step) if isinstance(step, DelegationStep) else None
    )
    if as_json:
        about = {"standing": standing, "sub_agent": child and child.name}
        print_json(views.step_json(step) | {"tokens": count, "tokens_estimated": estimated} | about)
        return
    more = {
        "Tokens": f"~{count:,} (estimated)" if estimated else f"{count:,}",
        "Note": standing and views.STANDINGS[standing],
        "Session": f"{child.name} has the sub-agent's own steps" if child else None,
    }
    (state,) = env.session.shown_states([step])
    updated = env.session.last_update(step)
    with paged() as out:
        views.print_step(out, step, state, env.session.now(), updated, more)


@command("history", ["history", "history --kind agent", "history --json"], supports_at=True)
def history(env: Env, kind: KindOption = None, as_json: JsonOption = False) -> None:
    """List every request, incoming and outgoing, also those that left the rolling memory."""
    if kind != "tool":
        live.refresh(env)
    kinds = {None: ("task", "delegation", "call"), "agent": ("task", "delegation")}
    tasks = [s for s in env.session.steps(*kinds.get(kind, ("call",))) if isinstance(s, Task)]
    if as_json:
        print_json([views.task_json(task) for task in tasks])
    else:
        session, states = env.session, env.session.shown_states(tasks)
        with paged() as out:
            views.print_history(out, tasks, states, session.now(), session.marks())
    if missing := env.missing_session():
        notice(missing)


@command(
    "log",
    [
        "log --last 20",
        "log --from 120 --first 10",
        "log --type message --type note",
        "log --first 5 --json",
    ],
    supports_at=True,
)
def log(
    env: Env,
    start: Annotated[
        int,
        typer.Option(
            "--from", min=0, max=10**9, metavar="N", help="From step N on.", show_default=False
        ),
    ] = 0,
    first: Annotated[int | None, _how_many(help="The first N.")] = None,
    last: Annotated[int | None, _how_many(help="The last N.")] = None,
    types: Annotated[
        list[str] | None,
        typer.Option("--type", metavar="TYPE", help=f"Only these: {', '.join(STEP_TYPES)}."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List the session's steps, one line each."""
    kinds = [name.strip().lower() for given in types or () for name in given.split(",")]
    if unknown := set(kinds) - STEP_TYPES.keys():
        known = ", ".join(STEP_TYPES)
        raise typer.BadParameter(f"{unknown.pop()!r} is not one of {known}.", param_hint="--type")
    if "task" in kinds:  # As in a trace, where a task goes either way.
        kinds.append("delegation")
    read = partial(env.session.steps, *kinds, start=start)
    found = read(first=first) if first is not None or last is None else []
    found += read(last=last) if last is not None else []
    steps = list({step.step_number: step for step in found}.values())
    if as_json:
        print_json(views.log_json(steps))
    elif steps:
        with paged() as out:
            views.print_log(out, steps, env.session.marks())
    else:
        notice(env.missing_session() or f"Session {env.session.name!r} has no such steps.")


@command(
    "add",
    [
        'add "Weather in Oslo?" --peer weather --id 1234',
        "add --id 1234 --response Snow",
        """add '{"path": "a.tf"}' --tool read_file --response "..." """,
        "add < steps.jsonl",
    ],
)
def add(
    env: Env,
    text: Annotated[
        str | None, typer.Argument(metavar="TEXT", help="The request, or a call's arguments.")
    ] = None,
    peer: Annotated[str | None, typer.Option(metavar="NAME", help="The other agent.")] = None,
    tool: Annotated[str | None, typer.Option(metavar="NAME", help="Record a tool call.")] = None,
    task_id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="The peer's id for the task.")
    ] = None,
    direction: Annotated[
        Literal["out", "in"],
        typer.Option(case_sensitive=False, help="out: this agent asked. in: it was asked."),
    ] = "out",
    state: Annotated[
        str | None,
        typer.Option(
            "--state",
            metavar="STATE",
            help="Such as working or completed. Default: it follows from the result.",
        ),
    ] = None,
    response: Annotated[str | None, typer.Option(metavar="TEXT", help="The answer.")] = None,
    error: Annotated[str | None, typer.Option(metavar="TEXT", help="Why it failed.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Record a request, or update one. With no arguments, read trace lines from standard input."""
    if text in (None, "-") and not (tool or task_id):
        if peer or state or response or error or env.shell.in_repl or sys.stdin.isatty():
            raise typer.BadParameter("Give a request, or pipe trace lines in.", param_hint="TEXT")
        _add_lines(env, as_json)
        return
    if tool and (peer or task_id or direction == "in"):
        raise typer.BadParameter("A call has no --peer, --id or --direction.", param_hint="--tool")
    outcome: dict[str, Any] = {
        "state": state and parsed("--state", as_state, state),
        "error": error,
    }
    env.leave_imported_session()
    step: Task
    if tool:
        call = ActionStep(tool, as_arguments(text), observation=response, **outcome)
        step = env.session.add(call, whole=True)[0]
    elif text is None:
        step = env.session.update_task(task_id or "", response=response, whole=True, **outcome)
    else:
        make = TaskStep if direction == "in" else DelegationStep
        request: Task = make(text, peer, task_id, response=response, **outcome)
        step = env.session.add(request, whole=True)[0]
    if as_json:
        print_json(views.task_json(step))
    else:
        say(f"Recorded {step.handle} ({step.state}) in session {env.session.name!r}.")


def _add_lines(env: Env, as_json: bool) -> None:
    from memcli.session.imports import add_lines

    env.leave_imported_session()
    steps, skipped = add_lines(env.session, sys.stdin.buffer)
    for path, line, reason in skipped:
        notice(f"{path}:{line}: skipped: {reason}")
    if as_json:
        print_json(views.log_json(steps))
    else:
        say(f"Recorded {plural(len(steps), 'step')} in session {env.session.name!r}.")
