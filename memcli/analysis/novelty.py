"""How new a statement is, beside what was said before."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, takewhile
from operator import mul

from memcli.steps import MessageStep

Embed = Callable[[Sequence[str]], list[list[float]]]

REPEAT_BELOW = 0.4

_WORD = re.compile(r"[\u3040-\u9fff\uac00-\ud7af]|\d+(?:[.,]\d+)*|[^\W\d_]+")
_ENDING = re.compile(r"(?<=[a-z]{3})(?:ing|ed|es|e|s|ly)$")
_FILLER = frozenset(
    """a an and are as at be been but by for from had has have i in is it its of on or our s so that
    the their there these they this those to was we were which will with you""".split()  # noqa: SIM905
)
# Unrelated sentences on one subject already lie about this close in a model's space.
_UNRELATED_COSINE = 0.4


@dataclass(frozen=True)
class Novelty:
    score: float
    """From 0, said before, to 1, wholly new."""
    nearest: MessageStep | None
    """The earlier statement most like it, if any is like it at all."""

    @property
    def is_repeat(self) -> bool:
        return self.score < REPEAT_BELOW


def of_draft(text: str, messages: Sequence[MessageStep], embed: Embed | None) -> Novelty:
    return next(_novelties([*messages, MessageStep(text)], embed, start=len(messages)))


def of_each(messages: Sequence[MessageStep], embed: Embed | None) -> list[Novelty]:
    """Each message's novelty against all before it."""
    return list(_novelties(messages, embed, start=0))


def by_round(scores: Iterable[tuple[int, float]]) -> list[tuple[int, float]]:
    """Each round's mean novelty, from its statements' rounds and scores."""
    runs = ((n, [score for _, score in run]) for n, run in groupby(scores, lambda pair: pair[0]))
    return [(number, sum(each) / len(each)) for number, each in runs]


def dry_since(means: Sequence[tuple[int, float]]) -> int | None:
    """The round from which on a debate only repeats itself, if it has come to that."""
    dry = list(takewhile(lambda pair: pair[1] < REPEAT_BELOW, reversed(means)))
    return dry[-1][0] if dry else None


def _novelties(said: Sequence[MessageStep], embed: Embed | None, start: int) -> Iterator[Novelty]:
    """Of each message from `start` on. A text is as old as its nearest match covers it."""
    vectors = embed([message.content for message in said]) if embed and said else []
    holders: defaultdict[str, list[int]] = defaultdict(list)
    for at, message in enumerate(said):
        words = telling_words(message.content)
        if at >= start:
            shared = Counter(index for word in words for index in holders[word])
            likeness = {index: count / len(words) for index, count in shared.items()}
            for index, other in enumerate(vectors[:at]):
                if (meaning := _meaning(vectors[at], other)) > likeness.get(index, 0):
                    likeness[index] = meaning
            yield _novelty(likeness, said) if likeness else Novelty(1.0 if words else 0.0, None)
        for word in words:
            holders[word].append(at)


def _meaning(one: list[float], other: list[float]) -> float:
    cosine: float = sum(map(mul, one, other))
    return min((cosine - _UNRELATED_COSINE) / (1 - _UNRELATED_COSINE), 1)


def _novelty(likeness: dict[int, float], said: Sequence[MessageStep]) -> Novelty:
    nearest = max(sorted(likeness), key=likeness.__getitem__)
    return Novelty(round(1 - likeness[nearest], 3), said[nearest])


def telling_words(text: str) -> set[str]:
    words = _WORD.findall(unicodedata.normalize("NFKC", text).casefold())
    telling = [word for word in words if word not in _FILLER] or words
    return {_ENDING.sub("", word) for word in telling} or set(text.split())
