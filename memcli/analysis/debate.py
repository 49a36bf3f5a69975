"""What was said in a debate, and how new each statement is."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, takewhile
from operator import mul
from typing import NamedTuple

from memcli.steps import MessageStep
from memcli.text import Count
from memcli.text.sentences import telling_words
from memcli.text.shorten import excerpt
from memcli.text.units import plural

_UNNAMED = "agent"
"""Who speaks in a message that has no speaker."""
LEFT_OUT = ("moderator", "judge")
"""The speakers who take no side, and so are left out by default."""

_INSTRUCTION = "Do not repeat or rephrase these. Add something new, or answer the others."
_SHORTEST_EXCERPT = 20

Embed = Callable[[Sequence[str]], list[list[float]]]
"""Turns texts into vectors of length 1."""

REPEAT_BELOW = 0.4
"""A statement with less novelty than this is a repeat."""

# Unrelated sentences on one subject already lie about this close in a model's space.
_UNRELATED_COSINE = 0.4


@dataclass(frozen=True)
class Statements:
    """Three texts for a speaker's prompt; `str()` joins them. One with nothing to say is empty."""

    own: str
    others: str
    transcript: str

    def __str__(self) -> str:
        return "\n\n".join(filter(None, (self.own, self.others, self.transcript)))


def statements_for(
    messages: Sequence[MessageStep],
    speaker: str,
    window: int,
    exclude: Collection[str],
    budget: int | None,
    count: Count,
) -> Statements:
    """The texts for a speaker's next prompt. `window` is how many of the others' to quote."""
    own = [message for message in messages if said_by(message, speaker)]
    others = [m for m in messages if not any(said_by(m, name) for name in (speaker, *exclude))]
    numbered = [f"{number}. {_indented(message.content)}" for number, message in enumerate(own, 1)]
    latest = [_line(message) for message in others[max(len(others) - window, 0) :]]
    return Statements(
        "\n".join(["Your earlier statements:", *numbered, _INSTRUCTION]) if own else "",
        "\n".join(["What the others said last:", *latest]) if latest else "",
        _transcript(messages, budget, count),
    )


def speaker_of(message: MessageStep) -> str:
    return message.speaker or _UNNAMED


def said_by(message: MessageStep, speaker: str) -> bool:
    return speaker_of(message).casefold() == speaker.casefold()


def _with_rounds(messages: Sequence[MessageStep]) -> list[tuple[int, MessageStep]]:
    """Each message with its round. By default, a round ends when someone speaks again."""
    numbered, current, spoken = [], 1, set[str]()
    for message in messages:
        given = message.round
        following = current + 1 if speaker_of(message) in spoken else current
        following = following if given is None else given
        spoken = (spoken if following == current else set()) | {speaker_of(message)}
        numbered.append((current := following, message))
    return numbered


def _transcript(messages: Sequence[MessageStep], budget: int | None, count: Count) -> str:
    """All the statements by round, less the oldest if they are over the budget."""
    said = [(number, _line(message)) for number, message in _with_rounds(messages)]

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
    return f"{speaker_of(message)}: {_indented(message.content)}"


def _indented(text: str) -> str:
    """A text with its later lines indented, so that none can pass for another speaker's."""
    return text.strip().replace("\n", "\n   ")


@dataclass(frozen=True)
class Novelty:
    """How new a statement is, compared with those before it."""

    score: float
    """From 0, said before, to 1, wholly new."""
    nearest: MessageStep | None
    """The earlier statement most like it, if any is like it at all."""

    @property
    def is_repeat(self) -> bool:
        return self.score < REPEAT_BELOW


class RatedStatement(NamedTuple):
    """One message of a debate, with its round and its novelty."""

    round: int
    step: MessageStep
    novelty: Novelty | None
    """None for a speaker who is left out."""


def novelty_of(text: str, messages: Sequence[MessageStep], embed: Embed | None) -> Novelty:
    """The novelty that a text would have if it were said after these messages."""
    return next(_novelties([*messages, MessageStep(text)], embed, start=len(messages)))


def rate_statements(
    messages: Sequence[MessageStep], exclude: Collection[str], embed: Embed | None
) -> list[RatedStatement]:
    """Rate each message against all before it, except those of the speakers to `exclude`."""
    heard = [each for each in messages if not any(said_by(each, who) for who in exclude)]
    novelties = _novelties(heard, embed, start=0)
    rated = {each.step_number: novelty for each, novelty in zip(heard, novelties, strict=True)}
    return [
        RatedStatement(n, each, rated.get(each.step_number)) for n, each in _with_rounds(messages)
    ]


def by_round(scores: Iterable[tuple[int, float]]) -> list[tuple[int, float]]:
    """Each round's mean novelty, from its statements' rounds and scores."""
    runs = ((n, [score for _, score in run]) for n, run in groupby(scores, lambda pair: pair[0]))
    return [(number, sum(each) / len(each)) for number, each in runs]


def dry_since(means: Sequence[tuple[int, float]]) -> int | None:
    """The first of the last rounds that only repeat what was said, if there are any."""
    dry = list(takewhile(lambda pair: pair[1] < REPEAT_BELOW, reversed(means)))
    return dry[-1][0] if dry else None


def _novelties(said: Sequence[MessageStep], embed: Embed | None, start: int) -> Iterator[Novelty]:
    """The novelty of each message from `start` on: the share that its nearest match lacks."""
    vectors = embed([message.content for message in said]) if embed and said else []
    holders: defaultdict[str, list[int]] = defaultdict(list)
    for at, message in enumerate(said):
        words = telling_words(message.content)
        if at >= start:
            shared = Counter(index for word in words for index in holders[word])
            likeness = {index: count / len(words) for index, count in shared.items()}
            for index, other in enumerate(vectors[:at]):
                if (meaning := _likeness_in_meaning(vectors[at], other)) > likeness.get(index, 0):
                    likeness[index] = meaning
            yield _novelty(likeness, said) if likeness else Novelty(1.0 if words else 0.0, None)
        for word in words:
            holders[word].append(at)


def _likeness_in_meaning(one: list[float], other: list[float]) -> float:
    cosine: float = sum(map(mul, one, other))
    return min((cosine - _UNRELATED_COSINE) / (1 - _UNRELATED_COSINE), 1)


def _novelty(likeness: dict[int, float], said: Sequence[MessageStep]) -> Novelty:
    nearest = max(sorted(likeness), key=likeness.__getitem__)
    return Novelty(round(1 - likeness[nearest], 3), said[nearest])
