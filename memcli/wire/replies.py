"""What a provider's SDK returns for a request."""

from __future__ import annotations

from typing import Any, NamedTuple

from memcli.errors import InvalidError
from memcli.wire.fields import Json, dig, ident, listed, word
from memcli.wire.messages import blocks, plain
from memcli.wire.usage import counts_in


class Reply(NamedTuple):
    messages: list[Json]
    model: str | None = None
    counts: Json | None = None
    """Under the names of `Request`."""
    id: str | None = None
    is_one_prompt: bool = True
    """False if the provider ran tools of its own, and counted the prompt anew after each."""


def read_reply(given: Any) -> Reply:
    """A chat completion, Anthropic's message, a response, or just an assistant's message."""
    body = plain(given)
    if not isinstance(body, dict):
        raise InvalidError(
            f"A reply must be a dict or an SDK's response, not {type(given).__name__}."
            " Of a stream, pass the final response."
        )
    if "choices" in body:
        messages = [dig(choice, "message") for choice in listed(body["choices"])[:1]]
        if not messages or not messages[0]:
            raise InvalidError("The reply has no `choices[0].message`. A chunk is no whole reply.")
    elif isinstance(body.get("output"), list):
        messages = body["output"]
    elif body.get("role") == "assistant":
        messages = [{key: each for key, each in body.items() if key not in ("model", "usage")}]
    else:
        raise InvalidError('The reply has no "choices", no "output", and no assistant\'s "role".')
    usage = body["usage"] if isinstance(body.get("usage"), dict) else {}
    is_one_prompt = not any(_is_served(each) for each in messages if isinstance(each, dict))
    model, id = ident(body.get("model")), ident(body.get("id"))
    return Reply(messages, model, counts_in(usage), id, is_one_prompt)


def _is_served(message: Json) -> bool:
    """Whether it holds a call that the provider ran itself. Such an item has no `call_id`."""
    is_item = word(message.get("type")).endswith("_call") and "call_id" not in message
    return is_item or bool(blocks(message, "server_tool_use", "mcp_tool_use"))
