"""A text, taken apart into what can be kept of it: names, sentences, passages of lines."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator
from functools import lru_cache
from sys import intern
from typing import NamedTuple

from memcli.calls.results import unwrap
from memcli.steps import ActionStep, Outgoing
from memcli.text.words import leaves

LONGEST_READ = 200_000
"""How many characters of a result are looked into: half from each end."""

HEADING = 48
"""About how many characters of a call its heading gives."""

_WORD = re.compile(r"\w[\w.-]{3,}\w", re.ASCII)
_UNGUESSABLE = re.compile(r"[0-9_.-]|[a-z][A-Z]")
_NUMBERED = re.compile(r"(?P<path>) *(?P<number>\d{1,7})(?:→|\t|: ?|-(?=\s|$))")
_MATCH = re.compile(r"(?P<path>[\w./@-]{1,300}\.\w{1,8})[:-](?P<number>\d{1,7})[:-]")
_DIFF_FILE = re.compile(r"\+\+\+ (?:b/)?(\S+)")
_HUNK = re.compile(r"@@ -\S+ \+(\d{1,7})")
_VALUE_START = re.compile(r"(?:arn:[\w:/.-]*|https?://[^\s\"'<>]*|(?:[\w.@~-]*/)+)$")
_SENTENCE_END = re.compile(r"(?<=[^\d\s][.!?])\s+(?=[^a-z\s])|(?<=[\u3002\uff01\uff1f])")
_WORDY = re.compile(r"\w")
_LONGEST_PASSAGE = 8
_LONGEST_LINE = 400


class Line(NamedTuple):
    number: int | None
    text: str
    path: str | None = None
    follows: bool = True
    """Whether it comes straight after the line before it."""


def bounded(text: str) -> str:
    half = LONGEST_READ // 2
    return text if len(text) <= LONGEST_READ else f"{text[:half]}\n…\n{text[-half:]}"


def shown(call: Outgoing) -> str:
    """A result without its header, but for the id that a running process is reached by."""
    body, _, running, _ = unwrap(call.result)
    return bounded(f"{running}\n{body}" if running else body)


@lru_cache(maxsize=20_000)
def is_name(word: str) -> bool:
    """Whether a word could not be guessed: a symbol, a file name, a hash, an id."""
    return len(word) <= 100 and _UNGUESSABLE.search(word) is not None


def names(text: str) -> list[str]:
    """Interned, since they are looked up far more often than they are read."""
    return list(map(intern, filter(is_name, dict.fromkeys(_WORD.findall(text)))))


def asked(call: Outgoing) -> str:
    values = leaves(call.tool_args if isinstance(call, ActionStep) else call.request)
    return bounded("\n".join(str(value) for value in values if isinstance(value, str | int)))


def whole_value(name: str, text: str) -> str:
    """A name with the path, ARN or URL that it ends in this text. A long path loses its start."""
    at = text.find(name)
    if at < 1 or text[at - 1] not in "/:":
        return name
    start = _VALUE_START.search(text[max(at - 200, 0) : at].rsplit(maxsplit=1)[-1])
    if not start:
        return name
    folders = start[0].split("/")
    if ":" in start[0] or len(folders) <= 2:
        return start[0] + name
    return "/".join(["…", *folders[-2:]]) + name


def key(line: str) -> str | None:
    """What identifies a line wherever it is shown. None for one too common to tell, like `}`."""
    stripped = line.strip()
    return stripped if len(stripped) >= 20 else None


def sentences(text: str) -> Iterator[tuple[str, bool]]:
    """Each with whether it starts a line. Blank lines, rules and fences are left out."""
    for line in bounded(text).splitlines():
        if has_words(line) and not line.lstrip().startswith("```"):
            parts = filter(None, _SENTENCE_END.split(line.rstrip()))
            for at, piece in enumerate(piece for part in parts for piece in _short(part)):
                yield piece, not at


def _short(sentence: str) -> list[str]:
    return [sentence] if len(sentence) <= _LONGEST_LINE else textwrap.wrap(sentence, _LONGEST_LINE)


def has_words(line: str) -> bool:
    return _WORDY.search(line) is not None


def read_lines(text: str, first: int | None, is_source: bool) -> list[Line]:
    """A result's lines as they stand in their files, without numbering or diff signs."""
    raw = text.split("\n")
    if not is_source and _HUNK.search(text):
        return list(_diff_lines(raw))
    sample = [line for line in raw[:60] if line]
    for prefix in (_MATCH, _NUMBERED):
        if 2 * sum(bool(prefix.match(line)) for line in sample) > len(sample):
            return list(_without(prefix, raw))
    return [Line(first and first + at, line, follows=bool(at)) for at, line in enumerate(raw)]


def _without(prefix: re.Pattern[str], raw: list[str]) -> Iterator[Line]:
    expected: tuple[str | None, int | None] = None, 0
    for line in raw:
        found = prefix.match(line)
        path, number = (found["path"] or None, int(found["number"])) if found else (None, None)
        yield Line(number, line[found.end() if found else 0 :], path, (path, number) == expected)
        expected = path, number and number + 1


def _diff_lines(raw: list[str]) -> Iterator[Line]:
    """The new side of a diff."""
    path, number, follows = None, 0, False
    for line in raw:
        if file := _DIFF_FILE.match(line):
            path, number = file[1], 0
        elif hunk := _HUNK.match(line):
            number, follows = int(hunk[1]), False
        elif number and line[:1] in ("+", " "):
            yield Line(number, line[1:], path, follows)
            number, follows = number + 1, True


def passages(lines: list[Line], longest: int = _LONGEST_PASSAGE) -> Iterator[list[Line]]:
    """Runs of neighbouring lines, broken at a blank line where one comes in time."""
    run: list[Line] = []
    for line in lines:
        too_long = len(line.text) > _LONGEST_LINE * 4
        at_break = len(run) >= longest // 2 and not run[-1].text.strip()
        if run and (too_long or at_break or not line.follows or len(run) >= longest):
            yield run
            run = []
        if not too_long:
            run.append(line)
    if run:
        yield run


def plain_lines(text: str) -> str:
    """Without the numbers that a viewer puts before lines."""
    return "\n".join(line.text for line in read_lines(text, None, True))
