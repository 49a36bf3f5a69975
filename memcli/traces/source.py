"""From a file or a pipe to lines of UTF-8, however it was packed and encoded."""

from __future__ import annotations

import codecs
import hashlib
import io
import zlib
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from memcli.errors import TraceError
from memcli.traces import limits
from memcli.traces.format import Reading

_CHUNK = 256 * 1024
_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_WINDOW = zlib.MAX_WBITS | 16
_OTHER_FILES = {
    b"PK\x03\x04": "a zip archive. Unpack it first",
    b"\x28\xb5\x2f\xfd": "packed with zstd. Unpack it first",
    b"\xfd7zX": "packed with xz. Unpack it first",
    b"BZh9": "packed with bzip2. Unpack it first",
    b"SQLite format 3": "a SQLite database, not a trace. Open a memcli database with --db",
}
# UTF-32 comes first, as its little-endian mark starts with UTF-16's.
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_NOT_UTF8 = b"\xff"


class Source:
    """One pass over a trace. A pipe's lines are given as they arrive."""

    def __init__(self, origin: Path | BinaryIO, reading: Reading) -> None:
        self._origin = origin
        self._reading = reading
        self._hash = hashlib.sha256()

    @property
    def digest(self) -> str:
        """A hash of the unpacked bytes read so far."""
        return self._hash.hexdigest()

    def lines(self) -> Iterator[bytes]:
        """Each line with its newline, which only the last may lack. A line may be invalid UTF-8."""
        head, chunks = _peek(self._chunks(), len(_GZIP_MAGIC))
        if head.startswith(_GZIP_MAGIC):
            chunks = self._unpacked(chunks)
        yield from self._split(_with_newlines(self._as_utf8(self._hashed(chunks))))

    def _chunks(self) -> Iterator[bytes]:
        origin = self._origin
        try:
            with origin.open("rb") if isinstance(origin, Path) else nullcontext(origin) as stream:
                read = getattr(stream, "read1", stream.read)
                while chunk := read(_CHUNK):
                    yield chunk
        except FileNotFoundError:
            raise self._refusal("no such file. Check the path") from None
        except IsADirectoryError:
            raise self._refusal("this is a folder. Use `memcli import` for folders") from None
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise self._refusal(f"cannot be read: {cause}. Check the path and rights") from None

    def _hashed(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._hash.update(chunk)
            yield chunk

    def _unpacked(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        unpacker = zlib.decompressobj(_GZIP_WINDOW)
        packed = unpacked = 0
        try:
            for chunk in chunks:
                packed += len(chunk)
                while chunk := chunk.lstrip(b"\0") if unpacker.eof else chunk:
                    if unpacker.eof:  # `cat a.gz b.gz` is a gzip file too
                        unpacker = zlib.decompressobj(_GZIP_WINDOW)
                    piece = unpacker.decompress(chunk, _CHUNK)
                    chunk = unpacker.unused_data if unpacker.eof else unpacker.unconsumed_tail
                    unpacked += len(piece)
                    self._check_unpacked(unpacked, packed - len(chunk))
                    yield piece
        except zlib.error as error:
            raise self._refusal(f"the gzip data is damaged ({error}). Copy it again") from None
        if not unpacker.eof and not self._reading.growing:
            raise self._refusal("the gzip data is cut off. Copy it again")

    def _check_unpacked(self, unpacked: int, packed: int) -> None:
        allowed = limits.UNPACKED_ALLOWANCE + packed * limits.UNPACKED_RATIO
        if unpacked > (limit := min(allowed, limits.UNPACKED_SIZE)):
            raise self._refusal(
                f"unpacks to more than {limit // limits.MB} MB, the limit for a gzip file of its "
                "size. If you trust it, unpack it first"
            )

    def _as_utf8(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        head, chunks = _peek(chunks, 4)
        for magic, what in _OTHER_FILES.items():
            if head.startswith(magic):
                raise self._refusal(f"this is {what}")
        encoding, bom = _encoding(head)
        chunks = chain([next(chunks)[len(bom) :]], chunks)
        return chunks if encoding == "utf-8" else self._transcoded(chunks, encoding)

    def _transcoded(self, chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
        # Half a surrogate pair, or half a character at the end, spoils only its own line.
        decoder = codecs.getincrementaldecoder(encoding)("surrogatepass")
        try:
            for chunk in chunks:
                yield decoder.decode(chunk).encode(errors="surrogatepass")
        except UnicodeDecodeError:
            raise self._refusal(f"this is not valid {encoding}. Save it as UTF-8") from None
        if decoder.getstate()[0]:
            yield _NOT_UTF8

    def _split(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        unfinished: list[bytes] = []
        size = count = 0
        for chunk in filter(None, chunks):
            lines = io.BytesIO(chunk).readlines()
            if size + len(lines[0]) > limits.LINE_SIZE:
                raise TraceError(
                    f"{self._reading.path}:{count + 1}: the line is longer than the limit of "
                    f"{limits.LINE_SIZE // limits.MB} MB. Save the trace with one record a line."
                )
            rest = b"" if chunk.endswith(b"\n") else lines.pop()
            if lines:
                lines[0] = b"".join([*unfinished, lines[0]])
                unfinished, size, count = [], 0, count + len(lines)
                yield from lines
            unfinished.append(rest)
            size += len(rest)
        if size:
            yield b"".join(unfinished)

    def _refusal(self, reason: str) -> TraceError:
        return TraceError(f"{self._reading.path}: {reason}.")


def _peek(chunks: Iterator[bytes], size: int) -> tuple[bytes, Iterator[bytes]]:
    """At least `size` bytes, if there are that many, and all the chunks, starting with those."""
    head = b""
    for chunk in chunks:
        head += chunk
        if len(head) >= size:
            break
    return head, chain([head], chunks)


def _encoding(head: bytes) -> tuple[str, bytes]:
    """The encoding of a text that starts so, and its byte order mark."""
    for bom, encoding in _BOMS.items():
        if head.startswith(bom):
            return encoding, bom
    # Without a mark, ASCII characters give a wide encoding away by their zero bytes.
    zeros = "".join("x" if byte else "0" for byte in head[:4])
    wide = {"x0x0": "utf-16-le", "0x0x": "utf-16-be", "x000": "utf-32-le", "000x": "utf-32-be"}
    return wide.get(zeros, "utf-8"), b""


def _with_newlines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The chunks, with newlines where lines end in a carriage return alone."""
    head, chunks = _peek(chunks, 1)
    if b"\n" not in head and b"\r" in head[:-1]:
        return (chunk.replace(b"\r", b"\n") for chunk in chunks)
    return chunks
