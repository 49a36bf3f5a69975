"""Colour codes, and the other terminal codes that come with them in a program's output."""

from __future__ import annotations

import re

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_COLOUR_OR_CURSOR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_ANY_SPELLING = re.compile(
    r"(?:\x1b|\\u001[bB]|\\x1b|\\033)(?:\[[0-9;?]*[A-Za-z]|\][^\x07\x1b\n]{0,200}\x07|\(B)"
)


def uncoloured(text: str, *, keep_cursor_codes: bool = False) -> str:
    """Text without its colour codes, or those that move the cursor and clear lines."""
    return (_COLOUR if keep_cursor_codes else _COLOUR_OR_CURSOR).sub("", text)


def without_codes(text: str) -> str:
    """Also without window titles and links, or the codes that JSON or source code spells out."""
    return _ANY_SPELLING.sub("", text)
