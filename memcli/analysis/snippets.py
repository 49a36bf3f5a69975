"""The part of a text that shows why it was found. FTS5's own `snippet` is quadratic."""

from __future__ import annotations

import re
from itertools import islice

from memcli.analysis.query import Query
from memcli.text.shorten import cut
from memcli.text.words import UNSPACED

Spans = tuple[tuple[int, int], ...]

_WIDTH = 240
_LEAD = 60
_PLACES_PER_TERM = 20
_ENDING = re.compile(r"(?<=\w{3})(?:ations?|ing|ie[sd]|e[sd]|ly|[esy])$")


class Highlighter:
    def __init__(self, query: Query) -> None:
        self._query = query
        self._terms = [re.compile(_pattern(term)) for term in query.terms]

    def snippet(self, text: str) -> tuple[str, Spans]:
        """About `_WIDTH` characters of a one-line text, and where in them the matches are."""
        if len(text) > _WIDTH:
            text = _around(text, self._best_place(_lower(text)))
        return text, self._spans(_lower(text))

    def _best_place(self, text: str) -> int:
        if (exact := text.find(self._query.literal)) >= 0:
            return exact
        places = sorted(
            (found.start(), index)
            for index, term in enumerate(self._terms)
            for found in islice(term.finditer(text), _PLACES_PER_TERM)
        )

        def variety(first: int) -> int:
            end = places[first][0] + _WIDTH - _LEAD
            return len({term for at, term in places[first : first + _PLACES_PER_TERM] if at < end})

        return places[max(range(len(places)), key=variety)][0] if places else 0

    def _spans(self, text: str) -> Spans:
        found = [match.span() for term in self._terms for match in term.finditer(text)]
        if (exact := text.find(self._query.literal)) >= 0:
            found.append((exact, exact + len(self._query.literal)))
        merged: list[tuple[int, int]] = []
        for start, end in sorted(found):
            if merged and start <= merged[-1][1]:
                merged[-1] = merged[-1][0], max(end, merged[-1][1])
            else:
                merged.append((start, end))
        return tuple(merged)


def _pattern(term: str) -> str:
    """Near enough to the index's stemming to point at what it matched."""
    if " " in term or UNSPACED.match(term):
        return r"[\W_]{0,3}".join(map(re.escape, term.split()))
    stem = re.escape(_ENDING.sub("", term))
    return f"{stem}[a-z]{{0,6}}" if len(term) > 3 else f"{stem}(?<![a-z]{stem})s?(?![a-z])"


def _lower(text: str) -> str:
    """Lower case with every character in its place: only this one would become two."""
    return text.replace("İ", "i").lower()


def _around(text: str, place: int) -> str:
    start = max(min(place - _LEAD, len(text) - _WIDTH), 0)
    if start:
        start = text.find(" ", start, place) + 1 or start
    end = start + _WIDTH
    if end < len(text):
        end = max(text.rfind(" ", end - _LEAD // 2, end), 0) or end
    return cut(text, start, end)
