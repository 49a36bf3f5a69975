"""OpenAI chat messages: bare, or in a request, a response or a benchmark's record of a run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from memcli.messages.fields import Json, dig, ident, objects, word
from memcli.traces.format import Format, Record, objects_in
from memcli.traces.layout import ConversationBuilder, CountedReply, Layout, list_under, request_in
from memcli.traces.providers import add_response_request, read_message

_KEYS = ("messages", "traj", "trajectory", "conversation", "history", "chat_history")
_ANTHROPIC_BLOCKS = frozenset({"tool_use", "tool_result", "thinking", "redacted_thinking"})


def messages_in(document: Json) -> list[Any] | None:
    """A document's system prompt, messages and reply, or None if it is no such document."""
    if "role" in document:
        return None
    request = request_in(document)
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


def is_anthropic(head: Sequence[Record]) -> bool:
    """Whether a file's messages are Anthropic's, and not OpenAI's."""
    messages = [message for message in LAYOUT.sample(head) if "role" in message]
    if not messages or any(message.get("tool_calls") for message in messages):
        return False
    blocks = (block for message in messages for block in objects(message.get("content")))
    return any(word(block.get("type")) in _ANTHROPIC_BLOCKS for block in blocks) or any(
        "system" in value or "stop_reason" in value for value in objects_in(head)
    )


def _detect(head: Sequence[Record]) -> bool:
    return any(map(_is_message, LAYOUT.sample(head))) and not is_anthropic(head)


def _read(builder: ConversationBuilder, message: Json) -> None:
    before = builder.last
    read_message(builder, message)
    if word(message["role"]) == "assistant":
        add_response_request(builder, message, after=before)
        builder.replies.append(CountedReply(before, response=message))


def _finish(builder: ConversationBuilder) -> None:
    """Add the document's counts. Beside `choices` they are the last reply's, and else a total."""
    document, replies = builder.document, builder.replies
    response = document.get("response") or document
    if dig(response, "choices") and replies:
        add_response_request(builder, response, after=replies[-1].after)
    elif not any(dig(reply.response, "usage") for reply in replies):
        add_response_request(builder, document, calls=len(replies))
    builder.run.model = builder.run.model or ident(dig(request_in(document), "model"))


LAYOUT = Layout(messages_in, _read, _finish)
FORMAT = Format("openai_chat", _detect, LAYOUT.read)
