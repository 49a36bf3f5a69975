"""Playing a session back: tasks entering the rolling memory, and being pruned."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import cast

from rich.console import Console
from rich.progress import track
from rich.text import Text

from memcli.calls.descriptions import gist
from memcli.cli.env import Env
from memcli.cli.output import console, one_line, say
from memcli.cli.views import tasks as views
from memcli.cli.views.context import ContextWatch
from memcli.cli.views.table import fit
from memcli.context.builder import Policy
from memcli.log.events import Entry, up_to
from memcli.log.window import Playback
from memcli.session.importing import Imported
from memcli.steps import CompactionStep, Task, TaskStep
from memcli.text.units import plural

_LONG_TRACE = 40
_SHOWN_OF_A_LONG_TRACE = 8


def _lines(playback: Playback, entry: Entry) -> Iterator[Text]:
    change, gone = playback.feed(entry)
    if isinstance(step := change.step, Task):
        yield entered(step) if change.is_new else updated(step)
    elif isinstance(step, CompactionStep):
        yield Text(f"{step.step_number:5}  the agent compacted its context", "magenta")
    elif change.mark == "undo" and change.removed:
        undone = f"{plural(len(change.removed), 'step')} undone, from step {min(change.removed)}"
        yield Text(f"{'':5}  {undone}", "magenta")
    for number, reason in gone:
        yield pruned(cast(Task, playback.state.steps[number]), reason)


def play_session(
    env: Env,
    imported: Imported,
    *,
    step: bool,
    until: int | None,
    simulated: tuple[Policy, int | None] | None = None,
) -> None:
    entries, session, out = env.session.entries(), env.session.info(), console()
    if until is not None:
        entries = up_to(entries, until)
    say(f"Replaying {session.name} ({session.format}, {plural(session.steps, 'step')})", "bold")

    brief = not step and sum(isinstance(entry, Task) for entry in entries) > _LONG_TRACE
    playback, shown, waits = Playback(session.limits), 0, step
    watch = ContextWatch(entries, *simulated, env.counter) if simulated else None
    slow = brief and out.is_terminal
    for entry in track(entries, "Playing", console=out, transient=True) if slow else entries:
        for line in (lines := list(_lines(playback, entry))):
            shown += 1
            if not brief or shown <= _SHOWN_OF_A_LONG_TRACE:
                print_line(out, line)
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
    else:
        views.print_rolling(out, *env.session.rolling())


def print_line(out: Console, line: Text) -> None:
    line.plain = fit(line.plain, out.width)
    out.print(line, soft_wrap=True)


def entered(task: Task) -> Text:
    sign = ("← in ", "blue") if isinstance(task, TaskStep) else ("→ out", "green")
    return _line(task.step_number, sign, task, gist(task))


def updated(task: Task) -> Text:
    return _line(None, ("  now", "yellow"), task, f"{task.state} {task.result[:400]}")


def pruned(task: Task, reason: str) -> Text:
    return _line(None, ("  cut", "red"), task, f"pruned by {reason}")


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


def _summarise(env: Env, imported: Imported) -> None:
    session = env.session.info()
    failures, compactions, undone, inherited = env.session.tally()
    marked = {"undone": undone, "inherited": inherited}
    others = "".join(f" {count:,} {word}," for word, count in marked.items() if count)
    say(
        f"Session {session.name!r}: {plural(session.outgoing, 'outgoing request')},"
        f" {failures:,} failed,{others} {plural(compactions, 'compaction')}."
    )
    if not imported.new_steps:
        say("It was stored already, so nothing was added.")
    if more := len(imported.sessions) - 1:
        say(f"The file holds {plural(more, 'more session')}: see {env.typed('sessions')}.")
