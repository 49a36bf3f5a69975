"""What is stored of a result that is too large: a running agent must not fail for its sake."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, TypeVar, cast

from memcli.log import sizes
from memcli.log.events import Update
from memcli.messages.content import media_kind
from memcli.steps import Outgoing, Step

E = TypeVar("E", bound=Step | Update)

NOT_STORED = "characters were too many for memcli to store"


def with_less_result(entry: E) -> E:
    """With only the two ends of a long result, and placeholders for its images and files.

    Adapters keep copies of a result in `extra`, so long texts there are cut in the same way.
    What was asked stays whole, since a call is known again by it.
    """
    if not isinstance(entry, Outgoing | Update):
        return entry
    names = vars(entry).keys() & {"response", "observation", "error", "extra"}
    return cast(E, replace(entry, **{name: lessened(vars(entry)[name]) for name in names}))


def lessened(value: Any) -> Any:
    if isinstance(value, str):
        return _ends(value)
    if isinstance(value, dict):
        return {
            key: _placeholders(each) if key in ("images", "files") else lessened(each)
            for key, each in value.items()
        }
    return list(map(lessened, value)) if isinstance(value, list | tuple) else value


def _placeholders(blocks: Any) -> Any:
    if not isinstance(blocks, list):
        return lessened(blocks)
    return [{"type": each["type"]} if media_kind(each) else lessened(each) for each in blocks]


def _ends(text: str) -> str:
    end = sizes.STEP_SIZE // 32
    if len(text) <= 4 * end:
        return text
    return f"{text[:end]}\n[… {len(text) - 2 * end:,} {NOT_STORED} …]\n{text[-end:]}"
