"""The SDK's protobuf events, as the JSON that `memcli.wire.a2a` folds."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from a2a.types import Message, Part, StreamResponse, Task
from google.protobuf.json_format import MessageToDict  # type: ignore[import-untyped, unused-ignore]

from memcli.wire import a2a


class Reply(a2a.Reply):
    def take(self, event: StreamResponse | Task | Message) -> None:
        """Fold in one event."""
        fields = _whole_numbers(MessageToDict(event))
        if isinstance(event, Message) or "message" in fields:
            self.take_message(fields.get("message", fields))
        else:
            self.take_news(a2a.unwrapped(fields))


def text_of(parts: Iterable[Part]) -> str:
    """A message's parts, one a line: text as it is, data as JSON, and a file by its name."""
    return a2a.text_of([_whole_numbers(MessageToDict(part)) for part in parts])


def _whole_numbers(value: Any) -> Any:
    """Protobuf has only floats, so the 3 that a peer sent would show as 3.0."""
    if isinstance(value, dict):
        return {key: _whole_numbers(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [_whole_numbers(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
