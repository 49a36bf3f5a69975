"""`savings` on a whole home folder, once each session's figures are cached."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks._home import Home
from benchmarks.harness import Result, compare


def run(folder: Path) -> Iterator[Result]:
    home = Home(folder)
    home.memcli(b"new steps", "import")
    savings = partial(home.memcli, b"Where it went", "savings", "--all")
    usage = partial(home.memcli, b"Requests", "usage", "--all")
    savings()
    usage()
    yield compare("`savings --all` again / `usage --all`", savings, usage, target=3, rounds=9)
