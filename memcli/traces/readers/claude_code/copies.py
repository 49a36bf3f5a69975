"""Lines that a file holds twice: written again as they were, or replayed under new uuids."""

from __future__ import annotations

import re
from typing import Any

from memcli.messages.content import Json, ident
from memcli.messages.earlier import EarlierIds

_DIGIT = re.compile(r"\d")


def is_unique(id: object) -> bool:
    """Whether an id looks like a provider's, and not like a counter, a constant or a redaction."""
    return isinstance(id, str) and len(set(id)) >= 8 and _DIGIT.search(id) is not None


class Copies:
    def __init__(self, earlier: EarlierIds) -> None:
        self._earlier = earlier
        self._seen: set[tuple[Any, Any]] = set()
        self._said: dict[tuple[str, str], tuple[Any, Any, Json]] = {}
        self._replayed: set[str | None] = set()
        self._newest = ""

    def ids(self) -> set[Any]:
        """The uuids, ids and times by which a copy of a line so far would be known."""
        return {uuid for uuid, _ in self._seen} | {id for id, _ in self._said}

    def state(self) -> list[Any]:
        return [self._newest, list(self._replayed)]

    def restore(self, state: list[Any]) -> None:
        self._newest, self._replayed = state[0], set(state[1])

    def is_new(self, record: Json) -> bool:
        identity = record.get("uuid"), record.get("timestamp")
        if identity[0] and identity in self._seen:
            return False
        if self._earlier.sums:
            self._earlier.refuse(identity[0])
        self._seen.add(identity)
        return True

    def original(self, record: Json) -> Any:
        """The uuid of the earlier line that this one replays, if it does."""
        uuid, time = record.get("uuid"), record.get("timestamp")
        message = record.get("message") or record.get("attachment")
        if not (uuid and isinstance(time, str) and isinstance(message, dict)):
            return None
        goes_back = time < self._newest
        if not goes_back:
            self._newest = time
        id = ident(message.get("id"))
        if self._earlier.sums:
            in_replay = goes_back or ident(record.get("parentUuid")) in self._replayed
            self._earlier.refuse(id, time if in_replay else None)
        key = id or time, _gist(message)
        first, first_time, earlier = self._said.setdefault(key, (uuid, time, message))
        if earlier is message or earlier.get("content", earlier) != message.get("content", message):
            return None
        # Where times are coarse, the same words at the same time may well have been said twice.
        in_replay = goes_back or ident(record.get("parentUuid")) in self._replayed
        if (in_replay and time == first_time) or (is_unique(id) and earlier == message):
            self._replayed.add(ident(uuid))
            return first
        return None


def _gist(message: Json) -> str:
    """Enough to tell a line from the others of its response or moment, without reading it all."""
    content = message.get("content")
    if type(content) is list and content and isinstance(block := content[0], dict):
        content = (
            block.get("id")
            or block.get("tool_use_id")
            or block.get("text")
            or block.get("signature")
        )
    return content if type(content) is str else str(message.get("type"))
