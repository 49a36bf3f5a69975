"""memcli's two entries in a client's settings: the hook, and the MCP server."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

from memcli.errors import InvalidError
from memcli.integrations.hooks import settings
from memcli.integrations.hooks.clients import CODEX, Client, client_of
from memcli.integrations.hooks.settings import Settings

T = TypeVar("T", dict[str, Any], list[Any])

TIMEOUT_SECONDS = 30
_SERVER = "memcli"
# Codex gives a server only the variables that its entry names.
_PASSED_ON = [
    "CODEX_HOME",
    "MEMCLI_OFFLINE",
    "MEMCLI_REDACT",
    "PYTHONPATH",
    "TIKTOKEN_CACHE_DIR",
    "XDG_CACHE_HOME",
]


class Installed(NamedTuple):
    path: Path
    command: list[str]

    @property
    def database(self) -> str | None:
        return dict(pairwise(self.command)).get("--db")


@dataclass(frozen=True)
class Hook:
    client: Client
    title: ClassVar = "hook"

    def file(self, project: Path | None) -> Path:
        return self.client.hooks_file(project)

    def command(self, found: Settings) -> list[str] | None:
        return next((_words(hook) for _, hook in self._ours(found)), None)

    def add(self, found: Settings, options: list[str]) -> None:
        command = shlex.join(_memcli("hook", "run", self.client.name, *options))
        # In place, because Codex remembers by position which hooks its user has approved.
        if ours := self._ours(found):
            for _, hook in ours:
                hook["command"] = command
            return
        hook = {"type": "command", "command": command, "timeout": TIMEOUT_SECONDS}
        groups = found.setdefault("hooks", {}).setdefault("SessionStart", [])
        groups.append({"matcher": "compact", "hooks": [hook]})

    def remove(self, found: Settings) -> None:
        for group, hook in self._ours(found):
            group["hooks"].remove(hook)
            if not group["hooks"]:
                found["hooks"]["SessionStart"].remove(group)
                _drop_if_empty(found["hooks"], "SessionStart")
                _drop_if_empty(found, "hooks")

    def _ours(self, found: Settings) -> list[tuple[Settings, Settings]]:
        """Each of our hooks, with the group that it is in."""
        groups = _part(_part(found, "hooks", {}), "SessionStart", [])
        return [
            (group, hook)
            for group in groups
            if isinstance(group, dict)
            for hook in _part(group, "hooks", [])
            if isinstance(hook, dict) and _runs(_words(hook), "hook", "run")
        ]


@dataclass(frozen=True)
class Server:
    client: Client
    title: ClassVar = "MCP server"

    def file(self, project: Path | None) -> Path:
        return self.client.servers_file(project)

    def command(self, found: Settings) -> list[str] | None:
        entry = _part(_part(found, self._key, {}), _SERVER, {})
        words = [str(word) for word in (entry.get("command"), *_part(entry, "args", []))]
        return words if _runs(words, "mcp", "--client") else None

    def is_taken(self, found: Settings) -> bool:
        """Whether the user has a server of their own under our name."""
        return _SERVER in _part(found, self._key, {}) and not self.command(found)

    def add(self, found: Settings, options: list[str]) -> None:
        program, *arguments = _memcli("mcp", "--client", self.client.name, *options)
        entry = {"command": program, "args": arguments}
        if self.command(found):
            found[self._key][_SERVER].update(entry)
            return
        entry |= {"env_vars": _PASSED_ON} if self.client is CODEX else {"type": "stdio"}
        if self._key in found:
            found[self._key][_SERVER] = entry
        else:
            found[self._key] = {_SERVER: entry}

    def remove(self, found: Settings) -> None:
        if self.command(found):
            del found[self._key][_SERVER]
            _drop_if_empty(found, self._key)

    @property
    def _key(self) -> str:
        return "mcp_servers" if self.client is CODEX else "mcpServers"


def installed(entry: Hook | Server, folder: Path) -> Iterator[Installed]:
    """Where it is set up for a client that works in this folder, the nearest place first."""
    above = (each for each in folder.parents if not Path.home().is_relative_to(each))
    for path in dict.fromkeys(map(entry.file, (folder, *above, None))):
        if command := settings.query(path, entry.command):
            yield Installed(path, command)


def lookup_tool(format: str | None, database: Path | None, folder: Path) -> str | None:
    """What a transcript's client calls the tool that reads an id, if this database serves it."""
    if (client := client_of(format)) and database:
        with suppress(InvalidError, OSError):
            server = next(installed(Server(client), folder), None)
            if server and server.database and database.samefile(server.database):
                return f"mcp__{_SERVER}__get_tool_result"
    return None


def _memcli(*arguments: str) -> list[str]:
    """Whatever the client's PATH. With -P, no file in its project stands in for a module."""
    return [sys.executable, "-P", "-m", "memcli", *arguments]


def _runs(words: list[str], *arguments: str) -> bool:
    """Whether `_memcli` made this command, for whichever Python. One made by hand is the user's."""
    ours = _memcli(*arguments)
    return words[1 : len(ours)] == ours[1:]


def _words(hook: Settings) -> list[str]:
    try:
        return shlex.split(str(hook.get("command")))
    except ValueError:
        return []


def _part(found: Settings, key: str, empty: T) -> T:
    value = found.get(key, empty)
    if not isinstance(value, type(empty)):
        raise InvalidError(f"{key!r} should be {'a list' if empty == [] else 'an object'}")
    return value


def _drop_if_empty(found: Settings, key: str) -> None:
    if key in found and not found[key]:
        del found[key]
