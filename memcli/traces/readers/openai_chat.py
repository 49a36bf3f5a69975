"""OpenAI chat messages: bare, or in a request, a response or a benchmark's record of a run."""

from __future__ import annotations

from typing import Any

from memcli.traces.conversations import Layout, list_under
from memcli.wire.chat import read_message
from memcli.wire.fields import Json, objects

_KEYS = ("messages", "traj", "trajectory", "conversation", "history", "chat_history")


def messages_in(document: Json) -> list[Any] | None:
    if "role" in document:
        return None
    request = document.get("request") or document.get("body") or document
    asked = list_under(request, *_KEYS)
    answered = _reply(document.get("response") or document)
    if asked is None:
        return answered or None
    system = [{"role": "system", "content": request["system"]}] if "system" in request else []
    return [*system, *asked, *answered]


def _reply(response: Any) -> list[Any]:
    if isinstance(response, dict) and "role" in response:
        return [response]
    return [choice.get("message") for choice in objects(list_under(response, "choices"))[:1]]


def _is_message(message: Json) -> bool:
    return "role" in message and ("content" in message or "tool_calls" in message)


LAYOUT = Layout(messages_in, read_message)
FORMAT = LAYOUT.as_format("openai_chat", _is_message)
