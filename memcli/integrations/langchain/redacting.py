"""Keeping out of the log what a `PIIMiddleware` around memcli's is about to redact.

LangChain tells a middleware nothing of those around it, so they are found among the frames that
wait for this call. A later hook would see their work, but it is a node of the graph: it would
change what `stream` yields, and use up the recursion limit.
"""

from __future__ import annotations

import asyncio
import traceback
from collections.abc import Iterator
from contextlib import suppress
from types import FrameType
from typing import Any, TypeVar

from langchain.agents.middleware import PIIMiddleware

T = TypeVar("T")


def redacted(hook: str, request: Any, outcome: T) -> T:
    """What came of a request, as it will be once it has passed through their `hook`."""
    codes = [getattr(PIIMiddleware, name).__code__ for name in (hook, f"a{hook}")]
    for frame in _waiting():
        if frame.f_code in codes and frame.f_locals["request"].runtime is request.runtime:
            redact = getattr(PIIMiddleware, hook)
            outcome = redact(frame.f_locals["self"], request, lambda _, given=outcome: given)
    return outcome


def _waiting() -> Iterator[FrameType]:
    yield from (frame for frame, _ in traceback.walk_stack(None))
    with suppress(RuntimeError):  # There is no event loop.
        for task in asyncio.all_tasks():  # Each async middleware runs in a task of its own.
            yield from task.get_stack(limit=1)
