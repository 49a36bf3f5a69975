"""The commands that tell an agent what it lacks: after a compaction, or in a new session."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

import typer

from memcli.cli import options
from memcli.cli.app import command
from memcli.cli.env import Env
from memcli.cli.options import JsonOption
from memcli.cli.output import notice, paged, print_json, write


@command("brief", ["brief", "brief --at 120"], supports_at=True)
def brief(env: Env, as_json: JsonOption = False) -> None:
    """Print what the agent would most need back after a compaction, in at most 10,000 bytes."""
    from memcli.integrations.hooks.install import lookup_tool

    session = env.existing()
    info = session.info()
    tool = lookup_tool(info.format, env.catalog.file, Path(info.folder or ""))
    text = session.brief(lookup_tool=tool).text
    if as_json:
        print_json({"text": text, "bytes": len(text.encode())})
    elif text:
        with paged() as out:
            write(out, text)
    else:
        notice(f"Session {env.session.name!r} has nothing that its agent would need back.")


@command(
    "handoff", ["handoff", "handoff 4f2a --to codex", "handoff --at 120 --json"], supports_at=True
)
def handoff(
    env: Env,
    name: options.SessionArgument = None,
    to: Annotated[
        Literal["claude-code", "codex"] | None,
        typer.Option(help="Start this client with it, in the session's folder."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write a brief from which a new session can take over the work, in at most 10,000 bytes."""
    from memcli.cli.launch import hand_off
    from memcli.integrations.handoff import handoff_text

    if to and as_json:
        raise typer.BadParameter("It does not go with --to.", param_hint="--json")
    if name:
        env.named_session, env.flagged_session = name, True
    session = env.existing()
    if to:
        hand_off(env, session, to)
        return
    text = handoff_text(env.catalog, session)
    if as_json:
        print_json({"session": session.name, "text": text, "bytes": len(text.encode())})
    elif text:
        with paged() as out:
            write(out, text)
    else:
        notice(f"Session {session.name!r} has nothing to hand over.")
