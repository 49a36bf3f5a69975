"""The other forms of a word outside English, by the Snowball stemmers.

The index stems only English, so a query's word is compared with the words that the index has.
Its language is told by its letters, and a word of ASCII letters counts as English.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterable
from os.path import commonprefix
from typing import Any

_LETTERS = {
    "czech": "áčďéěíňóřšťúůýž",
    "danish": "åæø",
    "finnish": "äö",
    "french": "àâçèéêëîïôùûœ",
    "german": "äöüß",
    "greek": "αβγδεζηθικλμνξοπρςστυφχψωάέήίόύώϊϋΐΰ",
    "hungarian": "áéíóöőúüű",
    "italian": "àèéìòù",
    "polish": "ąćęłńóśźż",
    "portuguese": "àáâãçéêíóôõú",
    "romanian": "ăâîșț",
    "russian": "абвгдеёжзийклмнопрстуфхцчшщъыьэюя",
    "spanish": "áéíñóúü",
    "swedish": "åäö",
    "turkish": "çğıöşü",
}
"""Each language's letters beyond ASCII."""

_ACCENT = re.compile("[\u0300-\u036f]")
_LATIN_ACCENTS = re.compile(f"(?<=[a-z]){_ACCENT.pattern}+")
_SHORTEST_ROOT, _LONGEST_ENDING = 3, 8


def other_forms(word: str, starting_with: Callable[[str], Iterable[str]]) -> list[str]:
    """Return the words of an index that share a stem with this lower-case word."""
    if not (root := _root(word)):
        return []
    word, stemmers = _as_indexed(word), _stemmers(word)
    return [
        other
        for other in starting_with(root)
        if other != word and any(each.stemWord(other) == each.stemWord(word) for each in stemmers)
    ]


def forms_pattern(word: str) -> str | None:
    """Return a regular expression for a word's root with any ending, if it has other forms."""
    if not (root := _root(word)):
        return None
    letters = sorted({*"".join(_LETTERS.values())})
    accented = ("".join(each for each in letters if _as_indexed(each) == plain) for plain in root)
    start = "".join(f"[{plain}{others}]" for plain, others in zip(root, accented, strict=True))
    return rf"(?<![^\W_]){start}[^\W_]{{0,{_LONGEST_ENDING}}}"


def _root(word: str) -> str:
    """Return what a word's forms begin with in the index, or "" if there are none to look for."""
    word, stemmers = _as_indexed(word), _stemmers(word)
    # Some stemmers drop accents that the index keeps.
    stems = [_unaccented(each.stemWord(word)) for each in stemmers]
    lengths = (len(commonprefix([_unaccented(word), stem])) for stem in stems)  # noqa: RUF071
    return word[: min((n for n in lengths if n >= _SHORTEST_ROOT), default=0)]


def _stemmers(word: str) -> list[Any]:
    """Return the stemmers of the languages that could have this word."""
    beyond = {letter for letter in word if not letter.isascii()}
    languages = [name for name, letters in _LETTERS.items() if beyond.issubset(letters)]
    if not (beyond and languages and word.isalpha()):
        return []
    from Stemmer import Stemmer  # type: ignore[import-not-found]

    return list(map(Stemmer, languages))


def _as_indexed(word: str) -> str:
    """Return a word without the accents that the index drops, which are those of Latin letters."""
    return unicodedata.normalize("NFC", _LATIN_ACCENTS.sub("", unicodedata.normalize("NFD", word)))


def _unaccented(word: str) -> str:
    return _ACCENT.sub("", unicodedata.normalize("NFD", word))
