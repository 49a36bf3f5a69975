"""What a typed or pasted text asks a search for."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from memcli.text.words import UNSPACED, readable, split

_STOP_WORDS = frozenset(
    """a about after all also am an and any are as at be been before being both but by can could did
    do does doing during for from had has have having he her hers him his how i if in into is it its
    many may me might much my no not of on or our s she should so some t than that the their them
    then there these they this those to us was we were what when where which while who whom whose
    why will with would you your""".split()  # noqa: SIM905
)
_WORD = re.compile(r"[^\W_]+")
_POSSESSIVE = re.compile(r"['\u2019]s\b")
_LONGEST_QUERY, _MOST_TERMS = 2000, 64


@dataclass(frozen=True)
class Query:
    literal: str
    """The text in lower case. A step that holds it is an exact match."""
    phrase: str
    """Its words, in order."""
    terms: tuple[str, ...]
    """Words and short phrases, any of which makes a step a hit."""

    @property
    def is_one_word(self) -> bool:
        return len(_WORD.findall(self.phrase)) == 1

    @property
    def beginnings(self) -> list[str]:
        """The terms that are long enough to be tried as the start of a word."""
        return [term for term in self.terms if len(term) >= 3 and term not in _STOP_WORDS]

    def is_in(self, text: str) -> bool:
        """Whether a lower-case text holds the literal, and not merely inside a longer word."""
        if self.literal not in text:
            return False
        before, after = (
            end.isascii() and end.isalnum() for end in (self.literal[0], self.literal[-1])
        )
        literal = re.escape(self.literal)
        # Looking behind only after the literal lets the search skip from one to the next.
        pattern = literal + f"(?<![a-z0-9]{literal})" * before + "(?![a-z0-9])" * after
        return re.search(pattern, text) is not None

    def names(self, speaker: str) -> bool:
        """Whether the query mentions this speaker, by any part of the name."""
        parts = set(_WORD.findall(speaker)) - _STOP_WORDS
        return not parts.isdisjoint(_WORD.findall(self.literal.casefold()))


def parse(text: str, occurs: Callable[[str], bool]) -> Query:
    """No character is an operator. `occurs` tells whether any step holds a phrase."""
    text = readable(text)[:_LONGEST_QUERY]
    if len(text) > 2 and text[0] == text[-1] == '"':
        text = text[1:-1]
    chunks = _POSSESSIVE.sub("", UNSPACED.sub(r" \g<0> ", text)).split()
    terms = dict.fromkeys(term for chunk in dict.fromkeys(chunks) for term in _terms(chunk, occurs))
    return Query(text.lower(), split(text).text, tuple(_telling(terms)[:_MOST_TERMS]))


def _terms(chunk: str, occurs: Callable[[str], bool]) -> Iterator[str]:
    """A path or a name is sought whole, and in parts only where it is nowhere whole."""
    if UNSPACED.fullmatch(chunk):
        yield from (" ".join(chunk[at : at + 2]) for at in range(max(len(chunk) - 1, 1)))
        return
    phrase, wholes = split(chunk)
    parts = _WORD.findall(phrase.lower())
    yield from wholes.lower().split()
    if len(parts) > 1 and occurs(phrase):
        yield " ".join(parts)
    else:
        yield from parts


def _telling(terms: Iterable[str]) -> list[str]:
    return [term for term in terms if term not in _STOP_WORDS] or list(terms)
