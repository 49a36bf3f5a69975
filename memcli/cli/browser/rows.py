"""The rows of the list of sessions: which are shown, and their cells."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from rich.text import Text

from memcli.analysis.search import Hit
from memcli.cli.output import one_line
from memcli.cli.views.search import snippet
from memcli.cli.views.table import fit_width
from memcli.session import listing
from memcli.session.catalog import Catalog, SessionInfo
from memcli.text.shorten import shorten, without_middle
from memcli.text.units import format_tokens
from memcli.values import local

# Each with its width, and the width of screen from which it is shown. The title takes the rest.
_COLUMNS = {
    "Title": (0, 0),
    "Session": (8, 0),
    "Project": (14, 100),
    "Agent": (12, 130),
    "Last step": (10, 0),
    "Steps": (6, 120),
    "Cost": (7, 0),
    "Peak": (5, 0),
    "▲": (2, 0),
}
_NUMBERS = ("Steps", "Cost", "Peak", "▲")
_WIDEST_ID, _ROOM_FOR_TIMES = 20, 110
_BEFORE_A_MATCH = 15


class Row(NamedTuple):
    """A session in the list, with the id that is shown for it and any hit that it is listed for."""

    session: SessionInfo
    id: str
    depth: int = 0
    hit: Hit | None = None

    @property
    def is_loose(self) -> bool:
        return self.hit is not None and not self.hit.exact


@dataclass(frozen=True)
class SessionList:
    """The sessions of a database at one moment."""

    stored: Sequence[SessionInfo] = ()
    shown: Mapping[str, SessionInfo] = field(default_factory=dict)
    """The same by name, with their titles masked."""
    files: Mapping[int | None, str] = field(default_factory=dict)

    def reread(self, catalog: Catalog) -> SessionList:
        """Return the list as it is now, which is this one if nothing has changed."""
        if (stored := catalog.every()) == self.stored:
            return self
        before = {each.name: each for each in self.stored}
        changed = (each for each in stored if each != before.get(each.name))
        known = {**self.shown, **{s.name: s for s in listing.with_shown_titles(catalog, changed)}}
        return SessionList(stored, {s.name: known[s.name] for s in stored}, catalog.files())

    @cached_property
    def _ids(self) -> dict[str, str]:
        return listing.short_ids(self.stored)

    @cached_property
    def _tops(self) -> dict[str, SessionInfo]:
        return listing.top_sessions(self.stored)

    def rows(self, text: str, hits: Sequence[Hit]) -> list[Row]:
        """The sessions that a filter lets through, and then each other one with its best hit."""
        matching = listing.nested(filter(listing.Filter(text), self.shown.values()))
        rows = [Row(each, self._ids[each.name], depth) for each, depth in matching]
        listed = {self._tops[row.session.name].name for row in rows}
        for hit in [each for each in hits if each.exact] if rows else hits:
            if (top := self._tops.get(hit.session)) and top.name not in listed:
                listed.add(top.name)
                rows.append(Row(self.shown[hit.session], self._ids[hit.session], hit=hit))
        return rows

    def resume_command(self, session: SessionInfo) -> str | None:
        """The command that resumes a session. For a sub-agent, it resumes the parent."""
        top = self._tops[session.name]
        return listing.resume_command(top, self.files.get(top.source))

    def about(self, session: SessionInfo) -> Text:
        """The lines below the list, on the chosen session."""
        time = _last_step(session)
        details = time, listing.agent_of(session), listing.project_name(session), session.branch
        return Text.assemble(
            (one_line(self._ids[session.name]), "cyan"),
            (f"  {one_line(' · '.join(filter(None, details)))}\n", "dim"),
            (self.resume_command(session) or "", "green"),
        )


def widths(screen: int, rows: Sequence[Row]) -> dict[str, int]:
    """The columns for a screen of this width. With hits, the figures make room for their text."""
    hidden = _NUMBERS if any(row.hit for row in rows) else ()
    found = {
        name: width
        for name, (width, least) in _COLUMNS.items()
        if screen >= least and name not in hidden
    }
    ids = (len(row.id) for row in rows if not row.session.parent)
    found["Session"] = min(max(found["Session"], *ids, 0) + max(screen - 100, 0) // 4, _WIDEST_ID)
    found["Last step"] += len(" 12:00") if screen >= _ROOM_FOR_TIMES else 0
    return found | {"Title": max(screen - sum(found.values()) - 2 * len(found) - 3, 8)}


def cell(column: str, text: Text, width: int) -> Text:
    text.plain = fit_width(text.plain, width, without_middle if column == "Session" else shorten)
    text.align("right" if column in _NUMBERS else "left", width)
    return text


def cells(
    row: Row, widths: Mapping[str, int], figures: listing.SessionFigures | None
) -> Iterator[Text]:
    session, (cost, peak, compactions) = row.session, figures or (None, None, 0)
    indent = "  " * (row.depth - 1) + "└ " if row.depth else ""
    title = ("(partial) " if session.partial else "") + (session.title or "")
    texts = {
        "Title": Text(indent + one_line(title), "bold" if row.hit else ""),
        "Session": Text(one_line(row.id.rpartition("/")[2] if row.depth else row.id), "cyan"),
        "Project": Text(one_line(listing.project_name(session)), "blue"),
        "Agent": Text(one_line(listing.agent_of(session)), "dim"),
        "Last step": Text(_last_step(session)[: widths["Last step"]], "dim"),
        "Steps": Text(f"{session.steps:,}"),
        "Cost": Text("" if cost is None else f"${cost:,.2f}", "green"),
        "Peak": Text(format_tokens(peak) if peak else ""),
        "▲": Text(str(compactions or ""), "magenta"),
    }
    for name, width in widths.items():
        text = cell(name, texts[name], width)
        yield (
            Text("\n").join([text, _match(row.hit, width)]) if row.hit and name == "Title" else text
        )


def _last_step(session: SessionInfo) -> str:
    return f"{local(session.newest_time):%Y-%m-%d %H:%M}" if session.newest_time else ""


def _match(hit: Hit, width: int) -> Text:
    """The part of a hit's snippet that starts just before its first match."""
    first = hit.highlights[0][0] if hit.highlights else 0
    start = hit.snippet.rfind(" ", 0, max(first - _BEFORE_A_MATCH, 0)) + 1
    start = max(start, first - 2 * _BEFORE_A_MATCH)
    text = Text.assemble("  " if hit.exact else "~ ", "…" if start else "", snippet(hit, start))
    text.truncate(width, overflow="ellipsis")
    return text
