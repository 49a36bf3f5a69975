"""A stored session's brief."""

from __future__ import annotations

from memcli.analysis.brief import Brief, write_brief
from memcli.calls.describe import purpose_of_tool
from memcli.session.collector import collector_paused
from memcli.session.session import Session
from memcli.steps import STEP_TYPES

_RECENT_STEPS = 400
"""Older calls are not even read, unless they are pinned or brought instructions."""


@collector_paused()
def brief_of(
    session: Session, *, compacting: bool = False, lookup_tool: str | None = None
) -> Brief:
    with session.log.read() as log:
        old, pinned = (
            log.tool_names(max(log.session.steps - _RECENT_STEPS, 0)),
            log.state([]).pinned,
        )
        plain = {number for number, tool in old.items() if purpose_of_tool(tool) != "instruction"}
        entries = log.entries(kinds=STEP_TYPES, without=plain - pinned)[0]
    return write_brief(entries, compacting=compacting, lookup_tool=lookup_tool)
