"""The one kind of zip archive that is a trace: Inspect's `.eval` log."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from typing import IO

from memcli.traces.format import Reading

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile  # It also reads members that are packed with zstd.

_CHUNK_SIZE = 1 << 16
_HEADERS = ("header.json", "_journal/start.json")
"""A log that is still being written has only the second."""
_SAMPLE = re.compile(r"samples/.*\.json", re.DOTALL)
_CHUNKED_SAMPLE = re.compile(r"samples/.*_epoch_\d+/sample\.json", re.DOTALL)


class EvalLog:
    """A log's header and then its samples, as one stream with a line break after each."""

    def __init__(self, archive: zipfile.ZipFile, names: list[str]) -> None:
        self.size = sum(archive.getinfo(name).file_size for name in names)
        """Unpacked, as the archive states it. No more than that is ever read of a member."""
        self._chunks = _unpacked(archive, names)

    def read1(self, _size: int) -> bytes:
        return next(self._chunks, b"")


def open_log(file: IO[bytes], reading: Reading) -> EvalLog:
    """Refuses any other archive."""
    try:
        archive = zipfile.ZipFile(file)
    except (zipfile.BadZipFile, NotImplementedError):
        raise reading.refusal("the zip archive is cut off or damaged. Copy it again.") from None
    # A member that was written again is listed twice. Its name opens the last.
    names = dict.fromkeys(archive.namelist())
    if not (header := next((name for name in _HEADERS if name in names), None)):
        raise reading.refusal("this is a zip archive, and not an Inspect log. Unpack it first.")
    if any(map(_CHUNKED_SAMPLE.fullmatch, names)):
        raise reading.refusal("this Inspect log keeps its samples in chunks. Import the original.")
    return EvalLog(archive, [header, *filter(_SAMPLE.fullmatch, names)])


def _unpacked(archive: zipfile.ZipFile, names: list[str]) -> Iterator[bytes]:
    for name in names:
        with archive.open(name) as member:
            while chunk := member.read(_CHUNK_SIZE):
                yield chunk
        yield b"\n"
