"""How likely the next few calls are to use a name, or to quote some lines, for each token."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from memcli.context.adaptive.history import History
from memcli.context.adaptive.notes import Snippet
from memcli.context.adaptive.tuning import TUNING
from memcli.messages.read import Count

_FILE_NAME = re.compile(r"[\w-]+(?:\.[\w-]+)*\.[a-z]{1,4}")
_NUMBER = re.compile(r"v?\d+(?:[.T-]\d+)+")
_CALLS_FOR_LINES = 100
_MOST_NAMES = 1500
_NEWEST_CALLS = 4
"""About how many calls a context has whole in any case."""


def lines(history: History) -> Iterator[tuple[float, Snippet]]:
    scale = TUNING.lines * _habit(history)
    for at, notes, age in history.since(_CALLS_FOR_LINES):
        fading = scale * (1 + age) ** -TUNING.line_fading
        for snippet in notes.quotable:
            if (file := history.file(snippet.path)) is None:
                yield fading, snippet
            elif file.replaced <= at:
                yield snippet.need * fading * TUNING.file_in_use ** lately(file.age), snippet


def names(history: History, count: Count) -> list[tuple[float, str]]:
    """Those that a tool showed first. The agent can come up with its own again."""
    uses: defaultdict[str, float] = defaultdict(float)
    own: dict[str, bool] = {}
    steps = list(zip(reversed(history.steps), map(lately, reversed(history.ages)), strict=True))
    for notes, recency in steps:
        own |= notes.origins
        for name in notes.asked:
            uses[name] += recency
    seen: dict[str, float] = {}
    for notes, recency in steps:
        if notes.shown:
            sighting = recency / len(notes.shown) ** TUNING.crowding
            # Of what was shown long ago among many, only what has been used is worth a look.
            for name in (
                notes.shown if sighting > TUNING.faint else filter(uses.__contains__, notes.shown)
            ):
                seen[name] = seen.get(name, 0) + sighting
    scale, fading, use = TUNING.name, TUNING.name_fading, TUNING.used
    least = min(sorted(seen.values())[-_MOST_NAMES:], default=0)
    return [
        (scale * sightings**fading * _merit(name, count) * (1 + use * uses.get(name, 0)), name)
        for name, sightings in seen.items()
        if (sightings >= least or name in uses) and not own[name]
    ]


def lately(age: int) -> float:
    """1 for just now, and a half after a few calls."""
    return 1 / (1 + age / TUNING.need_span)


def _habit(history: History) -> float:
    """Some agents read lines again just before they edit them, and others quote from long ago."""
    calls = [notes for _, notes, _ in history.since(_CALLS_FOR_LINES) if notes.step.id]
    from_afar = 0
    for at, notes in enumerate(calls):
        if notes.quoted:
            newest = calls[max(at - _NEWEST_CALLS, 0) : at]
            from_afar += bool(notes.quoted.difference(*(each.keys for each in newest)))
    return float(((from_afar + 1) / (len(calls) + 10) * 10) ** TUNING.habit)


@lru_cache(maxsize=20_000)
def _merit(name: str, count: Count) -> float:
    """A short word can be guessed, and a version or a date is seldom used again."""
    tokens = count(f" {name}")
    if ((tokens < 3 or len(name) < 8) and not name[-1].isdigit()) or _NUMBER.fullmatch(name):
        return TUNING.plain_name / (tokens + 1)
    return (TUNING.file_name if _FILE_NAME.fullmatch(name) else 1) / (tokens + 1)
