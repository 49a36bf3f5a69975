"""What a reader is given and what it gives back, and the helpers that readers share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, partial
from hashlib import sha256
from typing import Any, Literal, NamedTuple

from memcli.errors import MemcliError, TraceError
from memcli.log.runs import Run
from memcli.messages.builder import Leftovers, RunBuilder
from memcli.messages.content import WRONG_SHAPE, Json, dig, first, ident, listed, loose, objects
from memcli.messages.pairing import Stray
from memcli.messages.usage import as_count, counts_in
from memcli.text.units import plural
from memcli.traces import limits

UNDECODABLE = "\udcff"
"""Stands in a line before the escapes of bytes that could not be decoded. No valid text has it."""
NOT_UTF8 = "not valid UTF-8. Save the file as UTF-8"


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


class Skipped(NamedTuple):
    """Something that was not read. Without a `line`, it is the whole file."""

    path: str
    line: int | None
    reason: str


@dataclass
class Bookmark:
    """A line from which a file that has grown can be read on. It holds no text of the trace."""

    line: int
    state: dict[str, Any]
    """What the reader knew there: ids, counts and hashes, as JSON."""
    unknown: dict[str, int]
    bad_counts: list[tuple[int, str]] = field(default_factory=list)
    format: str = ""
    size: int = 0
    digest: str = ""
    """That of the first `size` bytes, which were all of the file when it was last read."""


@dataclass
class Reading(Leftovers):
    """The options of one reading of a file, and what it passed over."""

    path: str
    direction: Literal["in", "out"] = "out"
    """Which way the tasks of a protocol log went."""
    skipped: list[Skipped] = field(default_factory=list)
    growing: bool = False
    """Whether the file is still being written, so that its end may be half a record."""
    noise: set[int] = field(default_factory=set)
    """The skipped lines that are not even broken JSON, such as a title."""
    untidy: list[range] = field(default_factory=list)
    """The lines whose JSON is not simply one object a line."""
    since: Bookmark | None = None
    """Where the reading begins, if not at the top."""
    wants_bookmark: bool = False
    bookmark: Bookmark | None = None
    """Where the next may begin."""
    sessions: int = 0
    steps: int = 0
    """How many have been made so far."""
    longest_line: tuple[int, int] = (0, 0)
    """Its size and number, among those over a megabyte."""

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
        self.skipped.append(Skipped(self.path, line, reason))
        if len(self.skipped) > limits.BAD_LINES:
            first = self.skipped[0]
            many = f"More lines are unreadable than the limit of {limits.BAD_LINES:,}"
            whole = f"{first.reason.rstrip('.?')}. {many}. Check that this is a trace."
            raise self.refusal(whole, first.line)

    def notices(self) -> list[str]:
        if not self.bad_counts:
            return []
        (line, name), more = self.bad_counts[0], len(self.bad_counts) - 1
        others = f", as {'is' if more == 1 else 'are'} {plural(more, 'more count')}" if more else ""
        what = f"a request's {name} is missing, negative or no number{others}"
        return [f"{self.path}:{line}: {what}. Usage leaves that out; the steps are whole."]

    def skip_noise(self, line: int) -> None:
        self.noise.add(line)
        self.skip(line, "not a JSON object")

    def refusal(self, reason: str, line: int | None = None) -> TraceError:
        """The error that refuses the whole file."""
        return RefusalError(reason, self.path, line)


@dataclass(frozen=True)
class Format:
    name: str
    detect: Callable[[Sequence[Record]], bool]
    """Whether a file's first records are of this format."""
    read: Callable[[Iterable[Record], Reading], list[Run]]
    text: bool = False
    """Whether its records are lines of text, rather than JSON values."""
    results: bool = True
    """Whether its calls can be expected to have results. If none has, the file looks misread."""


@dataclass(frozen=True)
class Trace:
    """A file, read. It has at least one run, and every run has at least one step."""

    format: str
    runs: list[Run]
    skipped: list[Skipped]
    unknown: Counter[str]
    notices: list[str]
    digest: str
    """A hash of the content, by which the same file is known under another path."""
    bookmark: Bookmark | None = None


def heads(records: Iterable[Record]) -> Iterator[Json]:
    """The objects among these records and in those that are lists."""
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
    """As `feed`, for a list inside the current record."""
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


_UNREADABLE = {"input_tokens": -1}
# A shorter identity, such as "msg_1", may well be that of another session's request too.
_UNIQUE_LENGTH = 20


