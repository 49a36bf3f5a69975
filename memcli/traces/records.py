"""From lines to JSON values: JSON Lines, one document, or many documents among other text."""

from __future__ import annotations

import gc
import io
import json
import re
from collections.abc import Generator, Iterable, Iterator
from itertools import islice
from typing import Any

from memcli.text.colours import uncoloured
from memcli.traces import limits
from memcli.traces.format import NOT_UTF8, UNDECODABLE, Reading, Record

_decode = json.JSONDecoder().raw_decode

_OPENING = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*([{\[\]]|null\b|"\w*",|$))')
# What a logger or an event stream puts before a record. A comment mark is not such a prefix.
_PREFIX = re.compile(r'(?!\s*(#|//))[^"{}]{1,200}(?=\{\s*")|\ufeff')
_NEXT = re.compile(r"[^\s,]")
_TOO_DEEP = "JSON is nested deeper than the limit of {} levels. Remove that record."


class Scanner:
    """Finds the records in a file's lines, and reports what lies between them.

    It parses `ahead` characters before it gives their records. That is faster than taking turns
    with a reader line by line, but would keep a live pipe's lines waiting.
    """

    def __init__(self, lines: Iterable[str], reading: Reading, ahead: int = 0) -> None:
        self._lines = enumerate(lines, reading.first_line)
        self._reading, self._ahead = reading, ahead
        self._blank = range(0)
        self._first_list: list[Record] = []

    def records(self) -> Iterator[Record]:
        """The file's values. A list that is its only value is given element by element."""
        values = self._values()
        head = list(islice(values, 1))
        if self._first_list:
            head += islice(values, 1)
        yield from head if len(head) > 1 else self._first_list or head
        yield from values

    def _values(self) -> Iterator[Record]:
        regular: list[Record] = []
        size = 0
        for number, line in self._lines:
            # Nearly every line is one whole object, and takes only this path.
            try:
                value, end = _decode(line)
            except (ValueError, RecursionError):
                value = None
            if type(value) is dict and not line[end:].strip():
                regular.append(Record(number, value))
                if (size := size + end) > self._ahead:
                    size = 0
                    yield from self._take(regular)
                continue
            yield from self._take(regular)
            following: tuple[int, str] | None = number, line
            while following:
                following = yield from self._irregular(*following)
        yield from self._take(regular)

    def _take(self, waiting: list[Record]) -> list[Record]:
        """Empty the list, and return its records if none is nested too deep."""
        records, waiting[:] = waiting[:], []
        if _too_deep(*[record.value for record in records]):
            line = next(record.line for record in records if _too_deep(record.value))
            raise self._reading.refusal(_TOO_DEEP.format(limits.NESTING), line)
        return records

    def _irregular(self, number: int, line: str) -> Generator[Record, None, tuple[int, str] | None]:
        """The values that start on this line. Returns a line that was read but is not theirs."""
        line = uncoloured(line)
        if not _OPENING.match(line) and (prefix := _PREFIX.match(line)):
            line = line[prefix.end() :]
        if _OPENING.match(line):
            block, following = self._gather(number, line)
            self._reading.irregular.append(range(number, block.last_line + 1))
            yield from self._parse(block)
            return following
        if not line.strip():
            self._count_blank(number)
        elif line.endswith("\n") or not self._reading.growing:
            self._reading.skip_noise(number)
        return None

    def _gather(self, start: int, line: str) -> tuple[_Block, tuple[int, str] | None]:
        """The lines up to the bracket that closes this one's, or up to the start of a new value."""
        depth, in_string = _depth_change(line)
        if depth <= 0 or in_string:
            return _Block(line, start, self._reading, at_end=not line.endswith("\n")), None
        text, last, following = io.StringIO(), line.rstrip(), None
        text.write(line)
        for number, line in self._lines:
            if line.startswith("{") and not last.endswith(("[", ",", ":")):
                following = number, line
                break
            text.write(line)
            if text.tell() > limits.DOCUMENT_SIZE:
                size = f"the document is larger than the limit of {limits.DOCUMENT_SIZE >> 20} MB"
                raise self._reading.refusal(f"{size}. Save one record or run a line.", start)
            if line.isspace():
                self._count_blank(number)
                continue
            last, depth = line.rstrip(), depth + _depth_change(line)[0]
            if depth <= 0:
                break
            if depth > limits.NESTING:
                raise self._reading.refusal(_TOO_DEEP.format(limits.NESTING), number)
        at_end = depth > 0 and not following
        return _Block(text.getvalue(), start, self._reading, at_end=at_end), following

    def _parse(self, block: _Block) -> Iterator[Record]:
        if block.report_undecodable():
            return
        while character := block.next_character():
            line = block.line
            if character == "[":
                if elements := list(block.elements()):
                    self._first_list = self._first_list or elements
                    yield Record(line, [element.value for element in elements])
            elif character != "{":
                self._reading.skip_noise(line)
                return
            elif record := block.value():
                yield record
            else:  # a record that never ended may have taken in the one after it
                block.move_to(block.text.rfind("\n{", block.position))

    def _count_blank(self, number: int) -> None:
        self._blank = range(self._blank.start if self._blank.stop == number else number, number + 1)
        if len(self._blank) > limits.BLANK_LINES:
            reason = f"more blank lines in a row than the limit of {limits.BLANK_LINES:,}"
            raise self._reading.refusal(f"{reason}. Remove them.", self._blank.start)


