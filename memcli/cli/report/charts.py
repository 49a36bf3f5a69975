"""Charts as inline SVG. pygal lays them out, and the page's own style sheet colours them."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pygal  # type: ignore[import-untyped]
from markupsafe import Markup
from pygal.style import Style  # type: ignore[import-untyped]

from memcli.analysis.cache_misses import CacheMiss
from memcli.analysis.context_size import Point
from memcli.cli.charts import describe_miss
from memcli.cli.output import one_line
from memcli.cli.report.data import thinned
from memcli.steps import Outgoing, Step
from memcli.text.units import format_tokens, plural
from memcli.values import local

# Text shrinks with its SVG, so each chart is drawn at three widths and the page shows one.
_WIDTHS = {"wide": 1040, "medium": 680, "narrow": 330}
_STYLE = Style(label_font_size=11, major_label_font_size=11)
_DOT_SPACING = 5
_LANE_HEIGHT = 28


def growth(
    points: Sequence[Point],
    kinds: Sequence[str],
    budget: int,
    compactions: Sequence[int],
    height: int,
    misses: Sequence[CacheMiss] = (),
) -> Markup:
    """Chart the context's tokens against the step number, stacked by kind."""
    points = thinned(points)
    first, last = points[0][0] - 1, points[-1][0]
    peak = max(sizes.total() for _, sizes in points)
    top = max(peak, budget if shows_budget(points, budget) else 1) * 1.06

    def draw(width: int) -> Any:
        tall = height if width > 400 else height * 3 // 4
        chart = _chart(width, tall, xrange=(first, last), range=(0, top), show_dots=False)
        chart.x_labels = _labels(_ticks(first, last, width // 90), "{:,}".format)
        chart.y_labels = _labels(_ticks(0, top, tall // 45), format_tokens)
        # The tallest layer goes first, and each lower one is painted over it.
        for depth in range(len(kinds), 0, -1):
            layer = [(x, sum(sizes[kind] for kind in kinds[:depth])) for x, sizes in points]
            chart.add(kinds[depth - 1], [(first, 0), *layer], fill=True)
        if budget <= top:
            chart.add("budget", [(first, budget), (last, budget)])
        if misses:
            chart.add(
                "miss",
                [_miss_dot(miss, top) for miss in misses],
                stroke=False,
                show_dots=True,
                dots_size=4,
            )
        if compactions:
            rules = [(number, y) for number in compactions for y in (0, top, None)]
            chart.add("compaction", rules, allow_interruptions=True)
            chart.add_xml_filter(lambda root: _link_rules(root, compactions))
        return chart

    return _at_each_width(draw)


def _miss_dot(miss: CacheMiss, top: float) -> dict[str, Any]:
    label = f"Cache miss after step {miss.step:,}: {describe_miss(miss)}"
    link = {"href": f"#step-{miss.step}", "target": "_self"}
    return {"value": (miss.step, top * 0.98), "label": label, "xlink": link}


def shows_budget(points: Sequence[Point], budget: int) -> bool:
    """Whether to draw the budget. One far above the peak would flatten the chart."""
    return any(sizes.total() * 4 >= budget for _, sizes in points)


def _link_rules(root: Any, compactions: Sequence[int]) -> Any:
    """Make each compaction's line a link, with a wider invisible line to point at."""
    *_, series = (
        each
        for each in root.iter("g")
        if each.get("class", "").startswith("series") and each.find("path") is not None
    )
    for rule, number in zip(series.findall("path"), compactions, strict=True):
        link = series.makeelement("a", {"href": f"#step-{number}"})
        _add_tooltip(link, f"Compaction at step {number:,}")
        link.append(link.makeelement("path", {"d": rule.get("d"), "class": "reach"}))
        series.append(link)
    return root


def _name_lanes(root: Any, names: Sequence[str]) -> Any:
    """Show a lane's whole name when its label, which may be cut, is pointed at."""
    axis = next(each for each in root.iter("g") if each.get("class", "").startswith("axis y"))
    for label, name in zip(axis.findall("g[text]"), names, strict=True):
        _add_tooltip(label, name)
    return root


def _add_tooltip(node: Any, text: str) -> None:
    node.append(label := node.makeelement("desc", {"class": "label"}))
    label.text = text


def timeline(lanes: Mapping[str, Sequence[Outgoing]], steps: Sequence[Step], timed: bool) -> Markup:
    """Chart calls as dots, in a lane for each name. They are spaced by step, not by time."""
    first, last = steps[0].step_number - 1, steps[-1].step_number
    times = {step.step_number: step.timestamp for step in steps if step.timestamp}
    span = (max(times.values()) - min(times.values())).total_seconds() if times else 0
    clock = "%H:%M:%S" if span < 1800 else "%H:%M" if span < 86_400 else "%b %d %H:%M"

    def when(number: int) -> str:
        nearest = min(times, key=lambda known: abs(known - number))
        return local(times[nearest]).strftime(clock)

    def draw(width: int) -> Any:
        height = _LANE_HEIGHT * len(lanes) + 40
        rows = (0, len(lanes) + 0.5)
        chart = _chart(width, height, xrange=(first, last), range=rows, stroke=False, dots_size=4)
        ticks = _ticks(first, last, width // 130)
        chart.x_labels = _labels(ticks, when if timed else "{:,}".format)
        names, room = list(lanes)[::-1], 11 if width < 400 else 22
        chart.y_labels = _labels(range(1, len(names) + 1), lambda n: one_line(names[n - 1], room))
        chart.add_xml_filter(lambda root: _name_lanes(root, names))
        stride = math.ceil((last - first) * _DOT_SPACING / width)
        for name, dots in _dots(list(lanes.values()), stride).items():
            chart.add(name, dots)
        return chart

    return _at_each_width(draw)


def _dots(lanes: Sequence[Sequence[Outgoing]], stride: int) -> dict[str, list[dict[str, Any]]]:
    """The dots for each outcome, with failures on top. Calls that would overlap share one."""
    dots: dict[str, list[dict[str, Any]]] = {"completed": [], "other": [], "failed": []}
    for row, calls in enumerate(reversed(lanes), 1):
        shared: dict[tuple[str, int], list[Outgoing]] = {}
        for call in calls:
            shared.setdefault((_outcome(call), call.step_number // stride), []).append(call)
        for (name, _), (call, *more) in shared.items():
            label = f"{call.handle}, {call.state}"
            label += f", and {plural(len(more), 'more call')}" if more else ""
            link = {"href": f"#{call.handle}", "target": "_self"}
            dots[name].append({"value": (call.step_number, row), "label": label, "xlink": link})
    return {name: found for name, found in dots.items() if found}


def _outcome(call: Outgoing) -> str:
    if call.failed:
        return "failed"
    return "completed" if call.state == "completed" else "other"


def _chart(width: int, height: int, **options: Any) -> Any:
    return pygal.XY(
        width=width,
        height=height,
        style=_STYLE,
        js=[],
        css=[],
        margin=4,
        margin_right=16,
        show_legend=False,
        truncate_label=-1,
        disable_xml_declaration=True,
        **options,
    )


def _ticks(low: float, high: float, most: int) -> range:
    """Round numbers from `low` to `high`."""
    rough = max((high - low) / max(most, 2), 1)
    unit = 10 ** int(math.log10(rough))
    stride = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    return range(math.ceil(low / stride) * stride, int(high) + 1, stride)


def _labels(values: range, text: Callable[[int], str]) -> list[dict[str, Any]]:
    return [{"value": value, "label": text(value)} for value in values]


def _at_each_width(draw: Callable[[int], Any]) -> Markup:
    return Markup("").join(_svg(draw(width), name) for name, width in _WIDTHS.items())


def _svg(chart: Any, size: str) -> Markup:
    """Render a chart as markup. It is safe, as an XML serializer has escaped every label."""

    def tidy(root: Any) -> Any:
        root.attrib.pop("id", None)
        root.set("class", size)
        for parent in list(root.iter()):
            for child in list(parent):
                if child.tag == "desc" and child.get("class") == "label":
                    child.tag = "title"  # What a browser shows on hover without pygal's script.
                elif child.tag in ("defs", "desc", "title") or not isinstance(child.tag, str):
                    parent.remove(child)
            if series := re.match(r"series serie-(\d+)", parent.get("class", "")):
                parent.set("class", f"series is-{chart.raw_series[int(series[1])][1]['title']}")
            if parent.tag == "a":
                parent.set("tabindex", "-1")  # The step list is the way in by keyboard.
        return root

    chart.add_xml_filter(tidy)
    return Markup(chart.render(is_unicode=True))
