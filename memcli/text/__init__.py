"""Text: clipping, words, colour codes, units, masking and token counts."""
