"""Reading trace files into runs of steps. The format is detected from the content.

`source` decodes a file into lines, and `records` finds the JSON values in those. The format's
module in `readers/` reports each to a `builder.RunBuilder`, mostly through `providers`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO, Literal

from memcli.errors import TraceError
from memcli.log.runs import Run
from memcli.steps import Step
from memcli.traces.format import (
    Bookmark,
    EmptyError,
    Format,
    NoMemoryError,
    Pieces,
    Reading,
    Record,
    Skipped,
    Trace,
)

__all__ = [
    "FORMAT_NAMES",
    "Reading",
    "Record",
    "Skipped",
    "Trace",
    "check_format",
    "read_records",
    "read_trace",
]

FORMAT_NAMES = (
    "memcli",
    "pi",
    "copilot_cli",
    "opencode",
    "cursor_stream",
    "claude_code",
    "codex",
    "tool_trace",
    "dashboard",
    "a2a",
    "langfuse",
    "otel",
    "atif",
    "amp",
    "cline",
    "cursor",
    "gemini_cli",
    "adk",
    "gemini_api",
    "inspect",
    "bedrock_converse",
    "tinytroupe",
    "openhands_sdk",
    "openhands",
    "swe_agent",
    "smolagents",
    "pydantic_ai",
    "langchain",
    "openai_responses",
    "mini_swe_agent",
    "anthropic_messages",
    "openai_chat",
)
_TEXT_FORMATS = ("dashboard",)
_GENERAL_FORMATS = ("openai_responses", "anthropic_messages", "openai_chat")
"""The providers' own formats. Agents build on them, so they are tried only after all others."""
_UNKNOWN = (
    "The format is not known. memcli reads: {}. To bring anything else, write each step as a line"
    ' of JSON, such as {{"type": "task", "content": "Hi"}} or {{"type": "call", "tool": "ls",'
    ' "output": "a.py"}}: see docs/trace-format.md.'
)

_HEAD_SIZES = (20, 2000)
"""How many records detection looks at: a few, and more only if those do not tell."""
_TEXT_HEAD_SIZE = 200
_PARSED_AHEAD = 100_000


def read_trace(
    source: Path | BinaryIO,
    *,
    name: str | None = None,
    format: str | None = None,
    strict: bool = False,
    direction: Literal["in", "out"] = "out",
    growing: bool = False,
    bookmark: bool = False,
    since: Bookmark | None = None,
    skipped: Iterable[Skipped] = (),
    pieces: Pieces | None = None,
) -> Trace:
    """Read a file or a stream, which messages call `name`.

    Bad lines are listed in `Trace.skipped` while the rest loads; with `strict` the first is an
    error, as is a result that looks misread. With `growing`, a half-written end is left for later.
    Raises `TraceError` if the file cannot be opened, passes a limit, or holds no step.

    With `bookmark`, the trace has one if its format can. To read on from it, give it as `since`,
    with what was `skipped` then. Where that could differ from reading all, it raises
    `NeedsWholeFile`.
    """
    from memcli.traces.bookmarks import completed_bookmark, restore_problems
    from memcli.traces.sanity_checks import looks_misread
    from memcli.traces.source import Source

    path = name or (str(source) if isinstance(source, Path) else "standard input")
    reading = Reading(path, direction, growing=growing, since=since, wants_bookmark=bookmark)
    reading.pieces = pieces
    if since:
        format = since.format
        restore_problems(reading, since, skipped)
    chosen = _load(format) if format else None
    content = Source(source, reading)
    chosen, runs = _read_runs(content.lines(), chosen, reading)
    reading.skipped.sort(key=lambda skipped: skipped.line or 0)
    if not runs:
        advice = "Check the file, or name another format with --format."
        raise _nothing_readable(
            reading, f"No steps were found when read as {chosen.name}. {advice}", EmptyError
        )
    if strict and reading.skipped:
        raise _refusal(reading.skipped[0], "Fix that line, or leave out --strict.")
    warning = looks_misread(chosen, runs, reading)
    if strict and warning:
        raise reading.refusal(f"{warning} To import it all the same, leave out --strict.")
    notices = [*([f"{path}: {warning}"] if warning else []), *reading.notices()]
    left = None
    if content.is_plain:
        left = completed_bookmark(reading, chosen.name, content.size, content.hash)
    return Trace(chosen.name, runs, reading.skipped, reading.unknown, notices, content.hash, left)


def read_records(source: Path | BinaryIO, reading: Reading) -> Iterator[Record]:
    """The JSON values of a file or stream, as they arrive. Bad lines go in `reading.skipped`."""
    from memcli.traces.records import Scanner
    from memcli.traces.source import Source

    return Scanner(Source(source, reading).lines(), reading).records()


