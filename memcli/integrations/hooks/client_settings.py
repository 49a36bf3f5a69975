"""The settings of Claude Code and Codex that bear on compaction and cost, as they are now.

The status line reads them after every message, so this loads quickly.
"""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from memcli.analysis.status import CLAUDE_CODE_RESERVE
from memcli.integrations.hooks.loose_json import Json, number_at, object_at, read_object
from memcli.system.locations import expanded, is_set

if TYPE_CHECKING:
    from memcli.analysis.advice import Configured


def claude_settings(project: object = None) -> Json:
    """Return the settings that Claude Code has in a folder. A project's override the user's."""
    files = [expanded(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude") / "settings.json"]
    if isinstance(project, str):
        files += [Path(project, ".claude", f"settings{kind}.json") for kind in ("", ".local")]
    return {name: value for file in files for name, value in read_object(file).items()}


def compaction_window(size: int, settings: Json) -> int:
    """Return the user's own compaction window, or the model's `size` if that is smaller."""
    return min(size, _chosen_window(settings) or size)


def compaction_point(window: int | None, settings: Json) -> int | None:
    """Return the size of prompt at which Claude Code compacts, unless the user has stopped that."""
    is_off = is_set("DISABLE_AUTO_COMPACT") or is_set("DISABLE_COMPACT")
    if is_off or settings.get("autoCompactEnabled") is False:
        return None
    return window - CLAUDE_CODE_RESERVE if window and window > CLAUDE_CODE_RESERVE else None


def configured_clients() -> dict[str, Configured]:
    """Return each client with its user's own settings, by the format of its transcripts."""
    from memcli.analysis.advice import CACHE_TTL, Configured
    from memcli.analysis.cost_replay import Settings
    from memcli.integrations.hooks.clients import CLAUDE_CODE, CODEX

    claude_file, codex_file = CLAUDE_CODE.hooks_file(None), CODEX.servers_file(None)
    claude, codex = claude_settings(), _read_toml(codex_file)
    ttl = claude.get("promptCacheTtl")
    claudes = Settings(
        compact_at=compaction_point(_chosen_window(claude), claude),
        cache_lifetime=next((each for each in CACHE_TTL if CACHE_TTL[each] == ttl), None),
    )
    codexs = Settings(int(number_at(codex, "model_auto_compact_token_limit") or 0) or None)
    return {
        CLAUDE_CODE.format: Configured(CLAUDE_CODE.title, _shown(claude_file), claudes),
        CODEX.format: Configured(CODEX.title, _shown(codex_file), codexs),
    }


def _chosen_window(settings: Json) -> int:
    """Return the compaction window that the user gave Claude Code, or 0."""
    name = "CLAUDE_CODE_AUTO_COMPACT_WINDOW"
    variable = str(object_at(settings, "env").get(name) or os.environ.get(name, ""))
    return int(variable if variable.isdecimal() else number_at(settings, "autoCompactWindow") or 0)


def _read_toml(path: Path) -> Json:
    """Read a file of settings. One that is missing or broken sets nothing."""
    import tomllib

    with suppress(OSError, ValueError, RecursionError):
        if path.is_file():
            return tomllib.loads(path.read_text(encoding="utf-8"))
    return {}


def _shown(path: Path) -> str:
    home = Path.home()
    return f"~/{path.relative_to(home).as_posix()}" if path.is_relative_to(home) else str(path)
