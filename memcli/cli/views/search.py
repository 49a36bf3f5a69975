"""The hits of a search, as text and as JSON."""

from __future__ import annotations

from typing import Any

from rich.console import Console
from rich.text import Text

from memcli.analysis.search import Hit
from memcli.cli.output import one_line, safe
from memcli.text.words import party
from memcli.values import iso


def hit_json(hit: Hit) -> dict[str, Any]:
    return {
        "session": hit.session,
        "step": hit.step.step_number,
        "id": hit.step.id,
        "score": hit.score,
        "exact": hit.exact,
        "snippet": hit.snippet,
        "highlights": hit.highlights,
        "time": iso(hit.step.timestamp),
    }


def print_hits(out: Console, found: list[tuple[Hit, str]], with_session: bool) -> None:
    hits = [hit for hit, _ in found]
    first_loose = next((hit for hit in hits if not hit.exact), None)
    for hit, state in found:
        if hit is first_loose:
            lead = "No exact match." if hit is hits[0] else "\nNo more exact matches."
            out.print(Text(f"{lead} These match loosely:", "bold"))
        _print_hit(out, hit, _heading(hit, state, with_session))


def _print_hit(out: Console, hit: Hit, heading: Text) -> None:
    """Print a hit as two lines in a pipe, or with its snippet wrapped in a terminal."""
    snippet = _snippet(hit)
    lines = snippet.wrap(out, max(out.width - 2, 1)) if out.is_terminal else [snippet]
    out.print(heading, soft_wrap=not out.is_terminal)
    out.print(*(Text.assemble("  ", line) for line in lines), sep="\n", soft_wrap=True)


def _heading(hit: Hit, state: str, with_session: bool) -> Text:
    step, pruned = hit.step, getattr(hit.step, "pruned", None)
    details = (
        party(step) or step.kind,
        state,
        step.timestamp and f"{step.timestamp:%Y-%m-%d %H:%M} UTC",
        pruned and f"pruned: {pruned}",
        with_session and f"in {hit.session}",
    )
    shown = " · ".join(one_line(detail, 80) for detail in details if detail)
    return Text.assemble((step.handle, "bold cyan"), "  ", (shown, "dim"))


def _snippet(hit: Hit) -> Text:
    text, at = Text(), 0
    for start, end in hit.highlights:
        text.append(safe(hit.snippet[at:start]))
        text.append(safe(hit.snippet[start:end]), "bold yellow")
        at = end
    return text.append(safe(hit.snippet[at:]))
