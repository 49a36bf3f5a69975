"""Splitting a text into sentences, and the words by which two of them are compared."""

from __future__ import annotations

import re
import unicodedata

from memcli.text.words import FILLER, STOP_WORDS, stem

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n")
_WORD = re.compile(r"[\u3040-\u9fff\uac00-\ud7af]|\d+(?:[.,]\d+)*|[^\W\d_]+")
_STOP_STEMS = frozenset(map(stem, STOP_WORDS))


def sentences(text: str) -> list[str]:
    """Return a text's sentences. A line break also ends one."""
    return [each.strip() for each in _SENTENCE_END.split(text) if each.strip()]


def telling_words(text: str) -> set[str]:
    """Return the stems of a text's words, without filler."""
    words = _WORD.findall(unicodedata.normalize("NFKC", text).casefold())
    telling = [word for word in words if word not in FILLER] or words
    return {stem(word) for word in telling} or set(text.split())


def keywords(text: str) -> set[str]:
    """Return the stems that say what a text is about, which "not" and "should" do not."""
    return telling_words(text) - _STOP_STEMS
