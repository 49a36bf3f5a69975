"""Printing. Stored text passes through here, and stays text on any terminal."""

from __future__ import annotations

import codecs
import io
import json
import math
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from memcli.text.colours import uncoloured
from memcli.text.shorten import shorten

_UNSAFE = re.compile(
    "[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
# Each stand-in is as wide as its original, so that columns stay in line.
_STAND_INS = {"…": "~", "·": "-", "→": ">", "←": "<", "─": "-", "█": "#", "░": ".", "▒": "="}
_STAND_INS |= {"▄": "_", "▲": "^", "│": "|", "└": "+"}
# `less` has a short, a medium and a long prompt, and a `$` ends each.
_PAGER_PROMPT = "?e(END) .q to quit, Space for more, b to go back, / to search"
_LESS = "-FRX " + " ".join(f"-P{length}{_PAGER_PROMPT}$" for length in "smM")


class _Console(Console):
    def on_broken_pipe(self) -> None:
        self.quiet = True
        raise BrokenPipeError


def console(*, stderr: bool = False, **options: Any) -> Console:
    """A console that takes no text for markup."""
    return _Console(stderr=stderr, markup=False, emoji=False, highlight=False, **options)


def prepare_streams() -> None:
    """Let a terminal that lacks a character show something in its place."""

    def stand_in(error: UnicodeError) -> tuple[str, int]:
        assert isinstance(error, UnicodeEncodeError)
        lacking = error.object[error.start : error.end]
        return "".join(_STAND_INS.get(character, "?") for character in lacking), error.end

    codecs.register_error("memcli", stand_in)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="memcli")


def safe(text: str) -> str:
    """Text with colour codes dropped, and whatever else could steer a terminal spelled out."""
    plain = uncoloured(text, keep_cursor_codes=True).replace("\r\n", "\n")
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], plain)


def one_line(text: str, limit: int = 400) -> str:
    """The start of a text, safe and on one line."""
    return shorten(" ".join(safe(text.lstrip()[: limit * 4 + 400]).split()), limit)


def say(text: str | Text = "", style: str = "") -> None:
    """A line of results."""
    console().print(Text(safe(text), style) if isinstance(text, str) else text, soft_wrap=True)


def remark(out: Console, text: str) -> None:
    """A line of ours that explains the results above it."""
    out.print(Text(text, "dim"))


def notice(message: str) -> None:
    console(stderr=True).print(Text(safe(message), "yellow"), soft_wrap=True)


def complain(message: str) -> None:
    text = Text.assemble(("Error: ", "bold red"), safe(message))
    console(stderr=True).print(text, soft_wrap=True)


def write(out: Console, text: str) -> None:
    """A text of any size, for the terminal to wrap. Rich would take seconds over a megabyte."""
    out.file.write(safe(text).removesuffix("\n") + "\n")


def to_strict_json(value: Any, indent: int | None = None) -> str:
    try:
        return json.dumps(value, indent=indent, allow_nan=False)
    except ValueError:  # JSON has no NaN or Infinity, so they go as text.
        return json.dumps(json.loads(json.dumps(value), parse_constant=str), indent=indent)


def print_json(value: Any) -> None:
    print(to_strict_json(value, indent=2))


def busy(doing: str) -> AbstractContextManager[object]:
    """Show a terminal that work is going on, and leave no trace of it."""
    return console(stderr=True).status(doing) if sys.stderr.isatty() else nullcontext()


@contextmanager
def progress(doing: str, total: int) -> Iterator[Callable[[int], None]]:
    """As `busy`, with a bar. It gives a function to call with each amount that is done."""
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
    with bar if sys.stderr.isatty() else nullcontext():
        yield lambda amount: bar.advance(task, amount)


@contextmanager
def paged() -> Iterator[Console]:
    """A console whose output goes to a pager, if it is for a terminal and too long for it."""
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
    """Through the user's pager. Their own options for `less` come last, so that those hold."""
    import pydoc

    own = os.environ.get("LESS", "")
    if not own.startswith(_LESS):
        os.environ["LESS"] = f"{_LESS} {own}"
    os.environ.setdefault("MORE", "-d")  # Its own prompt that names the keys.
    pydoc.pager(text)
