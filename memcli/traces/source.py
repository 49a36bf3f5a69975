"""From a file or a pipe to lines of text, however it was packed and encoded."""

from __future__ import annotations

import codecs
import hashlib
import io
import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import IO, Any, BinaryIO

from xopen import xopen

from memcli.log.runs import NeedsWholeFile
from memcli.traces import limits
from memcli.traces.bookmarks import seek_to
from memcli.traces.format import UNDECODABLE, Reading

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile  # It also reads members that are packed with zstd.

_ZIP_START = b"PK\x03\x04"
_SQLITE_START = b"SQLite format 3\0"
_HEAD_SIZE = 16
"""How many bytes are checked to see if a file is binary. A later NUL spoils only its line."""
_READ_SIZE = 1 << 16
"""Bytes for each read. It is large because each passes through several layers of Python."""
_GROWING_READ = 64
"""Bytes for each read of a growing gzip file, whose reader drops the read that meets the end."""

_HEADERS = ("header.json", "_journal/start.json")
"""The header of an Inspect log. One that is still being written has only the second."""
_SAMPLE = re.compile(r"samples/.*\.json", re.DOTALL)
_CHUNKED_SAMPLE = re.compile(r"samples/.*_epoch_\d+/sample\.json", re.DOTALL)


def _mark_undecodable(error: UnicodeError) -> tuple[str, int]:
    escaped, end = codecs.backslashreplace_errors(error)
    return f"{UNDECODABLE}{escaped!s}", end


# Python's own "surrogateescape" would do for UTF-8, but raises on UTF-16 and UTF-32.
codecs.register_error("memcli.mark", _mark_undecodable)


