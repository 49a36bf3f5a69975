"""Showing where the cursor is in a session, and what changed between two steps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from rich.console import Console
from rich.text import Text

from memcli.analysis.diff import Move, SnapshotDiff
from memcli.calls.describe import headline
from memcli.cli.output import console, one_line, remark
from memcli.cli.views.table import Cell, Column, print_line, print_table
from memcli.steps import Step
from memcli.text.units import plural

_STYLES = {"entered": "green", "changed": "yellow", "left": "red"}
_SIGNS = {"entered": "+", "changed": "~", "left": "-"}


def print_place(step: Step, last: int) -> None:
    """Print the line that says which step the cursor is at."""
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
    """Print the steps that entered, changed in or left the rolling memory and the context."""
    before, after = changes.before, changes.after
    out.print(Text(f"From step {before.step} to step {after.step}", "bold"))
    held = f"{len(before.held):,} → {plural(len(after.held), 'task')}"
    _print_moves(out, "Memory", held, changes.memory, "pruned by")
    context, about = after.context, "~" if after.context.estimated else ""
    budget = f", budget {context.budget:,}" if context.budget else ""
    size = f"{about}{before.context.tokens:,} → {about}{context.tokens:,} tokens"
    _print_moves(out, f"Context ({context.policy}{budget})", size, changes.context, "left because")


def _print_moves(out: Console, title: str, size: str, moves: Sequence[Move], cause: str) -> None:
    counts = Counter(map(_direction, moves))
    summary = (
        ", ".join(f"{counts[direction]:,} {direction}" for direction in _SIGNS if counts[direction])
        or "no step moved"
    )
    out.print(Text.assemble((f"\n{title}", "bold"), f": {size}; {summary}"))
    if moves:
        columns = [Column(""), Column("Step", right=True), Column("ID"), Column("Now")]
        # What entered comes first, or a compaction's summary would follow all that it replaced.
        rows = map(_row, sorted(moves, key=lambda move: list(_SIGNS).index(_direction(move))))
        print_table(out, [*columns, Column("Text", fills=True)], rows)
    for why, count in Counter(move.why for move in moves if move.why).items():
        remark(out, f"{count:,} {cause} {why}.")


def _direction(move: Move) -> str:
    return "entered" if move.before is None else "left" if move.after is None else "changed"


def _row(move: Move) -> list[Cell]:
    step, direction = move.step, _direction(move)
    name = step.id or step.kind, "cyan"
    now = move.after or "gone", _STYLES[direction]
    return [
        (_SIGNS[direction], _STYLES[direction]),
        (str(step.step_number), "dim"),
        name,
        now,
        headline(step),
    ]
