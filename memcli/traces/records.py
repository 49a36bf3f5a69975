"""From lines to JSON values: JSON Lines, one document, or many documents among other text."""

from __future__ import annotations

import json
import re
from collections.abc import Generator, Iterable, Iterator
from itertools import chain
from typing import Any

from memcli.errors import TraceError
from memcli.traces import limits
from memcli.traces.format import Reading, Record

_decode = json.JSONDecoder().raw_decode

_OPENING = re.compile(rb'\s*(\{\s*("|\}|$)|\[\s*([{\[\]]|null\b|"\w*",|$))')
_COLOURS = re.compile(rb"^(?:\s*\x1b\[[0-9;?]*[A-Za-z])+|(?:\x1b\[[0-9;?]*[A-Za-z]){1,8}(?=\s*$)")
# What a logger or an event stream puts before a record. A comment mark is not such a prefix.
_PREFIX = re.compile(rb'(?!\s*(#|//))[^"{}]{1,200}(?=\{\s*")|\xef\xbb\xbf')
_GAP = re.compile(r"[\s,]*")
_ALL_BUT_OPENERS = bytes(set(range(256)) - set(b"[{"))

NOT_UTF8 = "not valid UTF-8. Save the file as UTF-8"


class Scanner:
    """Finds the records in a file's lines, and reports what lies between them.

    An array that is the file's only value is given element by element.
    """

    def __init__(self, lines: Iterable[bytes], reading: Reading) -> None:
        self._lines = enumerate(lines, 1)
        self._reading = reading
        self._put_back: tuple[int, bytes] | None = None
        self._blank = range(0)
        self._first_array: list[Record] = []

    def records(self) -> Iterator[Record]:
        values = self._values()
        first = next(values, None)
        if first is None:
            return
        if not isinstance(first.value, list):
            yield first
        elif second := next(values, None):
            yield from (first, second)
        else:
            yield from self._first_array
        self._first_array = []
        yield from values

    def _values(self) -> Iterator[Record]:
        for number, line in self._lines:
            # Nearly every line is one whole object, and takes only this path.
            try:
                text = line.decode()
                value, end = _decode(text)
            except (ValueError, RecursionError):
                pass
            else:
                if type(value) is dict and not text[end:].strip():
                    if len(line.translate(None, _ALL_BUT_OPENERS)) > limits.NESTING:
                        self._check_nesting(number, value)
                    yield Record(number, value)
                    continue
            yield from self._untidy(number, line)
            while self._put_back:
                again, self._put_back = self._put_back, None
                yield from self._untidy(*again)

    def _untidy(self, number: int, line: bytes) -> Iterator[Record]:
        if b"\x1b" in line:
            line = _COLOURS.sub(b"", line)
        if not line.strip():
            self._count_blank(number)
            return
        if not _OPENING.match(line) and (prefix := _PREFIX.match(line)):
            line = line[prefix.end() :]
        if not _OPENING.match(line):
            if line.endswith(b"\n") or not self._reading.growing:
                self._reading.skip(number, "not a JSON object")
            return
        block, at_end = self._gather(number, line)
        quiet = at_end and self._reading.growing
        try:
            text = block.decode()
        except UnicodeDecodeError as error:
            if not quiet or error.end < len(block):
                self._reading.skip(number + block.count(b"\n", 0, error.start), NOT_UTF8)
                return
            text = block[: error.start].decode()
        del block, line
        yield from self._parse(_Text(text, number, quiet))

    def _gather(self, start: int, line: bytes) -> tuple[bytearray, bool]:
        """The lines of the value that starts here, and whether the file ends inside it."""
        block = bytearray(line)
        depth, in_string = _depth_change(line)
        if depth <= 0 or in_string:
            return block, not line.endswith(b"\n")
        last = line.rstrip()
        for number, line in self._lines:
            if line.startswith(b"{") and not last.endswith((b"[", b",", b":")):
                self._put_back = number, line  # it cannot go on from there, so it starts afresh
                return block, False
            block += line
            if len(block) > limits.DOCUMENT_SIZE:
                size = f"the document is larger than the limit of {limits.DOCUMENT_SIZE >> 20} MB"
                raise self._refusal(start, f"{size}. Save it with one record or run a line")
            if line.isspace():
                self._count_blank(number)
                continue
            last = line.rstrip()
            depth += _depth_change(line)[0]
            if depth <= 0:
                return block, False
            if depth > limits.NESTING:
                raise self._too_deep(number)
        return block, True

    def _parse(self, text: _Text) -> Iterator[Record]:
        while text.next_character():
            line = text.line
            if text.next_character() == "[":
                elements = list(self._elements(text))
                self._first_array = self._first_array or elements
                if elements:
                    yield Record(line, [element.value for element in elements])
            elif text.next_character() != "{":
                self._reading.skip(line, "not a JSON object")
                return
            elif not (yield from self._value(text)) and not text.go_to_last("\n{"):
                return

    def _elements(self, text: _Text) -> Iterator[Record]:
        text.position += 1
        faults = 0
        while (character := text.next_character()) != "]":
            if not character:
                if not text.quiet:
                    self._reading.skip(
                        text.last_line, "the list is never closed. Is the file cut off?"
                    )
                return
            if (yield from self._value(text)):
                continue
            if (faults := faults + 1) > limits.BAD_ELEMENTS:
                reason = f"more broken elements in a list than the limit of {limits.BAD_ELEMENTS}"
                raise self._refusal(text.line, f"{reason}. Check that the file is JSON")
            if not text.go_to_sibling():
                return
        text.position += 1

    def _value(self, text: _Text) -> Generator[Record, None, bool]:
        """Read one value, or report why not and stay where it starts."""
        line = text.line
        try:
            value, text.position = _decode(text.content, text.position)
        except RecursionError:
            raise self._too_deep(line) from None
        except json.JSONDecodeError as error:
            self._report(text, error)
            return False
        except ValueError:
            self._reading.skip(line, "holds a number with too many digits")
            return False
        self._check_nesting(line, value)
        yield Record(line, value)
        return True

    def _report(self, text: _Text, error: json.JSONDecodeError) -> None:
        line = min(text.first_line + error.lineno - 1, text.last_line)
        if text.quiet and line == text.last_line:
            return
        if text.content.find("\n{", text.position, error.pos + 1) >= 0:
            line = text.line  # the fault is that the record before this one never ended
        cause = error.msg.removesuffix(" at").removesuffix(" starting").lower()
        if error.pos >= len(text.content.rstrip()) or cause == "unterminated string":
            self._reading.skip(line, "not valid JSON: it ends too soon. Is it cut off?")
        else:
            self._reading.skip(line, f"not valid JSON: {cause} at column {error.colno}")

    def _check_nesting(self, line: int, value: Any) -> None:
        level = [value]
        for _ in range(limits.NESTING + 1):
            level = [item for item in level if isinstance(item, dict | list)]
            if not level:
                return
            level = [*chain.from_iterable(v.values() if type(v) is dict else v for v in level)]
        raise self._too_deep(line)

    def _count_blank(self, number: int) -> None:
        self._blank = range(self._blank.start if self._blank.stop == number else number, number + 1)
        if len(self._blank) > limits.BLANK_LINES:
            reason = f"more blank lines in a row than the limit of {limits.BLANK_LINES:,}"
            raise self._refusal(self._blank.start, f"{reason}. Remove them")

    def _too_deep(self, line: int) -> TraceError:
        reason = f"JSON is nested deeper than the limit of {limits.NESTING} levels"
        return self._refusal(line, f"{reason}. Remove that record")

    def _refusal(self, line: int, reason: str) -> TraceError:
        return TraceError(f"{self._reading.path}:{line}: {reason}.")


