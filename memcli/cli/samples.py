"""What a FILE argument means: a path, standard input, or a sample that comes with memcli."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import BinaryIO

from memcli.errors import TraceError
from memcli.machine.locations import expanded

_PACKAGE = Path(__file__).parents[1]


def samples() -> dict[str, Path]:
    """By `sample:NAME`. A wheel has them inside the package, and a checkout beside it."""
    folder = _PACKAGE / "sample_traces"
    folder = folder if folder.is_dir() else _PACKAGE.parent / "sample_traces"
    return {f"sample:{path.stem}": path for path in sorted(folder.glob("*.json*"))}


def trace_source(typed: str) -> Path | BinaryIO:
    if typed == "-":
        return sys.stdin.buffer
    path = expanded(typed)
    if not typed.startswith("sample:") or path.exists():
        return path
    if typed not in samples():
        raise TraceError(f"There is no {typed}. Try one of: {', '.join(samples())}.")
    return samples()[typed]
