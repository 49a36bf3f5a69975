"""The command that serves a session over MCP."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Annotated, Literal

import typer

from memcli.cli.app import command
from memcli.cli.env import Env
from memcli.cli.options import StoreMasked
from memcli.errors import InvalidError


@command("mcp", ["mcp", "mcp --db agent.db -s deploy", "mcp --client codex"])
def mcp(
    env: Env,
    client: Annotated[
        Literal["claude-code", "codex"] | None,
        typer.Option(
            metavar="NAME",
            help="claude-code or codex: answer each call from that agent's own session.",
        ),
    ] = None,
    redact: StoreMasked = False,
) -> None:
    """Let an agent search its own memory, as an MCP server on stdio.

    Secrets are masked in its answers, unless --client finds the calling agent's own session.
    """
    if env.shell.in_repl:
        raise typer.BadParameter("An MCP client starts this itself, as `memcli mcp`.")
    if client and env.flagged_session:
        raise typer.BadParameter("It does not go with --session.", param_hint="--client")
    if find_spec("mcp") is None:
        raise InvalidError("This needs memcli's `mcp` extra. In a clone: pip install '.[mcp]'")
    from memcli.integrations.hooks.clients import CLIENTS
    from memcli.integrations.mcp import build_client_server, build_server

    if client:
        build_client_server(CLIENTS[client], env.path, env.encoding, redact=redact).run("stdio")
    else:
        build_server(env.memory(redact=redact)).run("stdio")
