"""Shortening a text: cutting it to a width, or keeping its start, its errors and its end."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from memcli.log.sizes import MB, STEP_SIZE
from memcli.text import Count
from memcli.text.colours import uncoloured

GAP = "…"
"""The mark for text that was left out."""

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
_KEPT_AT_EACH_END = 4 * MB

TextRange = tuple[int, int]

_OPENING = 100
"""How many characters of its start a reader needs to recognise a text."""
_GAP_TOKENS = 10
"""About what it costs to mark a gap."""
_LONGEST_ERROR = 240


def shorten(text: str, limit: int) -> str:
    """Cut a text to at most `limit` characters, for a column that has no more room.

    A path that the cut would go through loses its middle instead, and keeps its file name.
    """
    if len(text) <= limit:
        return text
    word = next((each for each in _PATH_LIKE.finditer(text) if each.end() >= limit), None)
    if word and _SEPARATOR.search(word[0]):
        more = "…" if word.end() < len(text) else ""
        if (room := limit - word.start() - len(more)) >= _SHORTEST_PATH:
            return text[: word.start()] + without_middle(word[0], room) + more
    return with_ellipses(text, 0, max(limit - 1, 0))


def without_middle(name: str, limit: int) -> str:
    """Cut a path or name to at most `limit` characters. Its last part is the last to go."""
    if len(name) <= limit:
        return name
    *folders, last = _SEPARATOR.split(name.rstrip("/"))
    whole_name = len(last) + 1 + name.endswith("/") if folders else 0
    end = min(max(whole_name, limit * 2 // 3), limit - 1)
    start = name[: limit - 1 - end].partition("…")[0]  # One gap is enough, if it had one already.
    return f"{start}…{name[len(name) - (limit - 1 - len(start)) :]}"


def clip(text: str, width: int) -> str:
    """Return a text's start on one line of about `width` characters, ending between two values."""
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


def with_ellipses(text: str, start: int, end: int) -> str:
    """Return exactly `text[start:end]`, with an ellipsis at each end where some was left out."""
    return ("…" if start > 0 else "") + text[start:end] + ("…" if end < len(text) else "")


def break_before(text: str, at: int, reach: int = 300) -> int | None:
    """Return the last place between two values that is at most `reach` characters before `at`."""
    for place in range(min(at, len(text)), max(at - reach, 0), -1):
        if place == len(text) or _BREAK.match(text, place):
            return place
    return None


def break_after(text: str, at: int, reach: int = 300) -> int | None:
    """Return the first place between two values that is at most `reach` characters after `at`."""
    found = _BREAK.search(text, at, at + reach)
    return found.start() if found else None


