"""The command that serves a session over MCP."""

from __future__ import annotations

from importlib.util import find_spec

import typer

from memcli.cli.app import command
from memcli.cli.env import Env
from memcli.errors import InvalidError


@command("mcp", "Recall", ["mcp", "mcp --db agent.db -s deploy"])
def mcp(env: Env) -> None:
    """Serve the memory tools and the rolling memory to an MCP client, over stdio."""
    if env.shell.in_repl:
        raise typer.BadParameter("An MCP client starts this itself, as `memcli mcp`.")
    if find_spec("mcp") is None:
        raise InvalidError("This needs memcli's `mcp` extra. In a clone: pip install '.[mcp]'")
    from memcli.integrations.mcp import build_server

    build_server(env.memory()).run("stdio")
