"""A scrolling panel that draws only the lines in view, however many it has."""

from __future__ import annotations

from rich.style import Style
from rich.text import Text
from textual.scroll_view import ScrollView
from textual.strip import Strip

from memcli.cli.views.table import fit


class Lines(ScrollView, can_focus=True):
    ALLOW_SELECT = False

    @property
    def width(self) -> int:
        return self.scrollable_content_region.width

    def strip(self, text: Text, style: Style | None = None) -> Strip:
        base = self.rich_style + style
        return (
            Strip(text.render(self.app.console))
            .apply_style(base)
            .adjust_cell_length(self.width, base)
        )


def spread(left: Text, right: Text, width: int) -> Text:
    """One line, with a text at each end. The left one gives way."""
    left = fitted(left, width - right.cell_len - bool(right))
    return Text.assemble(left, " " * (width - left.cell_len - right.cell_len), right)


def fitted(text: Text, width: int) -> Text:
    """In at most `width` cells. A path keeps its file name."""
    text = text.copy()
    text.plain = fit(text.plain, width)
    return text