def within_limit(prepare: Callable[[str], str], text: str) -> str:
    """Apply `prepare` to a text, or only to its two ends if it is larger than a step may be."""
    if len(text) <= STEP_SIZE:
        return prepare(text)
    # What the cuts went through goes too, since half a secret would not be masked.
    head, tail = (
        prepare(text[:_KEPT_AT_EACH_END])[: -_KEPT_AT_EACH_END // 50],
        prepare(text[-_KEPT_AT_EACH_END:])[_KEPT_AT_EACH_END // 50 :],
    )
    return f"{head} […] {tail}"


def stretches(text: str) -> Iterator[str]:
    """Yield a text in pieces that end between words. A list of all its words may be too large."""
    return (found[0] for found in _STRETCH.finditer(text))


def error_lines(text: str) -> list[TextRange]:
    """Return where the lines that report errors lie, in order. Of very many, the earlier ones."""
    candidates: set[TextRange] = set()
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


def excerpt(text: str, limit: int, count: Count) -> str:
    """Return the text if it fits `limit` tokens, or else its head, error lines and tail.

    Each gap names the lines, from 1, that it leaves out wholly or in part.
    """
    if limit <= 0:
        return ""
    if _fits(text, limit, count):
        return text
    opening = min(break_after(text, _OPENING, 60) or _OPENING, len(text))
    errors, room = error_lines(text), limit
    for _ in range(4):
        shown = _joined(text, _choose_ranges(text, opening, errors, room, count))
        over = count(shown) - limit
        if over <= 0:
            return shown
        room -= over + 2
    return _only_the_start(text, opening, limit, count)


def _fits(text: str, limit: int, count: Count) -> bool:
    """Whether a text fits. Growing samples spare counting all of one that is far too long."""
    size = limit * 8 + 100
    while size < len(text):
        if count(text[:size]) > limit + 10:
            return False
        size *= 4
    return count(text) <= limit


def _choose_ranges(
    text: str, opening: int, errors: list[TextRange], room: int, count: Count
) -> list[TextRange]:
    head = count(text[:opening])
    spare = room - head - _GAP_TOKENS
    if spare <= 0:
        return [(0, opening)]
    middle, spent = _choose_errors(
        text, [e for e in errors if e[1] > opening], spare * 3 // 5, count
    )
    tail = _tail_start(text, (spare - spent) // 3, count)
    spent += count(text[tail:])
    end = max(_head_end(text, head + spare - spent, count), opening)
    return [(0, end), *middle, (tail, len(text))]


def _choose_errors(
    text: str, errors: list[TextRange], room: int, count: Count
) -> tuple[list[TextRange], int]:
    """Return distinct error lines and their cost. The first and last often name the cause."""
    chosen: dict[str, TextRange] = {}
    spent = 0
    for start, end in (*errors[:1], *errors[-1:], *errors[1:-1]):
        if end - start > _LONGEST_ERROR:
            end = break_before(text, start + _LONGEST_ERROR, _LONGEST_ERROR) or start
        line = text[start:end]
        if line and line not in chosen and spent + (cost := count(line) + _GAP_TOKENS) <= room:
            chosen[line] = start, end
            spent += cost
    return list(chosen.values()), spent


def _head_end(text: str, room: int, count: Count) -> int:
    size = _largest_size(lambda size: text[:size], len(text), room, count)
    line_end = text.rfind("\n", 0, size + 1)
    if line_end > 0 and size - line_end <= max(size // 3, 160):
        return line_end
    return break_before(text, size) or size


def _tail_start(text: str, room: int, count: Count) -> int:
    start = len(text) - _largest_size(lambda size: text[-size:], len(text), room, count)
    last = len(text.rstrip())
    line_end = text.find("\n", max(start - 1, 0), last)
    if line_end >= 0:
        return line_end + 1
    if last - text.rfind("\n", 0, last) <= _LONGEST_ERROR:
        return len(text)  # The end of an ordinary line would only mislead.
    between = break_after(text, start)
    return len(text) if between is None else between + 1


def _largest_size(piece: Callable[[int], str], most: int, room: int, count: Count) -> int:
    """Return about the largest size, up to `most`, whose piece fits."""
    size, best = min(room * 4, most), 0
    for attempt in range(12):
        if size <= best or (best and attempt >= 3):
            break
        tokens = count(piece(size))
        if tokens <= room:
            best = size
            if tokens >= room * 0.95:
                break
        size = min(int(size * room / max(tokens, 1) * 0.98), size * 3, most)
    return best


def _joined(text: str, spans: list[TextRange]) -> str:
    pieces, at, line = [], 0, 1
    for start, end in [*sorted(spans), (len(text), len(text))]:
        if start > at:
            pieces.append(_gap_marker(text, at, start, line))
        pieces.append(text[max(start, at) : end])
        line += text.count("\n", at, end)
        at = max(at, end)
    return "".join(pieces)


def _gap_marker(text: str, start: int, end: int, line: int) -> str:
    """Return what stands for `text[start:end]`, which begins on this line."""
    if end - start <= 12:
        return text[start:end]
    after_line, before_line = text[start] == "\n", text[end - 1] == "\n"
    first, last = line + after_line, line + text.count("\n", start, end - 1)
    if first == last and not after_line:
        return " […]" + ("" if end == len(text) else "\n" if before_line else " ")
    lines = f"line {first}" if first == last else f"lines {first}-{last}"
    lead = "\n" if after_line else " …\n"
    trail = "" if end == len(text) else "\n" if before_line else "\n… "
    return f"{lead}[… {lines}]{trail}"


def _only_the_start(text: str, opening: int, limit: int, count: Count) -> str:
    end: int | None = opening
    while end:
        if count(shown := text[:end].rstrip() + "…") <= limit:
            return shown
        end = _OPENING if end > _OPENING and limit >= 60 else _earlier_end(text, end, limit)
    return "…" if count("…") <= limit else ""


def _earlier_end(text: str, end: int, limit: int) -> int | None:
    """Return the next shorter end to try. With enough room, it may fall inside a value."""
    return break_before(text, end - 1) or (end * 9 // 10 if limit >= 60 else None)
