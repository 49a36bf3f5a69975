"""What the summary of a compaction still says."""

from __future__ import annotations

import re
from typing import NamedTuple

from memcli.text.sentences import telling_words

_SHARED_WORDS = 0.6
"""The share of a sentence's words that one line of a summary must have, to have said it."""
_FEWEST_WORDS = 2

NEGATION = re.compile(
    r"(?i)\b(?:no|not|never|nothing|cannot|dont|[a-z]{2,6}n['\u2019]t|avoid\w*|without|forbidden"
    r"|off.limits)\b"
)
_ENDS_IN_NOT = re.compile(r"(?:\bnot|\bnever|n['\u2019]t) $")
_CLAUSE_END = re.compile(r"[.,;:!?](?:\s|$)| (?:and|but|so|because|[-\u2013\u2014]) ")
_CLIENTS_LINES = re.compile(
    r"(?m)^(?:This session is being continued from|If you need specific details from before"
    r"|(?:Please c|C)ontinue the conversation from where|The messages after this summary are"
    r"|</?system-reminder>$|<tools-used-before-summary>|Summary:$).*\n?"
)
"""What Claude Code puts round a summary. It says nothing of the session, and no hook sees it."""


class AgentSummary:
    """The summary that an agent wrote when it compacted, and tests of what it still says.

    It compares words, so a summary that says a thing in quite other words is taken to lack it.
    So is one that has the words, but has lost or gained a "not".
    """

    def __init__(self, text: str) -> None:
        text = _CLIENTS_LINES.sub("", text)
        self.text, self._flat = text, _flat(text)
        self._lines = [_claim(line) for line in text.split("\n") if line.strip()]

    def says(self, sentence: str) -> bool:
        """Whether one line has most of the sentence's words. A bare "yes" counts as said."""
        claim = _claim(sentence)
        return len(claim.words) < _FEWEST_WORDS or any(map(claim.is_made_by, self._lines))

    def quotes(self, sentence: str) -> bool:
        """Whether it has the sentence word for word, apart from case and spacing."""
        words = _flat(sentence).rstrip(".!")
        before = self._flat.split(words)[:-1] if words else [""]
        return any(not _ENDS_IN_NOT.search(each[-10:]) for each in before)


class _Claim(NamedTuple):
    """The words of a text, and those of them that stand in a clause with a negation."""

    words: set[str]
    denied: set[str]

    def is_made_by(self, line: _Claim) -> bool:
        shared = self.words & line.words
        if len(shared) < _SHARED_WORDS * len(self.words):
            return False
        denied, affirmed = (shared & self.denied) - {"not"}, shared - self.denied
        lost_a_not = len(denied - line.denied) * 2 > len(denied)
        gained_a_not = len(affirmed & line.denied) * 2 > len(affirmed)
        return not (lost_a_not or gained_a_not)


def _claim(text: str) -> _Claim:
    text = NEGATION.sub(" not ", text)
    denials = " ".join(clause for clause in _CLAUSE_END.split(text) if " not " in clause)
    return _Claim(telling_words(text), telling_words(denials))


def _flat(text: str) -> str:
    return " ".join(text.casefold().split())
