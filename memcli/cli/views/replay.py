"""Playing a session back, following it live, and what changed between two steps."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple, cast

from rich.console import Console
from rich.progress import track
from rich.text import Text

from memcli.analysis.diff import Move, SnapshotDiff
from memcli.calls.describe import gist, headline
from memcli.cli.env import Env
from memcli.cli.output import console, one_line, remark, say
from memcli.cli.views import tasks as views
from memcli.cli.views.context import ContextWatch
from memcli.cli.views.sessions import report_problems
from memcli.cli.views.table import Cell, Column, fit, print_table
from memcli.context.builder import Policy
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


class LivePrinter:
    """Prints what is new each time, as a replay of the whole session would show it."""

    def __init__(self, env: Env, first: Imported) -> None:
        self._env, self._reported = env, set(first.skipped)
        self._news, self._revisions = _News(env.session), first.revisions
        self._news.since_last()

    def show(self, imported: Imported, *, quietly: bool) -> None:
        skips = [skip for skip in imported.skipped if skip not in self._reported]
        news = Imported(skipped=skips, superseded=imported.superseded, misread=imported.misread)
        news.revisions = [each for each in imported.revisions if each not in self._revisions]
        report_problems(news)
        self._revisions = imported.revisions
        self._reported.update(skips)
        if self._news.session.name != self._env.session.name:
            self._news = _News(self._env.session)
        out = console(stderr=quietly)
        for happening in self._news.since_last():
            print_line(out, line_of(happening))


class _News:
    """Plays each entry of a session once."""

    def __init__(self, session: Session) -> None:
        self.session, self._playback = session, Playback(session.info().limits)
        self._step = self._event = 0
        self._open: dict[int, Task] = {}

    def since_last(self) -> list[Happening]:
        news: list[Happening] = []
        entries, self._event = self.session.entries_after(self._step, self._event)
        for entry in entries:
            news += happenings(self._playback, entry)
            # A remark at the end may become part of the next step, which then takes its number.
            if isinstance(entry, Step) and not isinstance(entry, MessageStep):
                self._step = entry.step_number
        updated = {step.step_number for what, step, _ in news if what == "updated"}
        news[:0] = self._amended(self._open.keys() - updated)
        for what, step, _ in news:
            if what in ("entered", "updated") and isinstance(step, Task):
                self._open[step.step_number] = step
        self._open = {n: task for n, task in self._open.items() if task.state not in FINAL_STATES}
        return news

    def _amended(self, numbers: set[int]) -> Iterator[Happening]:
        """A late result changes its step in place, and so is no new entry."""
        for number in sorted(numbers):
            with suppress(NotFoundError):  # It was erased meanwhile.
                shown, now = self._open[number], cast(Task, self.session.step(number))
                if (now.state, now.result) != (shown.state, shown.result):
                    yield Happening("updated", now)


_STYLES = {"entered": "green", "changed": "yellow", "left": "red"}
_SIGNS = {"entered": "+", "changed": "~", "left": "-"}


def print_place(step: Step, last: int) -> None:
    place = f"Step {step.step_number} of {last}", "bold"
    name = step.id or step.kind, "cyan"
    print_line(console(), Text.assemble(place, "  ", name, "  ", one_line(headline(step))))


def changes_json(changes: SnapshotDiff) -> dict[str, Any]:
    def moves(found: Sequence[Move]) -> list[dict[str, Any]]:
        return [
            {"id": step.handle, "step": step.step_number, "before": old, "after": new, "why": why}
            for step, old, new, why in found
        ]

    before, after = changes.before.context, changes.after.context
    return {
        "from": changes.before.step,
        "to": changes.after.step,
        "policy": after.policy,
        "budget": after.budget,
        "tokens_before": before.tokens,
        "tokens_after": after.tokens,
        "tokens_estimated": after.estimated,
        "memory": moves(changes.memory),
        "context": moves(changes.context),
    }


def print_changes(out: Console, changes: SnapshotDiff) -> None:
    before, after = changes.before, changes.after
    out.print(Text(f"From step {before.step} to step {after.step}", "bold"))
    held = f"{len(before.held):,} → {plural(len(after.held), 'task')}"
    _print_moves(out, "Memory", held, changes.memory, "pruned by")
    context, about = after.context, "~" * after.context.estimated
    budget = f", budget {context.budget:,}" if context.budget else ""
    size = f"{about}{before.context.tokens:,} → {about}{context.tokens:,} tokens"
    _print_moves(out, f"Context ({context.policy}{budget})", size, changes.context, "left because")


def _print_moves(out: Console, title: str, size: str, moves: Sequence[Move], cause: str) -> None:
    counts = Counter(map(_way, moves))
    said = ", ".join(f"{counts[way]:,} {way}" for way in _SIGNS if counts[way]) or "no step moved"
    out.print(Text.assemble((f"\n{title}", "bold"), f": {size}; {said}"))
    if moves:
        columns = [Column(""), Column("Step", right=True), Column("ID"), Column("Now")]
        # What entered comes first, or a compaction's summary would follow all that it replaced.
        rows = map(_row, sorted(moves, key=lambda move: list(_SIGNS).index(_way(move))))
        print_table(out, [*columns, Column("Text", fills=True)], rows)
    for why, count in Counter(move.why for move in moves if move.why).items():
        remark(out, f"{count:,} {cause} {why}.")


def _way(move: Move) -> str:
    return "entered" if move.before is None else "left" if move.after is None else "changed"


def _row(move: Move) -> list[Cell]:
    step, way = move.step, _way(move)
    name = step.id or step.kind, "cyan"
    now = move.after or "gone", _STYLES[way]
    return [(_SIGNS[way], _STYLES[way]), (str(step.step_number), "dim"), name, now, headline(step)]
