"""Where Claude Code and Codex keep their settings and transcripts."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from memcli.machine import agents


@dataclass(frozen=True)
class Client:
    name: str
    format: str
    """That of its transcripts."""
    agent: agents.Agent

    @property
    def title(self) -> str:
        return self.agent.title

    @property
    def home(self) -> Path:
        return self.agent.home

    def hooks_file(self, project: Path | None) -> Path:
        """The user's own, or that of a project."""
        if self is CODEX:
            return (project / self.agent.folder if project else self.home) / "hooks.json"
        # The local file is not shared with a team, for whom this machine's paths would be wrong.
        return project / ".claude/settings.local.json" if project else self.home / "settings.json"

    def servers_file(self, project: Path | None) -> Path:
        """The file that lists MCP servers."""
        if self is CODEX:
            return (project / self.agent.folder if project else self.home) / "config.toml"
        if project:
            return project / ".mcp.json"
        return (self.home if self.agent.moved_to else Path.home()) / ".claude.json"


CLAUDE_CODE = Client("claude-code", "claude_code", agents.CLAUDE_CODE)
CODEX = Client("codex", "codex", agents.CODEX)
CLIENTS = {client.name: client for client in (CLAUDE_CODE, CODEX)}


def client_of(format: str | None) -> Client | None:
    """The client that writes transcripts in this format."""
    return next((client for client in CLIENTS.values() if client.format == format), None)