class _Block:
    """Some lines of JSON, and a place in them that only moves forward."""

    def __init__(self, text: str, line: int, reading: Reading, *, at_end: bool) -> None:
        self.text, self.position, self.line = text, 0, line
        self.last_line = line + text.count("\n", 0, -1)
        self._reading = reading
        self._unfinished = at_end and reading.growing

    def move_to(self, position: int) -> None:
        """Move on, or for a position of -1 to the end."""
        position = position if position >= 0 else len(self.text)
        self.position, self.line = position, self._line_at(position)

    def next_character(self) -> str:
        """Skip spaces and commas, and return the next character, or "" at the end."""
        found = _NEXT.search(self.text, self.position)
        self.move_to(found.start() if found else -1)
        return found[0] if found else ""

    def report_undecodable(self) -> bool:
        position = self.text.find(UNDECODABLE)
        return position >= 0 and self._report(self._line_at(position), NOT_UTF8)

    def elements(self) -> Iterator[Record]:
        """Read the list that starts here.

        After a broken element, go on at the next with its indent.
        """
        self.position += 1
        faults = 0
        while (character := self.next_character()) not in ("]", ""):
            if record := self.value():
                yield record
                continue
            if (faults := faults + 1) > limits.BAD_ELEMENTS:
                reason = f"more broken elements in a list than the limit of {limits.BAD_ELEMENTS}"
                raise self._reading.refusal(f"{reason}. Check that the file is JSON.", self.line)
            indent = self.text[self.text.rfind("\n", 0, self.position) + 1 : self.position]
            self.move_to(self.text.find(f"\n{indent}{{", self.position))
            if self.position == len(self.text):
                return
        if not character:
            self._report(self.last_line, "the list is never closed. Is the file cut off?")
        self.position += 1

    def value(self) -> Record | None:
        """Read the value that starts here, or report why not and stay."""
        try:
            value, end = _decode(self.text, self.position)
            if _too_deep(value):
                raise RecursionError
        except RecursionError:
            raise self._reading.refusal(_TOO_DEEP.format(limits.NESTING), self.line) from None
        except json.JSONDecodeError as error:
            self._report_syntax(error)
            return None
        except ValueError:
            self._reading.skip(self.line, "holds a number with too many digits")
            return None
        record = Record(self.line, value)
        self.move_to(end)
        return record

    def _report_syntax(self, error: json.JSONDecodeError) -> None:
        line = self._line_at(error.pos)
        if self._unfinished and line == self.last_line:
            return
        if self.text.find("\n{", self.position, error.pos + 1) >= 0:
            line = self.line  # the fault is that the record before this one never ended
        cause = error.msg.removesuffix(" at").removesuffix(" starting").lower()
        if error.pos >= len(self.text.rstrip()) or cause == "unterminated string":
            self._reading.skip(line, "not valid JSON: it ends too soon. Is it cut off?")
        else:
            self._reading.skip(line, f"not valid JSON: {cause} at column {error.colno}")

    def _report(self, line: int, reason: str) -> bool:
        """Report a bad line, unless it is still being written. Returns whether it did."""
        if self._unfinished and line == self.last_line:
            return False
        self._reading.skip(line, reason)
        return True

    def _line_at(self, position: int) -> int:
        return min(self.line + self.text.count("\n", self.position, position), self.last_line)


def _too_deep(*values: Any) -> bool:
    level = list(values)
    for _ in range(limits.NESTING):
        # The items of all of a level's lists and dicts, many times faster than a loop gives them.
        if not (level := gc.get_referents(*level)):
            return False
    return any(isinstance(item, dict | list) for item in level)


def _depth_change(line: str) -> tuple[int, bool]:
    """How many brackets a line opens and leaves open, and whether it ends inside a string."""
    pieces = line.replace("\\\\", "").replace('\\"', "").split('"')
    bare = "".join(pieces[::2])
    change = bare.count("{") + bare.count("[") - bare.count("}") - bare.count("]")
    return change, len(pieces) % 2 == 0
