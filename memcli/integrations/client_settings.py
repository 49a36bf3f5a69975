"""The settings of Claude Code and Codex that change the cost, as their user has them now."""

from __future__ import annotations

import json
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from memcli.analysis.advice import CACHE_TTL, CLAUDE_CODE_RESERVE, Configured
from memcli.analysis.cost_replay import Settings
from memcli.integrations.hooks.clients import CLAUDE_CODE, CODEX
from memcli.messages.usage import as_count


def configured_clients() -> dict[str, Configured]:
    """Return each client by the format of its transcripts. It only reads."""
    claude_file, codex_file = CLAUDE_CODE.hooks_file(None), CODEX.servers_file(None)
    claude, codex = _read(claude_file), _read(codex_file)
    window, ttl = as_count(claude.get("autoCompactWindow")) or 0, claude.get("promptCacheTtl")
    claudes = Settings(
        compact_at=window - CLAUDE_CODE_RESERVE if window > CLAUDE_CODE_RESERVE else None,
        cache_lifetime=next((each for each in CACHE_TTL if CACHE_TTL[each] == ttl), None),
    )
    codexs = Settings(as_count(codex.get("model_auto_compact_token_limit")) or None)
    return {
        CLAUDE_CODE.format: Configured(CLAUDE_CODE.title, _shown(claude_file), claudes),
        CODEX.format: Configured(CODEX.title, _shown(codex_file), codexs),
    }


def _read(path: Path) -> dict[str, Any]:
    """Read a file of settings. One that is missing or broken sets nothing."""
    with suppress(OSError, ValueError, RecursionError):
        text = path.read_text(encoding="utf-8") if path.is_file() else ""
        settings = tomllib.loads(text) if path.suffix == ".toml" else json.loads(text)
        if isinstance(settings, dict):
            return settings
    return {}


def _shown(path: Path) -> str:
    home = Path.home()
    return f"~/{path.relative_to(home).as_posix()}" if path.is_relative_to(home) else str(path)
