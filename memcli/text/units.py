"""Quantities as people type and read them: `24h`, `16k`, `none`."""

from __future__ import annotations

import re
from datetime import timedelta
from itertools import pairwise

from memcli.errors import InvalidError

_SECONDS = {"w": 604_800, "d": 86_400, "h": 3_600, "m": 60, "s": 1}
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?)\s*([wdhms])\s*")


def parse_duration(text: str) -> timedelta | None:
    """Read `90s`, `30m`, `24h`, `7d` or `1h30m`. `none` gives None."""
    typed = text.strip().lower()
    if typed == "none":
        return None
    seconds = sum(float(n) * _SECONDS[unit] for n, unit in _DURATION_PART.findall(typed))
    if _DURATION_PART.sub("", typed) or not 0 < seconds < timedelta.max.total_seconds():
        raise InvalidError(f"{text!r} is not a length of time. Try 90s, 30m, 24h, 7d or none.")
    return timedelta(seconds=seconds)


def parse_count(text: str) -> int | None:
    """Read `50`, `16k` or `1.5m`. `none` gives None."""
    typed = text.strip().lower().replace("_", "")
    if typed == "none":
        return None
    match = re.fullmatch(r"(\d{1,15})|(\d{1,9}(?:\.\d+)?)([km])", typed)
    if match and match[1]:
        count = int(match[1])
    else:
        count = round(float(match[2]) * (1e3 if match[3] == "k" else 1e6)) if match else 0
    if count < 1:
        raise InvalidError(f"{text!r} is not a whole number from 1 up. Try 50, 16k or none.")
    return count


def parse_size(text: str) -> int | None:
    """Read `500KB`, `100MB` or `2GB` as bytes. `none` gives None."""
    typed = text.strip().lower()
    if typed == "none":
        return None
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?(?:([kmg])b?|b)", typed)
    size = int(float(match[1]) * 1000 ** " kmg".index(match[2] or " ")) if match else 0
    if size < 1:
        raise InvalidError(f"{text!r} is not a size. Try 500KB, 100MB, 2GB or none.")
    return size


def format_duration(duration: timedelta | None) -> str:
    """Write a duration exactly, as `parse_duration` reads it."""
    if duration is None:
        return "none"
    seconds = duration.total_seconds()
    for unit in "dhm":
        if seconds % _SECONDS[unit] == 0 and seconds != _SECONDS["d"]:
            return f"{int(seconds // _SECONDS[unit])}{unit}"
    return "24h" if seconds == _SECONDS["d"] else f"{seconds:f}".rstrip("0").rstrip(".") + "s"


def format_age(age: timedelta) -> str:
    """Write a duration in its largest unit and the next: `1h 47m`, or `2d` when that is all."""
    seconds = max(int(age.total_seconds()), 0)
    for unit, smaller in pairwise("dhms"):
        whole, rest = divmod(seconds, _SECONDS[unit])
        if whole:
            part = rest // _SECONDS[smaller]
            return f"{whole}{unit} {part}{smaller}" if part else f"{whole}{unit}"
    return f"{seconds}s"


def format_size(size: float) -> str:
    for unit in ("B", "KB", "MB"):
        if size < 999.5:
            return f"{size:.0f} {unit}"
        size /= 1000
    return f"{size:.1f} GB"


def format_tokens(tokens: float) -> str:
    """Write a count to three digits: `950`, `16k`, `1.25M`."""
    for unit, size in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if tokens >= size * 0.9995:
            return f"{tokens / size:.3g}{unit}"
    return f"{tokens:.0f}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_dollars(cost: float | None) -> str:
    """Write a cost to the cent, or `-` if it is unknown."""
    return "-" if cost is None else "<$0.01" if 0 < cost < 0.005 else f"${cost:,.2f}"
