"""The panels that show the context's size and contents, and the rolling memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate, cycle, pairwise
from math import ceil
from typing import NamedTuple

from rich.style import Style
from rich.text import Text
from textual.events import Click
from textual.widget import Widget

from memcli.analysis.context_size import UNSEEN
from memcli.cli.browser.state import Findings, Selection, Simulated
from memcli.cli.browser.steps import label
from memcli.cli.browser.widgets import spread
from memcli.cli.output import one_line
from memcli.cli.views.context import shares
from memcli.cli.views.tasks import describe_limits
from memcli.cli.views.usage import band_name
from memcli.text.units import format_tokens, plural

_BLOCKS = " ▁▂▃▄▅▆▇█"
_MARGIN = 7


class ChartColumn(NamedTuple):
    step: int
    """Its compaction if it has one, or else its first step."""
    tokens: int
    """The most of any of its steps, so that no peak is lost."""
    compacted: bool


def columns(found: Findings, count: int) -> list[ChartColumn]:
    steps, made = found.steps, list[ChartColumn]()
    for x in range(count if steps else 0):
        start = len(steps) * x // count
        own = steps[start : max(len(steps) * (x + 1) // count, start + 1)]
        prompts = filter(None, (found.prompts.get(step.step_number) for step in own))
        compaction = next((step for step in own if step.kind == "compaction"), None)
        number = (compaction or own[0]).step_number
        is_first = not made or made[-1].step != number
        made.append(
            ChartColumn(
                number, max((p.tokens for p in prompts), default=0), bool(compaction) and is_first
            )
        )
    return made


def _column_of(index: int, steps: int, count: int) -> int:
    """The first column that stands for the step at this index."""
    return min(ceil(index * count / steps), ceil((index + 1) * count / steps) - 1)


class Chart(Widget):
    ALLOW_SELECT = False

    def __init__(self, moment: Selection) -> None:
        super().__init__()
        self._moment, self._columns = moment, list[ChartColumn]()

    def show(self, moment: Selection) -> None:
        if moment.found is not self._moment.found:
            self._columns = []
        self._moment = moment
        self.refresh()

    async def on_click(self, event: Click) -> None:
        if 0 <= (x := event.x - _MARGIN) < len(self._columns):
            await self.run_action(f"screen.go({self._columns[x].step})")

    def render(self) -> Text:
        found, count = self._moment.found, max(self.size.width - _MARGIN - 1, 1)
        if not (found.sizes and found.steps):
            return Text(" " * _MARGIN + "Measuring the context…" * bool(found.steps), "dim")
        if len(self._columns) != count:
            self._columns = columns(found, count)
        here = _column_of(found.index(self._moment.at), len(found.steps), count)
        top, height = max(column.tokens for column in self._columns), self.size.height - 1
        peak = "~" * found.sizes.estimated + format_tokens(top)
        rows = [self._row(level, height, top or 1, here) for level in reversed(range(height))]
        labels = [peak, *[""] * (height - 1), "0"]
        return Text("\n", no_wrap=True).join(
            Text.assemble((f"{label:>{_MARGIN - 1}} ", "dim"), row)
            for label, row in zip(labels, [*rows, self._axis(here)], strict=False)
        )

    def _row(self, level: int, height: int, top: int, here: int) -> Text:
        eighths = (ceil(c.tokens * 8 * height / top) - 8 * level for c in self._columns)
        blocks = "".join(_BLOCKS[min(max(each, 0), 8)] for each in eighths)
        return Text.assemble(
            (blocks[:here], "blue"), (blocks[here], "yellow"), (blocks[here + 1 :], "bright_black")
        )

    def _axis(self, here: int) -> Text:
        marks = [("▲", "magenta") if c.compacted else ("─", "bright_black") for c in self._columns]
        marks[here] = "▲" if self._columns[here].compacted else "●", "bold yellow"
        return Text.assemble(*marks)


_COLOURS = {
    "not in the transcript": "bright_black",
    "system prompt": "red",
    "summary": "magenta",
    "conversation": "blue",
    "whole results": "green",
    "excerpts": "yellow",
    "compressed": "cyan",
    "free": "bright_black",
}
_TOOL_COLOURS = ("green", "cyan", "yellow", "bright_cyan", "bright_yellow", "white")
_WITHOUT_COLOUR = "█▒#=+:%*"
_LEGEND_WIDTH, _WIDEST_LEGEND = 26, 34


class Share(NamedTuple):
    name: str
    tokens: int


class Panel(Widget):
    ALLOW_SELECT = False

    def __init__(self, moment: Selection) -> None:
        super().__init__()
        self.moment = moment

    def show(self, moment: Selection) -> None:
        self.moment = moment
        self.border_title, self.border_subtitle = map(Text, self.titles())
        self.refresh()

    def titles(self) -> tuple[str, str]:
        raise NotImplementedError


class ContextPanel(Panel):
    def titles(self) -> tuple[str, str]:
        found, at = self.moment.found, self.moment.at
        if simulated := self.moment.simulated:
            return _simulated_titles(simulated, at)
        if not (found.sizes and (prompt := found.prompts.get(at))):
            return "Context", "recorded"
        if found.sizes.estimated:
            return f"Context · ~{prompt.tokens:,} tokens", "recorded, size estimated"
        return f"Context · {prompt.tokens:,} tokens", "total reported, parts estimated"

    def render(self) -> Text:
        if not (parts := self._shares()):
            return Text(self._why_empty(), "dim")
        width, height = self.size
        across = 1 if len(parts) < height else max(width // _LEGEND_WIDTH, 2)
        parts = _at_most(parts, min(across * max(height - 1, 1), len(_WITHOUT_COLOUR)))
        inks = list(self._inks(parts))
        total = sum(part.tokens for part in parts)
        ends = [0, *(round(n * width / total) for n in accumulate(p.tokens for p in parts))]
        bar = [
            (sign * (b - a), ink) for (sign, ink), (a, b) in zip(inks, pairwise(ends), strict=True)
        ]
        each = min((width + 2) // across - 2, _WIDEST_LEGEND)
        legend = [
            spread(
                Text.assemble(ink, f" {one_line(name)}"), Text(format_tokens(tokens), "dim"), each
            )
            for (name, tokens), ink in zip(parts, map(self._swatch, inks), strict=True)
        ]
        down = ceil(len(legend) / across)
        rows = (Text("  ").join(legend[row::down]) for row in range(down))
        return Text("\n", no_wrap=True).join([Text.assemble(*bar), *rows])

    def _swatch(self, ink: tuple[str, str]) -> tuple[str, str]:
        """A smaller block keeps the legend apart from the bar."""
        return ink if self.app.no_color else (ink[0].replace("█", "■"), ink[1])

    def _why_empty(self) -> str:
        if simulated := self.moment.simulated:
            return one_line(simulated.problem) or "Running the policy…"
        return "No model was called yet." if self.moment.found.sizes else "Counting tokens…"

    def _shares(self) -> list[Share]:
        found, simulated = self.moment.found, self.moment.simulated
        sizes: dict[str, int] = {}
        if simulated and (context := simulated.context):
            sizes = shares(context) | {"free": (context.budget or 0) - context.tokens}
        elif not simulated and found.sizes and (prompt := found.prompts.get(self.moment.at)):
            bands = found.sizes.breakdown(prompt)
            order = sorted(bands, key=lambda band: (band != UNSEEN, bool(band[1]), -bands[band]))
            sizes = {band_name(band): bands[band] for band in order}
        return [Share(*each) for each in sizes.items() if each[1] > 0]

    def _inks(self, parts: Sequence[Share]) -> Iterator[tuple[str, str]]:
        tools = cycle(_TOOL_COLOURS)
        for part, sign in zip(parts, _WITHOUT_COLOUR, strict=False):
            sign = "░" if part.name == "free" else sign if self.app.no_color else "█"
            yield sign, _COLOURS.get(part.name) or next(tools)


def _simulated_titles(simulated: Simulated, at: int) -> tuple[str, str]:
    if not (context := simulated.context):
        return "Context", "simulated"
    size = f"{'~' * context.estimated}{context.tokens:,}"
    size += f" of {format_tokens(context.budget)}" if context.budget else ""
    note = "simulated" if simulated.at == at else f"as at step {simulated.at:,}, working…"
    return f"Context · {size} tokens", note


def _at_most(parts: list[Share], most: int) -> list[Share]:
    """The smallest go together."""
    if len(parts) <= most:
        return parts
    rest = sorted(parts, key=lambda part: -part.tokens)[most - 1 :]
    others = Share(plural(len(rest), "other"), sum(part.tokens for part in rest))
    return [*(part for part in parts if part not in rest), others]


class RollingPanel(Panel):
    def titles(self) -> tuple[str, str]:
        found = self.moment.found
        limits = describe_limits(found.info.limits)
        if not (held := found.rolling.get(self.moment.at)):
            return "Rolling memory", limits
        return f"Rolling memory · {held.size:,} held", f"{limits} · {held.pruned:,} pruned"

    async def on_click(self, event: Click) -> None:
        if number := event.style.meta.get("step"):
            await self.run_action(f"screen.go({number})")

    def render(self) -> Text:
        found = self.moment.found
        if not (held := found.rolling.get(self.moment.at)) or not held.size:
            return Text("No outgoing request is held." if found.analysis else "", "dim")
        rows = []
        for task in reversed(held.newest[: self.size.height]):
            state = Text("" if task.state == "completed" else task.state, "yellow")
            row = spread(
                Text.assemble((task.handle, "cyan"), " ", label(task)), state, self.size.width
            )
            row.stylize(Style(meta={"step": task.step_number}))
            rows.append(row)
        return Text("\n", no_wrap=True).join(rows)
