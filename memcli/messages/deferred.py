"""Deferred tools, whose definitions a provider keeps from the model until a search finds them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from memcli.messages.fields import listed

if TYPE_CHECKING:
    from memcli.messages.read import MessageGroup


def loaded_tools(tools: Any, turns: Iterable[MessageGroup]) -> list[Any]:
    """The tool definitions that a model reads along with these turns.

    Claude reads a deferred tool once a message refers to it. OpenAI's models always read its name
    and description, and get the rest in a message, where it is counted.
    """
    found = {name for turn in turns for each in turn.messages for name in each.tool_references}
    return [shown for tool in listed(tools) if (shown := _loaded(tool, found))]


def _loaded(tool: Any, found: set[str]) -> Any:
    if not isinstance(tool, dict):
        return tool
    if tool.get("type") == "namespace":
        inner = listed(tool.get("tools"))
        return tool | {"tools": [each for each in inner if not _is_deferred(each)]}
    own = tool["function"] if isinstance(tool.get("function"), dict) else tool
    if not (_is_deferred(tool) or _is_deferred(own)) or str(own.get("name")) in found:
        return tool
    if "input_schema" in tool:
        return None
    return {key: own[key] for key in ("name", "description") if key in own}


def _is_deferred(tool: Any) -> bool:
    return isinstance(tool, dict) and tool.get("defer_loading") is True
