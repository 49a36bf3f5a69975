"""Text: clipping, words, colour codes, units, masking and token counts."""

from collections.abc import Callable

Count = Callable[[str], int]
"""A function that gives the size of a text, usually in tokens."""
