"""What was said in a debate, and how new each statement is."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, takewhile
from operator import mul

from memcli.steps import MessageStep
from memcli.text import Count
from memcli.text.shorten import excerpt
from memcli.text.units import plural

_UNNAMED = "agent"
"""Who speaks in a message that has no speaker."""
LEFT_OUT = ("moderator", "judge")

_INSTRUCTION = "Do not repeat or rephrase these. Add something new, or answer the others."
_SHORTEST_EXCERPT = 20


@dataclass(frozen=True)
class Statements:
    """Three texts for a speaker's prompt; `str()` joins them. One with nothing to say is empty."""

    own: str
    others: str
    transcript: str

    def __str__(self) -> str:
        return "\n\n".join(filter(None, (self.own, self.others, self.transcript)))


def speaker_of(message: MessageStep) -> str:
    return message.speaker or _UNNAMED


def said_by(message: MessageStep, speaker: str) -> bool:
    return speaker_of(message).casefold() == speaker.casefold()


def with_rounds(messages: Sequence[MessageStep]) -> list[tuple[int, MessageStep]]:
    """Each message's round. Where none is given, one ends when someone speaks for a second time."""
    numbered, current, spoken = [], 1, set[str]()
    for message in messages:
        given = message.round
        following = current + (speaker_of(message) in spoken) if given is None else given
        spoken = (spoken if following == current else set()) | {speaker_of(message)}
        numbered.append((current := following, message))
    return numbered


def layers(
    messages: Sequence[MessageStep],
    speaker: str,
    window: int,
    exclude: Collection[str],
    budget: int | None,
    count: Count,
) -> Statements:
    own = [message for message in messages if said_by(message, speaker)]
    others = [m for m in messages if not any(said_by(m, name) for name in (speaker, *exclude))]
    numbered = [f"{number}. {_hanging(message.content)}" for number, message in enumerate(own, 1)]
    latest = [_line(message) for message in others[max(len(others) - window, 0) :]]
    return Statements(
        "\n".join(["Your earlier statements:", *numbered, _INSTRUCTION]) if own else "",
        "\n".join(["What the others said last:", *latest]) if latest else "",
        transcript(messages, budget, count),
    )


def transcript(messages: Sequence[MessageStep], budget: int | None, count: Count) -> str:
    """Everything by round. Over the budget, the oldest statements go."""
    said = [(number, _line(message)) for number, message in with_rounds(messages)]

    def last(kept: int) -> str:
        lines = [f"[… {plural(len(said) - kept, 'statement')} omitted]"] if kept < len(said) else []
        for number, run in groupby(said[len(said) - kept :], key=lambda pair: pair[0]):
            lines += [f"Round {number}", *(line for _, line in run)]
        return "\n".join(lines)

    if budget is None or not said:
        return last(len(said))
    kept, room = 0, budget
    while kept < len(said) and (room := room - count(said[-1 - kept][1])) >= 0:
        kept += 1
    while kept and count(last(kept)) > budget:
        kept -= 1
    if kept:
        return last(kept)
    return excerpt(last(1), budget, count) if budget >= _SHORTEST_EXCERPT else ""


def _line(message: MessageStep) -> str:
    return f"{speaker_of(message)}: {_hanging(message.content)}"


def _hanging(text: str) -> str:
    """Later lines are indented, so that none can pass for another speaker's."""
    return text.strip().replace("\n", "\n   ")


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
