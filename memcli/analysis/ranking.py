"""From what the index says of words and meaning to one score a step."""

from __future__ import annotations

from collections.abc import Mapping

from memcli.analysis.query import Query

Scores = Mapping[int, float]

# An answer seldom repeats the words of its question, so a turn shares in those around it.
_NEIGHBOURS = {-2: 0.25, -1: 0.5, 1: 0.25, 2: 0.125}
_NAMED_SPEAKER = 1.5
_NAME_ALONE = 0.01
_MEANING = 0.75
_UNRELATED = 0.15
"""The cosine that sentence models give to texts that have nothing in common."""


def scaled(scores: Scores) -> dict[int, float]:
    """Scores as shares of the best."""
    best = max(scores.values(), default=0) or 1
    return {key: score / best for key, score in scores.items()}


def by_topic(without_names: Scores, with_names: Scores) -> dict[int, float]:
    """Scores in which a step that matches only a speaker's name comes last."""
    named = {key: _NAME_ALONE * score for key, score in scaled(with_names).items()}
    return named | scaled(without_names)


def with_meaning(by_words: Scores, cosines: Scores, asked_for: int) -> dict[int, float]:
    """The sum of both, each scaled. Fusing ranks would lose how far ahead a hit is."""
    # Where the list was cut off, its last cosine stands for those of all the steps left out.
    floor = max(_UNRELATED, min(cosines.values()) if len(cosines) >= asked_for else 0)
    by_meaning = scaled({key: each - floor for key, each in cosines.items() if each > floor})
    total = scaled(by_words)
    for key, score in by_meaning.items():
        total[key] = total.get(key, 0) + _MEANING * score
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
    named = {speaker for speaker in set(speakers.values()) if query.names(speaker)}
    return {
        key: score * (_NAMED_SPEAKER if speakers.get(key) in named else 1)
        for key, score in scores.items()
    }


def best_first(scores: Scores) -> list[int]:
    """Among equals, the newest comes first."""
    return sorted(scores, key=lambda key: (scores[key], key), reverse=True)
