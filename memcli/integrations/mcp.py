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
from memcli.calls.summaries import summarize
from memcli.errors import MemcliError
from memcli.integrations.tools import MemoryTools
from memcli.memory import Memory

_WRITING = ("compress_tool_results", "note")
_INSTRUCTIONS = (
    "Memory of earlier work. Search it, or check a call, before doing something again."
    " Ids such as TR-7 name earlier results."
)


def build_server(memory: Memory, budget: int | None = None) -> MCPServer:
    server = MCPServer(
        "memcli", instructions=_INSTRUCTIONS, version=__version__, log_level="WARNING"
    )

    def rolling_memory() -> str:
        """List your latest outgoing requests, to tools and to other agents, oldest first."""
        tasks = memory.rolling.tasks()
        lines = (f"[{task.id}] {task.state}: {summarize(task)}" for task in tasks)
        return "\n".join([f"Rolling Memory ({len(tasks)} outgoing requests)", *lines])

    tools = MemoryTools(memory, budget)
    functions = [inspect.unwrap(tool).__get__(tools) for tool in tools.functions()]
    for function in (*functions, rolling_memory):
        hints = ToolAnnotations(
            read_only_hint=function.__name__ not in _WRITING,
            destructive_hint=False,
            open_world_hint=False,
        )
        server.add_tool(_reporting(function), annotations=hints, structured_output=False)
    server.resource("memcli://rolling", mime_type="text/plain")(_reporting(rolling_memory))
    return server


def _reporting(function: Callable[..., str]) -> Callable[..., str]:
    """The SDK hides a plain exception's text, and cannot send a lone surrogate."""

    @wraps(function)
    def answer(*args: Any, **kwargs: Any) -> str:
        try:
            return function(*args, **kwargs).encode(errors="backslashreplace").decode()
        except MemcliError as error:
            raise ToolError(str(error)) from None

    return answer