class Source:
    """One pass over a trace. A pipe's lines are given as they arrive, unless they are packed."""

    def __init__(self, origin: Path | BinaryIO, reading: Reading) -> None:
        self._origin = origin
        self._reading = reading
        self._hash = hashlib.sha256()
        self._packed = self._unpacked = 0
        self.is_plain = True
        """Whether it is UTF-8 and not packed, so that its lines can be found in its bytes."""

    @property
    def size(self) -> int:
        """How many bytes `hash` is of."""
        return self._unpacked

    @property
    def hash(self) -> str:
        """The SHA-256 of the unpacked bytes read so far. Databases know a file again by it."""
        return self._hash.hexdigest()

    def lines(self) -> Iterator[str]:
        """Each line with its newline, which only the last may lack. See also `UNDECODABLE`."""
        origin, refusal = self._origin, self._reading.refusal
        try:
            with (
                origin.open("rb", _READ_SIZE)
                if isinstance(origin, Path)
                else nullcontext(origin) as file
            ):
                if since := self._reading.since:
                    self._hash = seek_to(since, file, self._reading.pieces)
                    self._packed = self._unpacked = file.tell()
                packed = io.BufferedReader(_Stream(partial(self._read, file)))
                if isinstance(origin, Path) and _is_database(origin, packed):
                    yield from self._exports(origin)
                    return
                with self._opened(packed) as unpacked:
                    self.is_plain = unpacked is packed
                    if self._reading.pieces and not self.is_plain:
                        raise NeedsWholeFile
                    small = self._reading.growing and not self.is_plain
                    unpack = partial(self._unpack, unpacked, small)
                    yield from self._decoded(_Stream(unpack, _READ_SIZE))
        except FileNotFoundError:
            raise refusal("no such file. Check the path.") from None
        except IsADirectoryError:
            raise refusal("this is a folder. Use `memcli import` for folders.") from None
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise refusal(f"cannot be read: {cause}. Check the path and rights.") from None

    def _exports(self, database: Path) -> Iterator[str]:
        from memcli.traces.opencode_database import exports

        if self._reading.pieces:
            raise NeedsWholeFile
        self.is_plain = False
        for line in exports(database, self._reading):
            self._hash.update(line.encode())
            yield line

    def _opened(self, packed: io.BufferedReader[Any]) -> AbstractContextManager[Any]:
        if packed.peek().startswith(_ZIP_START):
            return self._archive(packed)
        # Given a stream with no name, xopen goes by the content and not the extension.
        return xopen(packed, "rb", threads=0)

    @contextmanager
    def _archive(self, packed: BinaryIO) -> Iterator[Any]:
        """Open a zip archive. That is read from its end, so one from a pipe is saved first."""
        from tempfile import TemporaryFile

        origin = self._origin
        path = origin if isinstance(origin, Path) and origin.is_file() else None
        with path.open("rb") if path else TemporaryFile() as file:
            while not path and (chunk := packed.read(_READ_SIZE)):
                self._check_unpacked_size(file.tell())
                file.write(chunk)
            self._packed = file.seek(0, io.SEEK_END)
            log = _open_log(file, self._reading)
            self._check_unpacked_size(log.size)
            yield log

    def _read(self, file: BinaryIO, size: int) -> bytes:
        if (pieces := self._reading.pieces) and pieces.end is not None:
            size = min(size, max(pieces.end - self._packed, 0))
        chunk: bytes = getattr(file, "read1", file.read)(size)
        self._packed += len(chunk)
        return chunk

    def _unpack(self, stream: Any, small: bool, size: int) -> bytes:
        try:
            chunk: bytes = stream.read1(min(size, _GROWING_READ) if small else size)
        except EOFError:
            if self._reading.growing:
                return b""
            raise self._reading.refusal("the packed data is cut off. Copy it again.") from None
        except Exception as error:  # each decompressor has an error class of its own
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            reason = f"the packed data is damaged ({error}). Copy it again."
            raise self._reading.refusal(reason) from None
        self._hash.update(chunk)
        self._unpacked += len(chunk)
        if self._unpacked > self._packed:
            self._check_unpacked_size(self._unpacked)
        return chunk

    def _check_unpacked_size(self, size: int) -> None:
        allowed = limits.UNPACKED_ALLOWANCE + self._packed * limits.UNPACKED_RATIO
        if size > (limit := min(allowed, limits.UNPACKED_SIZE)):
            raise self._reading.refusal(
                f"unpacks to more than {limit // limits.MB} MB, the limit for a packed file of "
                "its size. If you trust it, unpack it first."
            )

    def _decoded(self, stream: _Stream) -> Iterator[str]:
        content = io.BufferedReader(stream)
        head = content.peek()[:_HEAD_SIZE]
        encoding = json.detect_encoding(head)
        self.is_plain &= encoding.startswith("utf-8")
        # An archive or a database may hold lines of JSON, which must not pass for a trace.
        if "\0" in head.decode(encoding, "ignore"):
            raise self._reading.refusal(
                "this is a binary file, not a trace. Unpack an archive first, "
                "and open a memcli database with --db."
            )
        text = io.TextIOWrapper(content, encoding, "memcli.mark")
        lines = iter(partial(text.readline, limits.LINE_SIZE + 1), "")
        for number, line in enumerate(lines, self._reading.first_line):
            if len(line) > limits.MB:
                self._reading.longest_line = max(self._reading.longest_line, (len(line), number))
            if len(line) > limits.LINE_SIZE:
                size = f"the line is longer than the limit of {limits.LINE_SIZE // limits.MB} MB"
                raise self._reading.refusal(f"{size}. Save it with one record a line.", number)
            yield line


def _is_database(path: Path, content: io.BufferedReader[Any]) -> bool:
    return path.suffix == ".db" and content.peek().startswith(_SQLITE_START)


class _Stream(io.RawIOBase):
    """A function that gives bytes, as a file. It is asked for at least `ahead` at a time."""

    def __init__(self, read: Callable[[int], bytes], ahead: int = 0) -> None:
        self._read, self._ahead = read, ahead
        self._rest = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if size := self._rest.readinto(buffer):
            return size
        self._rest = io.BytesIO(self._read(max(len(buffer), self._ahead)))
        return self._rest.readinto(buffer)


class _EvalLog:
    """An Inspect archive's header and samples, as one stream with a line break after each."""

    def __init__(self, archive: zipfile.ZipFile, names: list[str]) -> None:
        self.size = sum(archive.getinfo(name).file_size for name in names)
        """Unpacked, as the archive states it. No more than that is ever read of a member."""
        self._chunks = _unpacked(archive, names)

    def read1(self, _size: int) -> bytes:
        return next(self._chunks, b"")


def _open_log(file: IO[bytes], reading: Reading) -> _EvalLog:
    """Open an Inspect log, and refuse any other zip archive."""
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
    return _EvalLog(archive, [header, *filter(_SAMPLE.fullmatch, names)])


def _unpacked(archive: zipfile.ZipFile, names: list[str]) -> Iterator[bytes]:
    for name in names:
        with archive.open(name) as member:
            while chunk := member.read(_READ_SIZE):
                yield chunk
        yield b"\n"
