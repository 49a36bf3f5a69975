"""Claude Code and Codex: where their files are, and when their hook last ran."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from memcli.system import agents
from memcli.system.locations import atomic_write, cache_folder, data_folder, is_set
from memcli.values import as_utc, wall_clock

_USER = os.getuid() if hasattr(os, "getuid") else 0


@dataclass(frozen=True)
class Client:
    """A coding agent that can run memcli's hook."""

    name: str
    format: str
    """The format of its transcripts."""
    agent: agents.Agent
    shell_variable: str
    """A variable that it sets for the commands that its agent runs."""

    @property
    def title(self) -> str:
        return self.agent.title

    @property
    def home(self) -> Path:
        return self.agent.home

    def hooks_file(self, project: Path | None) -> Path:
        """Return the file that lists hooks: a project's, or else the user's own."""
        if self is CODEX:
            return (project / self.agent.folder if project else self.home) / "hooks.json"
        # The local file is not shared with a team, for whom this machine's paths would be wrong.
        return project / ".claude/settings.local.json" if project else self.home / "settings.json"

    def servers_file(self, project: Path | None) -> Path:
        """Return the file that lists MCP servers: a project's, or else the user's own."""
        if self is CODEX:
            return (project / self.agent.folder if project else self.home) / "config.toml"
        if project:
            return project / ".mcp.json"
        return (self.home if self.agent.moved_to else Path.home()) / ".claude.json"


CLAUDE_CODE = Client("claude-code", "claude_code", agents.CLAUDE_CODE, "CLAUDECODE")
CODEX = Client("codex", "codex", agents.CODEX, "CODEX_THREAD_ID")
CLIENTS = {client.name: client for client in (CLAUDE_CODE, CODEX)}


def client_of(format: str | None) -> Client | None:
    """Return the client that writes transcripts in this format."""
    return next((client for client in CLIENTS.values() if client.format == format), None)


def calling_client() -> Client | None:
    """Return the client whose agent started this process, if its environment shows one."""
    return next((client for client in CLIENTS.values() if is_set(client.shell_variable)), None)


class HookRun(NamedTuple):
    """How one run of the hook ended."""

    time: datetime
    failed: bool
    detail: str
    """What happened. It never quotes a transcript, which `forget` could not reach here."""


def record(client: str | None, detail: str, *, failed: bool) -> None:
    """Save how a run of the hook ended, in the first folder that can be written."""
    text = json.dumps({"time": wall_clock().isoformat(), "detail": detail})
    for path in _places(client, failed):
        with suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with atomic_write(path) as draft:
                draft.write_text(text, encoding="utf-8")
            return


def latest(client: str | None, *, failed: bool) -> HookRun | None:
    """Return the last run that failed, or the last that did not.

    A `client` of None stands for the runs that ended before their client was known.
    """
    found = []
    for path in _places(client, failed):
        with suppress(OSError, ValueError, TypeError, KeyError):
            if path.is_file() and path.lstat().st_uid == _USER:
                kept = json.loads(path.read_bytes())
                time = as_utc(datetime.fromisoformat(kept["time"]))
                found.append(HookRun(time, failed, str(kept["detail"])))
    return max(found, default=None)


def _places(client: str | None, failed: bool) -> Iterator[Path]:
    name = f"hook-{client or 'unknown'}-{'failed' if failed else 'ran'}.json"
    yield data_folder() / name
    yield cache_folder() / name
    with suppress(OSError):
        yield Path(tempfile.gettempdir(), f"memcli-{_USER}-{name}")
