"""How large one step may be. Whatever is stored must stay within what every command can handle."""

from __future__ import annotations

from typing import Any

from memcli.errors import TooLargeError

MB = 1024 * 1024
STEP_SIZE = 32 * MB
"""The most that a step may hold, with its images. A log of 10 MB fits even twice."""

_VALUE_OVERHEAD = 16
"""What a value in a list or an object counts for beside its text, since it takes memory too."""


def stored_size(fields: dict[str, Any]) -> int:
    """Count the characters in a step's or an event's fields, plus an overhead for each value."""
    size, waiting = 0, list(fields.values())
    for value in waiting:
        if value is None:
            continue
        if isinstance(value, str):
            size += len(value)
        elif isinstance(value, dict | list):
            size += _VALUE_OVERHEAD * len(value)
            waiting += [*value, *value.values()] if isinstance(value, dict) else value
    return size


def too_large(what: str, size: int, limit: int) -> str:
    return f"{what} holds {-(-size // MB):,} MB, more than the limit of {limit // MB} MB"


def check_size(fields: dict[str, Any]) -> None:
    if (size := stored_size(fields)) > STEP_SIZE:
        advice = "Store a part of it, or the path of a file that has it."
        raise TooLargeError(f"{too_large('This step', size, STEP_SIZE)}. {advice}")
