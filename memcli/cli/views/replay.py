"""Playing a session back: tasks entering the rolling memory, and being pruned."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Literal, NamedTuple, cast

from rich.console import Console
from rich.progress import track
from rich.text import Text

from memcli.calls.describe import gist
from memcli.cli.env import Env
from memcli.cli.output import console, one_line, say
from memcli.cli.views import tasks as views
from memcli.cli.views.context import ContextWatch
from memcli.cli.views.table import fit
from memcli.context.builder import Policy
from memcli.log.events import Entry, up_to
from memcli.log.window import Limits, Playback
from memcli.session.imports import Imported
from memcli.steps import CompactionStep, Step, Task, TaskStep
from memcli.text.units import plural

_LONG_TRACE = 40
_SHOWN_OF_A_LONG_TRACE = 8


class Happening(NamedTuple):
    """One line of a replay."""

    what: Literal["entered", "updated", "pruned", "compacted", "undone"]
    step: Step
    detail: str = ""


def happenings(playback: Playback, entry: Entry) -> Iterator[Happening]:
    change, gone = playback.feed(entry)
    steps = playback.state.steps
    if isinstance(step := change.step, Task):
        yield Happening("entered" if change.is_new else "updated", step)
    elif isinstance(step, CompactionStep):
        yield Happening("compacted", step)
    elif change.mark == "undo" and (undone := steps.keys() & change.removed):
        yield Happening("undone", steps[min(undone)], plural(len(undone), "step"))
    for number, reason in gone:
        yield Happening("pruned", steps[number], reason)


def line_of(happening: Happening) -> Text:
    what, step, detail = happening
    task, number = cast(Task, step), step.step_number
    match what:
        case "entered":
            sign = ("← in ", "blue") if isinstance(task, TaskStep) else ("→ out", "green")
            return _line(number, sign, task, gist(task))
        case "updated":
            return _line(None, ("  now", "yellow"), task, f"{task.state} {task.result[:400]}")
        case "pruned":
            return _line(None, ("  cut", "red"), task, f"pruned by {detail}")
        case "compacted":
            return Text(f"{number:5}  the agent compacted its context", "magenta")
        case "undone":
            return Text(f"{'':5}  {detail} undone, from step {number}", "magenta")


def play_session(
    env: Env,
    imported: Imported | None,
    limits: Limits,
    *,
    step: bool,
    until: int | None,
    simulated: tuple[Policy, int | None] | None = None,
) -> None:
    """With nothing `imported`, the `limits` may be other than the session's, and are only tried."""
    entries, session, out = env.session.entries(), env.session.info(), console()
    if until is not None:
        entries = up_to(entries, until)
    say(
        f"Replaying {session.name} ({session.format or 'live'}, {plural(session.steps, 'step')})",
        "bold",
    )

    brief = not step and sum(isinstance(entry, Task) for entry in entries) > _LONG_TRACE
    playback, shown, waits = Playback(limits), 0, step
    watch = ContextWatch(entries, *simulated, env.counter) if simulated else None
    slow = brief and out.is_terminal
    for entry in track(entries, "Playing", console=out, transient=True) if slow else entries:
        for happening in (lines := list(happenings(playback, entry))):
            shown += 1
            if not brief or shown <= _SHOWN_OF_A_LONG_TRACE:
                print_line(out, line_of(happening))
        if watch and (change := watch.advance()):
            if brief and watch.compressions > _LONG_TRACE:
                shown += 1
            else:
                print_line(out, change)
        if waits and lines:
            waits = _wait()
    if brief:
        say(f"       … and {shown - _SHOWN_OF_A_LONG_TRACE:,} more. --step shows each.", "dim")

    say()
    _summarise(env, imported)
    if watch:
        say(watch.summary())
    say()
    if until is not None and until < session.steps:
        say(f"As it was at step {until}. The whole trace is stored.", "dim")
        views.print_rolling(out, *playback.rolling())
    elif limits != session.limits:
        views.print_rolling(out, *playback.rolling())
    else:
        views.print_rolling(out, *env.session.rolling())
    if limits != session.limits:
        say(f"These limits were only tried. {env.typed('limits')} changes the session's.", "dim")


def print_line(out: Console, line: Text) -> None:
    line.plain = fit(line.plain, out.width)
    out.print(line, soft_wrap=True)


def _line(number: int | None, sign: tuple[str, str], task: Task, text: str) -> Text:
    return Text.assemble(
        (f"{number or '':5}  ", "dim"),
        sign,
        (f"  {fit(one_line(views.shown_id(task)), 13):9} ", "cyan"),
        f" {fit(one_line(task.peer or '-'), 16):12}  {one_line(text)}",
    )


def _wait() -> bool:
    """Wait for Enter, and say whether to wait again."""
    if sys.stdin.isatty():
        console(stderr=True).print(Text("       Enter: next · c: to the end ", "dim"), end="")
    answer = sys.stdin.readline()
    if sys.stdin.isatty() and sys.stderr.isatty():
        sys.stderr.write("\x1b[A\x1b[2K\r")
        sys.stderr.flush()
    return answer.endswith("\n") and answer.strip().lower() not in ("c", "q")


def _summarise(env: Env, imported: Imported | None) -> None:
    session = env.session.info()
    failures, compactions, undone, inherited = env.session.tally()
    marked = {"undone": undone, "inherited": inherited}
    others = "".join(f" {count:,} {word}," for word, count in marked.items() if count)
    say(
        f"Session {session.name!r}: {plural(session.outgoing, 'outgoing request')},"
        f" {failures:,} failed,{others} {plural(compactions, 'compaction')}."
    )
    if imported is None:
        return
    if not imported.new_steps:
        say("It was stored already, so nothing was added.")
    if more := len(imported.sessions) - 1:
        say(f"The file holds {plural(more, 'more session')}: see {env.typed('sessions')}.")
