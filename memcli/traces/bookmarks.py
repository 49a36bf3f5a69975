"""Bookmarks: reading only the end of a file that has grown.

A bookmark is the line where the model's last reply began, with the reader's state at that line.
That reply is read again, so it need not have been complete. The builder and the readers of Claude
Code and Codex each save their own part, in `state`, and load it in `restore`. Whatever needs more
than was saved raises `NeedsWholeFile`, and the caller then reads the file from the top.
"""

from __future__ import annotations

import base64
import hashlib
import struct
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import BinaryIO, Protocol
from zlib import crc32

from memcli.log.runs import NeedsWholeFile
from memcli.messages.fields import Json
from memcli.traces.format import Bookmark, Pieces, Reading, Record, Skipped, feed

_LOOK_AHEAD = 300
"""How many records at the end of a file are searched for the last reply."""


class ResumableReader(Protocol):
    """A reader that can save its state in a bookmark, and continue from there."""

    @property
    def replies(self) -> int:
        """How many replies have begun in the run that a bookmark would continue."""

    def read(self, record: Json) -> None: ...

    def reply_in(self, record: Json) -> str | None:
        """A name that the lines of one reply share, "" between replies, or None for neither."""

    def state(self) -> Json | None:
        """The state to save if a reply begins next, or None if there can be no bookmark here."""

    def restore(self, state: Json) -> None: ...


def restore_problems(reading: Reading, since: Bookmark, skipped: Iterable[Skipped]) -> None:
    """Give a reading the bad lines, unknown types and bad counts that lie before its bookmark."""
    reading.skipped += (each for each in skipped if (each.line or 0) < since.line)
    reading.unknown.update(since.unknown)
    reading.bad_counts += ((line, name) for line, name in since.bad_counts)


def seek_to(bookmark: Bookmark, file: BinaryIO, pieces: Pieces | None) -> hashlib._Hash:
    """Move to a bookmark's line, and return the running hash of the bytes before it.

    Raises `NeedsWholeFile` unless the file still begins with all that it held before.
    """
    start = pieces if pieces and pieces.line <= bookmark.line else Pieces()
    before: hashlib._Hash = start.hash.copy()
    file.seek(start.offset)
    for line in islice(file, bookmark.line - start.line):
        before.update(line)
        if line.find(b"\r", 0, -2) >= 0:  # As text, this would be several lines.
            raise NeedsWholeFile
    offset, known = file.tell(), before.copy()
    known.update(file.read(max(bookmark.size - offset, 0)))
    if known.hexdigest() != bookmark.digest:
        raise NeedsWholeFile
    start.line, start.offset, start.hash = bookmark.line, offset, before.copy()
    file.seek(offset)
    return before


def feed_with_bookmarks(
    records: Iterable[Record], reading: Reading, reader: ResumableReader
) -> None:
    """Feed a reader its records, from `reading.since` on, and set `reading.bookmark` if wanted."""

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
    if reading.pieces:
        reading.pieces.lacks_bookmark = not reading.bookmark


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
            if (
                name
                and latest not in (name, None)
                and not any(line in r for r in reading.irregular)
            ):
                found = at
            latest = name
    return found


def completed_bookmark(reading: Reading, format: str, size: int, hash: str) -> Bookmark | None:
    """The bookmark that a reader left, with what is known only once the whole file is read."""
    if not (bookmark := reading.bookmark):
        return None
    bad_counts = [each for each in reading.bad_counts if each[0] < bookmark.line]
    return replace(bookmark, bad_counts=bad_counts, format=format, size=size, digest=hash)


class EarlierIds:
    """Checksums of the ids before a bookmark, to notice a line that refers back to one.

    Two that are equal by chance only cause the whole file to be read.
    """

    def __init__(self, packed: str = "") -> None:
        data = base64.b64decode(packed)
        self.sums = set(struct.unpack(f"<{len(data) // 8}Q", data))

    def refuse(self, *ids: object) -> None:
        """Raise `NeedsWholeFile` if one of these ids came before the bookmark."""
        if self.sums and not self.sums.isdisjoint(_checksums(ids)):
            raise NeedsWholeFile

    def packed_with(self, ids: Iterable[object]) -> str:
        """The checksums, with those of more ids, as text for the next bookmark."""
        sums = self.sums.union(_checksums(ids))
        return base64.b64encode(struct.pack(f"<{len(sums)}Q", *sums)).decode()


def _checksums(ids: Iterable[object]) -> list[int]:
    # With 32 bits, two ids of a very long session would be equal more often than not.
    texts = (str(id).encode(errors="replace") for id in ids if id is not None)
    return [crc32(text) << 32 | crc32(text[::-1]) for text in texts]
