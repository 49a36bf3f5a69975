"""The command that gives `Memory.fit` to programs in other languages."""

from __future__ import annotations

import gc
import sys
from contextlib import redirect_stdout

import typer

from memcli.cli.app import command
from memcli.cli.env import Env
from memcli.cli.options import StoreMasked


@command("fit", ["fit --db agent.db", "fit --db agent.db --redact < requests.jsonl"])
def fit(env: Env, redact: StoreMasked = False) -> None:
    """Keep an agent in any language within a budget, in JSON Lines on stdio.

    Send {"session", "messages", "budget"} before each request, and get
    {"messages", "tokens", "compacted"}. Send {"session", "reply"} after it, and
    get {}. A bad line gets {"error"}. It runs until its input ends.
    """
    if env.shell.in_repl:
        raise typer.BadParameter("A program starts this itself, as `memcli fit`.")
    if env.flagged_session:
        raise typer.BadParameter("Each line names its own session.", param_hint="--session")
    from memcli.integrations.json_lines import FitServer

    gc.set_threshold(700, 10, 10)  # The usual rate. At `main`'s, closed sessions would pile up.
    server, answers = FitServer(env.catalog, redact=redact), sys.stdout.buffer
    env.callback(server.finish)
    with redirect_stdout(sys.stderr):  # A user's own policy may print.
        for line in sys.stdin.buffer:
            answers.write(server.answer(line))
            answers.flush()
