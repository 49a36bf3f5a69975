"""How likely the next few calls are to use a name, or to quote some lines, for each token."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from math import fsum

from memcli.context.adaptive.history import History
from memcli.context.adaptive.notes import Snippet
from memcli.context.adaptive.tuning import TUNING
from memcli.wire.messages import Count

_FILE_NAME = re.compile(r"[\w-]+(?:\.[\w-]+)*\.[a-z]{1,4}")
_NUMBER = re.compile(r"[0-9a-f.-]+")
_CALLS_FOR_LINES = 100
_CALLS_FOR_HINTS = 30
_NEAR = 4
"""How many lines from a snippet a line number still points at it."""


def lines(history: History) -> Iterator[tuple[float, Snippet]]:
    topics, pointers = _hints(history)
    live = [
        (snippet, file, age)
        for at, notes, age in history.since(_CALLS_FOR_LINES)
        for snippet in notes.quotable
        if not (file := history.file(snippet.path)) or file.replaced <= at
    ]
    hot = frozenset(topics)
    shared = [hot & snippet.terms for snippet, _, _ in live]
    spread = Counter(chain.from_iterable(shared))
    heat = {term: topics[term] / (1 + times / TUNING.common) for term, times in spread.items()}
    for (snippet, file, age), terms in zip(live, shared, strict=True):
        worth = snippet.need * (1 + age) ** -TUNING.line_fading
        if terms:  # An exact sum does not depend on a set's order, which differs between processes.
            worth *= 1 + TUNING.on_topic * fsum(map(heat.__getitem__, terms))
        if file:
            worth *= TUNING.file_in_use ** lately(file.age)
            if (first := snippet.lines[0].number) and (numbers := pointers.get(file.name)):
                near = range(first - _NEAR, first + len(snippet.lines) + _NEAR)
                worth *= TUNING.pointed_at ** max([numbers.get(each, 0) for each in near])
        yield worth, snippet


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
    return [
        (scale * sightings**fading * _merit(name, count) * (1 + use * uses.get(name, 0)), name)
        for name, sightings in seen.items()
        if not own[name]
    ]


def lately(age: int) -> float:
    """1 for just now, and a half after a few calls."""
    return 1 / (1 + age / TUNING.need_span)


def _hints(history: History) -> tuple[dict[str, float], dict[str, dict[int, float]]]:
    """How lately each term was sought or spoken of, and each line of a file was pointed at."""
    topics: dict[str, float] = {}
    pointers: dict[str, dict[int, float]] = {}
    for _, notes, age in history.since(_CALLS_FOR_HINTS):
        topics |= dict.fromkeys(notes.topics, recency := lately(age))
        for name, number in notes.pointers:
            pointers.setdefault(name, {})[number] = recency
    return topics, pointers


@lru_cache(maxsize=20_000)
def _merit(name: str, count: Count) -> float:
    """A short word can be guessed, and a number is seldom used again."""
    tokens = count(name)
    if ((tokens < 3 or len(name) < 8) and not name[-1].isdigit()) or _NUMBER.fullmatch(name):
        return TUNING.plain_name / (tokens + 1)
    return (TUNING.file_name if _FILE_NAME.fullmatch(name) else 1) / (tokens + 1)
