"""Cutting a result that is too large to store, so that the agent that got it can go on."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, TypeVar, cast

from memcli.log import sizes
from memcli.log.events import Update
from memcli.messages.content import media_kind
from memcli.steps import Outgoing, Step

R = TypeVar("R", bound=Step | Update)

RESULT_CUT = "result_cut"
"""The key in `extra` of a step whose result was cut."""


def with_result_cut(entry: R) -> R:
    """Return the entry with only the ends of its result, and placeholders for images and files.

    Adapters keep copies of a result in `extra`, so long texts there are cut in the same way. The
    request stays whole, since a call is recognised by it.
    """
    if not isinstance(entry, Outgoing | Update):
        return entry
    names = vars(entry).keys() & {"response", "observation", "error", "extra"}
    fields = {name: _cut(vars(entry)[name]) for name in names}
    fields["extra"] = (fields["extra"] or {}) | {RESULT_CUT: True}
    return cast(R, replace(entry, **fields))


def _cut(value: Any) -> Any:
    if isinstance(value, str):
        return _ends(value)
    if isinstance(value, dict):
        return {
            key: _placeholders(each) if key in ("images", "files") else _cut(each)
            for key, each in value.items()
        }
    return list(map(_cut, value)) if isinstance(value, list | tuple) else value


def _placeholders(blocks: Any) -> Any:
    if not isinstance(blocks, list):
        return _cut(blocks)
    return [{"type": each["type"]} if media_kind(each) else _cut(each) for each in blocks]


def _ends(text: str) -> str:
    end = sizes.STEP_SIZE // 32
    if len(text) <= 4 * end:
        return text
    gap = f"[… {len(text) - 2 * end:,} characters were too many for memcli to store …]"
    return f"{text[:end]}\n{gap}\n{text[-end:]}"
