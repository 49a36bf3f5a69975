"""Answering `why`: search a session for a text, and follow it through the compactions."""

from __future__ import annotations

from typing import NamedTuple

from memcli.analysis.session import SessionAnalysis
from memcli.analysis.why import Fate, find_fate, has
from memcli.session.search import search
from memcli.session.session import Session

_HITS = 100


class Explanation(NamedTuple):
    """What became of a text, and whether the hook would have helped."""

    fate: Fate
    brief_would_have: bool | None
    """Whether a brief at the last compaction would have it. None if one was given or needless."""


def explain(
    session: Session, text: str, analysis: SessionAnalysis | None = None
) -> Explanation | None:
    """Return None if nothing like the text was said. Pass the `analysis` if it is made already."""
    hits = search(session, text, _HITS)
    analysis = analysis or SessionAnalysis(session.entries(), session.counter)
    if not (fate := find_fate(analysis, text, hits)):
        return None
    for last in fate.passings[-1:]:
        if fate.status != "kept" and last.brief is None and not last.compaction.is_cut:
            brief = session.as_of(last.compaction.step.step_number).brief()
            return Explanation(fate, has(brief.text, fate.text))
    return Explanation(fate, None)
