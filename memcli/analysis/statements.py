"""What was said in a debate, in layers ready for a prompt."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import groupby

from memcli.steps import MessageStep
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
    count: Callable[[str], int],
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


def transcript(
    messages: Sequence[MessageStep], budget: int | None, count: Callable[[str], int]
) -> str:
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
