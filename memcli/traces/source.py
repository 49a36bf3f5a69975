"""From a file or a pipe to lines of text, however it was packed and encoded."""

from __future__ import annotations

import codecs
import hashlib
import io
import json
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from xopen import xopen

from memcli.traces import limits
from memcli.traces.format import UNDECODABLE, Reading

_HEAD_SIZE = 16
"""Enough to see that a file is binary. A NUL further on spoils only its own line."""
_READ_SIZE = 1 << 16
"""Each read passes through several layers of Python, so ask for much. A pipe gives what it has."""
_GROWING_READ = 64
"""The gzip reader drops all of the read that meets the end of unfinished data, so ask little."""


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

    @property
    def digest(self) -> str:
        """The SHA-256 of the unpacked bytes read so far. Databases know a file again by it."""
        return self._hash.hexdigest()

    def lines(self) -> Iterator[str]:
        """Each line with its newline, which only the last may lack. See also `UNDECODABLE`."""
        origin, refusal = self._origin, self._reading.refusal
        try:
            with origin.open("rb") if isinstance(origin, Path) else nullcontext(origin) as file:
                # Given a stream with no name, xopen goes by the content and not the extension.
                packed = io.BufferedReader(_Stream(partial(self._read, file)))
                with xopen(packed, "rb", threads=0) as unpacked:
                    small = self._reading.growing and unpacked is not packed
                    unpack = partial(self._unpack, unpacked, small)
                    yield from self._decoded(_Stream(unpack, _READ_SIZE))
        except FileNotFoundError:
            raise refusal("no such file. Check the path.") from None
        except IsADirectoryError:
            raise refusal("this is a folder. Use `memcli import` for folders.") from None
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise refusal(f"cannot be read: {cause}. Check the path and rights.") from None

    def _read(self, file: BinaryIO, size: int) -> bytes:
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
            self._check_unpacked_size()
        return chunk

    def _check_unpacked_size(self) -> None:
        allowed = limits.UNPACKED_ALLOWANCE + self._packed * limits.UNPACKED_RATIO
        if self._unpacked > (limit := min(allowed, limits.UNPACKED_SIZE)):
            raise self._reading.refusal(
                f"unpacks to more than {limit // limits.MB} MB, the limit for a packed file of "
                "its size. If you trust it, unpack it first."
            )

    def _decoded(self, stream: _Stream) -> Iterator[str]:
        content = io.BufferedReader(stream)
        head = content.peek()[:_HEAD_SIZE]
        encoding = json.detect_encoding(head)
        # An archive or a database may hold lines of JSON, which must not pass for a trace.
        if "\0" in head.decode(encoding, "ignore"):
            raise self._reading.refusal(
                "this is a binary file, not a trace. Unpack a zip archive first, "
                "and open a memcli database with --db."
            )
        text = io.TextIOWrapper(content, encoding, "memcli.mark")
        for number, line in enumerate(iter(partial(text.readline, limits.LINE_SIZE + 1), ""), 1):
            if len(line) > limits.LINE_SIZE:
                size = f"the line is longer than the limit of {limits.LINE_SIZE // limits.MB} MB"
                raise self._reading.refusal(f"{size}. Save it with one record a line.", number)
            yield line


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
