"""Slow work, away from the screen."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from threading import Thread
from typing import TypeVar

from textual.widget import Widget

from memcli.cli.output import one_line
from memcli.errors import MemcliError

T = TypeVar("T")


async def in_background(work: Callable[[], T]) -> T:
    """As `asyncio.to_thread`, but quitting does not wait for the work to end."""
    future = Future[T]()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)


@contextmanager
def reporting(screen: Widget) -> Iterator[None]:
    """An expected failure becomes a notice, and the browser goes on."""
    try:
        yield
    except MemcliError as error:
        screen.notify(one_line(str(error)), severity="error", markup=False)
