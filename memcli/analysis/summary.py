"""What the summary of a compaction still says."""

from __future__ import annotations

from memcli.analysis.debate import telling_words

_SHARED_WORDS = 0.6
"""The share of a sentence's words that one line of a summary must have, to have said it."""
_FEWEST_WORDS = 2


class AgentSummary:
    """The summary that an agent wrote when it compacted, and tests of what it still says.

    It compares words, so a summary that says a thing in quite other words is taken to lack it.
    """

    def __init__(self, text: str) -> None:
        self.text, self._flat = text, _flat(text)
        self._lines = [telling_words(line) for line in text.split("\n") if line.strip()]

    def says(self, sentence: str) -> bool:
        """Whether one line has most of the sentence's words. A bare "yes" counts as said."""
        words = telling_words(sentence)
        return len(words) < _FEWEST_WORDS or any(
            len(words & line) >= _SHARED_WORDS * len(words) for line in self._lines
        )

    def quotes(self, sentence: str) -> bool:
        """Whether it has the sentence word for word, apart from case and spacing."""
        return _flat(sentence).rstrip(".!") in self._flat


def _flat(text: str) -> str:
    return " ".join(text.casefold().split())
