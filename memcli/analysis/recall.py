"""Search hits, and their text for a prompt."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from memcli.steps import ActionStep, DelegationStep, MessageStep, Step, TaskStep
from memcli.text import words
from memcli.text.shorten import cut

_LONGEST_NAME, _SHORTEST_SNIPPET = 80, 40
_PLAIN = {
    "system": "stimulus: I was instructed",
    "message": "fact: I said",
    "note": "fact: I noted",
    "compaction": "fact: I summarized",
}


@dataclass(frozen=True)
class Hit:
    """A step that a search found."""

    step: Step
    score: float
    """Up to 1 for relevance; plus 1 if the words are in order, or 2 for an exact match."""
    snippet: str
    """Plain text on one line."""
    session: str
    highlights: tuple[tuple[int, int], ...] = ()
    """The start and end of each match in `snippet`."""
    exact: bool = False
    """Whether the step holds the query as it was typed, in any letter case."""


def render(hits: Iterable[Hit], budget: int, count: Callable[[str], int]) -> str:
    """A line a hit, best first, within `budget` tokens. The last may be shortened."""
    text = ""
    for hit in hits:
        start = f"{text}\n{_heading(hit.step)}: ".lstrip()
        for snippet in _ever_shorter(hit):
            if count(start + snippet) <= budget:
                text = start + snippet
                break
        else:
            break
    return text


def _ever_shorter(hit: Hit) -> Iterable[str]:
    yield hit.snippet
    match, width = hit.highlights[0][0] if hit.highlights else 0, len(hit.snippet)
    while (width := width * 2 // 3) >= _SHORTEST_SNIPPET:
        start = max(match - width // 4, 0)
        yield cut(hit.snippet, start, start + width)


def _heading(step: Step) -> str:
    date = f"{step.timestamp:%Y-%m-%d %H:%M} UTC" if step.timestamp else "undated"
    return f"- [{date}, {step.handle}] {_what_happened(step)}"


def _what_happened(step: Step) -> str:
    party = words.party(step)[:_LONGEST_NAME]
    if isinstance(step, ActionStep | DelegationStep):
        verb = "called" if isinstance(step, ActionStep) else "asked"
        state = "" if step.state == "completed" else f" ({step.state})"
        return f"fact: I {verb} {party or 'an agent'}{state}"
    if isinstance(step, TaskStep):
        return f"stimulus: {party or 'the user'} asked me"
    if isinstance(step, MessageStep) and party:
        return f"stimulus: {party} said"
    return _PLAIN[step.kind]
