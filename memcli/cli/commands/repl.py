"""The command that opens the REPL."""

from __future__ import annotations

from memcli.cli.app import command
from memcli.cli.env import Env


@command("repl", ["repl", "repl -s devops", "repl < commands.txt"])
def repl(env: Env) -> None:
    """Open the REPL, where every command is `:name`. It also reads commands from a pipe."""
    if not env.shell.in_repl:
        from memcli.cli.repl import loop

        loop.run_repl(env)
