"""A stored session's brief."""

from __future__ import annotations

from memcli.analysis.brief import Brief, write_brief
from memcli.session.collector import collector_paused
from memcli.session.session import Session


@collector_paused()
def brief_of(
    session: Session,
    *,
    summary: str | None = None,
    compacting: bool = False,
    lookup_tool: str | None = None,
) -> Brief:
    entries = session.entries(requests=False)
    return write_brief(entries, summary=summary, compacting=compacting, lookup_tool=lookup_tool)
