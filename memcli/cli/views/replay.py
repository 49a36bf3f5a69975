"""Playing a session back: tasks entering the rolling memory, and being pruned."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import track
from rich.text import Text

from memcli.cli.env import Env
from memcli.cli.output import console, one_line, say
from memcli.cli.views import tasks as views
from memcli.cli.views.table import fit
from memcli.log.events import Entry, Update, up_to
from memcli.log.window import Pruning, play
from memcli.session.importing import Imported
from memcli.steps import CompactionStep, Outgoing, Task, TaskStep
from memcli.store import sessions
from memcli.text.units import plural

if TYPE_CHECKING:
    from memcli.cli.views.context import ContextWatch

_LONG_TRACE = 40
_SHOWN_OF_A_LONG_TRACE = 8


@dataclass
class _Stage:
    """The tasks as they stand at one point of the playback."""

    tasks: dict[int, Task] = field(default_factory=dict)
    pruned: set[int] = field(default_factory=set)
    now: datetime | None = None

    def advance(self, entry: Entry, gone: Sequence[Pruning]) -> Iterator[Text]:
        if isinstance(entry, Task | Update) and entry.timestamp:
            self.now = max(self.now or entry.timestamp, entry.timestamp)
        if isinstance(entry, Task):
            self.tasks[entry.step_number] = entry
            yield entered(entry)
        elif isinstance(entry, Update):
            task = self.tasks[entry.target] = entry.apply(self.tasks[entry.target])
            yield updated(task)
        elif isinstance(entry, CompactionStep):
            yield Text(f"{entry.step_number:5}  the agent compacted its context", "magenta")
        for number, reason in gone:
            self.pruned.add(number)
            yield pruned(self.tasks[number], reason)

    def held(self) -> list[Outgoing]:
        return [
            t for n, t in self.tasks.items() if isinstance(t, Outgoing) and n not in self.pruned
        ]


def play_session(
    env: Env,
    imported: Imported,
    *,
    step: bool,
    until: int | None,
    watch: ContextWatch | None = None,
) -> None:
    with env.log.read() as log:
        entries, _ = log.entries()
    session, out = log.session, console()
    if until is not None:
        entries = list(up_to(entries, until))
    say(f"Replaying {session.name} ({session.format}, {plural(session.steps, 'step')})", "bold")

    brief = not step and sum(isinstance(entry, Task) for entry in entries) > _LONG_TRACE
    stage, shown, waits = _Stage(), 0, step
    playback = play(entries, session.limits)
    if brief and out.is_terminal:
        playback = iter(track(playback, "Playing", len(entries), console=out, transient=True))
    for entry, gone in playback:
        for line in stage.advance(entry, gone):
            shown += 1
            if not brief or shown <= _SHOWN_OF_A_LONG_TRACE:
                print_line(out, line)
        if watch and (change := watch.advance(entry)):
            if brief and watch.compressions > _LONG_TRACE:
                shown += 1
            else:
                print_line(out, change)
        if waits and isinstance(entry, Task | Update):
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
        views.print_rolling(out, stage.held(), stage.now, session.limits, len(stage.pruned))
        return
    with env.log.read() as log:
        held = log.held()
    views.print_rolling(out, held, log.now, session.limits, session.outgoing - len(held))


def print_line(out: Console, line: Text) -> None:
    line.truncate(out.width, overflow="ellipsis")
    out.print(line, soft_wrap=True)


def entered(task: Task) -> Text:
    sign = ("← in ", "blue") if isinstance(task, TaskStep) else ("→ out", "green")
    return _line(task.step_number, sign, task, views.gist(task))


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
    session = env.log.session()
    failures, compactions = sessions.failures_and_compactions(env.db, session)
    say(
        f"Session {session.name!r}: {plural(session.outgoing, 'outgoing request')},"
        f" {failures:,} failed, {plural(compactions, 'compaction')}."
    )
    if not imported.new_steps:
        say("It was stored already, so nothing was added.")
    if others := len(imported.sessions) - 1:
        say(f"The file holds {plural(others, 'more session')}: see {env.typed('sessions')}.")
