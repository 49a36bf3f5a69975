"""The messages that `fit` adds to a caller's, each as the provider will take it."""

from __future__ import annotations

from typing import NamedTuple

from memcli.context.parts import Part
from memcli.context.turns import Turn
from memcli.messages.fields import Json
from memcli.messages.read import MESSAGE_TOKENS, Message
from memcli.messages.write import (
    DIGEST_HEADING,
    STYLES,
    UNSIGNED,
    calls_in,
    made_up_id,
    sendable,
    to_plain,
)
from memcli.steps import Step, is_models_note


class Dialect(NamedTuple):
    """What a provider asks of the messages that memcli makes up, as the caller's own show it."""

    style: str = "openai"
    has_tools: bool = True
    """Bedrock refuses a call in a request without tools."""
    is_signed: bool = False
    """Gemini refuses a call without a signature."""
    reasons_in: str | None = None
    """DeepSeek and Kimi refuse a call without this field."""
    answers_results: bool = False
    """Mistral refuses a user's message straight after a result."""


_CHAT = Dialect()


def made_up(shown: Turn | str, dialect: Dialect = _CHAT) -> list[Message]:
    """Return the messages for a note or a marker. A text alone has the same form in every style."""
    if not isinstance(shown, str) and is_models_note(shown[0]):
        if not dialect.has_tools:
            return [Message({"role": "assistant", "content": sendable(f"Note: {shown[0].text}")})]
        return list(map(Message, _call_and_result(calls_in(shown)[0], dialect)))
    bodies = to_plain([shown], {})
    return [
        Message({"role": each["role"], "content": sendable(each["content"])}) for each in bodies
    ]


def digest_messages(piece: Part, dialect: Dialect) -> list[Message]:
    """Return a digest as a call and its result, or without tools, as the assistant's own words."""
    if not dialect.has_tools:
        text = f"{DIGEST_HEADING}\n{calls_in(piece.steps)[0].result}"
        return [Message({"role": "assistant", "content": sendable(text)})]
    asked, answer = _call_and_result(piece.steps[0], dialect)
    return [Message(asked), Message(answer, _size=MESSAGE_TOKENS + piece.tokens)]


def _call_and_result(call: Step, dialect: Dialect) -> list[Json]:
    if dialect.is_signed:
        call = call.unchecked_copy(extra={"extra_content": UNSIGNED})
    ids = {call.step_number: made_up_id(call.step_number)}
    *_, asked, answer = map(sendable, STYLES[dialect.style]([(call,)], ids))
    return [asked | ({dialect.reasons_in: "…"} if dialect.reasons_in else {}), answer]
