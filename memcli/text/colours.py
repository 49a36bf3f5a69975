"""Colour codes, and the other terminal codes that come with them in a program's output."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_COLOUR_OR_CURSOR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_ESCAPE = r"(?:\x1b|\\u001[bB]|\\x1b|\\033)"
_ANY_SPELLING = re.compile(rf"{_ESCAPE}(?:\[[0-9;?]*[A-Za-z]|\][^\x07\x1b\n]{{0,200}}\x07|\(B)")
_CODE_WITHOUT_TEXT = re.compile(rf"{_ESCAPE}(?:\[[0-9;:?]*[A-Za-z]|\(B)")


def uncoloured(text: str, *, keep_cursor_codes: bool = False) -> str:
    """Return a text without its colour codes, and those that move the cursor or clear lines."""
    return (_COLOUR if keep_cursor_codes else _COLOUR_OR_CURSOR).sub("", text)


def without_codes(text: str) -> str:
    """Return a text without any terminal codes, even titles and those that JSON spells out."""
    return _ANY_SPELLING.sub("", text)


class Uncoloured:
    """A text without its codes, however they are spelled, that remembers where they were."""

    def __init__(self, original: str) -> None:
        self.text = original
        self._places: list[int] = []
        self._removed = [0]
        if "\x1b" in original or "\\" in original:
            self.text = _CODE_WITHOUT_TEXT.sub(self._remove, original)

    def in_original(self, start: int, end: int) -> tuple[int, int]:
        """Return where a part of `text` is in the original, with the codes inside it."""
        return (
            start + self._removed[bisect_right(self._places, start)],
            end + self._removed[bisect_left(self._places, end)],
        )

    def _remove(self, code: re.Match[str]) -> str:
        self._places.append(code.start() - self._removed[-1])
        self._removed.append(self._removed[-1] + len(code[0]))
        return ""
