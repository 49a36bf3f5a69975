"""The parts of a search that need no index: the query, ranking, snippets and hits."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from memcli.analysis import passages
from memcli.analysis.passages import Candidate, Passage, lower
from memcli.steps import ActionStep, DelegationStep, Step, TaskStep
from memcli.text import words
from memcli.text.inflection import forms_pattern
from memcli.text.shorten import with_ellipses
from memcli.text.words import STOP_WORDS, UNSPACED, readable, split, stem
from memcli.values import to_json

_WORD = re.compile(r"[^\W_]+")
_POSSESSIVE = re.compile(r"['\u2019]s\b")
_LONGEST_QUERY, _MOST_TERMS = 2000, 64

Scores = Mapping[int, float]
"""Scores by the key of each step in the index."""

# An answer seldom repeats the words of its question, so a turn shares in those around it.
_NEIGHBOURS = {-2: 0.25, -1: 0.5, 1: 0.25, 2: 0.125}
_NAMED_SPEAKER = 1.5
_NAME_ALONE = 0.01
_MEANING_WEIGHT = 0.75
_UNRELATED = 0.15
"""The cosine that sentence models give to texts that have nothing in common."""

Spans = tuple[tuple[int, int], ...]

_SNIPPET_WIDTH = 240
_LEAD = 60
_PLACES_PER_TERM = 20

_LONGEST_NAME, _SHORTEST_SNIPPET = 80, 40
_PARTIES = {"": "the user", "user": "the user", "harness": "the agent's program"}
_SAID_BY_KIND = {
    "system": "the agent's instructions said",
    "message": "the agent said",
    "note": "a note said",
    "compaction": "a summary of earlier steps said",
}


@dataclass(frozen=True)
class Query:
    """What a user searched for, as a literal text, as a phrase and as terms."""

    literal: str
    """The text in lower case. A step that holds it is an exact match."""
    phrase: str
    """Its words, in order."""
    terms: tuple[str, ...]
    """Words and short phrases, any of which makes a step a hit."""

    @property
    def is_one_word(self) -> bool:
        return len(_WORD.findall(self.phrase)) == 1

    @property
    def beginnings(self) -> list[str]:
        """The terms that are long enough to be tried as the start of a word."""
        return [term for term in self.terms if len(term) >= 3 and term not in STOP_WORDS]

    def is_in(self, text: str) -> bool:
        """Whether a lower-case text holds the literal, and not merely inside a longer word."""
        if self.literal not in text:
            return False
        before, after = (
            end.isascii() and end.isalnum() for end in (self.literal[0], self.literal[-1])
        )
        literal = re.escape(self.literal)
        # Looking behind only after the literal lets the search skip from one to the next.
        pattern = literal + (f"(?<![a-z0-9]{literal})" if before else "")
        pattern += "(?![a-z0-9])" if after else ""
        return re.search(pattern, text) is not None

    def names(self, speaker: str) -> bool:
        """Whether the query mentions this speaker, by any part of the name."""
        parts = set(_WORD.findall(speaker)) - STOP_WORDS
        return not parts.isdisjoint(_WORD.findall(self.literal.casefold()))


def parse(text: str, occurs: Callable[[str], bool]) -> Query:
    """Read a query, in which no character is an operator. `occurs` says if a step has a phrase."""
    text = readable(text)[:_LONGEST_QUERY]
    if len(text) > 2 and text[0] == text[-1] == '"':
        text = text[1:-1]
    chunks = _POSSESSIVE.sub("", UNSPACED.sub(r" \g<0> ", text)).split()
    terms = dict.fromkeys(term for chunk in dict.fromkeys(chunks) for term in _terms(chunk, occurs))
    return Query(text.lower(), split(text).text, tuple(_without_stop_words(terms)[:_MOST_TERMS]))


def _terms(chunk: str, occurs: Callable[[str], bool]) -> Iterator[str]:
    """A chunk's terms. A path or a name is one term, unless no step has it whole."""
    if UNSPACED.fullmatch(chunk):
        yield from (" ".join(chunk[at : at + 2]) for at in range(max(len(chunk) - 1, 1)))
        return
    phrase, wholes = split(chunk)
    parts = _WORD.findall(phrase.lower())
    yield from wholes.lower().split()
    if len(parts) > 1 and occurs(phrase):
        yield " ".join(parts)
    else:
        yield from parts


