"""One of a caller's messages, in any provider's style: what it holds, and how large it is."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from memcli.values import as_text, fingerprint, to_json
from memcli.wire.content import MEDIA_TOKENS, is_media
from memcli.wire.fields import Json
from memcli.wire.rendering import sendable
from memcli.wire.responses import is_call, is_output

Role = Literal["system", "user", "reply", "result"]
Count = Callable[[str], int]

MESSAGE = 4
"""The tokens that a message costs beside its content."""

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "tool": "result",
    "function": "result",
}
_NOT_READ = frozenset(
    {
        *("role", "type", "status", "id", "call_id", "tool_call_id", "tool_use_id"),
        *("signature", "encrypted_content", "extra_content", "provider_data"),
        *("cache_control", "annotations", "logprobs", "encrypted_index"),
        *("parsed", "parsed_arguments", "audio"),
    }
)
"""The fields whose text no model reads."""


@dataclass(eq=False)
class Message:
    body: Json
    """A copy that the caller cannot reach. Nothing changes it."""
    index: int | None = None
    """Its place in the caller's list. One that memcli made up has none."""
    intact: bool = False
    """Whether it still says all that the caller's does."""
    halved: bool = False
    """Anthropic has results and the user's next words in one message, which here is two."""
    _size: int | None = field(default=None, repr=False)

    @cached_property
    def role(self) -> Role:
        if self.results and self.body.get("type") != "mcp_call":
            return "result"
        return _ROLES.get(self.body.get("role") or "", "reply")

    @cached_property
    def calls(self) -> list[Json]:
        body = self.body
        if is_call(body) or body.get("type") == "mcp_call":
            return [body]
        older = [body["function_call"]] if body.get("function_call") else []
        return list(body.get("tool_calls") or older or blocks(body, "tool_use"))

    @cached_property
    def results(self) -> list[Json]:
        body = self.body
        if body.get("role") in ("tool", "function") or body.get("type") == "mcp_call":
            return [body]
        return [body] if is_output(body) else blocks(body, "tool_result")

    @cached_property
    def thinking(self) -> list[Json]:
        """The blocks that Claude signs. LiteLLM has them in a list of their own."""
        own = blocks(self.body, "thinking", "redacted_thinking")
        return [*own, *(self.body.get("thinking_blocks") or ())]

    @cached_property
    def digest(self) -> bytes:
        return digest_of(self.body).encode()

    def size(self, count: Count) -> int:
        if self._size is None:
            self._size = MESSAGE * max(len(self.results), 1) + size_of(self.body, count)
        return self._size

    def changed(self, body: Json) -> Message:
        return self if body == self.body else Message(body, self.index, halved=self.halved)


def read(body: Json, index: int) -> list[Message]:
    """The message, or its two halves."""
    to_json(body)  # Refuses what no SDK could send.
    whole = Message(clean := sendable(body), index, intact := clean == body)
    results = blocks(whole.body, "tool_result")
    if not results or len(results) == len(body["content"]):
        return [whole]
    rest = [block for block in whole.body["content"] if not any(block is r for r in results)]
    return [
        Message(whole.body | {"content": half}, index, intact, True) for half in (results, rest)
    ]


def plain(value: Any) -> Any:
    """A deep copy, with an SDK's objects as the dicts that it would send."""
    if isinstance(value, str):
        return value
    if isinstance(value, Mapping):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if hasattr(value, "model_dump"):
        unsent = getattr(value, "__api_exclude__", None)
        return value.model_dump(exclude=unsent, exclude_none=True, by_alias=True, warnings=False)
    return value


def blocks(body: Json, *kinds: str) -> list[Json]:
    content = body.get("content")
    found = content if isinstance(content, list) else ()
    return [each for each in found if isinstance(each, dict) and each.get("type") in kinds]


def size_of(value: Any, count: Count) -> int:
    """The tokens of all the text in a message or a part of one, and a guess for each image."""
    if isinstance(value, list):
        return sum(size_of(each, count) for each in value)
    if not isinstance(value, dict):
        return count(value) if isinstance(value, str) else 0
    if value.get("type") == "redacted_thinking":
        return 0
    if value.get("type") == "image_generation_call":
        return MEDIA_TOKENS
    source = value.get("source")
    if is_media(value) and not (isinstance(source, dict) and source.get("type") == "text"):
        return MEDIA_TOKENS
    return sum(
        count(as_text(each)) if key in ("input", "arguments") else size_of(each, count)
        for key, each in value.items()
        if key not in _NOT_READ
    )


def digest_of(value: Any) -> str:
    """The same for what a provider takes as the same: cache marks may come and go."""
    return fingerprint(to_json(_unmarked(value)))


def _unmarked(value: Any) -> Any:
    if isinstance(value, list):
        parts = [_unmarked(each) for each in value]
        only = parts[0] if len(parts) == 1 and isinstance(parts[0], dict) else {}
        return only["text"] if only.keys() == {"type", "text"} else parts
    if isinstance(value, dict):
        return {k: _unmarked(value[k]) for k in sorted(value, key=str) if k != "cache_control"}
    return value
