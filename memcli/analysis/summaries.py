"""Whether a summary says something."""

from __future__ import annotations

from memcli.analysis.novelty import telling_words

_SAID_AGAIN = 0.6
"""The share of a sentence's words that one line of a summary must have, to have said it."""
_FEWEST_WORDS = 2


class Summary:
    """It goes by shared words, so a summary that says a thing in quite other words lacks it."""

    def __init__(self, text: str) -> None:
        self.text, self._flat = text, _flat(text)
        self._lines = [telling_words(line) for line in text.split("\n") if line.strip()]

    def says(self, sentence: str) -> bool:
        """A bare "yes" holds nothing to lose."""
        words = telling_words(sentence)
        return len(words) < _FEWEST_WORDS or any(
            len(words & line) >= _SAID_AGAIN * len(words) for line in self._lines
        )

    def quotes(self, sentence: str) -> bool:
        return _flat(sentence).rstrip(".!") in self._flat


def _flat(text: str) -> str:
    return " ".join(text.casefold().split())