def _without_stop_words(terms: Iterable[str]) -> list[str]:
    return [term for term in terms if term not in STOP_WORDS] or list(terms)


def scaled(scores: Scores) -> dict[int, float]:
    """Scores as shares of the best."""
    best = max(scores.values(), default=0) or 1
    return {key: score / best for key, score in scores.items()}


def by_topic(without_names: Scores, with_names: Scores) -> dict[int, float]:
    """Scores in which a step that matches only a speaker's name comes last."""
    named = {key: _NAME_ALONE * score for key, score in scaled(with_names).items()}
    return named | scaled(without_names)


def with_meaning(by_words: Scores, cosines: Scores, asked_for: int) -> dict[int, float]:
    """Add the scores by words and by meaning. Fusing ranks would lose how far ahead a hit is."""
    # Where the list was cut off, its last cosine stands for those of all the steps left out.
    floor = max(_UNRELATED, min(cosines.values()) if len(cosines) >= asked_for else 0)
    by_meaning = scaled({key: each - floor for key, each in cosines.items() if each > floor})
    total = scaled(by_words)
    for key, score in by_meaning.items():
        total[key] = total.get(key, 0) + _MEANING_WEIGHT * score
    return total


def around(scores: Scores) -> set[int]:
    """These keys, and those that could share in their scores."""
    return {key - offset for key in scores for offset in (0, *_NEIGHBOURS)}


def with_neighbours(scores: Scores, speakers: Mapping[int, str]) -> dict[int, float]:
    """Scores in which each turn of a conversation has a share of the turns around it."""
    total = dict(scores)
    for key in speakers:
        shares = (
            weight * scores.get(key + offset, 0)
            for offset, weight in _NEIGHBOURS.items()
            if key + offset in speakers
        )
        if share := sum(shares):
            total[key] = total.get(key, 0) + share
    return total


def favouring_named(scores: Scores, speakers: Mapping[int, str], query: Query) -> dict[int, float]:
    """Scores that are raised for the speakers whom the query names."""
    named = {speaker for speaker in set(speakers.values()) if query.names(speaker)}
    return {
        key: score * (_NAMED_SPEAKER if speakers.get(key) in named else 1)
        for key, score in scores.items()
    }


def best_first(scores: Scores) -> list[int]:
    """The keys by falling score. Among equals, the newest comes first."""
    return sorted(scores, key=lambda key: (scores[key], key), reverse=True)


class Highlighter:
    """Cuts passages and snippets from texts, and finds a query's matches in them."""

    def __init__(self, query: Query) -> None:
        self._query = query
        self._terms = [re.compile(_pattern(term)) for term in query.terms]

    def snippet(self, text: str, within: Passage | None = None) -> tuple[str, Spans]:
        """The best stretch of a one-line text or of its passage, and where the matches are."""
        if len(text) > _SNIPPET_WIDTH:
            start, end = (within.start, within.end) if within else (0, len(text))
            text = _window(text, start + self._best_place(lower(text[start:end])))
        return text, self._spans(lower(text))

    def passages(self, candidates: Mapping[int, Candidate]) -> dict[int, list[Passage]]:
        """The passages of each candidate that match, best first. Each has at least one."""
        return passages.ranked(candidates, self._terms, self._query.literal)

    def _best_place(self, text: str) -> int:
        if (exact := text.find(self._query.literal)) >= 0:
            return exact
        places = sorted(
            (found.start(), index)
            for index, term in enumerate(self._terms)
            for found in islice(term.finditer(text), _PLACES_PER_TERM)
        )

        def variety(first: int) -> int:
            end = places[first][0] + _SNIPPET_WIDTH - _LEAD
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
    """A regular expression for a term, close enough to the index's stemming to find its match."""
    if " " in term or UNSPACED.match(term):
        return r"[\W_]{0,3}".join(map(re.escape, term.split()))
    start = re.escape(stem(term))
    english = f"{start}[a-z]{{0,6}}" if len(term) > 3 else f"{start}(?<![a-z]{start})s?(?![a-z])"
    return "|".join(filter(None, (forms_pattern(term), english)))


