"""Reading a client's JSON, in which anything may be missing or of the wrong type."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

Json = dict[str, Any]


def read_object(file: Path) -> Json:
    with suppress(OSError, ValueError):
        if file.is_file():
            return parse_object(file.read_bytes())
    return {}


def parse_object(text: bytes) -> Json:
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def object_at(holder: Json, key: str) -> Json:
    return value if isinstance(value := holder.get(key), dict) else {}


def number_at(holder: Json, key: str) -> float | None:
    value = holder.get(key)
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e11:
        return value
    return None
