"""Parsing the times in traces, however they are written."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from memcli.errors import TraceError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NUMBER = re.compile(r"\d{1,20}(\.\d+)?", re.ASCII)
_ZONE_WORD = re.compile(r" ?(UTC|GMT|Z)$", re.IGNORECASE)
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?!\d)(.*)")
_YEAR_LAST = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4})(?!\d),?(.*)")
_FRACTION = re.compile(r"(?<=:\d\d)\.\d+")
_HALF_DAY = re.compile(r"[\d ][AP]M\b", re.IGNORECASE)
_ADVICE = "Write it as ISO 8601, such as 2024-01-31T09:30:00Z."


def parse_time(value: object) -> datetime | None:
    """The moment in UTC, or None for no value.

    Takes ISO 8601 and other dates that can be read in only one way, and seconds, milliseconds,
    microseconds or nanoseconds since 1970, as a number or as text. A time without a zone is UTC.
    """
    if value is None:
        return None
    try:
        if isinstance(value, str):
            return _from_text(value)
        if isinstance(value, int | float) and not isinstance(value, bool):
            return _from_epoch(value)
    except (ValueError, OverflowError):
        pass
    raise TraceError(f"{value!r:.60} is not a time. {_ADVICE}")


def _from_text(text: str) -> datetime | None:
    if text[4:5] == "-":
        try:
            moment = datetime.fromisoformat(text)
            return moment if moment.tzinfo is UTC else _in_utc(moment)
        except ValueError:
            pass
    text = text.strip()
    if not text:
        return None
    if _NUMBER.fullmatch(text) and len(text) != len("20240131"):
        return _from_epoch(float(text) if "." in text else int(text))
    with suppress(ValueError):
        return _in_utc(datetime.fromisoformat(_year_first(_ZONE_WORD.sub("", text.upper()))))
    return _from_named_month(text)


def _from_named_month(text: str) -> datetime:
    from email.utils import parsedate_to_datetime  # slow to import, and seldom needed

    fraction = _FRACTION.search(text)
    moment = parsedate_to_datetime(_FRACTION.sub("", text))
    if (moment.tzinfo is None and text[-1].isalpha()) or _HALF_DAY.search(text):
        raise ValueError("a zone name or an AM/PM that the parser passed over")
    return _in_utc(moment) + timedelta(seconds=float(fraction[0]) if fraction else 0)


def _year_first(text: str) -> str:
    if found := _YEAR_FIRST.fullmatch(text):
        year, month, day, rest = found.groups()
    elif found := _YEAR_LAST.fullmatch(text):
        first, second, year, rest = found.groups()
        month, day = sorted((first, second), key=int)
        if int(month) != int(day) <= 12:
            raise TraceError(f"{text!r:.60} is ambiguous: day or month first? {_ADVICE}")
    else:
        return text
    return f"{year}-{month:0>2}-{day:0>2}{rest}"


def _from_epoch(number: float) -> datetime:
    # From 1973 to the year 5000, the units' ranges do not overlap.
    if not number >= 0:
        raise ValueError(number)
    if number >= 1e17:
        return _EPOCH + timedelta(microseconds=number // 1000)
    if number >= 1e14:
        return _EPOCH + timedelta(microseconds=number)
    if number >= 1e11:
        return _EPOCH + timedelta(milliseconds=number)
    return _EPOCH + timedelta(seconds=number)


def _in_utc(moment: datetime) -> datetime:
    return moment.replace(tzinfo=UTC) if moment.tzinfo is None else moment.astimezone(UTC)
