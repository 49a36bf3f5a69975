"""Converting the loose values that callers and traces give into the forms that steps hold."""

from __future__ import annotations

import json
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, get_args

from memcli.errors import InvalidError

State = Literal[
    "submitted",
    "working",
    "input-required",
    "auth-required",
    "completed",
    "failed",
    "canceled",
    "rejected",
    "unknown",
]
STATES: tuple[State, ...] = get_args(State)
FINAL_STATES: frozenset[State] = frozenset({"completed", "failed", "canceled", "rejected"})

_STATE_SYNONYMS = {"cancelled": "canceled", "unspecified": "unknown"}


def as_state(value: object) -> State:
    """Read a state in any letter case, or as A2A spells it: `TASK_STATE_INPUT_REQUIRED`."""
    if value in STATES:
        return value
    name = str(value).strip().lower().replace("_", "-").replace(" ", "-")
    name = name.removeprefix("task-state-")
    name = _STATE_SYNONYMS.get(name, name)
    if name not in STATES:
        raise InvalidError(f"{value!r} is not a state. Use one of: {', '.join(STATES)}.")
    return name


def as_text(value: object) -> str:
    """Return text as it is, a container as JSON, and anything else as it prints."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, dict | list | tuple | bool):
        return to_json(value)
    return "" if value is None else str(value)


def as_arguments(value: object) -> dict[str, Any]:
    """Return a call's arguments as a dict. What is no JSON object becomes `{"input": text}`."""
    if isinstance(value, dict | Mapping):
        return dict(value)
    if value is None or value == "":
        return {}
    text = as_text(value)
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError):
        parsed = None
    return parsed if isinstance(parsed, dict) else {"input": text}


def check_extra(extra: object) -> None:
    if extra is not None and not isinstance(extra, dict):
        raise InvalidError(f"`extra` must be a JSON object, not {type(extra).__name__}.")


def as_utc(moment: object) -> datetime:
    """Convert a time to UTC. One without a zone is taken to be in UTC already."""
    if not isinstance(moment, datetime):
        raise InvalidError(f"A timestamp must be a datetime, not {moment!r}.")
    try:
        return moment.replace(tzinfo=UTC) if moment.tzinfo is None else moment.astimezone(UTC)
    except OverflowError:
        raise InvalidError(f"The time {moment} is out of range.") from None


def as_moment(given: datetime | timedelta | None, now: datetime) -> datetime | None:
    """Return a time in UTC, taking a `timedelta` to mean that long before `now`."""
    if not isinstance(given, timedelta):
        return None if given is None else as_utc(given)
    try:
        return now - given
    except OverflowError:
        return datetime(1 if given > timedelta() else 9999, 1, 1, tzinfo=UTC)


def local(moment: datetime) -> datetime:
    """Convert a time to this computer's zone, for people. One without a zone is in it already."""
    try:
        return moment.astimezone()
    except (OverflowError, OSError, ValueError):  # It is at the very start or end of the calendar.
        return moment


def wall_clock() -> datetime:
    return datetime.now(UTC)


def iso(moment: datetime | None) -> str | None:
    """Write a UTC time as ISO 8601, ending in `Z`."""
    return moment.isoformat().replace("+00:00", "Z") if moment else None


_ENCODER = json.JSONEncoder(ensure_ascii=False, default=as_text)


def to_json(value: object) -> str:
    """Write JSON for people and models: not escaped to ASCII, and other objects as they print."""
    try:
        return _ENCODER.encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidError(f"This value cannot be written as JSON: {error}.") from None


def fingerprint(text: str) -> str:
    """Return a short hash by which a text is recognised without being kept."""
    from hashlib import sha256

    return sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]
