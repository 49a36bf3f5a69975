"""How new a statement is, beside what was said before."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import mul

from memcli.steps import MessageStep

Embed = Callable[[Sequence[str]], list[list[float]]]

REPEAT_BELOW = 0.4

_WORD = re.compile(r"[\u3040-\u9fff\uac00-\ud7af]|\d+(?:[.,]\d+)*|[^\W\d_]+")
_ENDING = re.compile(r"(?<=[a-z]{3})(?:ing|ed|es|e|s|ly)$")
_FILLER = frozenset(
    re.findall(
        r"\w+",
        "a an and are as at be been but by for from had has have i in is it its of on or our"
        " s so that the their there these they this those to was we were which will with you",
    )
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


class Said:
    """Statements to measure others against. A text is as old as its nearest match covers it."""

    def __init__(self) -> None:
        self._messages: list[MessageStep] = []
        self._vectors: list[list[float]] = []
        self._holders: defaultdict[str, list[int]] = defaultdict(list)

    def add(self, message: MessageStep, vector: list[float] | None) -> None:
        for word in _words(message.content):
            self._holders[word].append(len(self._messages))
        self._messages.append(message)
        if vector:
            self._vectors.append(vector)

    def novelty(self, text: str, vector: list[float] | None) -> Novelty:
        words = _words(text)
        shared = Counter(index for word in words for index in self._holders.get(word, ()))
        likeness = {index: count / len(words) for index, count in shared.items()}
        for index, other in enumerate(self._vectors if vector else ()):
            cosine = sum(map(mul, vector or (), other))
            meaning = (cosine - _UNRELATED_COSINE) / (1 - _UNRELATED_COSINE)
            if meaning > likeness.get(index, 0):
                likeness[index] = min(meaning, 1)
        if not likeness:
            return Novelty(1.0 if words else 0.0, None)
        nearest = max(sorted(likeness), key=likeness.__getitem__)
        return Novelty(round(1 - likeness[nearest], 3), self._messages[nearest])


def of_draft(text: str, messages: Sequence[MessageStep], embed: Embed | None) -> Novelty:
    *vectors, own = _vectors([*(message.content for message in messages), text], embed)
    said = Said()
    for message, vector in zip(messages, vectors, strict=True):
        said.add(message, vector)
    return said.novelty(text, own)


def of_each(messages: Sequence[MessageStep], embed: Embed | None) -> list[Novelty]:
    """Each message's novelty against all before it."""
    said, found = Said(), []
    vectors = _vectors([message.content for message in messages], embed)
    for message, vector in zip(messages, vectors, strict=True):
        found.append(said.novelty(message.content, vector))
        said.add(message, vector)
    return found


def _vectors(texts: list[str], embed: Embed | None) -> Sequence[list[float] | None]:
    return embed(texts) if embed and texts else [None] * len(texts)


def _words(text: str) -> set[str]:
    words = _WORD.findall(unicodedata.normalize("NFKC", text).casefold())
    telling = [word for word in words if word not in _FILLER] or words
    return {_ENDING.sub("", word) for word in telling} or set(text.split())
