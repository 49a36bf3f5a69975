"""What a reader is given and what it returns, and how it is fed the records of a file."""

from __future__ import annotations

import hashlib
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from memcli.errors import MemcliError, TraceError
from memcli.log.runs import Run
from memcli.messages.fields import WRONG_SHAPE, Json, listed, loose, objects
from memcli.messages.tool_calls import OpenCall, Result
from memcli.text.units import plural
from memcli.traces import limits

UNDECODABLE = "\udcff"
"""Marks the escapes of bytes in a line that could not be decoded. No valid text has it."""
NOT_UTF8 = "not valid UTF-8. Save the file as UTF-8"

_UNREAD = "record"
"""Stands for a count's name in `bad_counts`, where a whole record with counts was not read."""
_COUNT_NAME = re.compile(r"(?i)(input|prompt|output|completion)_?(tokens|token_?count)")


class RefusalError(TraceError):
    """The whole file is refused, as when it passes a limit. A bad line would only be skipped."""


class NoMemoryError(TraceError):
    """Memory ran out. Another try may succeed with the same file."""


class EmptyError(TraceError):
    """Nothing is wrong with the file, but it holds no step."""


class Record(NamedTuple):
    """One JSON value of a file: a line, an element of a top-level array, or the document."""

    line: int
    value: Any


@dataclass(frozen=True)
class Format:
    """A trace format: how to recognise its files, and how to read them."""

    name: str
    detect: Callable[[Sequence[Record]], bool]
    """Whether a file's first records are of this format."""
    read: Callable[[Iterable[Record], Reading], list[Run]]
    text: bool = False
    """Whether its records are lines of text, rather than JSON values."""
    results: bool = True
    """Whether its calls can be expected to have results. If none has, the file looks misread."""


class Skipped(NamedTuple):
    """A line that could not be read. Without a `line`, it is the whole file."""

    path: str
    line: int | None
    reason: str


@dataclass
class Bookmark:
    """A line from which reading can continue once the file has grown: see `bookmarks.py`.

    It holds no text of the trace. Databases store it under the names of its fields.
    """

    line: int
    state: dict[str, Any]
    """What the reader knew there: ids, counts and hashes, as JSON."""
    unknown: dict[str, int]
    bad_counts: list[tuple[int, str]] = field(default_factory=list)
    format: str = ""
    size: int = 0
    digest: str = ""
    """The hash of the first `size` bytes, which were all of the file when it was last read."""


@dataclass
class Pieces:
    """How far the reading of a large file has come. Each piece begins at the last bookmark."""

    end: int | None = None
    """The byte before which this piece stops, as if the rest were not written yet."""
    lacks_bookmark: bool = False
    """Whether the last piece ended without one, although its format has them."""
    line: int = 1
    offset: int = 0
    hash: Any = field(default_factory=hashlib.sha256)
    """Of the bytes before that line and offset, which need not be read again to find a bookmark."""


@dataclass(frozen=True)
class Trace:
    """The result of reading a file. It has at least one run, and each run at least one step."""

    format: str
    runs: list[Run]
    skipped: list[Skipped]
    unknown: Counter[str]
    notices: list[str]
    hash: str
    """A hash of the content, by which the same file is known under another path."""
    bookmark: Bookmark | None = None


class Stray(NamedTuple):
    """A result for which no call was waiting."""

    call_id: str | None
    result: Result
    line: int
    neighbours: deque[OpenCall]
    """The calls of the response that it followed."""


@dataclass(kw_only=True)
class Unparsed:
    """What a `RunBuilder` was given that became no step."""

    unknown: Counter[str] = field(default_factory=Counter)
    """How often each type that is not known came up."""
    strays: list[Stray] = field(default_factory=list)
    """The results that have no call."""
    bad_counts: list[tuple[int, str]] = field(default_factory=list)
    """The line and name of each token count that is missing, or is no count."""
    line: int = 1
    """Where the record now being read starts."""

    def add_stray(self, stray: Stray) -> None:
        self.strays.append(stray)

    def pass_over(self, record: Any, *, unknown: str | None = None) -> None:
        """Note a record that is not read, with its type if that is `unknown`.

        Known types come here too, since an agent may start to save its token counts in any.
        """
        if unknown is not None:
            self.unknown[unknown] += 1
        if _holds_counts(record):
            self.bad_counts.append((self.line, _UNREAD))

    def count(self, *, sessions: int = 0, steps: int = 0) -> None:
        """Count new sessions and steps. `Reading` overrides it, to stop at a limit."""


