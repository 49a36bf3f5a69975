"""The progress of long work. The library reports it here, and a command may show it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[int], object]
"""Is told how much more of a task is done."""
Display = Callable[[str, int], AbstractContextManager[Advance]]
"""Shows a task while it lasts, given its title and its size."""

_display: ContextVar[Display | None] = ContextVar("display", default=None)


def task(title: str, total: int) -> AbstractContextManager[Advance]:
    """Begin a piece of work of this size, in any unit."""
    display = _display.get()
    return display(title, total) if display and total else nullcontext(lambda _: None)


@contextmanager
def shown_by(display: Display) -> Iterator[None]:
    """Within this, show the tasks that this thread begins."""
    before = _display.set(display)
    try:
        yield
    finally:
        _display.reset(before)
