"""Formats that are a list of items, such as messages or events, which may be inside a document."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial
from typing import Any, NamedTuple

from memcli.log.runs import Run
from memcli.messages.fields import Json, first, ident, objects
from memcli.traces.builder import RunBuilder
from memcli.traces.format import Format, Reading, Record, feed, feed_items, heads


@dataclass(frozen=True)
class Layout:
    """Reads items that stand bare in a file, in a list a line, or inside documents."""

    items_in: Callable[[Json], list[Any] | None]
    """A document's items; None for an object that is no document, and so is an item itself."""
    read_item: Callable[[ConversationBuilder, Json], None]
    finish: Callable[[ConversationBuilder], None] = lambda _: None
    """Reads what the document says of the run as a whole, after its items."""

    def as_format(self, name: str, is_own: Callable[[Json], object]) -> Format:
        """The format of files among whose first items is one that `is_own` accepts."""
        return Format(name, lambda head: any(map(is_own, self.sample(head))), self.read)

    def sample(self, head: Iterable[Record]) -> Iterator[Json]:
        """The items among a file's first records."""
        for value in heads(head):
            items = self.items_in(value)
            yield from [value] if items is None else objects(items)

    def read(self, records: Iterable[Record], reading: Reading) -> list[Run]:
        runs: list[ConversationBuilder] = []

        def new_run(document: Json) -> ConversationBuilder:
            runs.append(ConversationBuilder(reading, str(len(runs) + 1), document))
            return runs[-1]

        bare_run = cache(lambda: new_run({}))

        def read_list(items: list[Any], document: Json) -> None:
            run = new_run(document)
            feed_items(items, reading, partial(self.read_item, run))
            self.finish(run)
            run.document, run.replies = {}, []  # A file of many documents need not fit in memory.

        def read_object(value: Json) -> None:
            if (items := self.items_in(value)) is None:
                self.read_item(bare_run(), value)
            else:
                read_list(items, value)

        for record in records:
            if isinstance(record.value, list):
                reading.line = record.line
                read_list(record.value, {})
            else:
                feed([record], reading, read_object)
        if bare_run.cache_info().currsize:
            self.finish(bare_run())
        return [run.build() for run in runs]


class ConversationBuilder(RunBuilder):
    """A run, with what its later items and its document may refer to."""

    def __init__(self, reading: Reading, key: str, document: Json) -> None:
        super().__init__(reading, key, ident(first(document, "title", "instance_id")))
        self.document = document
        """Empty for items that stand bare."""
        self.steps_of: dict[str, range] = {}
        """The numbers of the steps that each item in the model's context made, by its id."""
        self.replies: list[CountedReply] = []

    def note_steps(self, item_id: object, before: int) -> None:
        """The steps since number `before` are this item's."""
        if self.last > before:
            self.steps_of[ident(item_id) or f"step {before}"] = range(before + 1, self.last + 1)


class CountedReply(NamedTuple):
    """A response of the model, where its counts may stand elsewhere in the file."""

    after: int
    """The number of the step before it."""
    time: datetime | None = None
    id: str | None = None
    response: Json | None = None
    totals: Any = None


def list_under(document: Any, *keys: str) -> list[Any] | None:
    """The first list that the document has under one of these keys."""
    values = map(document.get, keys) if isinstance(document, dict) else ()
    return next((value for value in values if isinstance(value, list)), None)
