"""Reading on from where the model's last reply began, when a file has grown.

A reader gives its state there, and a new reader restores it. Whatever would need more than that
state raises `NeedsWholeFile`. The last reply is read again, so nothing of it need be settled.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Protocol

from memcli.log.runs import NeedsWholeFile
from memcli.messages.content import Json
from memcli.traces.format import Bookmark, Reading, Record, feed

_LOOK_AHEAD = 300
"""Among how many records at the end the last reply is looked for."""


class ResumableReader(Protocol):
    @property
    def replies(self) -> int:
        """How many replies have begun, in the run that a state would be of."""

    def read(self, record: Json) -> None: ...

    def reply_in(self, record: Json) -> str | None:
        """A name that the lines of one reply share, "" between replies, or None for neither."""

    def state(self) -> Json | None:
        """What `restore` needs if a reply begins next. None if this is no place to go on from."""

    def restore(self, state: Json) -> None: ...


def feed_with_bookmarks(
    records: Iterable[Record], reading: Reading, reader: ResumableReader
) -> None:
    """As `feed`, but from `reading.since`, and leaving `reading.bookmark` if one is wanted."""

    def begins_reply(some: Iterable[Record]) -> bool:
        before = reader.replies
        feed(some, reading, reader.read, exact_if="type")
        return reader.replies > before

    records = iter(records)
    if reading.since:
        reader.restore(reading.since.state)
        if not begins_reply(islice(records, 1)):
            raise NeedsWholeFile
        reading.bookmark = reading.since
    if reading.wants_bookmark:
        end: deque[Record] = deque()
        begins_reply(_all_but(end, records))
        records = iter(end)
        if (at := _last_reply(end, reader, reading)) is not None:
            begins_reply(islice(records, at))
            state, unknown = reader.state(), dict(reading.unknown)
            if begins_reply(islice(records, 1)) and state:
                reading.bookmark = Bookmark(end[at].line, state, unknown)
    begins_reply(records)


def _all_but(end: deque[Record], records: Iterator[Record]) -> Iterator[Record]:
    """All records but the last ones, which are left in `end`."""
    end += islice(records, _LOOK_AHEAD)
    for record in records:
        end.append(record)
        yield end.popleft()


def _last_reply(records: Iterable[Record], reader: ResumableReader, reading: Reading) -> int | None:
    """The index of the record that seems to begin the last reply, on a line of its own."""
    found, latest = None, None
    for at, (line, value) in enumerate(records):
        name = reader.reply_in(value) if type(value) is dict else None
        if name is not None:
            if name and latest not in (name, None) and not any(line in r for r in reading.untidy):
                found = at
            latest = name
    return found
