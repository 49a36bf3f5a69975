"""Where coding agents keep their sessions on this computer."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from memcli.system.locations import expanded


@dataclass(frozen=True, eq=False)
class Agent:
    """A coding agent, and where it keeps its traces."""

    title: str
    folder: str
    """Its folder, relative to the home folder, unless a variable moves it."""
    settings: Mapping[str, str]
    """The variables that move the folder, in order of priority, each with the path to append."""
    patterns: tuple[str, ...]
    """Globs for its traces within that folder, which match none of its other files."""

    @property
    def moved_to(self) -> Path | None:
        places = ((os.environ.get(name), rest) for name, rest in self.settings.items())
        return next((expanded(Path(top, rest)) for top, rest in places if top), None)

    @property
    def home(self) -> Path:
        return (self.moved_to or Path.home() / self.folder).absolute()

    def traces_in(self, home: Path) -> list[Path]:
        """Return its traces in a folder of its own, in order of name."""
        found = {path for pattern in self.patterns for path in home.glob(pattern)}
        return sorted(filter(Path.is_file, found))


CLAUDE_CODE = Agent(
    "Claude Code",
    ".claude",
    {"CLAUDE_CONFIG_DIR": ""},
    ("projects/*/*.jsonl", "projects/*/*/subagents/**/agent-*.jsonl"),
)
CODEX = Agent(
    "Codex",
    ".codex",
    {"CODEX_HOME": ""},
    tuple(
        f"{folder}/**/rollout-*.jsonl{packed}"
        for folder in ("sessions", "archived_sessions")
        for packed in ("", ".zst")
    ),
)
AGENTS = (
    CLAUDE_CODE,
    CODEX,
    Agent("Gemini CLI", ".gemini", {"GEMINI_CLI_HOME": ".gemini"}, ("tmp/*/chats/**/*.json*",)),
    Agent("Copilot CLI", ".copilot", {"COPILOT_HOME": ""}, ("session-state/*/events.jsonl",)),
    Agent(
        "pi",
        ".pi/agent/sessions",
        {"PI_CODING_AGENT_SESSION_DIR": "", "PI_CODING_AGENT_DIR": "sessions"},
        ("**/*.jsonl",),
    ),
    Agent(
        "Cline",
        ".cline/data/sessions",
        {"CLINE_SESSION_DATA_DIR": "", "CLINE_DATA_DIR": "sessions", "CLINE_DIR": "data/sessions"},
        ("*/*.messages.json",),
    ),
    Agent(
        "Cline",  # Before version 4, in the storage of VS Code or of an editor made from it.
        "Library/Application Support" if sys.platform == "darwin" else ".config",
        {"APPDATA" if sys.platform == "win32" else "XDG_CONFIG_HOME": ""},
        ("*/User/globalStorage/saoudrizwan.claude-dev/tasks/*/api_conversation_history.json",),
    ),
    Agent("Cursor", ".cursor", {}, ("projects/*/agent-transcripts/**/*.jsonl",)),
    Agent("Amp", ".local/share/amp", {"XDG_DATA_HOME": "amp"}, ("threads/T-*.json",)),
)


def traces_here() -> Iterator[tuple[Agent, list[Path]]]:
    """Yield each agent that has traces on this computer, with their files in order of name."""
    for agent in AGENTS:
        if files := agent.traces_in(agent.home):
            yield agent, files
