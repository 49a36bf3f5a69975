"""Cutting a text short, and finding the lines in it that report an error."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from memcli.log.sizes import MB, STEP_SIZE
from memcli.text.colours import uncoloured

# No colon, slash, dot or dash: they stand inside ARNs, paths and versions. Nor the comma of 1,204.
_BREAK = re.compile(r"[\s;|\uff0c\u3002\u3001\uff1b]|(?<!\d),|,(?!\d)")
_ERROR = re.compile(
    r"""
      \b(?:ERROR|FATAL|FAIL|FAILED|CRITICAL)\b(?![_"'=]) | \bERR!
    | (?:Error|Exception|\berror|\bfatal|\bpanic)(?:\[\w+\]|[ ][A-Z]+\d+)?:[ ]+\S
    | \b[1-9]\d*[ ](?:failed|errors?)\b | \bpanicked[ ]at\b
    | command[ ]not[ ]found | No[ ]such[ ]file | Permission[ ]denied
    """,
    re.VERBOSE,
)
# Plain searches find the candidates, many times faster than the pattern reads a large log.
_ERROR_HINTS = (
    *("ERR", "FATAL", "FAIL", "CRITICAL", "rror", "Exception", "fatal", "panic", " failed"),
    *("not found", "No such", "denied"),
)
_PATH_LIKE = re.compile(r"[\w.@+~:*%…/\\-]+")
_SEPARATOR = re.compile(r"/|\\(?![nt])")
_SHORTEST_PATH = 8
_LINES_PER_HINT = 60
_LONGEST_ERROR_LINE = 2_000
_STRETCH = re.compile(r".{1,100000}\S*", re.DOTALL)
_END = 4 * MB

Span = tuple[int, int]


def break_before(text: str, at: int, reach: int = 300) -> int | None:
    """The last place between two values, at `at` or at most `reach` characters before it."""
    for place in range(min(at, len(text)), max(at - reach, 0), -1):
        if place == len(text) or _BREAK.match(text, place):
            return place
    return None


def break_after(text: str, at: int, reach: int = 300) -> int | None:
    """The first place between two values, at `at` or at most `reach` characters after it."""
    found = _BREAK.search(text, at, at + reach)
    return found.start() if found else None


def cut(text: str, start: int, end: int) -> str:
    """Exactly `text[start:end]`, with an ellipsis at each end where some was left out."""
    return "…" * (start > 0) + text[start:end] + "…" * (end < len(text))


def within_limit(prepare: Callable[[str], str], text: str) -> str:
    """A text prepared; or only its two ends, if it is larger than a step may now be."""
    if len(text) <= STEP_SIZE:
        return prepare(text)
    # What the cuts went through goes too, since half a secret would not be masked.
    head, tail = prepare(text[:_END])[: -_END // 50], prepare(text[-_END:])[_END // 50 :]
    return f"{head} […] {tail}"


def stretches(text: str) -> Iterator[str]:
    """A text in pieces that end between words. A list of all its words may not fit in memory."""
    return (found[0] for found in _STRETCH.finditer(text))


def shorten(text: str, limit: int) -> str:
    """A text in at most `limit` characters, for a column that has no more room.

    A path that the cut would go through loses its middle instead, and keeps its file name.
    """
    if len(text) <= limit:
        return text
    word = next((each for each in _PATH_LIKE.finditer(text) if each.end() >= limit), None)
    if word and _SEPARATOR.search(word[0]):
        more = "…" * (word.end() < len(text))
        if (room := limit - word.start() - len(more)) >= _SHORTEST_PATH:
            return text[: word.start()] + without_middle(word[0], room) + more
    return cut(text, 0, max(limit - 1, 0))


def without_middle(name: str, limit: int) -> str:
    """A path or name in at most `limit` characters. Its last part is the last to go."""
    if len(name) <= limit:
        return name
    *folders, last = _SEPARATOR.split(name.rstrip("/"))
    whole_name = len(last) + 1 + name.endswith("/") if folders else 0
    end = min(max(whole_name, limit * 2 // 3), limit - 1)
    start = name[: limit - 1 - end].partition("…")[0]  # One gap is enough, if it had one already.
    return f"{start}…{name[len(name) - (limit - 1 - len(start)) :]}"


def clip(text: str, width: int) -> str:
    """A text's start on one line of about `width` characters, ending between two values."""
    window = width * 8 + 400
    start = text.lstrip()[: window + 1]
    line = " ".join(uncoloured(start).split())
    if len(start) > window:
        line = f"{line.rpartition(' ')[0] or line} …"
    if len(line) <= width:
        return line
    end = break_before(line, width, width // 2) or break_after(line, width, 120)
    if end is None and len(line) <= width + 120:
        return line
    # Only what is too long to be a value, such as base64, is cut inside.
    return line[: end or break_before(line, width) or width].rstrip(" ,;|…") + "…"


def error_lines(text: str) -> list[Span]:
    """Where the lines that report errors lie, in order. Of a great many, the earlier ones."""
    candidates: set[Span] = set()
    for hint in _ERROR_HINTS:
        end = 0
        for _ in range(_LINES_PER_HINT):
            if (at := text.find(hint, end)) < 0:
                break
            end = text.find("\n", at)
            end = len(text) if end < 0 else end
            candidates.add((text.rfind("\n", 0, at) + 1, end))
    return sorted(
        (start, end)
        for start, end in candidates
        if end - start <= _LONGEST_ERROR_LINE and _ERROR.search(uncoloured(text[start:end]))
    )
