"""A context at a glance, for a terminal: where the tokens go, why, and a row for each part."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from memcli.calls.describe import headline
from memcli.cli.output import one_line
from memcli.cli.views.table import Cell, Column, print_table, print_wrapped
from memcli.context.context import Context, call_tokens, usage
from memcli.context.parts import Part
from memcli.text.units import plural

# Each share has a character as well as a colour, so that the bar reads without colours too.
_SHARES = {
    "system prompt": ("=", "magenta"),
    "conversation": ("+", "blue"),
    "whole results": ("█", "green"),
    "excerpts": ("▒", "yellow"),
    "compressed": (":", "cyan"),
    "free": ("░", "dim"),
}
_FORM_STYLES = {"whole": "green", "excerpt": "yellow", "compressed": "cyan"}
_WIDEST_BAR = 72
_COLUMNS = (Column("Steps"), Column("Form"), Column("Tokens", right=True), Column("", fills=True))


def print_overview(out: Console, context: Context) -> None:
    out.print(Text(usage(context.tokens, context.budget, context.estimated), "bold"))
    if not context.tokens:
        return
    print_bar(out, context)
    out.print()
    print_wrapped(out, _reasons(context))
    out.print()
    print_table(out, _COLUMNS, (row for part in context.parts for row in _rows(part)))


def shares(context: Context) -> dict[str, int]:
    """Where the tokens go. The shares add up to the context's tokens."""
    found = dict.fromkeys(list(_SHARES)[:-1], 0)
    for part in context.parts:
        if not part.text:
            found[_share_of(part)] += part.tokens
    found["compressed"] = context.tokens - sum(found.values())
    return found


def _share_of(part: Part) -> str:
    if part.steps[0].id:
        return "whole results" if part.form == "whole" else "excerpts"
    return "system prompt" if part.steps[0].kind == "system" else "conversation"


def print_bar(out: Console, context: Context) -> None:
    sizes = shares(context) | {"free": max((context.budget or 0) - context.tokens, 0)}
    total, width = sum(sizes.values()), min(out.width, _WIDEST_BAR)
    bar, legend, so_far = Text(), [], 0
    for name, size in sizes.items():
        if size > 0:
            sign, style = _SHARES[name]
            so_far += size
            bar.append(sign * (round(so_far / total * width) - len(bar)), style)
            legend.append(Text.assemble((sign, style), f" {name:14}{size:9,} {size / total:5.0%}"))
    calls = [pair for part in context.parts if not part.text for pair in call_tokens(part)]
    if largest := sorted(calls, key=lambda pair: -pair[1])[:3]:
        named = ", ".join(f"{call.handle} ({size:,})" for call, size in largest)
        legend.append(Text(f"Largest: {named}", "dim"))
    out.print(bar, *legend, sep="\n")


def _reasons(context: Context) -> Iterator[tuple[Text, str]]:
    """How many steps have each form for each reason. Every gap is counted in one line."""
    counts: Counter[tuple[str, str]] = Counter()
    for part in context.parts:
        counts[part.form, part.why] += len(part.steps)
    for form, style in _FORM_STYLES.items():
        for (each, why), count in counts.items():
            if each == form:
                yield Text(f"{count:,} {form}", style), one_line(why)
    if gaps := [part.omitted for part in context.parts if part.form == "gap"]:
        yield Text(f"{sum(gaps):,} dropped", "dim"), f"left out, in {plural(len(gaps), 'gap')}"


def _rows(part: Part) -> Iterator[list[Cell]]:
    """A row for each call that has messages of its own, and one for any other part but a gap."""
    if part.form == "gap":
        return
    if not part.text and (calls := call_tokens(part)):
        for call, size in calls:
            form = "excerpt" if call.step_number in part.shortened else "whole"
            yield [call.handle, (form, _FORM_STYLES[form]), f"{size:,}", headline(call)]
        return
    first, *others = part.steps
    ids = f"{first.handle} +{len(others)}" if others else first.handle
    yield [ids, (part.form, _FORM_STYLES[part.form]), f"{part.tokens:,}", headline(first)]
