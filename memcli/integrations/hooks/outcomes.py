"""When the hook last ran and last failed. Kept outside the database, which may be the cause."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from memcli.machine.locations import cache_folder, data_folder, drafting
from memcli.values import as_utc, wall_clock

_USER = os.getuid() if hasattr(os, "getuid") else 0


class Outcome(NamedTuple):
    time: datetime
    failed: bool
    detail: str
    """Never a transcript's text, which `forget` could not reach here."""


def record(client: str | None, detail: str, *, failed: bool) -> None:
    """In the first folder that takes it."""
    text = json.dumps({"time": wall_clock().isoformat(), "detail": detail})
    for path in _places(client, failed):
        with suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with drafting(path) as draft:
                draft.write_text(text, encoding="utf-8")
            return


def latest(client: str | None, *, failed: bool) -> Outcome | None:
    """With no client: of the runs that ended before it was known."""
    found = []
    for path in _places(client, failed):
        with suppress(OSError, ValueError, TypeError, KeyError):
            if path.is_file() and path.lstat().st_uid == _USER:
                kept = json.loads(path.read_bytes())
                time = as_utc(datetime.fromisoformat(kept["time"]))
                found.append(Outcome(time, failed, str(kept["detail"])))
    return max(found, default=None)


def _places(client: str | None, failed: bool) -> Iterator[Path]:
    name = f"hook-{client or 'unknown'}-{'failed' if failed else 'ran'}.json"
    yield data_folder() / name
    yield cache_folder() / name
    with suppress(OSError):
        yield Path(tempfile.gettempdir(), f"memcli-{_USER}-{name}")
