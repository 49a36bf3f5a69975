"""The command that opens the full-screen browser."""

from __future__ import annotations

import os
import sys
from typing import Annotated

import typer

from memcli.cli import candidates
from memcli.cli.app import command
from memcli.cli.env import Env
from memcli.cli.options import DEFAULT_BUDGET, Policy, given_policy, parsed
from memcli.errors import InvalidError
from memcli.text.units import parse_count


@command(
    "browse",
    ["browse", "browse --list", "browse 4f2a --follow", "browse --policy trim --budget 8k"],
)
def browse(
    env: Env,
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="SESSION",
            help="A session, or the start of its name. Default: the current one.",
            autocompletion=candidates.session_names,
        ),
    ] = None,
    listed: Annotated[bool, typer.Option("--list", help="Start at the list of sessions.")] = False,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Start at the end, and keep up as it grows.")
    ] = False,
    policy: Policy = None,
    budget: Annotated[
        str | None,
        typer.Option(metavar="TOKENS", help=f"The policy's budget. Default: {DEFAULT_BUDGET}."),
    ] = None,
) -> None:
    """Look through sessions full-screen: each step, and the memory at that step."""
    chosen, tokens = given_policy(policy), parsed("--budget", parse_count, budget or DEFAULT_BUDGET)
    session = env.existing(env.by_prefix(name) if name else env.present.name)
    if not (sys.stdin.isatty() and sys.stdout.isatty()) or os.environ.get("TERM") == "dumb":
        others = ", ".join(map(env.typed, ("sessions", "show", "context --at N", "compactions")))
        raise InvalidError(f"The browser needs a terminal. Use {others} or {env.typed('report')}.")

    from memcli.cli.browser.app import Browser
    from memcli.cli.browser.settings import Settings

    is_wanted = name or env.named_session or follow or session.info().steps
    step = None if name or follow else env.cursor
    settings = Settings(chosen, tokens, bool(policy or budget), follow, step)
    browser = Browser(env.catalog, session.name if is_wanted and not listed else None, settings)
    browser.run()
    if browser.return_code:
        raise typer.Exit(browser.return_code)
