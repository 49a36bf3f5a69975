"""The memory tools and the rolling memory, as an MCP server."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from memcli import __version__
from memcli.errors import MemcliError
from memcli.integrations.tools import MemoryTools
from memcli.memory import Memory

_WRITING = ("compress_tool_results", "note")
_ASKING_PEERS = ("get_tool_result", "rolling_memory")
_INSTRUCTIONS = (
    "Memory of earlier work. It holds your notes and what was recorded in its session, and does"
    " not see your other calls by itself. Start with rolling_memory, which lists pinned notes and"
    " the latest requests. Ids such as TR-7 name earlier results."
)
# The client builds its own context and makes its own calls, so these promises would not hold.
_REWORDED = {
    "Shorten results that you are done with, to make room.": (
        "Shorten results in the contexts that memcli builds from this session."
        " Your own context does not change."
    ),
    "everything that you did and were told, also what has left your context": (
        "the notes, messages and calls that are recorded in this session"
    ),
    "whether you did so already": "whether this session has a record of that call",
    "Keep it in your context for good.": "Have rolling_memory list it.",
    "List what you asked of other agents, and then of tools, newest first, with its state.": (
        "List this session's requests to agents, its pinned notes, and its latest tool calls."
    ),
}


class _ServedTools(MemoryTools):
    _fresh = "Fresh, going by the recorded calls alone"
    _no_such_call = "This session has no record of that call. You may still have made it."
    _lists_pinned_notes = True


def build_server(memory: Memory, budget: int | None = None) -> MCPServer:
    server = MCPServer(
        "memcli", instructions=_INSTRUCTIONS, version=__version__, log_level="WARNING"
    )
    tools = _ServedTools(memory, budget)
    for tool in tools.functions():
        function = inspect.unwrap(tool).__get__(tools)
        hints = ToolAnnotations(
            read_only_hint=function.__name__ not in _WRITING,
            destructive_hint=False,
            open_world_hint=function.__name__ in _ASKING_PEERS,
        )
        server.add_tool(
            _reporting(function),
            description=_description(function),
            annotations=hints,
            structured_output=False,
        )

    def rolling_memory() -> str:
        """This session's requests to agents, its pinned notes, and its latest tool calls."""
        return tools.rolling_memory()

    server.resource("memcli://rolling", mime_type="text/plain")(_reporting(rolling_memory))
    return server


def _description(function: Callable[..., str]) -> str:
    text = inspect.getdoc(function) or ""
    for promise, truth in _REWORDED.items():
        text = text.replace(promise, truth)
    return text


def _reporting(function: Callable[..., str]) -> Callable[..., str]:
    """The SDK hides a plain exception's text, and cannot send a lone surrogate."""

    @wraps(function)
    def answer(*args: Any, **kwargs: Any) -> str:
        try:
            return function(*args, **kwargs).encode(errors="backslashreplace").decode()
        except MemcliError as error:
            raise ToolError(str(error)) from None

    return answer
