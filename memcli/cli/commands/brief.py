"""The command that prints what an agent would need back after a compaction."""

from __future__ import annotations

from pathlib import Path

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
