"""The panels that show the context's size and contents, and the rolling memory."""

from __future__ import annotations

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
from memcli.cli.charts import (
    AXIS_WIDTH,
    CACHE_MISS,
    FREE,
    ChartColumn,
    Swatch,
    category_label,
    column_chart,
    column_spans,
    share_bar,
    swatches,
)
from memcli.cli.output import one_line
from memcli.cli.views.context import shares
from memcli.cli.views.tasks import describe_limits
from memcli.text.units import format_tokens, plural

_MOST_SHARES = 8
_LEGEND_WIDTH, _WIDEST_LEGEND = 26, 34


class Chart(Widget):
    """The chart of the context's size over the whole session. A click goes to that step."""

    ALLOW_SELECT = False

    def __init__(self, selection: Selection) -> None:
        super().__init__()
        self._selection, self._ranges = selection, list[_StepRange]()

    def show(self, selection: Selection) -> None:
        if selection.found is not self._selection.found:
            self._ranges = []
        self._selection = selection
        self.refresh()

    async def on_click(self, event: Click) -> None:
        if 0 <= (x := event.x - AXIS_WIDTH) < len(self._ranges):
            await self.run_action(f"screen.go({self._ranges[x].step})")

    def render(self) -> Text:
        found, count = self._selection.found, max(self.size.width - AXIS_WIDTH - 1, 1)
        if not (found.sizes and found.steps):
            return Text(" " * AXIS_WIDTH + "Measuring the context…" if found.steps else "", "dim")
        if len(self._ranges) != count:
            self._ranges = _step_ranges(found, count)
        here = _column_of(found.index(self._selection.at), len(found.steps), count)
        columns = [
            ChartColumn(
                each.tokens,
                "blue" if x < here else "bright_black",
                each.mark,
            )
            for x, each in enumerate(self._ranges)
        ]
        mark = "▲" if self._ranges[here].compacted else "●"
        columns[here] = ChartColumn(columns[here].tokens, "yellow", (mark, "bold yellow"))
        rows = column_chart(columns, self.size.height - 1, "~" if found.sizes.estimated else "")
        return Text("\n", no_wrap=True).join(rows)


class _StepRange(NamedTuple):
    """The steps that one column of the chart stands for."""

    step: int
    """Where a click leads: their compaction or cache miss if they have one, or else the first."""
    tokens: int
    """The size of their largest context, so that no peak is lost."""
    compacted: bool
    missed_cache: bool

    @property
    def mark(self) -> Swatch:
        if self.compacted:
            return "▲", "magenta"
        return CACHE_MISS if self.missed_cache else ("─", "bright_black")


def _step_ranges(found: Findings, count: int) -> list[_StepRange]:
    ranges: list[_StepRange] = []
    for span in column_spans(len(found.steps), count):
        steps = found.steps[span]
        prompts = filter(None, (found.prompts.get(step.step_number) for step in steps))
        tokens = max((prompt.tokens for prompt in prompts), default=0)
        compaction = next(filter(found.is_compaction, steps), None)
        miss = next((step for step in steps if step.step_number in found.cache_misses), None)
        number = (compaction or miss or steps[0]).step_number
        is_first = not ranges or ranges[-1].step != number
        ranges.append(
            _StepRange(number, tokens, bool(compaction) and is_first, bool(miss) and is_first)
        )
    return ranges


def _column_of(index: int, steps: int, count: int) -> int:
    """The first column that stands for the step at this index."""
    return min(ceil(index * count / steps), ceil((index + 1) * count / steps) - 1)


class Panel(Widget):
    """A bordered panel that shows something about the selected step."""

    ALLOW_SELECT = False

    def __init__(self, selection: Selection) -> None:
        super().__init__()
        self.selection = selection

    def show(self, selection: Selection) -> None:
        self.selection = selection
        self.border_title, self.border_subtitle = map(Text, self.titles())
        self.refresh()

    def titles(self) -> tuple[str, str]:
        """The title and the subtitle on its border."""
        raise NotImplementedError


class Share(NamedTuple):
    """One part of a context, as the bar and its legend show it."""

    name: str
    tokens: int


class ContextPanel(Panel):
    """Shows what fills the context, as a bar with a legend."""

    def titles(self) -> tuple[str, str]:
        found, at = self.selection.found, self.selection.at
        if simulated := self.selection.simulated:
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
        parts = _at_most(parts, min(across * max(height - 1, 1), _MOST_SHARES))
        drawn_as = swatches(part.name for part in parts)
        bar = share_bar([part.tokens for part in parts], self._solid(drawn_as, "█"), width)
        each = min((width + 2) // across - 2, _WIDEST_LEGEND)
        # A smaller block keeps the legend apart from the bar.
        legend = [
            spread(Text.assemble(key, f" {one_line(name)}"), Text(format_tokens(size), "dim"), each)
            for (name, size), key in zip(parts, self._solid(drawn_as, "■"), strict=True)
        ]
        down = ceil(len(legend) / across)
        rows = (Text("  ").join(legend[row::down]) for row in range(down))
        return Text("\n", no_wrap=True).join([bar, *rows])

    def _solid(self, drawn_as: list[Swatch], block: str) -> list[Swatch]:
        """Where colours tell the shares apart, draw all but the free one with this block."""
        if self.app.no_color:
            return drawn_as
        return [each if each == FREE else (block, each[1]) for each in drawn_as]

    def _why_empty(self) -> str:
        if simulated := self.selection.simulated:
            return one_line(simulated.problem) or "Running the policy…"
        return "No model was called yet." if self.selection.found.sizes else "Counting tokens…"

    def _shares(self) -> list[Share]:
        found, simulated = self.selection.found, self.selection.simulated
        sizes: dict[str, int] = {}
        if simulated and (context := simulated.context):
            sizes = shares(context)
        elif not simulated and found.sizes and (prompt := found.prompts.get(self.selection.at)):
            parts = found.sizes.breakdown(prompt)
            order = sorted(parts, key=lambda each: (each != UNSEEN, bool(each[1]), -parts[each]))
            sizes = {category_label(each): parts[each] for each in order}
        return [Share(*each) for each in sizes.items() if each[1] > 0]


def _simulated_titles(simulated: Simulated, at: int) -> tuple[str, str]:
    if not (context := simulated.context):
        return "Context", "simulated"
    size = f"{'~' if context.estimated else ''}{context.tokens:,}"
    size += f" of {format_tokens(context.budget)}" if context.budget else ""
    note = "simulated" if simulated.at == at else f"as at step {simulated.at:,}, working…"
    return f"Context · {size} tokens", note


def _at_most(parts: list[Share], most: int) -> list[Share]:
    """At most this many shares, with the smallest combined into one."""
    if len(parts) <= most:
        return parts
    rest = sorted(parts, key=lambda part: -part.tokens)[most - 1 :]
    others = Share(plural(len(rest), "other"), sum(part.tokens for part in rest))
    return [*(part for part in parts if part not in rest), others]


class RollingPanel(Panel):
    """Lists the newest tasks in the rolling memory."""

    def titles(self) -> tuple[str, str]:
        found = self.selection.found
        limits = describe_limits(found.info.limits)
        if not (held := found.rolling.get(self.selection.at)):
            return "Rolling memory", limits
        return f"Rolling memory · {held.size:,} held", f"{limits} · {held.pruned:,} pruned"

    async def on_click(self, event: Click) -> None:
        if number := event.style.meta.get("step"):
            await self.run_action(f"screen.go({number})")

    def render(self) -> Text:
        found = self.selection.found
        if not (held := found.rolling.get(self.selection.at)) or not held.size:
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
