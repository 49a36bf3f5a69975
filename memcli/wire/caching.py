"""Anthropic's cache marks. It caches a prompt only up to such a mark."""

from __future__ import annotations

from typing import Any

from memcli.wire.content import as_blocks
from memcli.wire.fields import Json, listed
from memcli.wire.messages import plain

_MOST_MARKS = 4


def with_cache_marks(messages: list[Any], *apart: Any) -> list[Any]:
    """Mark the end, and the first message, which outlasts compactions with the prompt and tools.

    The caller's own marks, here and in what is sent `apart`, stay, and count towards the limit.
    """
    bodies, marked = plain(messages), list(messages)
    own = _marks([bodies, plain(apart)])
    # A mark for an hour may not come after one for five minutes, so the first is then left out.
    wanted = [len(bodies) - 1, *([] if any(m.get("ttl") == "1h" for m in own) else [0])]
    for at in list(dict.fromkeys(wanted))[: max(_MOST_MARKS - len(own), 0)] if bodies else ():
        content = as_blocks(listed(bodies[at].get("content") or None))
        last = content[-1] if content else {"type": "thinking"}
        if last.get("type") not in ("thinking", "redacted_thinking") and not _marks(last):
            last["cache_control"] = {"type": "ephemeral"}
            marked[at] = {"role": bodies[at]["role"], "content": content}
    return marked


def _marks(value: Any) -> list[Json]:
    if isinstance(value, list):
        return [mark for each in value for mark in _marks(each)]
    if not isinstance(value, dict):
        return []
    own = [value["cache_control"]] if isinstance(value.get("cache_control"), dict) else []
    return own + _marks(value.get("content"))
