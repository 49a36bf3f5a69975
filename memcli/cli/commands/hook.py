"""The commands that set the hook up in Claude Code or Codex, and that those clients run."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from difflib import unified_diff
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from memcli.cli.app import command
from memcli.cli.env import Env
from memcli.cli.options import StoreMasked
from memcli.cli.output import notice, safe, say
from memcli.errors import InvalidError
from memcli.integrations.hooks import install
from memcli.integrations.hooks.clients import CLAUDE_CODE, CLIENTS, CODEX, Client
from memcli.integrations.hooks.install import (
    Backup,
    FileChange,
    Hook,
    Server,
    SettingsEntry,
    StatusLine,
)
from memcli.system import extras
from memcli.system.locations import always_masks, expanded
from memcli.text.masking import redact

_LINE_STYLES = {"+": "green", "-": "red", "@": "dim"}


@command(
    "hook",
    ["hook install claude-code", "hook install codex --project --yes", "hook uninstall"],
)
def hook(
    env: Env,
    action: Annotated[
        Literal["install", "uninstall", "run"],
        typer.Argument(metavar="ACTION", help="install, uninstall, or run, which a client calls."),
    ],
    client: Annotated[
        Literal["claude-code", "codex"] | None,
        typer.Argument(
            metavar="CLIENT", help="claude-code or codex. To uninstall, both by default."
        ),
    ] = None,
    project: Annotated[
        bool, typer.Option("--project", help="For the project in this folder, not for the user.")
    ] = False,
    no_mcp: Annotated[
        bool, typer.Option("--no-mcp", help="Leave the MCP server as it is.")
    ] = False,
    no_statusline: Annotated[
        bool, typer.Option("--no-statusline", help="Leave Claude Code's status line as it is.")
    ] = False,
    no_start: Annotated[
        bool, typer.Option("--no-start", help="Add nothing at the start of a new session.")
    ] = False,
    masks: StoreMasked = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
) -> None:
    """Set up the hook that gives Claude Code or Codex a brief after each compaction.

    At the start of a new session, it names the project's last three, and gives its pinned notes.
    """
    folder = Path.cwd() if project else None
    if action == "run":  # From a command line, `cli.main` has taken it.
        raise typer.BadParameter("A client starts this itself, as `memcli hook run`.")
    if action == "uninstall":
        clients = [CLIENTS[client]] if client else CLIENTS.values()
        # The last to come is the first to go.
        entries = [e for each in clients for e in reversed(_entries(each, no_mcp, no_statusline))]
        _uninstall(entries, folder, yes)
    elif client is None:
        raise typer.BadParameter("Name a client: claude-code or codex.")
    elif env.path == ":memory:":
        raise InvalidError("The hook needs a database file. Give --db the path of one.")
    else:
        database = expanded(env.path).absolute()
        options = ["--db", str(database)]
        if masks or always_masks():
            options.append("--redact")
        _install(_entries(CLIENTS[client], no_mcp, no_statusline, no_start), folder, options, yes)


@command("statusline", ["statusline < status.json"])
def statusline(env: Env) -> None:
    """Print Claude Code's status line: the context, the cost and the cache.

    It reads the client's JSON on standard input, and warns before a compaction
    and when a call keeps failing. `memcli hook install claude-code` sets it up.
    """
    # From a command line, `cli.main` has taken it.
    raise typer.BadParameter("Claude Code starts this itself, as `memcli statusline`.")


def _entries(
    client: Client, no_mcp: bool, no_statusline: bool, no_start: bool = False
) -> list[SettingsEntry]:
    entries: list[SettingsEntry] = [Hook(client, at_start=not no_start)]
    if not no_mcp:
        entries.append(Server(client))
    if client is CLAUDE_CODE and not no_statusline:
        entries.append(StatusLine())
    return entries


@contextmanager
def _failing_on_closed_output() -> Iterator[None]:
    """Treat a closed output as an error, since the work is then only half done."""
    try:
        yield
    except BrokenPipeError:
        raise InvalidError("The output was closed before all was done. Run this again.") from None


@_failing_on_closed_output()
def _install(
    wanted: list[SettingsEntry], project: Path | None, options: list[str], yes: bool
) -> None:
    client, entries = wanted[0].client, [each for each in wanted if _can_add(each, project)]
    plans = [
        partial(install.plan, each.file(project), partial(each.add, options=options))
        for each in entries
    ]
    for plan in plans:  # A file that cannot be parsed stops everything, before any is changed.
        plan()
    for entry, plan in zip(entries, plans, strict=True):
        path = entry.file(project)
        if not _differs(plan()):
            say(f"The {entry.title} is in {path} already.")
        elif _confirm(plan(), _question(entry), yes):
            install.apply(plan())  # Afresh: a running client may have written while we asked.
            backup = Backup(path).path
            kept = f" The old file is kept as {backup}" if backup.exists() else ""
            say(f"Added the {entry.title}.{kept}")
        elif isinstance(entry, Hook):
            notice("Nothing was changed.")
            raise typer.Exit(1)
    say(f"Restart {client.title}. `memcli doctor` shows when the hook last ran.")
    if client is CODEX:
        trusted = ", in a project that you trust" if project else ""
        notice(
            f"Codex skips a new hook until you approve it. It asks when it next starts{trusted}."
        )
    if project:
        notice("These files hold paths of this machine. Keep them out of version control.")


def _can_add(entry: SettingsEntry, project: Path | None) -> bool:
    """Return whether an entry can be added, and tell the user if it cannot."""
    if isinstance(entry, StatusLine) and (path := entry.taken_in(project)):
        notice(
            f"{path} has a status line of your own, which is left as it is. To show memcli's too,"
            " have yours pass its input to `memcli statusline`."
        )
        return False
    return not isinstance(entry, Server) or _can_register(entry, project)


def _can_register(server: Server, project: Path | None) -> bool:
    path = server.file(project)
    if not extras.is_installed("mcp"):
        notice(
            "To let the agent look up what a brief names, install memcli's `mcp` extra, and run"
            f" this again. {extras.how_to_install('mcp')}"
        )
        return False
    if install.query(path, server.is_taken):
        notice(
            f"{path} has an MCP server of your own named memcli, which is left as it is. Remove it"
            " and run this again, for one that answers from the agent's own session."
        )
        return False
    return True


def _question(entry: SettingsEntry) -> str:
    if isinstance(entry, Hook):
        return "Add this hook?"
    if isinstance(entry, StatusLine):
        return "Add this status line too, which shows the context, the cost and the cache?"
    return "Add this MCP server too, so that the agent can search its own session?"


@_failing_on_closed_output()
def _uninstall(entries: list[SettingsEntry], project: Path | None, yes: bool) -> None:
    plans: dict[SettingsEntry, Callable[[], FileChange]] = {
        each: partial(install.plan_undo, each.file(project), each.remove) for each in entries
    }
    found = [entry for entry, plan in plans.items() if _differs(plan())]
    if not found:
        where = "in this project" if project else "for this user. For a project's, add --project"
        say(f"Nothing is installed {where}.")
    for entry in found:
        what = f"the {entry.title} from {entry.client.title}"
        if _confirm(plans[entry](), f"Remove {what}?", yes):
            install.apply_undo(plans[entry]())
            say(f"Removed {what}.")


def _differs(change: FileChange) -> bool:
    return change.before != change.after


def _confirm(change: FileChange, question: str, yes: bool) -> bool:
    """Show a change, with the secrets near it masked, and ask."""
    fate = " (new)" if change.before is None else " (removed)" if change.after is None else ""
    say(f"{change.path}{fate}", "bold")
    before, after = (redact(text or "").splitlines() for text in (change.before, change.after))
    for line in list(unified_diff(before, after, n=1, lineterm=""))[2:]:
        say(line, _LINE_STYLES.get(line[0], ""))
    if not yes and not sys.stdin.isatty():
        raise InvalidError("There is no terminal to ask on, so nothing was changed. Add --yes.")
    return yes or typer.confirm(safe(question), err=True)
