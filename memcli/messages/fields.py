"""Lenient access to JSON that other programs wrote.

Keys may be spelled in any case, and a value may have been saved as another type.
"""

from __future__ import annotations

import json
from functools import lru_cache
from typing import Any
from unicodedata import normalize

Json = dict[str, Any]

# Readers assume that a record has the right shape. A wrong shape raises one of these.
WRONG_SHAPE = (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError)


class Fields(Json):
    """A JSON object in which `tool_calls` also finds `toolCalls` and `TOOL_CALLS`.

    So do the objects looked up in it. The keys stay as written, for a copy or a dump.
    """

    def _spelling(self, key: str) -> str:
        """The key as this object spells it."""
        if super().__contains__(key):
            return key
        folded = _fold(key)
        return next((own for own in self if _fold(own) == folded), key)

    def __contains__(self, key: object) -> bool:
        return super().__contains__(self._spelling(str(key)))

    def __getitem__(self, key: str) -> Any:
        return loose(super().__getitem__(self._spelling(key)))

    def get(self, key: str, default: Any = None) -> Any:
        return loose(super().get(self._spelling(key), default))


@lru_cache(maxsize=4096)
def _fold(key: str) -> str:
    return key.lower().replace("_", "").replace("-", "").replace(" ", "")


def loose(value: Any) -> Any:
    """Wrap an object, or the objects in a list, as `Fields`. Anything else is returned as it is."""
    if type(value) is dict:
        return Fields(value)
    if type(value) is list:
        return [Fields(item) if type(item) is dict else item for item in value]
    return value


def word(value: object) -> str:
    """A type, role or status in lower case, or "" if the value is not text."""
    if not isinstance(value, str):
        return ""
    return _known_word(value) if len(value) < 40 else _word(value)


def _word(text: str) -> str:
    return (text if text.isascii() else normalize("NFKC", text)).strip(" \t\r\n.").lower()


_known_word = lru_cache(maxsize=256)(_word)


def flag(value: object) -> bool:
    """A boolean, also where it was saved as text or a number."""
    return word(value) in ("true", "yes", "1") if isinstance(value, str) else bool(value)


def ident(value: object) -> str | None:
    """An id as text, also where it was saved as a number. None if it is blank."""
    if type(value) is str:
        return value.strip() or None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return None if value is None else str(value).strip() or None


def first(fields: Json, *keys: str) -> Any:
    """The value of the first of these keys that has one."""
    for key in keys:
        if (value := fields.get(key)) is not None:
            return value
    return None


def dig(value: Any, *keys: str) -> Any:
    """The value at a path of keys; None where the path ends early."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def objects(value: Any) -> list[Json]:
    """The objects in a list, or none if the value is no list. It never raises."""
    return [item for item in loose(value) if isinstance(item, dict)] if type(value) is list else []


def listed(value: Any) -> list[Any]:
    """The value as a list: None gives no items, and a lone item a list of one."""
    return value if isinstance(value, list) else [] if value is None else [value]


def embedded(value: Any) -> Json:
    """The object that a value is, or that it holds as JSON text. Otherwise an empty object."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return {}
    return loose(value) if isinstance(value, dict) else {}


def tagged(text: str, tag: str) -> str | None:
    """The text between the first `<tag>` and the last `</tag>`, or None."""
    inner, closed, _ = text.partition(f"<{tag}>")[2].rpartition(f"</{tag}>")
    return inner if closed else None
