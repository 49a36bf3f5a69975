"""The SDK's protobuf events, as the JSON that `memcli.messages.a2a` folds."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any, TypeVar

from a2a.types import Message, Part, StreamResponse, Task
from google.protobuf.json_format import MessageToDict  # type: ignore[import-untyped, unused-ignore]

from memcli.messages import a2a
from memcli.steps import DelegationStep

P = TypeVar("P", bound=StreamResponse | Task | Message | Part)


class SdkReply(a2a.PeerReply):
    """A peer's reply so far, gathered from the SDK's events."""

    def take(self, event: StreamResponse | Task | Message) -> None:
        """Fold in one event."""
        fields = _as_json(event)
        if isinstance(event, Message) or "message" in fields:
            self.take_message(fields.get("message", fields))
        else:
            self.take_news(a2a.unwrapped(fields))

    def response_for(self, task: DelegationStep) -> str | None:
        """Return the response to store, or None to keep it. An answered question is cleared."""
        if self.response or not task.response:
            return self.response
        answered = [question for question, _ in a2a.follow_ups(task.extra)]
        is_question = task.state in a2a.WAITING_STATES or task.response in answered
        return "" if is_question and self.state not in a2a.WAITING_STATES else None


def message_text(parts: Iterable[Part]) -> str:
    """Return a message's parts, one a line: text as it is, data as JSON, and a file by its name."""
    return a2a.parts_text([_as_json(part) for part in parts])


def writable(proto: P) -> P:
    """Return a copy with "Infinity" for a number like 1e999, which protobuf cannot write."""
    proto = deepcopy(proto)
    _spell_infinities(proto)
    return proto


def _spell_infinities(value: Any) -> None:
    if hasattr(value, "number_value") and not math.isfinite(number := value.number_value):
        value.string_value = json.dumps(number)
    elif hasattr(value, "ListFields"):
        for _, field in value.ListFields():
            _spell_infinities(field)
    elif isinstance(value, Iterable) and not isinstance(value, str | bytes):
        for each in value.values() if isinstance(value, Mapping) else value:
            _spell_infinities(each)


def _as_json(proto: StreamResponse | Task | Message | Part) -> Any:
    return _whole_numbers(MessageToDict(writable(proto)))


def _whole_numbers(value: Any) -> Any:
    """Turn whole floats into integers. Protobuf has only floats, so a 3 would show as 3.0."""
    if isinstance(value, dict):
        return {key: _whole_numbers(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [_whole_numbers(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
