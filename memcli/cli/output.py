"""Printing to the terminal. Stored text passes through here, so that it cannot control one."""

from __future__ import annotations

import codecs
import io
import json
import math
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from memcli.system import shells
from memcli.text.colours import uncoloured
from memcli.text.shorten import shorten

T = TypeVar("T")
_UNSAFE = re.compile(
    "[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
# Each stand-in is as wide as its original, so that columns stay in line.
_STAND_INS = {"…": "~", "·": "-", "→": ">", "←": "<", "─": "-", "█": "#", "░": ".", "▒": "="}
_STAND_INS |= {"▲": "^", "│": "|", "└": "+"} | dict.fromkeys("▁▂▃▄▅▆▇", "_")
# `less` has a short, a medium and a long prompt, and a `$` ends each.
_PAGER_PROMPT = "?e(END) .q to quit, Space for more, b to go back, / to search"
_LESS = "-FRX " + " ".join(f"-P{length}{_PAGER_PROMPT}$" for length in "smM")


def console(*, stderr: bool = False, **options: Any) -> Console:
    """Make a console that never reads text as markup."""
    return _Console(stderr=stderr, markup=False, emoji=False, highlight=False, **options)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        self.quiet = True
        raise BrokenPipeError


def prepare_streams() -> None:
    """Let a terminal that lacks a character show something in its place.

    On Windows a pipe or a file gets UTF-8, as the code page there holds only one script.
    """

    def stand_in(error: UnicodeError) -> tuple[str, int]:
        assert isinstance(error, UnicodeEncodeError)
        lacking = error.object[error.start : error.end]
        return "".join(_STAND_INS.get(character, "?") for character in lacking), error.end

    codecs.register_error("memcli", stand_in)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            is_utf8 = shells.IS_WINDOWS and not os.environ.get("PYTHONIOENCODING")
            stream.reconfigure(encoding="utf-8" if is_utf8 else None, errors="memcli")


def safe(text: str) -> str:
    """Drop colour codes from a text, and escape whatever else could control a terminal."""
    plain = uncoloured(text, keep_cursor_codes=True).replace("\r\n", "\n")
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], plain)


def one_line(text: str, limit: int = 400) -> str:
    """The start of a text, made safe and put on one line."""
    start = text.lstrip()[: limit * 4 + 400]
    return shorten(" ".join((start if start.isprintable() else safe(start)).split()), limit)


def say(text: str | Text = "", style: str = "") -> None:
    """Print a line of results."""
    console().print(Text(safe(text), style) if isinstance(text, str) else text, soft_wrap=True)


def remark(out: Console, text: str) -> None:
    """Print a dim line that explains the results above it."""
    out.print(Text(text, "dim"))


def notice(message: str) -> None:
    """Print a warning or a hint to standard error."""
    console(stderr=True).print(Text(safe(message), "yellow"), soft_wrap=True)


def complain(message: str) -> None:
    """Print an error to standard error."""
    text = Text.assemble(("Error: ", "bold red"), safe(message))
    console(stderr=True).print(text, soft_wrap=True)


def write(out: Console, text: str) -> None:
    """Print a text of any size, unwrapped. Rich would take seconds over a megabyte."""
    out.file.write(safe(text).removesuffix("\n") + "\n")


def write_document(pieces: Iterable[str]) -> None:
    """Print a file's text. A pipe gets it in UTF-8, as a file would, whatever the locale."""
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    sys.stdout.writelines(pieces)


def print_json(value: Any) -> None:
    print(to_strict_json(value, indent=2))


def to_strict_json(value: Any, indent: int | None = None) -> str:
    try:
        return json.dumps(value, indent=indent, allow_nan=False)
    except ValueError:  # JSON has no NaN or Infinity, so they go as text.
        return json.dumps(json.loads(json.dumps(value), parse_constant=str), indent=indent)


def busy(doing: str) -> AbstractContextManager[object]:
    """Show a terminal that work is going on, and leave no trace of it."""
    return console(stderr=True).status(doing) if sys.stderr.isatty() else nullcontext()


@contextmanager
def progress(doing: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a progress bar on a terminal. Yields a function to call with each amount done."""
    from rich.progress import Progress, TimeElapsedColumn

    *columns, _ = Progress.get_default_columns()
    bar = Progress(
        *columns,
        TimeElapsedColumn(),
        console=console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task(doing, total=total)
    # The browser, which fills the screen, puts a stream of its own in the place of the real one.
    with bar if sys.stderr.isatty() and sys.stderr is sys.__stderr__ else nullcontext():
        yield lambda amount: bar.advance(task, amount)


@contextmanager
def paged() -> Iterator[Console]:
    """Yield a console whose output goes to a pager, if it is too long for the terminal."""
    screen = console()
    if not (sys.stdout.isatty() and sys.stdin.isatty()):
        yield screen
        return
    buffer = io.StringIO()
    yield console(file=buffer, force_terminal=True)
    text = buffer.getvalue()
    if _fits(text, screen):
        sys.stdout.write(text)
    else:
        _page(text.encode(screen.encoding, sys.stdout.errors or "replace").decode(screen.encoding))


def _fits(text: str, screen: Console) -> bool:
    """Whether a text, once its lines have wrapped, leaves a row of the screen for the prompt."""
    rows = 0
    for line in io.StringIO(text):
        rows += math.ceil(cell_len(uncoloured(line).rstrip("\n")) / screen.width) or 1
        if rows >= screen.height:
            return False
    return True


def _page(text: str) -> None:
    """Show a text in the user's pager. Their own options for `less` override memcli's."""
    import pydoc

    users_options = os.environ.get("LESS", "")
    if not users_options.startswith(_LESS):
        os.environ["LESS"] = f"{_LESS} {users_options}"
    os.environ.setdefault("MORE", "-d")  # Its own prompt that names the keys.
    pydoc.pager(text)