def check_format(name: str) -> str:
    """The format that a name means, however it was typed."""
    known = name.strip().lower().replace("-", "_")
    if known not in FORMAT_NAMES:
        names = ", ".join(sorted(FORMAT_NAMES))
        raise TraceError(f"{name!r} is not a trace format. Use one of: {names}.")
    return known


def _load(name: str) -> Format:
    known = check_format(name)
    module = "native" if known == "memcli" else f"readers.{known}"
    found: Format = import_module(f"{__name__}.{module}").FORMAT
    return found


def _read_runs(
    lines: Iterator[str], chosen: Format | None, reading: Reading
) -> tuple[Format, list[Run]]:
    from memcli.traces.sanity_checks import check_sizes, limit_records

    with suppress(MemoryError):  # Leaving the block frees what was read.
        chosen, records = _open(lines, chosen, reading)
        runs = _with_steps(chosen.read(limit_records(records, reading), reading))
        check_sizes(runs, reading)
        return chosen, runs
    advice = "Give memcli more, or split the file."
    raise NoMemoryError(f"memory ran out while it was read. {advice}", reading.path)


def _open(
    lines: Iterator[str], chosen: Format | None, reading: Reading
) -> tuple[Format, Iterator[Record]]:
    """The file's format, and all its records."""
    from memcli.traces.records import Scanner

    if chosen is None:
        chosen, lines = _detect_text(lines)
    if chosen and chosen.text:
        return chosen, (Record(*numbered) for numbered in enumerate(lines, 1))
    records = Scanner(lines, reading, _PARSED_AHEAD).records()
    return (chosen, records) if chosen else _detect(records, reading)


def _detect_text(lines: Iterator[str]) -> tuple[Format | None, Iterator[str]]:
    head: list[Record] = []
    for number, line in enumerate(islice(lines, _TEXT_HEAD_SIZE), 1):
        head.append(Record(number, line))
        if line.startswith('{"'):
            break
    found = next((each for each in map(_load, _TEXT_FORMATS) if each.detect(head)), None)
    return found, chain((record.value for record in head), lines)


def _detect(records: Iterator[Record], reading: Reading) -> tuple[Format, Iterator[Record]]:
    head: list[Record] = []
    for size in _HEAD_SIZES:
        head += islice(records, size - len(head))
        if not (head or _is_prose(reading)):
            empty = "The file holds no records. Check that it is a trace."
            raise _nothing_readable(reading, empty, EmptyError)
        if found := next(claimants(head), None):
            return found, chain(head, records)
    if _is_prose(reading):
        reading.skipped.clear()
    raise _nothing_readable(reading, _UNKNOWN.format(", ".join(sorted(FORMAT_NAMES))))


def _is_prose(reading: Reading) -> bool:
    """Whether most bad lines are not even broken JSON, so that none of them is the cause."""
    return 2 * len(reading.noise) > len(reading.skipped)


def claimants(head: Sequence[Record]) -> Iterator[Format]:
    """The formats that recognise a file's first records. There should be at most one."""
    is_claimed = False
    for name in FORMAT_NAMES:
        if name not in (*_TEXT_FORMATS, *_GENERAL_FORMATS) and (each := _load(name)).detect(head):
            is_claimed = True
            yield each
    if not is_claimed:
        yield from (each for each in map(_load, _GENERAL_FORMATS) if each.detect(head))


def _with_steps(runs: list[Run]) -> list[Run]:
    """The runs that have steps. One whose parent has none loses its parent."""
    kept = [run for run in runs if run.start.steps or any(isinstance(e, Step) for e in run.entries)]
    keys = {run.key for run in kept}
    for run in kept:
        if run.parent_key not in keys:
            run.parent_key = None
    return kept


def _nothing_readable(
    reading: Reading, conclusion: str, kind: type[TraceError] = TraceError
) -> TraceError:
    """The error for a file that gave no steps. It names the likeliest bad line, if any."""
    if not reading.skipped:
        return kind(conclusion[0].lower() + conclusion[1:], reading.path)
    # Text above the data is the least likely cause, so any other fault is named first.
    cause = min(reading.skipped, key=lambda skipped: skipped.line in reading.noise)
    return _refusal(cause, conclusion)


def _refusal(cause: Skipped, conclusion: str) -> TraceError:
    end = "" if cause.reason.endswith((".", "?")) else "."
    return TraceError(f"{cause.reason}{end} {conclusion}", cause.path, cause.line)
