"""`memcli usage --all` over many sessions, against `memcli sessions`."""

from __future__ import annotations

import json
import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from io import BytesIO
from pathlib import Path

from benchmarks.harness import Result, compare, launch
from memcli.session.catalog import Catalog
from memcli.session.imports import Options, import_file

SESSIONS, REQUESTS = 300, 150
MODELS = ("claude-opus-4-6", "claude-sonnet-4-5", "gpt-5.4")


def trace(number: int) -> bytes:
    """About as many requests as a public coding session has, each with an id and a call."""
    chance, start = random.Random(number), datetime(2026, 5, 1, tzinfo=UTC)
    lines, prompt = [], 15_000
    for turn in range(REQUESTS):
        time = (start + timedelta(hours=5 * number, seconds=40 * turn)).isoformat()
        cached, prompt = prompt, prompt + chance.randrange(200, 3000)
        request = {"model": MODELS[number % 3], "key": f"{chance.getrandbits(128):x}", "time": time}
        counts = {"input_tokens": prompt, "cached_tokens": cached, "output_tokens": 300}
        lines.append({"type": "request", **request, **counts, "cache_write_tokens": 150})
        lines.append({"type": "call", "tool": "read", "args": {"n": turn}, "output": "text"})
    return "\n".join(map(json.dumps, lines)).encode()


def run(folder: Path) -> Iterator[Result]:
    catalog = Catalog(path := folder / "usage.db")
    for number in range(SESSIONS):
        import_file(catalog, BytesIO(trace(number)), Options(f"run-{number}"), reread=False)
    catalog.close()
    memcli = partial(launch, folder, b"run-299", "-m", "memcli", "--db", path)
    yield compare(
        "`usage --all` on 300 sessions / `sessions`",
        partial(memcli, "usage", "--all"),
        partial(memcli, "sessions"),
        target=3,
        rounds=9,
    )
