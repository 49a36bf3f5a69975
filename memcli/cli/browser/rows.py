"""A step on one line."""

from __future__ import annotations

from rich.text import Text

from memcli.analysis.repeats import WASTEFUL
from memcli.calls.describe import gist, short_paths
from memcli.cli.browser.lines import spread
from memcli.cli.browser.moment import Moment
from memcli.cli.output import one_line
from memcli.log.fold import LogState
from memcli.steps import Step

SIGNS = {
    "task": ("»", "bold blue", "user message or task"),
    "message": ("·", "", "message"),
    "call": ("•", "green", "tool call"),
    "delegation": ("→", "cyan", "task for an agent"),
    "failed": ("✗", "bold red", "error"),
    "compaction": ("▲", "bold magenta", "compaction"),
    "system": ("§", "magenta", "system prompt"),
    "note": ("¶", "yellow", "note"),
}
_ROOM_FOR_IDS = 52


def has_failed(step: Step) -> bool:
    return getattr(step, "state", None) in ("failed", "rejected")


def label(step: Step) -> Text:
    """Its sign, who it is from or for, and its gist."""
    sign, style, _ = SIGNS["failed" if has_failed(step) else step.kind]
    if step.kind == "compaction":
        return Text(f"{sign} Compaction", style)
    who = one_line(getattr(step, "peer", None) or getattr(step, "speaker", None) or "", 24)
    words = short_paths(one_line(gist(step), 240)), style if step.kind == "task" else ""
    return Text.assemble((f"{sign} {who}".rstrip(), style), " ", words)


def row(step: Step, moment: Moment, width: int, selected: bool) -> Text:
    number, info = step.step_number, moment.found.info
    standing = moment.standing(number)
    is_out = bool(standing and standing.is_out)
    left = Text.assemble(
        ("┃", "green") if number <= moment.at and not is_out else " ",
        (f"{number:>{len(str(info.steps))}} ", "" if selected else "dim"),
        (f"{step.id or '':{len(str(info.calls)) + 4}}" * (width >= _ROOM_FOR_IDS), "cyan"),
        label(step),
    )
    tag = Text(standing.word, "italic") if standing else _tag(step, moment)
    line = spread(left, tag, width - 1)
    return Text.assemble((line.plain, "dim")) if is_out else line


def _tag(step: Step, moment: Moment) -> Text:
    if mark := marked(step, moment):
        return Text(mark, "bold cyan")
    if repeat := moment.found.repeats.get(step.step_number):
        return Text(f"↻ {repeat.cause}", "yellow" if repeat.cause in WASTEFUL else "dim")
    return Text()


def marks_of(step: Step, state: LogState) -> list[str]:
    """What the user has asked for this step."""
    marks = {"pinned": state.pinned, "compressed": state.compressed, "expanded": state.expanded}
    return [word for word, numbers in marks.items() if step.step_number in numbers]


def marked(step: Step, moment: Moment) -> str:
    presence = moment.found.presence
    return ", ".join(marks_of(step, presence.state)) if presence else ""