@dataclass
class Reading(Unparsed):
    """The options of one reading of a file, and what it passed over."""

    path: str
    direction: Literal["in", "out"] = "out"
    """Which way the tasks of a protocol log went."""
    skipped: list[Skipped] = field(default_factory=list)
    growing: bool = False
    """Whether the file is still being written, so that its end may be half a record."""
    noise: set[int] = field(default_factory=set)
    """The skipped lines that are not even broken JSON, such as a title."""
    irregular: list[range] = field(default_factory=list)
    """The lines whose JSON is not simply one object a line."""
    since: Bookmark | None = None
    """The bookmark at which the reading begins, if not at the top."""
    pieces: Pieces | None = None
    """Set if the file is read a piece at a time."""
    wants_bookmark: bool = False
    bookmark: Bookmark | None = None
    """The bookmark at which the next reading may begin."""
    sessions: int = 0
    steps: int = 0
    """How many steps have been made so far."""
    longest_line: tuple[int, int] = (0, 0)
    """The size and number of the longest line, if any is over a megabyte."""

    @property
    def first_line(self) -> int:
        return self.since.line if self.since else 1

    def add_stray(self, stray: Stray) -> None:
        if not self.growing:
            named = f"result {stray.call_id!r:.60}" if stray.call_id else "a result"
            self.skip(stray.line, f"{named} has no call. Is the start of the trace missing?")

    def count(self, *, sessions: int = 0, steps: int = 0) -> None:
        self.sessions += sessions
        self.steps += steps
        if self.steps > limits.STEPS:
            raise self.too_many("steps", limits.STEPS, self.line)
        if self.sessions > limits.SESSIONS:
            raise self.too_many("sessions", limits.SESSIONS, self.line)

    def too_many(self, things: str, limit: int, line: int) -> TraceError:
        return self.refusal(
            f"the file has more {things} than the limit of {limit:,}. Split it.", line
        )

    def skip(self, line: int, reason: str) -> None:
        """Report a bad line. Too many of them refuse the whole file."""
        self.skipped.append(Skipped(self.path, line, reason))
        if len(self.skipped) > limits.BAD_LINES:
            first = self.skipped[0]
            many = f"More lines are unreadable than the limit of {limits.BAD_LINES:,}"
            whole = f"{first.reason.rstrip('.?')}. {many}. Check that this is a trace."
            raise self.refusal(whole, first.line)

    def notices(self) -> Iterator[str]:
        """The warnings to show for token counts that could not be read."""
        if bad := [each for each in self.bad_counts if each[1] != _UNREAD]:
            (line, name), more = bad[0], len(bad) - 1
            others = f", as {'is' if more == 1 else 'are'} {plural(more, 'more count')}"
            what = f"a request's {name} is missing, negative or no number{others if more else ''}"
            yield f"{self.path}:{line}: {what}. Usage leaves that out; the steps are whole."
        if unread := [line for line, name in self.bad_counts if name == _UNREAD]:
            what = f"memcli does not read the token counts in {plural(len(unread), 'record')}"
            yield f"{self.path}:{unread[0]}: {what}, from this line on. Usage may be too low."

    def skip_noise(self, line: int) -> None:
        self.noise.add(line)
        self.skip(line, "not a JSON object")

    def refusal(self, reason: str, line: int | None = None) -> TraceError:
        """The error that refuses the whole file."""
        return RefusalError(reason, self.path, line)


def _holds_counts(value: Any, name: str = "", depth: int = 4) -> bool:
    """Whether an object has token counts near its top. What lies deeper may be a tool's data."""
    if not (depth and isinstance(value, dict)):
        return False
    for key, each in dict.items(value):
        if type(each) is int and each > 0:
            is_short = key.lower() in ("input", "output") and name.lower() in ("usage", "tokens")
            if is_short or _COUNT_NAME.fullmatch(key):
                return True
        elif isinstance(each, dict) and _holds_counts(each, key, depth - 1):
            return True
    return False


def objects_in(records: Iterable[Record]) -> Iterator[Json]:
    """The JSON objects among these records, and inside those that are lists."""
    for record in records:
        yield from objects(listed(record.value))


def feed(
    records: Iterable[Record],
    reading: Reading,
    handle: Callable[[Json], object],
    *,
    exact_if: str | None = None,
) -> None:
    """Hand each object to `handle`, as `Fields`. One that it cannot read is reported as skipped.

    An object with the key `exact_if` is trusted to spell all its keys right, which is faster.
    """
    for reading.line, value in records:
        if type(value) is list:
            feed_items(value, reading, handle)
        else:
            exact = type(value) is dict and exact_if in value
            _attempt(value if exact else loose(value), reading, handle, "")


def feed_items(
    items: Any, reading: Reading, handle: Callable[[Json], object], name: str = "item"
) -> None:
    """Hand each item of a list inside the current record to `handle`, as `feed` does."""
    for number, item in enumerate(listed(items), 1):
        _attempt(loose(item), reading, handle, f"{name} {number}: ")


def _attempt(value: Any, reading: Reading, handle: Callable[[Json], object], place: str) -> None:
    try:
        if not isinstance(value, dict):
            raise TraceError("not a JSON object")
        handle(value)
    except RefusalError:
        raise
    except MemcliError as error:
        reading.skip(reading.line, f"{place}{error}")
    except KeyError as error:
        reading.skip(reading.line, f"{place}the field {error} is missing")
    except WRONG_SHAPE as error:
        reading.skip(reading.line, f"{place}a field has the wrong type ({error})")
