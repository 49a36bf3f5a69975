"""The requests of some stored sessions, each counted once, and grouped."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Literal

from memcli.analysis.context_size import ContextSizes
from memcli.analysis.session import SessionAnalysis
from memcli.analysis.usage import (
    NO_TOOL,
    Totals,
    combined,
    counted_once,
    tool_of,
    tools_called,
    totals_by_key,
)
from memcli.log.events import Entry, Request
from memcli.session.catalog import Catalog, SessionInfo
from memcli.session.session import Session
from memcli.system.garbage import collector_paused
from memcli.text.units import plural
from memcli.values import wall_clock

By = Literal["day", "project", "model", "session", "tool"]
Key = tuple[str | None, ...]


class Usage:
    """The requests of some sessions, with those that were copied between them counted once."""

    @collector_paused()
    def __init__(
        self, catalog: Catalog, sessions: Iterable[SessionInfo], since: datetime | None = None
    ) -> None:
        self._catalog, self._now, self._since = catalog, wall_clock(), since
        self.too_early = 0
        """How many requests `since` left out, those without a time included."""
        self.estimated: str | None = None
        """The session whose counts are memcli's own."""
        self._logs: dict[str, Sequence[Entry]] = {}
        self._sessions = {each.name: each for each in sessions}
        found = catalog.requests(self._sessions.values())
        self.without_counts = [name for name, requests in found.items() if not requests]
        self._requests = {name: self._recent(each) for name, each in counted_once(found).items()}

    @classmethod
    def with_sub_agents(
        cls, catalog: Catalog, session: SessionInfo, since: datetime | None
    ) -> Usage:
        return cls(catalog, [session, *catalog.sub_agents(session.name)], since)

    def stop_at(self, past: Session) -> None:
        """Count a session only as far as it had come, and its sub-agents up to that time."""
        entries = self._logs[past.name] = past.entries()
        made, now = {each for each in entries if isinstance(each, Request)}, past.now()
        own = [each for each in self._requests.pop(past.name, []) if each in made]
        theirs = {
            name: [each for each in requests if each.timestamp and now and each.timestamp <= now]
            for name, requests in self._requests.items()
        }
        self._requests = {past.name: own} | {name: each for name, each in theirs.items() if each}

    def estimate(self, name: str, sizes: ContextSizes) -> None:
        """Let memcli's own counts stand in for those that a session lacks."""
        self._requests[name] = self._recent([prompt.request for prompt in sizes.prompts])
        self._logs[name] = sizes.entries_with_estimates()
        self.estimated = name

    @collector_paused()
    def rows(self, *by: By, names: Iterable[str] | None = None) -> dict[Key, Totals]:
        """Return the totals of each group: days in order, and else the most input first."""
        pairs: list[tuple[Key, Request]] = []
        for name in self._requests if names is None else names:
            requests = self._requests[name]
            keys = zip(*(map(self._key(name, each), requests) for each in by), strict=True)
            pairs += zip(keys, requests, strict=True)
        rows = totals_by_key(pairs, self._now)
        if "day" in by:
            return dict(sorted(rows.items(), key=lambda row: row[0][0] or ""))
        return dict(sorted(rows.items(), key=lambda row: -row[1].input_tokens))

    def shares(self, name: str) -> list[tuple[str, Totals]]:
        """Return the totals of a session's own requests by model, and then of its sub-agents."""
        own = self.rows("model", names=[name])
        shares = [(model or "unknown", each) for (model,), each in own.items()]
        others = self._requests.keys() - {name}
        if (theirs := combined(self.rows("session", names=others).values())).requests:
            shares.append((plural(len(others), "sub-agent"), theirs))
        return shares

    def carried_by_tool(self, names: Iterable[str] | None = None) -> Counter[str]:
        """Estimate how many of the counted input tokens were each tool's results."""
        carried = Counter[str]()
        for name in self._requests if names is None else names:
            if requests := self._requests[name]:
                session, counted = self._catalog.open(name), set(requests)
                sizes = SessionAnalysis(self._entries(name), session.counter).sizes
                for each in sizes.carried(counted):
                    carried[tool_of(each.call)] += each.tokens
        return carried

    def left_out_notices(self) -> list[str]:
        """Return what to tell the user of the sessions that have no token counts."""
        from memcli.store.upgrade import left_out_notice

        outdated = {name for name, each in self._sessions.items() if each.outdated}
        notices = []
        if lacking := len(set(self.without_counts) - outdated):
            notices.append(f"Left out: {plural(lacking, 'session')} without token counts.")
        if outdated:
            notices.append(left_out_notice(len(outdated)))
        return notices

    def _entries(self, name: str) -> Sequence[Entry]:
        return self._logs[name] if name in self._logs else self._catalog.open(name).entries()

    def _recent(self, requests: list[Request]) -> list[Request]:
        since = self._since
        kept = [r for r in requests if r.timestamp and r.timestamp >= since] if since else requests
        self.too_early += len(requests) - len(kept)
        return kept

    def _key(self, name: str, by: By) -> Callable[[Request], str | None]:
        session = self._sessions[name]
        match by:
            case "day":
                return lambda each: each.timestamp.date().isoformat() if each.timestamp else None
            case "model":
                return lambda each: each.model or session.model
            case "tool":
                called = tools_called(self._entries(name))
                return lambda each: called[each].popleft() if called.get(each) else NO_TOOL
            case "project" | "session":
                return lambda _: session.project if by == "project" else name
