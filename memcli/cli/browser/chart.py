"""The strip along the top: the context's size over the whole session."""

from __future__ import annotations

from math import ceil
from typing import NamedTuple

from rich.text import Text
from textual.events import Click
from textual.widget import Widget

from memcli.cli.browser.findings import Findings
from memcli.cli.browser.moment import Moment
from memcli.text.units import format_tokens

_BLOCKS = " ▁▂▃▄▅▆▇█"
_MARGIN = 7


class Column(NamedTuple):
    step: int
    """Its compaction if it has one, or else its first step."""
    tokens: int
    """The most of any of its steps, so that no peak is lost."""
    compacted: bool


def columns(found: Findings, count: int) -> list[Column]:
    steps, made = found.steps, list[Column]()
    for x in range(count if steps else 0):
        start = len(steps) * x // count
        own = steps[start : max(len(steps) * (x + 1) // count, start + 1)]
        prompts = filter(None, (found.prompts.get(step.step_number) for step in own))
        compaction = next((step for step in own if step.kind == "compaction"), None)
        number = (compaction or own[0]).step_number
        is_first = not made or made[-1].step != number
        made.append(
            Column(
                number, max((p.tokens for p in prompts), default=0), bool(compaction) and is_first
            )
        )
    return made


def _column_of(index: int, steps: int, count: int) -> int:
    """The first column that stands for the step at this index."""
    return min(ceil(index * count / steps), ceil((index + 1) * count / steps) - 1)


class Chart(Widget):
    ALLOW_SELECT = False

    def __init__(self, moment: Moment) -> None:
        super().__init__()
        self._moment, self._columns = moment, list[Column]()

    def show(self, moment: Moment) -> None:
        if moment.found is not self._moment.found:
            self._columns = []
        self._moment = moment
        self.refresh()

    async def on_click(self, event: Click) -> None:
        if 0 <= (x := event.x - _MARGIN) < len(self._columns):
            await self.run_action(f"screen.go({self._columns[x].step})")

    def render(self) -> Text:
        found, count = self._moment.found, max(self.size.width - _MARGIN - 1, 1)
        if not (found.occupancy and found.steps):
            return Text(" " * _MARGIN + "Measuring the context…" * bool(found.steps), "dim")
        if len(self._columns) != count:
            self._columns = columns(found, count)
        here = _column_of(found.index(self._moment.at), len(found.steps), count)
        top, height = max(column.tokens for column in self._columns), self.size.height - 1
        peak = "~" * found.occupancy.estimated + format_tokens(top)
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
