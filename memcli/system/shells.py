"""Command lines as this platform's shell takes them: POSIX `sh`, or PowerShell on Windows."""

from __future__ import annotations

import re
import shlex
import sys
from collections.abc import Sequence

IS_WINDOWS = sys.platform == "win32"

_APOSTROPHES = "'\u2018\u2019\u201a\u201b"
"""PowerShell takes each of these for a single quote."""
_APOSTROPHE = re.compile(f"([{_APOSTROPHES}])")
_PLAIN = re.compile(r"[\w./\\:=+-]+")
_QUOTED = re.compile(r"""'((?:[^']|'')*+)'|"([^"]*)\"""")
_WORD = re.compile(rf"""(?:{_QUOTED.pattern}|[^\s'"])+|(?P<unclosed>['"])""")
_TWO_APOSTROPHES = re.compile(rf"{_APOSTROPHE.pattern}\1")


def quote(word: str) -> str:
    """Return a word so that the shell passes it on as it is."""
    if not IS_WINDOWS:
        return shlex.quote(word)
    return word if _PLAIN.fullmatch(word) else "'" + _APOSTROPHE.sub(r"\1\1", word) + "'"


def join(words: Sequence[str]) -> str:
    """Return the line that runs a program with its arguments."""
    line = " ".join(map(quote, words))
    # Without `&`, PowerShell takes a quoted program for a text to print.
    return f"& {line}" if IS_WINDOWS and line.startswith("'") else line


def join_for_any_shell(words: Sequence[str]) -> str:
    """Return a line that works on Windows in both Git Bash and PowerShell.

    The program is given by its absolute path, and no argument may need quotes.
    """
    if not IS_WINDOWS:
        return join(words)
    path = words[0].replace("\\", "/")
    # Both shells join the quoted parts of a word, if its first character stands bare.
    parts = filter(None, _APOSTROPHE.split(path[1:]))
    rest = (f'"{part}"' if part in _APOSTROPHES else shlex.quote(part) for part in parts)
    return " ".join([path[0] + "".join(rest), *words[1:]])


def in_folder(folder: str, line: str) -> str:
    """Return a line that goes to a folder, and runs another line only if it got there."""
    if IS_WINDOWS:  # The PowerShell that comes with Windows has no `&&`.
        return f"cd -LiteralPath {quote(folder)}; if ($?) {{ {line} }}"
    return f"cd {quote(folder)} && {line}"


def split(line: str) -> list[str]:
    """Return the words of a line, undoing `quote`. Raise ValueError if a quote is left open."""
    if not IS_WINDOWS:
        return shlex.split(line)
    words = list(_WORD.finditer(line))
    if any(word["unclosed"] for word in words):
        raise ValueError("No closing quotation")
    return [_QUOTED.sub(_unquoted, word[0]) for word in words]


def _unquoted(found: re.Match[str]) -> str:
    return found[2] or _TWO_APOSTROPHES.sub(r"\1", found[1] or "")
