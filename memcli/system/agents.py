"""Where coding agents keep their sessions on this computer."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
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


class _PiSettings(Agent):
    """pi's own folder, whose settings may name another for sessions."""

    def traces_in(self, home: Path) -> list[Path]:
        with suppress(OSError, ValueError, LookupError, TypeError):
            folder = expanded(json.loads((home / "settings.json").read_bytes())["sessionDir"])
            if folder.is_absolute():  # A relative one is another folder in each project.
                return super().traces_in(folder)
        return []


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
    *(
        Agent("Gemini CLI", folder, {"GEMINI_CLI_HOME": folder}, ("tmp/*/chats/**/*.json*",))
        for folder in (".gemini", ".cache/.gemini")  # The second is for its sandbox on macOS.
    ),
    Agent("Copilot CLI", ".copilot", {"COPILOT_HOME": ""}, ("session-state/*/events.jsonl",)),
    Agent(
        "pi",
        ".pi/agent/sessions",
        {"PI_CODING_AGENT_SESSION_DIR": "", "PI_CODING_AGENT_DIR": "sessions"},
        ("**/*.jsonl",),
    ),
    _PiSettings("pi", ".pi/agent", {"PI_CODING_AGENT_DIR": ""}, ("*.jsonl",)),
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
    Agent(
        "Cursor", ".cursor", {"CURSOR_DATA_DIR": ""}, ("projects/*/agent-transcripts/**/*.jsonl",)
    ),
    # Amp now keeps threads on its server, so only old ones are here.
    Agent("Amp", ".local/share/amp", {"XDG_DATA_HOME": "amp"}, ("threads/T-*.json",)),
    Agent("opencode", ".local/share/opencode", {"XDG_DATA_HOME": "opencode"}, ("opencode.db",)),
)


def traces_here() -> Iterator[tuple[Agent, list[Path]]]:
    """Yield each agent that has traces on this computer, with their files in order of name."""
    for agent in AGENTS:
        if files := agent.traces_in(agent.home):
            yield agent, files