def tell_request(
    run: RunBuilder,
    usage: Any,
    model: Any,
    *,
    spelling: Callable[[Json], Json] = counts_in,
    identity: tuple[Any, ...] = (),
    cost: Any = None,
    calls: Any = None,
    after: int | None = None,
) -> None:
    """Tell of a request, if it has `usage`, whose counts `spelling` gives under our names.

    `identity` is whatever ids and times every copy of the request has.
    """
    run.run.model = run.run.model or ident(model)
    if usage is None:
        return
    counts = spelling(usage) if isinstance(usage, dict) else _UNREADABLE
    key = _key(identity, counts)
    run.request(counts | {"calls": calls}, model, key=key, cost=cost, after=after)


def tell_response(run: RunBuilder, response: Any, **about: Any) -> None:
    """As `tell_request`, for a response of Anthropic's, Chat's or Responses' shape."""
    usage, identity = dig(response, "usage"), (dig(response, "id"),)
    tell_request(run, usage, dig(response, "model"), identity=identity, **about)


def _key(identity: tuple[Any, ...], counts: Json) -> str | None:
    known = " ".join(filter(None, map(ident, identity)))
    if len(known) < _UNIQUE_LENGTH:
        return None
    sizes = [as_count(counts.get(name)) for name in ("input_tokens", "output_tokens")]
    return sha256(ascii((known, sizes)).encode()).hexdigest()[:16]


class CountedReply(NamedTuple):
    """A response of the model, where its counts may stand elsewhere in the file."""

    after: int
    """The number of the step before it."""
    time: datetime | None = None
    id: str | None = None
    response: Json | None = None
    totals: Any = None


class ConversationBuilder(RunBuilder):
    """A run, with what its later items and its document may refer to."""

    def __init__(self, reading: Reading, key: str, document: Json) -> None:
        super().__init__(reading, key, ident(first(document, "title", "instance_id")))
        self.document = document
        """Empty for items that stand bare."""
        self.steps_of: dict[str, range] = {}
        """The numbers of the steps that each item in the model's context made, by its id."""
        self.replies: list[CountedReply] = []

    def note_steps(self, item_id: object, before: int) -> None:
        """The steps since number `before` are this item's."""
        if self.last > before:
            self.steps_of[ident(item_id) or f"step {before}"] = range(before + 1, self.last + 1)


@dataclass(frozen=True)
class Layout:
    """Reads items that stand bare in a file, in a list a line, or inside documents."""

    items_in: Callable[[Json], list[Any] | None]
    """A document's items; None for an object that is no document, and so is an item itself."""
    read_item: Callable[[ConversationBuilder, Json], None]
    finish: Callable[[ConversationBuilder], None] = lambda _: None
    """Reads what the document says of the run as a whole, after its items."""

    def as_format(self, name: str, is_own: Callable[[Json], object]) -> Format:
        """The format of files among whose first items is one that `is_own` accepts."""
        return Format(name, lambda head: any(map(is_own, self.sample(head))), self.read)

    def sample(self, head: Iterable[Record]) -> Iterator[Json]:
        """The items among a file's first records."""
        for value in heads(head):
            items = self.items_in(value)
            yield from [value] if items is None else objects(items)

    def read(self, records: Iterable[Record], reading: Reading) -> list[Run]:
        runs: list[ConversationBuilder] = []

        def new_run(document: Json) -> ConversationBuilder:
            runs.append(ConversationBuilder(reading, str(len(runs) + 1), document))
            return runs[-1]

        bare_run = cache(lambda: new_run({}))

        def read_list(items: list[Any], document: Json) -> None:
            run = new_run(document)
            feed_items(items, reading, partial(self.read_item, run))
            self.finish(run)
            run.document, run.replies = {}, []  # A file of many documents need not fit in memory.

        def read_object(value: Json) -> None:
            if (items := self.items_in(value)) is None:
                self.read_item(bare_run(), value)
            else:
                read_list(items, value)

        for record in records:
            if isinstance(record.value, list):
                reading.line = record.line
                read_list(record.value, {})
            else:
                feed([record], reading, read_object)
        if bare_run.cache_info().currsize:
            self.finish(bare_run())
        return [run.build() for run in runs]


def list_under(document: Any, *keys: str) -> list[Any] | None:
    """The first list that the document has under one of these keys."""
    values = map(document.get, keys) if isinstance(document, dict) else ()
    return next((value for value in values if isinstance(value, list)), None)
