"""The progress of long work. The library reports it here, and a command may show it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

T = TypeVar("T")
Advance = Callable[[int], object]
Display = Callable[[str, int], AbstractContextManager[Advance]]
"""Shows a task of this title and size, and gives a function to call with each amount done."""

_QUIET_SECONDS = 0.3
"""Work that ends sooner is not shown."""


@dataclass
class _Task:
    title: str
    total: int
    stack: ExitStack
    began: float = field(default_factory=time.monotonic)
    done: int = 0
    show: Advance | None = None


_display: ContextVar[Display | None] = ContextVar("display", default=None)
_task: ContextVar[_Task | None] = ContextVar("task", default=None)


def shown_by(display: Display) -> AbstractContextManager[None]:
    """Within this, show the tasks that last."""
    return _holding(_display, display)


@contextmanager
def task(title: str, total: int) -> Iterator[None]:
    """Within this, `advance` counts towards a piece of work of this size, in any unit."""
    with ExitStack() as stack, _holding(_task, _Task(title, total, stack)):
        yield


@contextmanager
def part(size: int) -> Iterator[None]:
    """Count this much of the task as done at the end, however much was reported within."""
    current = _task.get()
    end = current.done + size if current else 0
    yield
    advance(end - current.done if current else 0)


def advance(amount: int) -> None:
    """Report that this much more is done of the present task, if there is one."""
    if not (current := _task.get()):
        return
    current.done += amount
    if current.show:
        current.show(amount)
    elif (display := _display.get()) and current.done < current.total and _has_lasted(current):
        current.show = current.stack.enter_context(display(current.title, current.total))
        current.show(current.done)


def _has_lasted(task: _Task) -> bool:
    return time.monotonic() - task.began >= _QUIET_SECONDS


@contextmanager
def _holding(variable: ContextVar[T], value: T) -> Iterator[None]:
    before = variable.set(value)
    try:
        yield
    finally:
        variable.reset(before)