class _Text:
    """A place in some lines of JSON. It only moves forward."""

    def __init__(self, content: str, first_line: int, quiet: bool) -> None:
        self.content = content
        self.position = 0
        self.first_line = first_line
        self.last_line = first_line + content.count("\n", 0, len(content) - 1)
        self.quiet = quiet
        """Whether the rest is still to be written, so that stopping short is no fault."""
        self._counted = (0, first_line)

    @property
    def line(self) -> int:
        position, line = self._counted
        self._counted = self.position, line + self.content.count("\n", position, self.position)
        return self._counted[1]

    def next_character(self) -> str:
        """Pass over spaces and commas. Gives "" at the end."""
        if gap := _GAP.match(self.content, self.position):
            self.position = gap.end()
        return self.content[self.position : self.position + 1]

    def go_to_last(self, mark: str) -> bool:
        return self._go_to(self.content.rfind(mark, self.position))

    def go_to_sibling(self) -> bool:
        """Move to the next object that is indented as the one that starts here."""
        indent = self.content[self.content.rfind("\n", 0, self.position) + 1 : self.position]
        return self._go_to(self.content.find(f"\n{indent}{{", self.position))

    def _go_to(self, position: int) -> bool:
        self.position = position if position >= 0 else len(self.content)
        return position >= 0


def _depth_change(line: bytes) -> tuple[int, bool]:
    """How many brackets a line opens and leaves open, and whether it ends inside a string."""
    if b"\\" in line:
        line = line.replace(b"\\\\", b"").replace(b'\\"', b"")
    pieces = line.split(b'"')
    bare = b"".join(pieces[::2])
    change = bare.count(b"{") + bare.count(b"[") - bare.count(b"}") - bare.count(b"]")
    return change, len(pieces) % 2 == 0
