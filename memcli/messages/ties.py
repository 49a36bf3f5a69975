"""The items of a provider's own that a digest cannot stand in for, and the ties between items.

An **item** is a block of a message's content, or a message of the Responses API that has no role.
A **lasting** item bears on all later requests, as a provider's compaction does. An item of an
unknown type may do so too. A **tie** joins items that a provider takes only together, such as a
server tool's call and its result.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from memcli.messages.content import TEXT_TYPES, media_kind
from memcli.messages.fields import Json, dig, first, ident, listed

COMPACTION = "compaction"
SETTINGS = frozenset({"configuration_update", "additional_tools", "tool_addition", "tool_removal"})
"""The types that change the tools or the model's settings from there on."""
PROGRAMS = frozenset({"program", "server_tool_use", "server_tool_call"})
"""The types that the provider runs, and that may call the caller's tools before they end."""

_ORDINARY = TEXT_TYPES.union(
    ("thinking", "redacted_thinking", "reasoning", "reasoning_content"),
    ("refusal", "search_result", "tool_use", "tool_result"),
    ("function_call", "function_call_output", "custom_tool_call", "custom_tool_call_output"),
)
_PASSING = frozenset(
    {
        *("program", "program_output", "mcp_approval_request", "mcp_approval_response"),
        *("executable_code", "code_execution_result", "fallback"),
        *("reasoning_deadline", "current_time_reminder", "compaction_trigger"),
    }
)
_TOOL_ENDINGS = ("_call", "_call_output", "_tool_use", "_tool_result")
_TIES = ("call_id", "tool_use_id", "tool_call_id", "approval_request_id", "id")


class Item(NamedTuple):
    """A block or an item, with the place of its message in the caller's list."""

    source: int | None
    body: Json

    @property
    def kind(self) -> str:
        return kind_of(self.body)

    @property
    def key(self) -> tuple[int | None, str, str]:
        """What it is known by, also after it has been shortened."""
        return self.source, self.kind, str(first(self.body, *_TIES))

    @property
    def ids(self) -> list[str]:
        """Its own id, and those of the items that it answers."""
        keys: tuple[str, ...] = _TIES
        if not _is_known(self.kind):
            keys = tuple(key for key in self.body if key == "id" or str(key).endswith("_id"))
        return [id for key in keys if isinstance(id := self.body.get(key), str) and id]

    @property
    def caller(self) -> str | None:
        """The id of the provider's program that made this call, if one did."""
        id = dig(self.body, "caller", "tool_id") or dig(self.body, "caller", "caller_id")
        return id if isinstance(id, str) else None

    @property
    def approval(self) -> str | None:
        """The id of the request for approval that it follows from, if there was one."""
        return ident(self.body.get("approval_request_id"))

    def is_known_by(self, id: str) -> bool:
        """Whether later items may name it by this id. An output's `call_id` is its call's."""
        is_output = self.kind.endswith("_output")
        return id == self.body.get("id") or (id == self.body.get("call_id") and not is_output)

    @property
    def is_ordinary(self) -> bool:
        """Whether it is text, media, reasoning, or a call or result of the caller's own tools."""
        return self.kind in _ORDINARY or media_kind(self.body) is not None

    @property
    def lasts(self) -> bool:
        kind = self.kind
        if kind == COMPACTION:  # One that failed has neither.
            return bool(self.body.get("content") or self.body.get("encrypted_content"))
        if kind == "tool_result":  # The result of a search for tools defines those that it found.
            found = listed(self.body.get("content"))
            return any(dig(each, "type") == "tool_reference" for each in found)
        return kind == "tool_search_tool_result" or not (self.is_ordinary or _is_known(kind))


def kind_of(body: Json) -> str:
    """An item's type. A reference to stored reasoning counts as reasoning."""
    kind = body.get("type")
    if kind == "non_standard":  # LangChain wraps the types that it does not know.
        kind = dig(body, "value", "type") or kind
    if kind == "item_reference" or is_reference(body):
        return "reasoning" if str(body.get("id")).startswith("rs_") else "item_reference"
    return str(kind or "text")


def is_reference(body: Json) -> bool:
    """Whether a message names an item that OpenAI has stored, and leaves out its `type`."""
    return "id" in body and body.keys() <= {"id", "type"} and body.get("type") is None


def is_item(message: Json) -> bool:
    """Whether a message is one item, and not a list of blocks."""
    return "role" not in message or message.get("type") == "additional_tools"


def bodies_in(message: Json) -> list[Json]:
    """The items of a message."""
    if is_item(message):
        return [message]
    content = message.get("content")
    return [each for each in content if isinstance(each, dict)] if type(content) is list else []


def notable(message: Json, index: int | None) -> Iterator[Item]:
    """Yield the items of a message that last, or that may be tied to those of another turn."""
    for body in bodies_in(message):
        item = Item(index, body)
        if not item.is_ordinary or item.caller or item.lasts:
            yield item


def _is_known(kind: str) -> bool:
    return kind in _ORDINARY or kind in _PASSING or kind.endswith(_TOOL_ENDINGS)
