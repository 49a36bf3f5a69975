"""Installing the hook and the MCP server in a client's settings, so that it can be undone."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shlex
import shutil
import sys
import tomllib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

from memcli.errors import InvalidError
from memcli.integrations.hooks.clients import CODEX, Client, client_of
from memcli.system.locations import atomic_write, create_private, data_folder

T = TypeVar("T")
Settings = dict[str, Any]
SettingsEdit = Callable[[Settings], None]


class FileChange(NamedTuple):
    """A file's text before and after. None is no file."""

    path: Path
    before: str | None
    after: str | None


def query(path: Path, question: Callable[[Settings], T]) -> T:
    return _asked(path, question, _parse(path, _text_of(path)))


def plan(path: Path, edit: SettingsEdit) -> FileChange:
    before = _text_of(path)
    return FileChange(path, before, _edited(path, before, edit))


def plan_undo(path: Path, remove: SettingsEdit) -> FileChange:
    """Back to the file as it was; or, if others have changed it since, only `remove`."""
    before, backup = _text_of(path), Backup(path)
    original = _text_of(backup.path) if backup.undoes(before) else before
    return FileChange(path, before, _edited(path, original, remove))


def apply(change: FileChange) -> None:
    Backup(change.path).take(change)
    _write(change)


def apply_undo(change: FileChange) -> None:
    _write(change)
    Backup(change.path).close(change.after)


class Backup:
    """A file as it was before memcli changed it, and a receipt of what memcli made of it."""

    def __init__(self, original: Path) -> None:
        self._original = original.resolve()
        folder = data_folder() / "backups" / _digest(str(self._original))[:12]
        self.path, self._receipt = folder / self._original.name, folder / "memcli-receipt"

    def undoes(self, text: str | None) -> bool:
        """Whether this is the text that memcli wrote, and what came before it is still known."""
        receipt = self._read_receipt()
        is_ours = text is not None and receipt.get("written") == _digest(text)
        return is_ours and receipt.get("existed") == self.path.exists()

    def take(self, change: FileChange) -> None:
        receipt = self._read_receipt()
        create_private(self._receipt)
        if not self.undoes(change.before):
            self.path.unlink(missing_ok=True)
            if change.before is not None:
                create_private(self.path)
                self.path.write_bytes(change.before.encode())
            receipt["existed"] = change.before is not None
        made = [str(folder) for folder in self._original.parents if not folder.exists()]
        receipt["folders"] = made or receipt.get("folders", [])
        receipt["written"] = _digest(change.after or "")
        self._receipt.write_text(json.dumps(receipt), encoding="utf-8")

    def close(self, restored: str | None) -> None:
        """Remove the folders that memcli made, if empty, and a copy that has served its purpose."""
        folders = [*map(Path, self._read_receipt().get("folders", [])), self.path.parent]
        if _text_of(self.path) == restored:
            self.path.unlink(missing_ok=True)
        self._receipt.unlink(missing_ok=True)
        for folder in folders:
            with suppress(OSError):
                folder.rmdir()

    def _read_receipt(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self._receipt.read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}


def _write(change: FileChange) -> None:
    """All or nothing, through a symbolic link, and with the file's own mode and owner."""
    target = change.path.resolve()
    if _text_of(target) != change.before:
        raise InvalidError(f"{change.path} has just been changed by another program. Try again.")
    if change.after is None:
        target.unlink()
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(target) as draft:
        draft.write_bytes(change.after.encode())
        if change.before is not None:
            if hasattr(os, "chown"):
                with suppress(PermissionError):
                    os.chown(draft, target.stat().st_uid, target.stat().st_gid)
            shutil.copymode(target, draft)


def _text_of(path: Path) -> str | None:
    if not path.exists():
        return None
    if not path.is_file():
        raise _refusal(path, "it is not a file")
    try:
        return path.read_bytes().decode()
    except UnicodeDecodeError:
        raise _refusal(path, "it is not UTF-8 text") from None


def _parse(path: Path, text: str | None) -> Settings:
    if not text or text.isspace():
        return {}
    try:
        if path.suffix == ".toml":
            return tomllib.loads(text)
        settings = json.loads(text, object_pairs_hook=_without_twins)
    except (ValueError, RecursionError) as error:
        raise _refusal(path, str(error)) from None
    if not isinstance(settings, dict):
        raise _refusal(path, "it is not a JSON object")
    return settings


def _without_twins(pairs: list[tuple[str, Any]]) -> Settings:
    """Writing the file again would drop the first of two values for a key."""
    found: Settings = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"it has the key {key!r} twice")
        found[key] = value
    return found


def _asked(path: Path, function: Callable[[Settings], T], settings: Settings) -> T:
    try:
        return function(settings)
    except InvalidError as error:
        raise _refusal(path, str(error)) from None


def _edited(path: Path, text: str | None, edit: SettingsEdit) -> str | None:
    """The very same text, if the edit changes nothing."""
    wanted = _parse(path, text)
    _asked(path, edit, wanted)
    if wanted == _parse(path, text):
        return text
    if text is not None and not os.access(path, os.W_OK):
        raise _refusal(path, "it is read-only")
    if path.suffix == ".toml":
        return _as_toml(path, text or "", edit, wanted)
    return _as_json(wanted, like=text or "\n")


def _as_json(settings: Settings, like: str) -> str:
    indent = found[1] if (found := re.search(r'\n([ \t]+)"', like)) else 2
    text = json.dumps(settings, indent=indent, ensure_ascii=False) + "\n" * like.endswith("\n")
    text = text.encode(errors="backslashreplace").decode()  # Half a surrogate pair stays escaped.
    return text.replace("\n", "\r\n") if "\r\n" in like else text


def _as_toml(path: Path, text: str, edit: SettingsEdit, wanted: Settings) -> str:
    """With its comments and layout. A second parser checks that it says what is wanted."""
    import tomlkit

    addition: Settings = {}
    edit(addition)
    with suppress(ValueError, tomlkit.exceptions.TOMLKitError):
        edit(document := tomlkit.parse(text))
        in_place = "".join(_keeping_comments(text, tomlkit.dumps(document)))
        # Among dotted keys, tomlkit puts a new table where it would take in the keys after it.
        for edited in (in_place, f"{text}\n{tomlkit.dumps(addition)}"):
            with suppress(ValueError):
                if _without_empty(tomllib.loads(edited)) == _without_empty(wanted):
                    return edited
    raise _refusal(path, "memcli cannot change it without changing other settings")


def _keeping_comments(before: str, after: str) -> Iterator[str]:
    """To tomlkit, a comment above a table is the end of the one before it, and goes with that."""
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    for kind, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        if kind == "delete":
            yield from (line for line in old[start:end] if line.lstrip().startswith("#"))
        yield from new[new_start:new_end]


def _without_empty(settings: Settings) -> Settings:
    return {key: value for key, value in settings.items() if value != {}}


def _refusal(path: Path, cause: str) -> InvalidError:
    return InvalidError(f"{path}: {cause}. It was left as it is. Correct it, and try again.")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


C = TypeVar("C", dict[str, Any], list[Any])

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
        if command := query(path, entry.command):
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


def _part(found: Settings, key: str, empty: C) -> C:
    value = found.get(key, empty)
    if not isinstance(value, type(empty)):
        raise InvalidError(f"{key!r} should be {'a list' if empty == [] else 'an object'}")
    return value


def _drop_if_empty(found: Settings, key: str) -> None:
    if key in found and not found[key]:
        del found[key]
