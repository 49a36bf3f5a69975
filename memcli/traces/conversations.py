"""Files that hold one list of items, or many such lists: a run each."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from memcli.log.runs import Run
from memcli.traces.feeding import feed, feed_items, heads
from memcli.traces.format import Format, Reading, Record
from memcli.wire.builder import RunBuilder
from memcli.wire.fields import Json, first, ident, objects


@dataclass(frozen=True)
class Layout:
    """Reads items that stand bare in a file, in a list a line, or inside documents."""

    items_in: Callable[[Json], list[Any] | None]
    """A document's items; None for an object that is no document, and so is an item itself."""
    read_item: Callable[[RunBuilder, Json], None]

    def as_format(self, name: str, is_own: Callable[[Json], object]) -> Format:
        """The format of files among whose first items is one that `is_own` accepts."""
        return Format(name, lambda head: any(map(is_own, self.sample(head))), self.read)

    def sample(self, head: Iterable[Record]) -> Iterator[Json]:
        """The items among a file's first records."""
        for value in heads(head):
            items = self.items_in(value)
            yield from [value] if items is None else objects(items)

    def read(self, records: Iterable[Record], reading: Reading) -> list[Run]:
        runs: list[RunBuilder] = []

        def new_run(title: str | None = None) -> RunBuilder:
            runs.append(RunBuilder(reading, str(len(runs) + 1), title))
            return runs[-1]

        bare_run = cache(new_run)

        def read_list(items: list[Any], title: str | None = None) -> None:
            feed_items(items, reading, partial(self.read_item, new_run(title)))

        def read_object(value: Json) -> None:
            if (items := self.items_in(value)) is None:
                self.read_item(bare_run(), value)
            else:
                read_list(items, _title_of(value))

        for record in records:
            if isinstance(record.value, list):
                reading.line = record.line
                read_list(record.value)
            else:
                feed([record], reading, read_object)
        return [run.build() for run in runs]


def _title_of(document: Json) -> str | None:
    return ident(first(document, "title", "instance_id"))


def list_under(document: Any, *keys: str) -> list[Any] | None:
    """The first list that the document has under one of these keys."""
    values = map(document.get, keys) if isinstance(document, dict) else ()
    return next((value for value in values if isinstance(value, list)), None)
