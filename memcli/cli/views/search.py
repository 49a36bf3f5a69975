"""The hits of a search, as text and as JSON."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from rich.console import Console
from rich.text import Text

from memcli.analysis.search import Hit
from memcli.cli.output import one_line, remark, safe
from memcli.cli.views.table import fit_width
from memcli.session import listing
from memcli.session.catalog import Catalog, SessionInfo
from memcli.text.words import party
from memcli.values import iso, local

Found = list[tuple[Hit, str]]
"""Hits, best first, each with the state to show for its step."""

PER_SESSION = 3
"""The most hits that a search of all sessions shows of one."""
_SHORTEST_TITLE = 20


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


def print_hits(out: Console, found: Found) -> None:
    """Print the hits of one session, best first."""
    for hit, state in found:
        _announce_loose(out, hit, found)
        _print_hit(out, hit, _heading(hit, state))


def print_by_session(
    out: Console, found: Found, catalog: Catalog, typed: Callable[[str], str]
) -> None:
    """Print each session's best hits under its title. A sub-agent's go with its parent's."""
    every = catalog.every()
    ids, tops = listing.short_ids(every), listing.top_sessions(every)
    groups: defaultdict[str, Found] = defaultdict(list)
    for hit, state in found:
        groups[tops[hit.session].name].append((hit, state))
    sessions = listing.with_shown_titles(catalog, (tops[name] for name in groups))
    best = [group[0] for group in groups.values()]
    for session, group in zip(sessions, groups.values(), strict=True):
        first = group[0][0]
        if not _announce_loose(out, first, best) and first is not found[0][0]:
            out.print()
        out.print(session_heading(session, ids[session.name], out.width), soft_wrap=True)
        for hit, state in group[:PER_SESSION]:
            place = hit.session != session.name and f"in {ids[hit.session]}"
            loose = first.exact and not hit.exact and "loose match"
            _print_hit(out, hit, _heading(hit, state, place, loose), indent=2)
    if any(len(group) >= PER_SESSION for group in groups.values()):
        more = typed("search TEXT -s SESSION")
        remark(out, f"\nEach session shows its best {PER_SESSION}. {more} shows more.")


def snippet(hit: Hit, start: int = 0) -> Text:
    """A hit's snippet from this character on, with its matches marked."""
    text, at = Text(), start
    for left, right in hit.highlights:
        text.append(safe(hit.snippet[at:left]))
        text.append(safe(hit.snippet[left:right]), "bold yellow")
        at = right
    return text.append(safe(hit.snippet[at:]))


def _announce_loose(out: Console, hit: Hit, found: Found) -> bool:
    """Say so if this is the first hit that is not exact, and return whether it is."""
    is_first = hit is next((each for each, _ in found if not each.exact), None)
    if is_first:
        lead = "No exact match." if hit is found[0][0] else "\nNo more exact matches."
        out.print(Text(f"{lead} These match loosely:", "bold"))
    return is_first


def session_heading(session: SessionInfo, id: str, width: int) -> Text:
    """A session's title, id, day and project, on one line."""
    day = session.newest_time and f"{local(session.newest_time):%Y-%m-%d}"
    details = _details(day, listing.project_name(session))
    about = Text.assemble((one_line(id), "cyan"), (details and f" · {details}", "dim"))
    room = max(width - about.cell_len - 2, _SHORTEST_TITLE)
    title = fit_width(one_line(session.title or ""), room)
    return Text.assemble((title, "bold"), title and "  ", about)


def _print_hit(out: Console, hit: Hit, heading: Text, indent: int = 0) -> None:
    """Print a hit as two lines in a pipe, or with its snippet wrapped in a terminal."""
    text, margin = snippet(hit), " " * indent
    lines = text.wrap(out, max(out.width - indent - 2, 1)) if out.is_terminal else [text]
    out.print(Text.assemble(margin, heading), soft_wrap=not out.is_terminal)
    out.print(*(Text.assemble(margin, "  ", line) for line in lines), sep="\n", soft_wrap=True)


def _heading(hit: Hit, state: str, *more: object) -> Text:
    step = hit.step
    time = step.timestamp and f"{local(step.timestamp):%Y-%m-%d %H:%M}"
    details = _details(party(step) or step.kind, state, time, *more)
    return Text.assemble((step.handle, "bold cyan"), "  ", (details, "dim"))


def _details(*details: object) -> str:
    return " · ".join(one_line(str(detail), 80) for detail in details if detail)
