"""A conversation in the terminal. Others' words are indented, so none can pass for a heading."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from memcli.analysis.transcript import AGENT, Call, Item, Undone, Words
from memcli.calls.describe import headline
from memcli.cli.output import one_line, safe
from memcli.cli.views.table import fit
from memcli.cli.views.tasks import sections
from memcli.steps import Step
from memcli.text.units import plural

_STYLES = {"asked": "bold blue", "said": "bold green", "aside": "bold dim"}
_LONGEST_WRAPPED = 5_000


def print_dialogue(out: Console, items: Iterable[Item], *, full: bool) -> None:
    speaker = None
    for item in items:
        if isinstance(item, Undone):
            out.print(Text(f"\n{item}", "dim italic"))
            speaker = None
            continue
        now, kind = (item.speaker, item.kind) if isinstance(item, Words) else (AGENT, "said")
        if now != speaker or kind != "said":
            _heading(out, speaker := now, _STYLES[kind], item.step)
        elif isinstance(item, Words):
            out.print()
        if isinstance(item, Call):
            _print_call(out, item, full)
        elif kind == "aside" and not full:
            size = plural(item.text.count("\n") + 1, "line")
            _line(out, Text(f"  {size}: {one_line(item.text)}" if item.text else "", "dim"))
        else:
            _indented(out, item.text, "  │ " if kind == "asked" else "  ")


def _heading(out: Console, speaker: str, style: str, step: Step) -> None:
    time = f" · {step.timestamp:%Y-%m-%d %H:%M}" if step.timestamp else ""
    name = one_line(speaker, 40)
    out.print(Text.assemble("\n", (name, style), (f"  step {step.step_number}{time}", "dim")))


def _print_call(out: Console, call: Call, full: bool) -> None:
    step = call.step
    asked = fit(one_line(headline(step)), out.width - len(step.handle) - 3)
    _line(out, Text.assemble("→ ", (step.handle, "cyan"), f" {asked}"))
    if not full:
        _line(out, Text(f"  └ {one_line(call.outcome)}", "red" if call.has_failed else "dim"))
        return
    for name, body in sections(step).items():
        if body and name != "Thought":
            out.print(Text(f"  {name}", "red" if name == "Error" else "dim"))
            _indented(out, body, "  │ ")


def _line(out: Console, text: Text) -> None:
    text.plain = fit(text.plain, out.width)
    out.print(text, no_wrap=True)


def _indented(out: Console, text: str, margin: str) -> None:
    """Past Rich, which would take seconds over a megabyte."""
    width = max(out.width - len(margin), 20)
    for line in safe(text).strip("\n").expandtabs(4).split("\n"):
        if len(line) <= width:
            pieces = [line]
        elif len(line) <= _LONGEST_WRAPPED:
            pieces = textwrap.wrap(line, width, break_on_hyphens=False)
        else:
            pieces = [line[at : at + width] for at in range(0, len(line), width)]
        out.file.writelines(f"{margin}{piece}".rstrip() + "\n" for piece in pieces)
