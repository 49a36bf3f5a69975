"""Why an agent forgot something: where it was said, when it left the context, and what kept it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Literal, NamedTuple

from memcli.analysis.authors import is_users
from memcli.analysis.compactions import Compaction
from memcli.analysis.context_size import Absence
from memcli.analysis.search import Hit
from memcli.analysis.session import SessionAnalysis
from memcli.analysis.summary import AgentSummary
from memcli.messages.content import BRIEF_START
from memcli.steps import Outgoing, Step
from memcli.text import words
from memcli.text.sentences import keywords, sentences, telling_words

_QUOTE_MARK = re.compile(r"(?m)^\s*> ")
_EXACT = 2
_FEWEST_SHARED = 0.5
"""A sentence is close if it has this share of the words asked for, and two of them."""

Kept = Literal["quoted", "reworded", "no", "unknown"]
"""Whether a summary has a sentence: word for word, most of its words, or it cannot be read."""


class Mention(NamedTuple):
    """A step that has the text, with the sentence or line in which it stands."""

    step: Step
    sentence: str
    absence: Absence | None
    """Why it is out of the context now. None if it is in."""


class Passing(NamedTuple):
    """A compaction that the text had to get through without its step."""

    compaction: Compaction
    summary: Kept
    closest: str | None
    """The sentence of the summary that is most like the text, if any is."""
    brief: bool | None
    """Whether the brief that the agent was then given has it. None if the log shows no brief."""


class Fate(NamedTuple):
    """What became of a text."""

    origin: Mention
    exact: bool
    """Whether the origin has the text as it was asked for, and not only most of its words."""
    text: str
    """What was followed: the origin's sentence, or the text that was asked for."""
    passings: list[Passing]
    others: list[Mention]
    """Where else it stands, oldest first."""
    fetched_again: list[tuple[Outgoing, int]]
    """The calls that brought it back after it had left, with their tokens."""

    @property
    def held_by(self) -> list[Step]:
        """The steps in the context now that have the text."""
        return [each.step for each in (self.origin, *self.others) if not each.absence]

    @property
    def status(self) -> Literal["kept", "reworded", "lost", "unknown"]:
        """Whether the agent's context has it now."""
        last = self.passings[-1] if self.passings else None
        if self.held_by or (last and (last.brief or last.summary == "quoted")):
            return "kept"
        return last.summary if last and last.summary in ("reworded", "unknown") else "lost"


def find_fate(analysis: SessionAnalysis, text: str, hits: Sequence[Hit]) -> Fate | None:
    """Follow a text through a session, from the `hits` of a search for it. None if it is not there.

    Its origin is where the user first said it, or else where it first stands. The user need not
    remember the wording: without an exact match, the closest sentence is taken.
    """
    history = analysis.history
    now = history.newest(len(history.entries))
    matches = [
        (closeness, Mention(step, sentence, history.absence(step.step_number, now)))
        for step in sorted((hit.step for hit in hits), key=lambda step: step.step_number)
        if step.kind != "compaction" and BRIEF_START not in step.text  # They only retell.
        for closeness, sentence in _closest("\n".join(words.texts(step)), text)
    ]
    if not matches:
        return None
    closeness, origin = max(matches, key=lambda each: (each[0], _is_users(each[1])))
    exact = closeness == _EXACT
    # What the user said is followed as a whole sentence, which may turn on a "never".
    followed = text if exact and not _is_users(origin) else origin.sentence
    others = [m for _, m in matches if m is not origin and _kept(m.sentence, followed) != "no"]
    again = [
        (each.step, analysis.counter(each.step.result))
        for each in others
        if origin.absence and each.step.step_number > origin.absence.since
        if isinstance(each.step, Outgoing) and _kept(each.step.result, followed) == "quoted"
    ]
    return Fate(origin, exact, followed, list(_passings(analysis, origin, followed)), others, again)


def _closest(whole: str, text: str) -> Iterator[tuple[float, str]]:
    """Yield the sentence of `whole` that is most like a text, with how like, if any is close."""
    said = list(filter(None, map(words.readable, sentences(whole))))
    flat = words.readable(text).casefold()
    if flat in " ".join(said).casefold():
        yield _EXACT, next((each for each in said if flat in each.casefold()), text)
    elif said and (wanted := keywords(text)):
        shares = ((len(wanted & telling_words(each)) / len(wanted), each) for each in said)
        enough = max(_FEWEST_SHARED, min(2 / len(wanted), 1))
        if (best := max(shares, key=itemgetter(0)))[0] >= enough:
            yield best


def _passings(analysis: SessionAnalysis, origin: Mention, text: str) -> Iterator[Passing]:
    if not origin.absence or origin.absence.why != "compaction":
        return
    later = [each for each in analysis.compactions if each.step.step_number >= origin.absence.since]
    briefs = [step for step in analysis.steps if BRIEF_START in step.text and not step.id]
    ends = [*(each.step.step_number for each in later[1:]), float("inf")]
    for each, end in zip(later, ends, strict=False):
        given = [brief for brief in briefs if each.step.step_number < brief.step_number < end]
        in_brief = any(has(brief.text, text) for brief in given) if given else None
        summary = each.step.text
        closest = next((line for _, line in _closest(summary, text)), None)
        yield Passing(each, _kept(summary, text) if summary else "unknown", closest, in_brief)


def has(brief: str, text: str) -> bool:
    """Whether a brief has a text. It quotes, and never rewords."""
    return _kept(_QUOTE_MARK.sub("", brief), text) == "quoted"


def _kept(retelling: str, text: str) -> Kept:
    written = AgentSummary(retelling)
    if written.quotes(text):
        return "quoted"
    return "reworded" if len(telling_words(text)) > 1 and written.says(text) else "no"


def _is_users(mention: Mention) -> bool:
    """The reason for a refusal counts as the task that follows it, and not as the call."""
    return is_users(mention.step) and not isinstance(mention.step, Outgoing)
