"""Handing a file's records to a reader, and skipping those of the wrong shape."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from memcli.errors import MemcliError, TraceError
from memcli.messages.content import WRONG_SHAPE, Json, listed, loose, objects
from memcli.traces.format import Reading, Record, RefusalError


def heads(records: Iterable[Record]) -> Iterator[Json]:
    """The objects among these records and in those that are lists."""
    for record in records:
        yield from objects(listed(record.value))


def feed(
    records: Iterable[Record],
    reading: Reading,
    handle: Callable[[Json], object],
    *,
    exact_if: str | None = None,
) -> None:
    """Hand each object to `handle`, as `Fields`. One that it cannot read is reported as skipped.

    An object with the key `exact_if` is trusted to spell all its keys right, which is faster.
    """
    for reading.line, value in records:
        if type(value) is list:
            feed_items(value, reading, handle)
        else:
            exact = type(value) is dict and exact_if in value
            _attempt(value if exact else loose(value), reading, handle, "")


def feed_items(
    items: Any, reading: Reading, handle: Callable[[Json], object], name: str = "item"
) -> None:
    """As `feed`, for a list inside the current record."""
    for number, item in enumerate(listed(items), 1):
        _attempt(loose(item), reading, handle, f"{name} {number}: ")


def _attempt(value: Any, reading: Reading, handle: Callable[[Json], object], place: str) -> None:
    try:
        if not isinstance(value, dict):
            raise TraceError("not a JSON object")
        handle(value)
    except RefusalError:
        raise
    except MemcliError as error:
        reading.skip(reading.line, f"{place}{error}")
    except KeyError as error:
        reading.skip(reading.line, f"{place}the field {error} is missing")
    except WRONG_SHAPE as error:
        reading.skip(reading.line, f"{place}a field has the wrong type ({error})")
