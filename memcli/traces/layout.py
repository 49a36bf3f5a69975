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
from memcli.traces.format import Format, Reading, Record, feed, feed_items, objects_in


@dataclass(frozen=True)
class Layout:
    """Reads a format whose items stand alone in a file, in a list on each line, or in documents."""

    items_in: Callable[[Json], list[Any] | None]
    """Gives a document's items, or None for an object that is itself an item."""
    read_item: Callable[[ConversationBuilder, Json], None]
    finish: Callable[[ConversationBuilder], None] = lambda _: None
    """Reads what the document says of the run as a whole, after its items."""

    def as_format(self, name: str, is_own: Callable[[Json], object]) -> Format:
        """The format of files among whose first items is one that `is_own` accepts."""
        return Format(name, lambda head: any(map(is_own, self.sample(head))), self.read)

    def sample(self, head: Iterable[Record]) -> Iterator[Json]:
        """The items among a file's first records."""
        for value in objects_in(head):
            items = self.items_in(value)
            yield from [value] if items is None else objects(items)

    def read(self, records: Iterable[Record], reading: Reading) -> list[Run]:
        builders: list[ConversationBuilder] = []

        def new_builder(document: Json) -> ConversationBuilder:
            builders.append(ConversationBuilder(reading, str(len(builders) + 1), document))
            return builders[-1]

        bare_builder = cache(lambda: new_builder({}))

        def read_list(items: list[Any], document: Json) -> None:
            builder = new_builder(document)
            feed_items(items, reading, partial(self.read_item, builder))
            self.finish(builder)
            builder.document, builder.replies = (
                {},
                [],
            )  # A file of many documents need not fit in memory.

        def read_object(value: Json) -> None:
            if (items := self.items_in(value)) is None:
                self.read_item(bare_builder(), value)
            else:
                read_list(items, value)

        for record in records:
            if isinstance(record.value, list):
                reading.line = record.line
                read_list(record.value, {})
            else:
                feed([record], reading, read_object)
        if bare_builder.cache_info().currsize:
            self.finish(bare_builder())
        return [builder.build() for builder in builders]


class ConversationBuilder(RunBuilder):
    """A `RunBuilder` that also keeps its document, and which steps each item made."""

    def __init__(self, reading: Reading, key: str, document: Json) -> None:
        super().__init__(reading, key, ident(first(document, "title", "instance_id")))
        self.document = document
        """The document that holds the items. It is empty if they stand alone."""
        self.steps_of: dict[str, range] = {}
        """The numbers of the steps that each item in the model's context made, by its id."""
        self.replies: list[CountedReply] = []

    def note_steps(self, item_id: object, before: int) -> None:
        """Record that this item made the steps after number `before`."""
        if self.last > before:
            self.steps_of[ident(item_id) or f"step {before}"] = range(before + 1, self.last + 1)


class CountedReply(NamedTuple):
    """A response of the model, noted so that token counts elsewhere in the file can find it."""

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


def request_in(document: Json) -> Any:
    """The request that a document wraps, or else the document itself."""
    return document.get("request") or document.get("body") or document
