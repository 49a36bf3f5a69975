"""Whether hostile text slows masking down, and how much masking takes out of real traces.

`python -m benchmarks.masking FOLDER...` prints each line of their traces that masking changes.
"""

from __future__ import annotations

import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from benchmarks.harness import Result, from_times
from memcli.errors import TraceError
from memcli.log.events import steps_in
from memcli.text.masking import MASK, redact, redact_json
from memcli.traces import read_trace

HOSTILE = [
    *("key", "token=", "password: a ", 'password="', "token='$", "secret:\\", "\\", "key>"),
    *("password=" + "a" * 250, "://a:", "eyJ", "0meyJ", "-eyJ", "sk-", "curl ", "curl -u a:'"),
    *("mysql ", "\x1b[", "\x1b[0m", "-----BEGIN PRIVATE KEY-----", "password: |\n ", "cookie: a "),
]
SIZE = 25_000


def seconds(piece: str, size: int) -> float:
    text, start = piece * (size // len(piece)) + ",", time.process_time()
    redact(text)
    return time.process_time() - start


def run(_: Path) -> Iterator[Result]:
    """Time that grows with the square of a text's length would give a ratio of 8."""
    times = [
        (seconds(piece, 8 * SIZE), sum(seconds(piece, SIZE) for _ in range(8))) for piece in HOSTILE
    ]
    whole, parts = max(times, key=lambda pair: pair[0] / pair[1])
    yield from_times("Mask hostile text / the same in eight parts", [whole], [parts], target=2)


def texts(value: Any, masked: Any) -> Iterator[tuple[str, str]]:
    """Each text of a JSON value, with what became of it."""
    if isinstance(value, dict):
        value, masked = list(value.values()), list(masked.values())
    if isinstance(value, list):
        for pair in zip(value, masked, strict=False):
            yield from texts(*pair)
    elif isinstance(value, str):
        yield value, masked


def survey(folders: list[str]) -> None:
    files = lines = 0
    changed: Counter[str] = Counter()
    for path in sorted(p for folder in folders for p in Path(folder).rglob("*") if p.is_file()):
        with suppress(TraceError):
            fields = [vars(step) for run in read_trace(path).runs for step in steps_in(run.entries)]
            files += 1
            for text, masked in texts(fields, redact_json(fields)):
                lines += text.count("\n") + 1
                kept = set(masked.split("\n")) if text != masked and MASK in masked else None
                changed.update(line for line in text.split("\n") if kept and line not in kept)
    for line, count in changed.most_common():
        at = max(redact(line).find(MASK) - 50, 0)
        print(f"{count:4} {line[at : at + 130]!r}")
    print(f"{changed.total():,} of {lines:,} lines changed, in {files} traces.")


if __name__ == "__main__":
    survey(sys.argv[1:])
