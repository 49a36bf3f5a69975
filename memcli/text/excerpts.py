"""The telling parts of a text, within a number of tokens."""

from __future__ import annotations

from collections.abc import Callable

from memcli.text.clipping import Span, break_after, break_before, error_lines

Count = Callable[[str], int]

_OPENING = 100
"""The characters by which a reader knows a text again."""
_GAP = 10
"""About what it costs to mark a gap."""
_LONGEST_ERROR = 240


def excerpt(text: str, limit: int, count: Count) -> str:
    """The text if it fits; else its head, error lines and tail, in at most `limit` tokens.

    Each gap names the lines, from 1, that it leaves out wholly or in part.
    """
    if limit <= 0:
        return ""
    if _fits(text, limit, count):
        return text
    opening = min(break_after(text, _OPENING, 60) or _OPENING, len(text))
    errors, room = error_lines(text), limit
    for _ in range(4):
        shown = _joined(text, _choose(text, opening, errors, room, count))
        over = count(shown) - limit
        if over <= 0:
            return shown
        room -= over + 2
    return _only_the_start(text, opening, limit, count)


def _fits(text: str, limit: int, count: Count) -> bool:
    """Growing samples spare counting all of a text that is plainly too long."""
    size = limit * 8 + 100
    while size < len(text):
        if count(text[:size]) > limit + 10:
            return False
        size *= 4
    return count(text) <= limit


def _choose(text: str, opening: int, errors: list[Span], room: int, count: Count) -> list[Span]:
    head = count(text[:opening])
    spare = room - head - _GAP
    if spare <= 0:
        return [(0, opening)]
    middle, spent = _errors(text, [e for e in errors if e[1] > opening], spare * 3 // 5, count)
    tail = _tail_start(text, (spare - spent) // 3, count)
    spent += count(text[tail:])
    end = max(_head_end(text, head + spare - spent, count), opening)
    return [(0, end), *middle, (tail, len(text))]


def _errors(text: str, errors: list[Span], room: int, count: Count) -> tuple[list[Span], int]:
    """Distinct error lines and their cost. The first and last are likeliest to name the cause."""
    chosen: dict[str, Span] = {}
    spent = 0
    for start, end in (*errors[:1], *errors[-1:], *errors[1:-1]):
        if end - start > _LONGEST_ERROR:
            end = break_before(text, start + _LONGEST_ERROR, _LONGEST_ERROR) or start
        line = text[start:end]
        if line and line not in chosen and spent + (cost := count(line) + _GAP) <= room:
            chosen[line] = start, end
            spent += cost
    return list(chosen.values()), spent


def _reach(piece: Callable[[int], str], most: int, room: int, count: Count) -> int:
    """About the largest size, up to `most`, whose piece fits. Each guess scales the last."""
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


def _head_end(text: str, room: int, count: Count) -> int:
    size = _reach(lambda size: text[:size], len(text), room, count)
    line_end = text.rfind("\n", 0, size + 1)
    if line_end > 0 and size - line_end <= max(size // 3, 160):
        return line_end
    return break_before(text, size) or size


def _tail_start(text: str, room: int, count: Count) -> int:
    start = len(text) - _reach(lambda size: text[-size:], len(text), room, count)
    last = len(text.rstrip())
    line_end = text.find("\n", max(start - 1, 0), last)
    if line_end >= 0:
        return line_end + 1
    if last - text.rfind("\n", 0, last) <= _LONGEST_ERROR:
        return len(text)  # The end of an ordinary line would only mislead.
    between = break_after(text, start)
    return len(text) if between is None else between + 1


def _joined(text: str, spans: list[Span]) -> str:
    pieces, at, line = [], 0, 1
    for start, end in [*sorted(spans), (len(text), len(text))]:
        if start > at:
            pieces.append(_gap(text, at, start, line))
        pieces.append(text[max(start, at) : end])
        line += text.count("\n", at, end)
        at = max(at, end)
    return "".join(pieces)


def _gap(text: str, start: int, end: int, line: int) -> str:
    """What stands for `text[start:end]`, which begins on this line."""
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
        end = _OPENING if end > _OPENING and limit >= 60 else _earlier(text, end, limit)
    return "…" if count("…") <= limit else ""


def _earlier(text: str, end: int, limit: int) -> int | None:
    """With room for an opening, a piece of one says more than nothing."""
    return break_before(text, end - 1) or (end * 9 // 10 if limit >= 60 else None)
