"""Printing tasks and steps: as rows of a table, in full, and as JSON."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from rich.console import Console
from rich.text import Text

from memcli.calls.describe import gist
from memcli.cli.output import one_line, remark, write
from memcli.cli.sections import sections
from memcli.cli.views.table import Cell, Column, print_table
from memcli.log.fold import LogState
from memcli.log.window import Limits
from memcli.steps import ActionStep, Outgoing, Step, Task, TaskStep
from memcli.text.shorten import with_ellipses
from memcli.text.units import format_age, format_duration, plural
from memcli.values import iso, local

_STATE_STYLES = {
    "completed": "green",
    "answered": "green",
    "failed": "red",
    "rejected": "red",
    "canceled": "dim",
    "unknown": "magenta",
}
STANDINGS = {
    "undone": "Undone: it left the conversation, as by a rewind",
    "inherited": "Inherited: copied from the session that this one forked from",
}
_PRUNED = {"size": "pruned by size", "age": "pruned by age", "cleared": "cleared"}
_SHORT_ID = 12
_ROOM_FOR_WHOLE_IDS = 110


def print_rolling(
    out: Console, tasks: Sequence[Outgoing], now: datetime | None, limits: Limits, pruned: int
) -> None:
    """Print the rolling memory, with its limits and how many tasks were pruned."""
    brain = "🧠 " if out.encoding.startswith("utf") else ""
    heading = f"{brain}Rolling Memory ({plural(len(tasks), 'outgoing request')})"
    out.print(Text(heading, "bold"))
    if tasks:
        rows = _task_rows(tasks, [task.state for task in tasks], now, out.width)
        print_table(out, _task_columns(out.width // 6), rows)
        _explain_ages(out, now)
    out.print(Text(f"Limits: {describe_limits(limits)} · {pruned:,} pruned", "dim"))


def print_history(
    out: Console,
    tasks: Sequence[Task],
    states: Sequence[str],
    now: datetime | None,
    marks: LogState,
) -> None:
    """Print a row for each task, in the state that `states` has for it."""
    incoming = sum(isinstance(task, TaskStep) for task in tasks)
    out.print(Text(f"History ({incoming:,} incoming, {len(tasks) - incoming:,} outgoing)", "bold"))
    columns = [Column("Way"), *_task_columns(out.width // 7), Column("Pruned")]
    rows = (
        [_direction_cell(task, standing(marks, task)), *cells, (task.pruned or "", "dim")]
        for task, cells in zip(tasks, _task_rows(tasks, states, now, out.width), strict=True)
    )
    if tasks:
        print_table(out, columns, rows)
        _explain_ages(out, now)


def print_log(out: Console, steps: Sequence[Step], marks: LogState) -> None:
    """Print a row for each step."""
    columns = [
        Column("Step", right=True),
        Column("Time"),
        Column("Type"),
        Column("ID"),
        Column("Who", widest=14),
        Column("Text", fills=True),
    ]
    rows = (
        [
            (str(step.step_number), "dim"),
            (f"{local(step.timestamp):%H:%M:%S}" if step.timestamp else "-", "dim"),
            ("failed", "red") if step.failed else step.kind,
            (step.handle, "cyan"),
            step.who or "",
            (f"({word}) {gist(step)}", "dim") if (word := standing(marks, step)) else gist(step),
        ]
        for step in steps
    )
    print_table(out, columns, rows)


def print_step(
    out: Console,
    step: Step,
    state: str,
    now: datetime | None,
    updated: datetime | None,
    more: Mapping[str, str | None],
) -> None:
    """Print a step in full: its facts, followed by `more` of them, and then its texts."""
    facts: dict[str, Cell | None] = {}
    if isinstance(step, Task):
        role = "From" if isinstance(step, TaskStep) else "Tool" if step.kind == "call" else "To"
        facts = {"Task id": step.task_id, role: step.peer, "Status": _state_cell(state)}
        held = "never: it is incoming" if isinstance(step, TaskStep) else "held"
        facts["Memory"] = _PRUNED[step.pruned] if step.pruned else held
    facts |= {"Time": _time_and_age(step.timestamp, now), "Updated": _time_and_age(updated, now)}
    out.print(Text.assemble((step.handle, "bold cyan"), f"  {step.kind}, step {step.step_number}"))
    for name, fact in {**facts, **more}.items():
        if fact:
            text, style = (fact, "") if isinstance(fact, str) else fact
            out.print(Text.assemble((f"{name:8} ", "dim"), (one_line(text), style)), soft_wrap=True)
    for section in sections(step):
        out.print(Text(f"\n{section.label}", "bold red" if section.label == "Error" else "bold"))
        write(out, section.text or "(empty)")


def describe_limits(limits: Limits) -> str:
    size = plural(limits.max_size, "task") if limits.max_size else "any number of tasks"
    return f"{size}, {format_duration(limits.max_age) if limits.max_age else 'any age'}"


def shown_id(task: Task) -> str:
    """The id under which a task is listed: its peer's, or else memcli's."""
    return task.task_id or task.handle


def standing(marks: LogState, step: Step) -> str | None:
    """Whether a step was `undone` or `inherited`, if either. `STANDINGS` explains both."""
    if marks.removed.get(step.step_number) == "undo":
        return "undone"
    return "inherited" if step.step_number in marks.inherited else None


def _task_columns(widest_peer: int) -> list[Column]:
    peer = Column("Peer", widest=max(15, widest_peer))
    request = Column("Request", fills=True)
    return [Column("ID"), peer, Column("Status"), request, Column("Age", right=True)]


def _task_rows(
    tasks: Sequence[Task], states: Sequence[str], now: datetime | None, width: int
) -> Iterator[list[Cell]]:
    for task, state, id in zip(tasks, states, _id_cells(tasks, width), strict=True):
        peer = re.sub(r"^https?://|/$", "", task.peer or "-")
        age = format_age(now - task.timestamp) if now and task.timestamp else "-"
        yield [id, peer, _state_cell(state), gist(task), (age, "dim")]


def _id_cells(tasks: Sequence[Task], width: int) -> list[Cell]:
    """The tasks' ids, cut on a narrow screen to a start that still tells them apart."""
    ids = [shown_id(task) for task in tasks]
    keep, longest = _SHORT_ID, max(map(len, ids), default=0)
    while keep < longest and len({each[:keep] for each in ids}) < len(set(ids)):
        keep += 1
    if width >= _ROOM_FOR_WHOLE_IDS:
        keep = max(keep, 36)
    return [
        (each if len(each) <= keep + 4 else with_ellipses(each, 0, keep), "cyan") for each in ids
    ]