def _window(text: str, place: int) -> str:
    start = max(min(place - _LEAD, len(text) - _SNIPPET_WIDTH), 0)
    if start:
        start = text.find(" ", start, place) + 1 or start
    end = start + _SNIPPET_WIDTH
    if end < len(text):
        end = max(text.rfind(" ", end - _LEAD // 2, end), 0) or end
    return with_ellipses(text, start, end)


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
    passages: tuple[Passage, ...] = field(default=(), repr=False)
    """The parts of the step that match, best first. For memcli's own use."""


@dataclass(frozen=True)
class Quota:
    """The most steps that one session may have among the hits, while others want the room."""

    most: int
    session_of: Callable[[int], object]
    """Gives the session that a step's key counts for."""

    def count(self, keys: Iterable[int]) -> int:
        """How many of these steps are within it."""
        return sum(min(n, self.most) for n in Counter(map(self.session_of, keys)).values())

    def choose(self, keys: Sequence[int], limit: int) -> list[int]:
        """Choose `limit` of these steps, which come best first, and keep their order."""
        seen, is_over = Counter[object](), {}
        for key in keys:
            seen[session := self.session_of(key)] += 1
            is_over[key] = seen[session] > self.most
        chosen = set(sorted(keys, key=is_over.__getitem__)[:limit])
        return [key for key in keys if key in chosen]


class Origin(NamedTuple):
    """Another session than the reader's, as a hit names it."""

    id: str
    about: str
    """Its branch and title."""


Origins = Callable[[str], Origin | None]
"""Gives the origin for a session's name, or None for the reader's own session."""


def render(hits: Sequence[Hit], fits: Callable[[str], bool], origins: Origins | None = None) -> str:
    """Write the best passages of these hits, as many as fit. The last may be shortened.

    The passages of one step share a line. Those from another session are a JSON string, so that
    they read as data.
    """
    chosen: dict[tuple[int, bool], list[Passage]] = {}
    lines: dict[tuple[int, bool], str] = {}
    for index, whole in _best_passages(hits):
        hit, key = hits[index], (index, whole.is_thought)
        origin = origins(hit.session) if origins else None
        start = heading(hit.step, origin, is_thought=whole.is_thought)
        for passage in _ever_shorter(whole):
            together = [*chosen.get(key, ()), passage]
            said = passages.joined(together)
            line = f"{start}: {to_json(said) if origin else said}"
            if fits("\n".join((lines | {key: line}).values())):
                chosen[key], lines[key] = together, line
                break
        else:
            break
    return "\n".join(lines.values())


def _best_passages(hits: Sequence[Hit]) -> list[tuple[int, Passage]]:
    """Every passage with the index of its hit, best first.

    Only a hit's first has the rank of an exact match. An earlier search matches its own query
    exactly, and tells nothing new, so it comes last.
    """

    def rank(each: tuple[int, Passage]) -> float:
        hit, passage = hits[each[0]], each[1]
        if passages.asks_memcli(hit.step):
            return 0
        return hit.score if passage is hit.passages[0] else min(passage.score, hit.score)

    every = [(index, passage) for index, hit in enumerate(hits) for passage in hit.passages]
    return sorted(every, key=rank, reverse=True)


def _ever_shorter(passage: Passage) -> Iterator[Passage]:
    yield passage
    width = len(passage.text)
    while (width := width * 2 // 3) >= _SHORTEST_SNIPPET:
        yield passage.around_match(width)


def heading(step: Step, origin: Origin | None = None, *, is_thought: bool = False) -> str:
    """Return when a step happened, its id, and who said or did it."""
    date = f"{step.timestamp:%Y-%m-%d %H:%M} UTC" if step.timestamp else "undated"
    id = f"{origin.id}:{step.handle}, {origin.about}" if origin else step.handle
    return f"- [{date}, {id}] {'the agent said' if is_thought else _who_said(step)}"


def _who_said(step: Step) -> str:
    party = words.party(step)[:_LONGEST_NAME]
    if isinstance(step, ActionStep | DelegationStep):
        verb = "called" if isinstance(step, ActionStep) else "asked"
        state = "" if step.state == "completed" else f" ({step.state})"
        return f"the agent {verb} {party or 'another agent'}{state}"
    if passages.is_brief(step):
        return "memcli's brief said"
    if isinstance(step, TaskStep) or party:
        said = "asked, and the agent answered" if getattr(step, "result", "") else "said"
        return f"{_PARTIES.get(party, party)} {said}"
    return _SAID_BY_KIND[step.kind]
