"""Which of the lines that we remember an edit has replaced."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from memcli.calls.effects import Edit
from memcli.context.adaptive.text import Line

_SHORTEST_FRAGMENT = 3


def overwritten(edit: Edit, lines: Sequence[Line]) -> set[int]:
    """The indexes of those of these lines of the edited file that are no longer there.

    A file can have one line many times, so a line counts only among the neighbours that the
    edit quotes.
    """
    old, removed = _changes(tuple(edit.old), tuple(edit.new))
    body = "\n".join(line.text for line in lines)
    removed = [at for at in removed if old[at] in body]
    return set(_replaced(old, removed, lines)) if removed else set()


@lru_cache(maxsize=500)
def _changes(before: tuple[str, ...], after: tuple[str, ...]) -> tuple[list[str], list[int]]:
    old = [line.strip() for line in before if line.strip()]
    kept = {line.strip() for line in after}
    return old, [at for at, line in enumerate(old) if line not in kept]


def _replaced(old: list[str], removed: list[int], lines: Sequence[Line]) -> list[int]:
    known = [(index, line.text.strip()) for index, line in enumerate(lines) if line.text.strip()]

    def agrees(at: int, place: int) -> bool:
        if not (0 <= at < len(old) and 0 <= place < len(known)):
            return True
        quoted, line = old[at], known[place][1]
        # An edit may start and end in the middle of a line.
        at_an_end = at in (0, len(old) - 1) and len(quoted) >= _SHORTEST_FRAGMENT
        return quoted == line or (at_an_end and quoted in line)

    return [
        index
        for at in removed
        for place, (index, _) in enumerate(known)
        if all(agrees(at + step, place + step) for step in (0, -1, 1, -2, 2))
        # Or on one side only, since an earlier edit may have changed the other.
        or (min(at, place) >= 2 and all(agrees(at - step, place - step) for step in range(3)))
        or (
            at + 2 < len(old)
            and place + 2 < len(known)
            and all(agrees(at + step, place + step) for step in range(3))
        )
    ]