def _state_cell(state: str) -> tuple[str, str]:
    return state.capitalize(), _STATE_STYLES.get(state, "yellow")


def _direction_cell(task: Task, standing: str | None) -> Cell:
    direction, style = ("out", "") if task.id else ("in", "blue")
    return (f"{direction}, {standing}", "dim") if standing else (direction, style)


def _explain_ages(out: Console, now: datetime | None) -> None:
    if now and not _is_now(now):
        remark(out, f"Ages are as of {local(now):%Y-%m-%d %H:%M %Z}, on the trace's own clock.")


def _time_and_age(time: datetime | None, now: datetime | None) -> str | None:
    if time is None:
        return None
    clock = "" if now is None or _is_now(now) else ", on the trace's own clock"
    ago = f" ({format_age(now - time)} ago{clock})" if now else ""
    return f"{local(time):%Y-%m-%d %H:%M:%S %Z}{ago}"


def _is_now(time: datetime) -> bool:
    return abs(datetime.now(UTC) - time) < timedelta(minutes=1)


def task_json(task: Task) -> dict[str, Any]:
    return {
        "id": task.id,
        "task_id": task.task_id,
        "direction": "in" if isinstance(task, TaskStep) else "out",
        "kind": "tool" if isinstance(task, ActionStep) else "agent",
        "peer": task.peer,
        "state": task.state,
        "request": task.tool_args if isinstance(task, ActionStep) else task.request,
        "response": task.response,
        "error": task.error,
        "time": iso(task.timestamp),
        "pruned": task.pruned,
        "step": task.step_number,
    }


def step_json(step: Step) -> dict[str, Any]:
    return task_json(step) if isinstance(step, Task) else _trace_line(step)


def log_json(steps: Sequence[Step]) -> list[dict[str, Any]]:
    return [{"step": step.step_number} | _trace_line(step) for step in steps]


def _trace_line(step: Step) -> dict[str, Any]:
    from memcli.traces.native import step_line  # Most commands need none of `traces`.

    return step_line(step)
