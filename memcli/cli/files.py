"""The files that a user names: traces and samples to read, and output to write."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from memcli.cli.env import Env
from memcli.errors import InvalidError, TraceError
from memcli.system.locations import atomic_write, expanded

_PACKAGE = Path(__file__).parents[1]


def trace_source(typed: str) -> Path | BinaryIO:
    """Return what a user means by a path, `-` or `sample:NAME`."""
    if typed == "-":
        return sys.stdin.buffer
    path = expanded(typed)
    if not typed.startswith("sample:") or path.exists():
        return path
    if typed not in samples():
        raise TraceError(f"There is no {typed}. Try one of: {', '.join(samples())}.")
    return samples()[typed]


def samples() -> dict[str, Path]:
    """Return the sample traces by `sample:NAME`. A wheel has them inside the package."""
    folder = _PACKAGE / "sample_traces"
    folder = folder if folder.is_dir() else _PACKAGE.parent / "sample_traces"
    return {f"sample:{path.stem}": path for path in sorted(folder.glob("*.json*"))}


def write_file(env: Env, path: Path, pieces: Iterable[str]) -> None:
    """Write a file whole or not at all, readable only by its owner, as the database is."""
    target = expanded(path).resolve()
    if target == expanded(env.path).resolve():
        raise InvalidError(f"{path} is the database itself. Name another file.")
    if target.exists() and not target.is_file():  # A device or a pipe cannot be replaced.
        with path.open("w", encoding="utf-8") as stream:
            stream.writelines(pieces)
        return
    if not target.parent.is_dir():
        raise InvalidError(f"{path}: the folder {path.parent} does not exist.")
    with (
        atomic_write(target) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace") as stream,
    ):
        stream.writelines(pieces)
