"""The requests of some stored sessions, each counted once, and grouped."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import repeat
from typing import TYPE_CHECKING, Literal

from memcli.analysis.usage import (
    Charge,
    ToolUse,
    Totals,
    charges,
    combined,
    counted_once,
    tool_of,
    tools_called,
    totals,
)
from memcli.log.events import Entry, Request, steps_in
from memcli.session.catalog import Catalog, SessionInfo
from memcli.store import sessions as store
from memcli.store.derived import Derived
from memcli.system.garbage import collector_paused
from memcli.text.tokens import TokenCounter
from memcli.text.units import plural
from memcli.values import wall_clock

if TYPE_CHECKING:
    from memcli.analysis.context_size import ContextSizes
    from memcli.analysis.fixed_prompt import FixedPart
    from memcli.analysis.session import SessionAnalysis
    from memcli.session.session import Session

By = Literal["day", "week", "month", "project", "model", "session", "tool"]
Key = tuple[str | None, ...]

_PERIODS = "day", "week", "month"
_QUARTER = 900
"""The seconds in a quarter of an hour. In every time zone, a day begins with one of UTC's."""


class Usage:
    """The requests of some sessions, with those that were copied between them counted once.

    With `only`, just the sessions of those names count. A copy of another's request still does not.
    """

    @collector_paused()
    def __init__(
        self,
        catalog: Catalog,
        sessions: Iterable[SessionInfo],
        since: datetime | None = None,
        only: Collection[str] | None = None,
    ) -> None:
        self._catalog, self._since = catalog, since
        self.too_early = 0
        """How many requests `since` left out, those without a time included."""
        self.estimated: str | None = None
        """The session whose counts are memcli's own."""
        self._logs: dict[str, Sequence[Entry]] = {}
        """The logs that stand in for stored ones."""
        self._tool_use: dict[str, ToolUse] = {}
        # The likeliest original of a copy comes first: a parent, or the session that ended first.
        ordered = sorted(sessions, key=lambda each: (bool(each.parent), each.newest or 0, each.id))
        self.sessions = {each.name: each for each in ordered if only is None or each.name in only}
        found = _charges(catalog).of(catalog.db, ordered)
        self.without_counts = [name for name in self.sessions if not found[name]]
        counted = counted_once(found)
        self._charges = {name: self._recent(counted[name]) for name in self.sessions}

    @classmethod
    def with_sub_agents(
        cls, catalog: Catalog, session: SessionInfo, since: datetime | None
    ) -> Usage:
        return cls(catalog, [session, *catalog.sub_agents(session.name)], since)

    def stop_at(self, past: Session) -> None:
        """Count a session only as far as it had come, and its sub-agents up to that time."""
        entries = self._logs[past.name] = past.entries()
        made, now = sum(isinstance(each, Request) for each in entries), past.now()
        own = [each for each in self._charges.pop(past.name, []) if each.place < made]
        theirs = {
            name: [each for each in found if each.time and now and each.time <= now.timestamp()]
            for name, found in self._charges.items()
        }
        self._charges = {past.name: own} | {name: each for name, each in theirs.items() if each}

    def estimate(self, name: str, sizes: ContextSizes) -> None:
        """Let memcli's own counts stand in for those that a session lacks."""
        requests = (prompt.request for prompt in sizes.prompts)
        self._charges[name] = self._recent(charges(requests, wall_clock()))
        self._logs[name] = sizes.entries_with_estimates()
        self.estimated = name

    @collector_paused()
    def rows(self, *by: By, names: Iterable[str] | None = None) -> dict[Key, Totals]:
        """Return the totals of each group: periods in order, and else the dearest first."""
        chosen = self._with_requests(names)
        if "tool" in by:
            self._load_tool_use(chosen)
        groups: defaultdict[Key, list[Charge]] = defaultdict(list)
        getters = [self._key(each) for each in by]
        for name in chosen:
            own, session = self._charges[name], repeat(self.sessions[name])
            keys = zip(*(map(get, session, own) for get in getters), strict=True)
            for key, charge in zip(keys, own, strict=True):
                groups[key].append(charge)
        rows = {key: totals(group) for key, group in groups.items()}
        if by[0] in _PERIODS:
            return dict(sorted(rows.items(), key=lambda row: row[0][0] or ""))
        return dict(sorted(rows.items(), key=lambda row: dearest_first(row[1])))

    def counted(self) -> dict[str, list[Charge]]:
        """Return the requests that count, for each session that has any."""
        return {name: self._charges[name] for name in self._with_requests(None)}

    def shares(self, name: str) -> list[tuple[str, Totals]]:
        """Return the totals of a session's own requests by model, and then of its sub-agents."""
        own = self.rows("model", names=[name])
        shares = [(model or "unknown", each) for (model,), each in own.items()]
        others = [each for each in self._charges if each != name]
        if (theirs := combined(self.rows("session", names=others).values())).requests:
            shares.append((plural(len(others), "sub-agent"), theirs))
        return shares

    def fixed_prompt(self, name: str, analysis: SessionAnalysis) -> list[FixedPart]:
        """Return a session's fixed prompt. A server that its sub-agents called counts as called."""
        from memcli.analysis.fixed_prompt import combined_parts, find_fixed_prompt, servers_called

        places = {each.place for each in self._charges[name]}
        parts = combined_parts(find_fixed_prompt(analysis.history, analysis.sizes, places))
        if not any(part.called is False for part in parts):
            return parts
        logs = (self._catalog.open(each).entries() for each in self._charges if each != name)
        called = servers_called(step for log in logs for step in steps_in(log))
        return [
            part._replace(called=True) if part.kind == "mcp" and part.name in called else part
            for part in parts
        ]

    def carried_by_tool(self, names: Iterable[str] | None = None) -> Counter[str]:
        """Estimate how many of the counted input tokens were each tool's results."""
        self._load_tool_use(chosen := self._with_requests(names))
        carried = Counter[str]()
        for name in chosen:
            carried.update(self._tool_use[name].carried_by(self._charges[name]))
        return +carried

    def left_out_notices(self) -> list[str]:
        """Return what to tell the user of the sessions that have no token counts."""
        outdated = {name for name, each in self.sessions.items() if each.outdated}
        notices = []
        if lacking := len(set(self.without_counts) - outdated):
            notices.append(f"Left out: {plural(lacking, 'session')} without token counts.")
        if outdated:
            from memcli.store.upgrade import left_out_notice

            notices.append(left_out_notice(len(outdated)))
        return notices

    def _with_requests(self, names: Iterable[str] | None) -> list[str]:
        return [name for name in (self._charges if names is None else names) if self._charges[name]]

    def _load_tool_use(self, names: Iterable[str]) -> None:
        catalog, lacking = self._catalog, [name for name in names if name not in self._tool_use]
        stored = [self.sessions[name] for name in lacking if name not in self._logs]
        self._tool_use |= _tool_use(catalog).of(catalog.db, stored)
        for name in self._logs.keys() & lacking:
            self._tool_use[name] = _find_tool_use(self._logs[name], catalog.counter)

    def _recent(self, found: list[Charge]) -> list[Charge]:
        if self._since is None:
            return found
        start = self._since.timestamp()
        kept = [each for each in found if each.time is not None and each.time >= start]
        self.too_early += len(found) - len(kept)
        return kept

    def _key(self, by: By) -> Callable[[SessionInfo, Charge], str | None]:
        match by:
            case "day" | "week" | "month":
                period = cache(lambda quarter: _local_period(quarter * _QUARTER, by))
                return lambda _, each: None if each.time is None else period(each.time // _QUARTER)
            case "model":
                return lambda session, each: each.model or session.model
            case "tool":
                return lambda session, each: self._tool_use[session.name].called_by(each)
            case "project":
                return lambda session, _: session.project
            case "session":
                return lambda session, _: session.name


def dearest_first(row: Totals) -> tuple[float, int]:
    """The key to sort totals by. Those without a cost come last, the most input first."""
    return -(row.cost or 0), -row.input_tokens


def _local_period(seconds: float, by: By) -> str | None:
    """Name the user's own day, week or month at a time. A week is named by its Monday."""
    try:
        day = datetime.fromtimestamp(seconds, UTC).astimezone().date()
    except (OverflowError, OSError, ValueError):  # It is at the very edge of the calendar.
        return None
    if by == "week":
        day -= timedelta(days=day.weekday())
    return day.isoformat()[:7] if by == "month" else day.isoformat()


def _charges(catalog: Catalog) -> Derived[list[Charge]]:
    return Derived(
        "charges",
        lambda session: charges(store.requests(catalog.db, session.id), wall_clock()),
        lambda rows: list(map(Charge._make, rows)),
        # A request without a time has today's price.
        lasts=lambda found: all(each.time is not None for each in found),
    )


def _tool_use(catalog: Catalog) -> Derived[ToolUse]:
    counter = catalog.counter
    return Derived(
        f"tool use in {counter.encoding}",
        lambda session: _find_tool_use(catalog.open(session.name).entries(), counter),
        ToolUse._make,
        lasts=lambda found: found.exact or not counter.exact,
    )


def _find_tool_use(entries: Sequence[Entry], counter: TokenCounter) -> ToolUse:
    from memcli.analysis.session import SessionAnalysis

    analysis = SessionAnalysis(entries, counter)
    requests = [position for position, each in enumerate(entries) if isinstance(each, Request)]
    results = [
        (tool_of(call), size, bisect_left(requests, stay.start), bisect_left(requests, stay.stop))
        for call, size, _ in analysis.sizes.carried()
        for stay in analysis.history.stays(call.step_number)
    ]
    return ToolUse(tools_called(entries), results, counter.exact)
