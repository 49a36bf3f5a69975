"""Printing a replay: each task as it enters and leaves the rolling memory."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple, cast

from rich.progress import track
from rich.text import Text

from memcli.calls.describe import gist
from memcli.cli.env import Env
from memcli.cli.output import console, one_line, say
from memcli.cli.views import tasks as views
from memcli.cli.views.context import ContextWatch
from memcli.cli.views.imports import report_problems
from memcli.cli.views.table import fit_width, print_line
from memcli.context.compaction import Policy
from memcli.errors import NotFoundError
from memcli.log.events import Entry, up_to
from memcli.log.window import Limits, Playback
from memcli.session.imports import Imported
from memcli.session.session import Session
from memcli.steps import CompactionStep, MessageStep, Step, Task, TaskStep
from memcli.text.units import plural
from memcli.values import FINAL_STATES

_LONG_TRACE = 40
_SHOWN_OF_A_LONG_TRACE = 8


class ReplayEvent(NamedTuple):
    """Something that happened to a step. A replay prints a line for each."""

    what: Literal["entered", "updated", "pruned", "compacted", "undone"]
    step: Step
    detail: str = ""


def play_session(
    env: Env,
    imported: Imported | None,
    limits: Limits,
    *,
    step: bool,
    until: int | None,
    simulated: tuple[Policy, int | None] | None = None,
) -> None:
    """Print a replay of the session, a summary, and the rolling memory at the end.

    If nothing was `imported`, the `limits` may differ from the session's. They are not saved.
    """
    entries, session, out = env.session.entries(), env.session.info(), console()
    if until is not None:
        entries = up_to(entries, until)
    say(
        f"Replaying {session.name} ({session.format or 'live'}, {plural(session.steps, 'step')})",
        "bold",
    )

    abridged = not step and sum(isinstance(entry, Task) for entry in entries) > _LONG_TRACE
    playback, shown, waits = Playback(limits), 0, step
    watch = ContextWatch(entries, *simulated, env.counter) if simulated else None
    slow = abridged and out.is_terminal
    for entry in track(entries, "Playing", console=out, transient=True) if slow else entries:
        for event in (lines := list(events_of(playback, entry))):
            shown += 1
            if not abridged or shown <= _SHOWN_OF_A_LONG_TRACE:
                print_line(out, _event_line(event))
        if watch and (change := watch.advance()):
            if abridged and watch.compressions > _LONG_TRACE:
                shown += 1
            else:
                print_line(out, change)
        if waits and lines:
            waits = _wait_for_enter()
    if abridged:
        say(f"       … and {shown - _SHOWN_OF_A_LONG_TRACE:,} more. --step shows each.", "dim")

    say()
    _print_summary(env, imported)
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


def _wait_for_enter() -> bool:
    """Wait for Enter, and say whether to wait again."""
    if sys.stdin.isatty():
        console(stderr=True).print(Text("       Enter: next · c: to the end ", "dim"), end="")
    answer = sys.stdin.readline()
    if sys.stdin.isatty() and sys.stderr.isatty():
        sys.stderr.write("\x1b[A\x1b[2K\r")
        sys.stderr.flush()
    return answer.endswith("\n") and answer.strip().lower() not in ("c", "q")


def _print_summary(env: Env, imported: Imported | None) -> None:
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


class LivePrinter:
    """Prints what each import of a followed file adds, as a replay would show it."""

    def __init__(self, env: Env, first: Imported) -> None:
        self._env, self._reported = env, set(first.skipped)
        self._tail, self._revisions = _Tail(env.session), first.revisions
        self._tail.new_events()

    def show(self, imported: Imported, *, quietly: bool) -> None:
        """Print the new problems and events. With `quietly`, all goes to standard error."""
        skips = [skip for skip in imported.skipped if skip not in self._reported]
        new = Imported(skipped=skips, superseded=imported.superseded, misread=imported.misread)
        new.revisions = [each for each in imported.revisions if each not in self._revisions]
        report_problems(new)
        self._revisions = imported.revisions
        self._reported.update(skips)
        if self._tail.session.name != self._env.session.name:
            self._tail = _Tail(self._env.session)
        out = console(stderr=quietly)
        for event in self._tail.new_events():
            print_line(out, _event_line(event))


class _Tail:
    """Reads a growing session, and gives each of its replay events once."""

    def __init__(self, session: Session) -> None:
        self.session, self._playback = session, Playback(session.info().limits)
        self._last_step = self._last_event = 0
        self._unfinished: dict[int, Task] = {}

    def new_events(self) -> list[ReplayEvent]:
        events: list[ReplayEvent] = []
        entries, self._last_event = self.session.entries_after(self._last_step, self._last_event)
        for entry in entries:
            events += events_of(self._playback, entry)
            # A remark at the end may become part of the next step, which then takes its number.
            if isinstance(entry, Step) and not isinstance(entry, MessageStep):
                self._last_step = entry.step_number
        updated = {step.step_number for what, step, _ in events if what == "updated"}
        events[:0] = self._amended(self._unfinished.keys() - updated)
        for what, step, _ in events:
            if what in ("entered", "updated") and isinstance(step, Task):
                self._unfinished[step.step_number] = step
        self._unfinished = {
            n: task for n, task in self._unfinished.items() if task.state not in FINAL_STATES
        }
        return events

    def _amended(self, numbers: set[int]) -> Iterator[ReplayEvent]:
        """Events for these tasks, if a late result changed them in place with no new entry."""
        for number in sorted(numbers):
            with suppress(NotFoundError):  # It was erased meanwhile.
                shown, now = self._unfinished[number], cast(Task, self.session.step(number))
                if (now.state, now.result) != (shown.state, shown.result):
                    yield ReplayEvent("updated", now)


def events_of(playback: Playback, entry: Entry) -> Iterator[ReplayEvent]:
    """Feed an entry to the playback, and yield what it caused."""
    change, gone = playback.feed(entry)
    steps = playback.state.steps
    if isinstance(step := change.step, Task):
        yield ReplayEvent("entered" if change.is_new else "updated", step)
    elif isinstance(step, CompactionStep):
        yield ReplayEvent("compacted", step)
    elif change.mark == "undo" and (undone := steps.keys() & change.removed):
        yield ReplayEvent("undone", steps[min(undone)], plural(len(undone), "step"))
    for number, reason in gone:
        yield ReplayEvent("pruned", steps[number], reason)


def _event_line(event: ReplayEvent) -> Text:
    what, step, detail = event
    task, number = cast(Task, step), step.step_number
    match what:
        case "entered":
            sign = ("← in ", "blue") if isinstance(task, TaskStep) else ("→ out", "green")
            return _task_line(number, sign, task, gist(task))
        case "updated":
            return _task_line(None, ("  now", "yellow"), task, f"{task.state} {task.result[:400]}")
        case "pruned":
            return _task_line(None, ("  cut", "red"), task, f"pruned by {detail}")
        case "compacted":
            return Text(f"{number:5}  the agent compacted its context", "magenta")
        case "undone":
            return Text(f"{'':5}  {detail} undone, from step {number}", "magenta")


def _task_line(number: int | None, sign: tuple[str, str], task: Task, text: str) -> Text:
    return Text.assemble(
        (f"{number or '':5}  ", "dim"),
        sign,
        (f"  {fit_width(one_line(views.shown_id(task)), 13):9} ", "cyan"),
        f" {fit_width(one_line(task.peer or '-'), 16):12}  {one_line(text)}",
    )
