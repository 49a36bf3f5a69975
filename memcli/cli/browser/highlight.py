"""Colouring code, tool results, Markdown and diffs, a line at a time."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher
from functools import wraps
from itertools import repeat

from rich.style import Style
from rich.syntax import Syntax
from rich.text import Text

from memcli.calls.results import LINE_NUMBER
from memcli.cli.output import safe

_THEME = Syntax.get_theme("ansi_dark")
_DIFF = re.compile(r"^(?:diff --git |@@ -\d|\*\*\* Begin Patch)", re.M)
_FENCE = re.compile(r"^ *```([\w+#-]{0,20}) *\n(.*?)\n *``` *$", re.M | re.S)
_PIECE = re.compile(r".{1,4000}\n?|\n")
_MARKDOWN = {r"^#{1,6} .*": "bold blue", r"\*\*[^*]+\*\*": "bold", r"`[^`]+`": "cyan"}
# Beyond these, a lexer or a comparison could hold up the screen.
_MOST_CHARACTERS, _LONGEST_LINE, _MOST_COMPARED = 100_000, 2_000, 1_000


def _plain_if_huge(lines: Callable[..., Iterator[Text]]) -> Callable[..., Iterator[Text]]:
    """Make a highlighter give plain lines for a text that would take too long to colour."""

    @wraps(lines)
    def guarded(text: str, *more: str) -> Iterator[Text]:
        if len(text) <= _MOST_CHARACTERS:
            return lines(text, *more)
        return (Text(safe(found[0]).rstrip("\n").expandtabs(4)) for found in _PIECE.finditer(text))

    return guarded


@_plain_if_huge
def code(text: str, language: str = "") -> Iterator[Text]:
    """Highlight source code, if its language is known."""
    lines = [line.expandtabs(4) for line in safe(text).split("\n")]
    is_short = max(map(len, lines)) <= _LONGEST_LINE
    if not (lexer := Syntax("", language).lexer if language and is_short else None):
        yield from map(Text, lines)
        return
    line = Text()
    for token, characters in lexer.get_tokens("\n".join(lines) + "\n"):
        style = _THEME.get_style_for_token(token) + Style(underline=False)
        *ended, begun = characters.split("\n")
        for piece in ended:
            yield line.append(piece, style)
            line = Text()
        line.append(begun, style)


@_plain_if_huge
def output(text: str, language: str = "") -> Iterator[Text]:
    """Highlight a tool's result: a diff, JSON, or a file whose lines may be numbered."""
    if not language and _DIFF.search(text, 0, 2_000):
        language = "diff"
    elif not language and text.startswith(('{"', "{\n", "[{", "[\n")):
        language = "json"
    lines = text.rstrip("\n").split("\n")
    numbers = [LINE_NUMBER.match(line) for line in lines]
    bare = (line[found.end() if found else 0 :] for line, found in zip(lines, numbers, strict=True))
    digits = max((len(found[1]) for found in numbers if found), default=0)
    for found, line in zip(numbers, code("\n".join(bare), language), strict=False):
        yield Text.assemble((f"{found[1]:>{digits}} ", "dim"), line) if found else line


@_plain_if_huge
def prose(text: str) -> Iterator[Text]:
    """Highlight Markdown. It keeps all its characters, and gains only colour."""
    at = 0
    for fence in _FENCE.finditer(text, 0, _MOST_CHARACTERS // 2):
        yield from _markdown(text[at : fence.start(2) - 1])
        yield from code(fence[2], fence[1])
        at = fence.end(2) + 1
    yield from _markdown(text[at:])


def _markdown(text: str) -> Iterator[Text]:
    for line in code(text):
        for pattern, style in _MARKDOWN.items():
            line.highlight_regex(pattern, style)
        yield line


def diff(old: Sequence[str], new: Sequence[str]) -> Iterator[Text]:
    """Show the lines that an edit kept, removed and added."""
    changes: Sequence[tuple[str, int, int, int, int]] = [("replace", 0, len(old), 0, len(new))]
    if max(len(old), len(new)) <= _MOST_COMPARED:
        changes = SequenceMatcher(None, old, new).get_opcodes()
    for change, start, end, new_start, new_end in changes:
        if change == "equal":
            yield from map(_diff_line, old[start:end], repeat(" "), repeat(""))
        else:
            yield from map(_diff_line, old[start:end], repeat("-"), repeat("red"))
            yield from map(_diff_line, new[new_start:new_end], repeat("+"), repeat("green"))


def _diff_line(line: str, sign: str, style: str) -> Text:
    return Text.assemble((f"{sign} {safe(line).expandtabs(4)}", style))


def language_of(path: str) -> str:
    return Syntax.guess_lexer(path)
