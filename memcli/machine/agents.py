"""Where coding agents keep their sessions on this computer."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Agent:
    title: str
    variable: str
    """The agent's own setting that moves its folder."""
    folder: str
    """Within the home folder, if that is not set."""
    patterns: tuple[str, ...]
    """Its traces within that folder, and none of the files that it keeps beside them."""

    @property
    def home(self) -> Path:
        moved = os.environ.get(self.variable)
        return (Path(moved).expanduser() if moved else Path.home() / self.folder).absolute()


CLAUDE_CODE = Agent(
    "Claude Code",
    "CLAUDE_CONFIG_DIR",
    ".claude",
    ("projects/*/*.jsonl", "projects/*/*/subagents/**/agent-*.jsonl"),
)
CODEX = Agent(
    "Codex",
    "CODEX_HOME",
    ".codex",
    tuple(
        f"{folder}/**/rollout-*.jsonl{packed}"
        for folder in ("sessions", "archived_sessions")
        for packed in ("", ".zst")
    ),
)
AGENTS = (
    CLAUDE_CODE,
    CODEX,
    Agent("Gemini CLI", "GEMINI_CLI_HOME", "", (".gemini/tmp/*/chats/**/*.json*",)),
    Agent("Copilot CLI", "COPILOT_HOME", ".copilot", ("session-state/*/events.jsonl",)),
    Agent("pi", "PI_CODING_AGENT_DIR", ".pi/agent", ("sessions/**/*.jsonl",)),
    Agent("Cline", "CLINE_DIR", ".cline", ("data/sessions/*/*.messages.json",)),
    Agent("Cursor", "", ".cursor", ("projects/*/agent-transcripts/**/*.jsonl",)),
    Agent("Amp", "XDG_DATA_HOME", ".local/share", ("amp/threads/T-*.json",)),
)


def traces_here() -> Iterator[tuple[Agent, list[Path]]]:
    """Each agent that has any, with its files in order of name."""
    for agent in AGENTS:
        found = {path for pattern in agent.patterns for path in agent.home.glob(pattern)}
        if files := sorted(filter(Path.is_file, found)):
            yield agent, files
