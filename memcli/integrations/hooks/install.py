"""Installing the hook, status line and MCP server in a client's settings, and undoing that."""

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
from memcli.integrations.hooks.clients import CLAUDE_CODE, CODEX, Client, client_of
from memcli.integrations.hooks.events import NO_START, START, TRIGGERS, Trigger
from memcli.system import shells
from memcli.system.locations import atomic_write, create_private, data_folder

T = TypeVar("T")
Settings = dict[str, Any]
SettingsEdit = Callable[[Settings], None]

C = TypeVar("C", dict[str, Any], list[Any])

TIMEOUT_SECONDS = 30
_SERVER = "memcli"
# Codex gives a server only the variables that its entry names.
_CODEX_VARIABLES = [
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
    "MEMCLI_NO_REFRESH",
    "MEMCLI_OFFLINE",
    "MEMCLI_REDACT",
    "PYTHONPATH",
    "TIKTOKEN_CACHE_DIR",
    "XDG_CACHE_HOME",
]


@dataclass(frozen=True)
class Hook:
    """memcli's hook, as an entry in a client's settings."""

    client: Client
    at_start: bool = True
    """Whether `add` also has it run at the start of a new session."""
    title: ClassVar = "hook"

    def file(self, project: Path | None) -> Path:
        return self.client.hooks_file(project)

    def command(self, found: Settings) -> list[str] | None:
        return next((_command_words(hook) for *_, hook in self._own_hooks(found)), None)

    def missing(self, found: Settings) -> list[Trigger]:
        """Return the events that it should run on, and does not."""
        own = [(event, group.get("matcher")) for event, group, _ in self._own_hooks(found)]
        return [
            trigger
            for trigger in TRIGGERS
            if self.client in trigger.clients
            and not (trigger is START and NO_START in (self.command(found) or ()))
            and not any(event == trigger.event and _covers(each, trigger) for event, each in own)
        ]

    def add(self, found: Settings, options: list[str]) -> None:
        options = options if self.at_start else [*options, NO_START]
        command = self._fields(_memcli_command("hook", "run", self.client.name, *options))
        # In place, because Codex remembers by position which hooks its user has approved.
        for event, group, hook in self._own_hooks(found):
            for stale in {"args", "commandWindows"} - command.keys():
                hook.pop(stale, None)
            hook.update(command)
            if not self.at_start and (event, group.get("matcher")) == START[:2]:
                _remove_hook(found, event, group, hook)
        for trigger in self.missing(found):
            if trigger is START and not self.at_start:
                continue
            hook = {"type": "command", **command, "timeout": TIMEOUT_SECONDS}
            groups = found.setdefault("hooks", {}).setdefault(trigger.event, [])
            groups.append({"matcher": trigger.matcher, "hooks": [hook]})

    def remove(self, found: Settings) -> None:
        for event, group, hook in self._own_hooks(found):
            _remove_hook(found, event, group, hook)

    def _fields(self, words: list[str]) -> Settings:
        """Return the fields of a hook that make this client run a command on this platform."""
        if not shells.IS_WINDOWS:
            return {"command": shlex.join(words)}
        if self.client is CODEX:  # It requires `command` too.
            return {"command": shlex.join(words), "commandWindows": shells.join(words)}
        return {"command": words[0], "args": words[1:]}  # With `args`, no shell is used.

    def _own_hooks(self, found: Settings) -> list[tuple[str, Settings, Settings]]:
        """Return each of memcli's hooks, after its event and the group that it is in."""
        return [
            (event, group, hook)
            for event in dict.fromkeys(trigger.event for trigger in TRIGGERS)
            for group in _section(_section(found, "hooks", {}), event, [])
            if isinstance(group, dict)
            for hook in _section(group, "hooks", [])
            if isinstance(hook, dict) and _is_memcli_command(_command_words(hook), "hook", "run")
        ]


def _remove_hook(found: Settings, event: str, group: Settings, hook: Settings) -> None:
    group["hooks"].remove(hook)
    if not group["hooks"]:
        found["hooks"][event].remove(group)
        _drop_if_empty(found["hooks"], event)
        _drop_if_empty(found, "hooks")


def _covers(matcher: object, trigger: Trigger) -> bool:
    """Return whether a matcher, which the user may have widened, still has the trigger's."""
    wanted = set(trigger.matcher.split("|"))
    return matcher in (None, "", "*") or wanted <= set(str(matcher).split("|"))


@dataclass(frozen=True)
class Server:
    """memcli's MCP server, as an entry in a client's settings."""

    client: Client
    title: ClassVar = "MCP server"

    def file(self, project: Path | None) -> Path:
        return self.client.servers_file(project)

    def command(self, found: Settings) -> list[str] | None:
        entry = _section(_section(found, self._key, {}), _SERVER, {})
        words = [str(word) for word in (entry.get("command"), *_section(entry, "args", []))]
        return words if _is_memcli_command(words, "mcp", "--client") else None

    def is_taken(self, found: Settings) -> bool:
        """Return whether the user has a server of their own named memcli."""
        return _SERVER in _section(found, self._key, {}) and not self.command(found)

    def add(self, found: Settings, options: list[str]) -> None:
        program, *arguments = _memcli_command("mcp", "--client", self.client.name, *options)
        entry = {"command": program, "args": arguments}
        if self.command(found):
            found[self._key][_SERVER].update(entry)
            return
        entry |= {"env_vars": _CODEX_VARIABLES} if self.client is CODEX else {"type": "stdio"}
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


@dataclass(frozen=True)
class StatusLine:
    """memcli's status line, as an entry in Claude Code's settings."""

    client: ClassVar = CLAUDE_CODE
    title: ClassVar = "status line"

    def file(self, project: Path | None) -> Path:
        return self.client.hooks_file(project)

    def command(self, found: Settings) -> list[str] | None:
        entry = found.get("statusLine")
        words = _command_words(entry) if isinstance(entry, dict) else []
        return words if _is_memcli_command(words, "statusline") else None

    def taken_in(self, project: Path | None) -> Path | None:
        """Return a file with a status line of the user's own, which memcli's would override."""
        nearer = [self.file(project), project / ".claude/settings.json"] if project else []
        return next((f for f in (*nearer, self.file(None)) if query(f, self._is_taken)), None)

    def add(self, found: Settings, options: list[str]) -> None:
        """Add it, without the options: it opens no database."""
        command = shells.join_for_any_shell(_memcli_command("statusline"))
        if self.command(found):
            found["statusLine"]["command"] = command
        else:
            found.setdefault("statusLine", {"type": "command", "command": command})

    def remove(self, found: Settings) -> None:
        if self.command(found):
            del found["statusLine"]

    def _is_taken(self, found: Settings) -> bool:
        return "statusLine" in found and not self.command(found)


SettingsEntry = Hook | Server | StatusLine


class Installed(NamedTuple):
    """A settings file that has one of memcli's entries, and the command in it."""

    path: Path
    command: list[str]

    @property
    def database(self) -> str | None:
        return dict(pairwise(self.command)).get("--db")


def installed(entry: SettingsEntry, folder: Path) -> Iterator[Installed]:
    """Yield each place that has the entry for a client working in this folder, nearest first."""
    above = (each for each in folder.parents if not Path.home().is_relative_to(each))
    for path in dict.fromkeys(map(entry.file, (folder, *above, None))):
        if command := query(path, entry.command):
            yield Installed(path, command)


def lookup_tool(
    format: str | None, database: Path | None, folder: Path, tool: str = "get_tool_result"
) -> str | None:
    """Return the client's name for a memory tool, if its MCP server uses this database."""
    if (client := client_of(format)) and database:
        with suppress(InvalidError, OSError):
            server = next(installed(Server(client), folder), None)
            if server and server.database and database.samefile(server.database):
                return f"mcp__{_SERVER}__{tool}"
    return None


def _memcli_command(*arguments: str) -> list[str]:
    """Return a command that runs memcli on any PATH. With -P, no project file shadows a module."""
    return [sys.executable, "-P", "-m", "memcli", *arguments]


def _is_memcli_command(words: list[str], *arguments: str) -> bool:
    """Return whether memcli wrote this command, for any Python. One made by hand is the user's."""
    own = _memcli_command(*arguments)
    return words[1 : len(own)] == own[1:]


def _command_words(hook: Settings) -> list[str]:
    if isinstance(arguments := hook.get("args"), list):
        return [str(word) for word in (hook.get("command"), *arguments)]
    try:
        return shlex.split(str(hook.get("command")))
    except ValueError:
        return []


def _section(found: Settings, key: str, empty: C) -> C:
    value = found.get(key, empty)
    if not isinstance(value, type(empty)):
        raise InvalidError(f"{key!r} should be {'a list' if empty == [] else 'an object'}")
    return value


def _drop_if_empty(found: Settings, key: str) -> None:
    if key in found and not found[key]:
        del found[key]


class FileChange(NamedTuple):
    """A file's text before and after a change. None means that there is no file."""

    path: Path
    before: str | None
    after: str | None


def query(path: Path, question: Callable[[Settings], T]) -> T:
    """Return the answer to a question about a settings file."""
    return _call_on(path, question, _parse(path, _read_text(path)))


def plan(path: Path, edit: SettingsEdit) -> FileChange:
    """Return the change that an edit would make to a settings file, without making it."""
    before = _read_text(path)
    return FileChange(path, before, _edited(path, before, edit))


def plan_undo(path: Path, remove: SettingsEdit) -> FileChange:
    """Return the change that restores a file; or, if that would change more, only does `remove`."""
    before, backup = _read_text(path), Backup(path)
    original = _read_text(backup.path) if backup.undoes(before) else before
    restored = _edited(path, original, remove)
    if _entries_left(path, restored) == _entries_left(path, before, remove):
        return FileChange(path, before, restored)
    return FileChange(path, before, _edited(path, before, remove))


def _entries_left(path: Path, text: str | None, *edits: SettingsEdit) -> list[list[str]]:
    """Return the commands of the hook and the status line, which share a file, after any edits."""
    settings = _parse(path, text)
    for edit in edits:
        _call_on(path, edit, settings)
    entries = Hook(CLAUDE_CODE), StatusLine()
    return [command for each in entries if (command := _call_on(path, each.command, settings))]


def apply(change: FileChange) -> None:
    """Back a file up, and change it."""
    Backup(change.path).take(change)
    _write(change)


def apply_undo(change: FileChange) -> None:
    """Change a file back. Its backup goes with the last of memcli's entries."""
    backup = Backup(change.path)
    _write(change)
    if not _entries_left(change.path, change.after):
        backup.close(change.after)
    elif backup.undoes(change.before):
        backup.take(change)


class Backup:
    """A file as it was before memcli changed it, and a receipt of what memcli made of it."""

    def __init__(self, original: Path) -> None:
        self._original = original.resolve()
        folder = data_folder() / "backups" / _hash(str(self._original))[:12]
        self.path, self._receipt = folder / self._original.name, folder / "memcli-receipt"

    def undoes(self, text: str | None) -> bool:
        """Return whether memcli wrote this text, and the backup has what came before it."""
        receipt = self._read_receipt()
        is_unchanged = text is not None and receipt.get("written") == _hash(text)
        return is_unchanged and receipt.get("existed") == self.path.exists()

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
        receipt["written"] = _hash(change.after or "")
        self._receipt.write_text(json.dumps(receipt), encoding="utf-8")

    def close(self, restored: str | None) -> None:
        """Remove the folders that memcli made, if empty, and a copy that has served its purpose."""
        folders = [*map(Path, self._read_receipt().get("folders", [])), self.path.parent]
        if _read_text(self.path) == restored:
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
    """Write a file atomically, through any symbolic link, and keep its mode and owner."""
    target = change.path.resolve()
    if _read_text(target) != change.before:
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


def _read_text(path: Path) -> str | None:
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
        settings = json.loads(text, object_pairs_hook=_refuse_duplicates)
    except (ValueError, RecursionError) as error:
        raise _refusal(path, str(error)) from None
    if not isinstance(settings, dict):
        raise _refusal(path, "it is not a JSON object")
    return settings


def _refuse_duplicates(pairs: list[tuple[str, Any]]) -> Settings:
    """Return a JSON object, but refuse a key that occurs twice, as rewriting would drop a value."""
    found: Settings = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"it has the key {key!r} twice")
        found[key] = value
    return found


def _call_on(path: Path, function: Callable[[Settings], T], settings: Settings) -> T:
    try:
        return function(settings)
    except InvalidError as error:
        raise _refusal(path, str(error)) from None


def _edited(path: Path, text: str | None, edit: SettingsEdit) -> str | None:
    """Return a file's text after an edit: the very same text, if the edit changes nothing."""
    wanted = _parse(path, text)
    _call_on(path, edit, wanted)
    if wanted == _parse(path, text):
        return text
    if text is not None and not os.access(path, os.W_OK):
        raise _refusal(path, "it is read-only")
    if path.suffix == ".toml":
        return _as_toml(path, text or "", edit, wanted)
    return _as_json(wanted, like=text or "\n")


def _as_json(settings: Settings, like: str) -> str:
    indent = found[1] if (found := re.search(r'\n([ \t]+)"', like)) else 2
    text = json.dumps(settings, indent=indent, ensure_ascii=False)
    if like.endswith("\n"):
        text += "\n"
    text = text.encode(errors="backslashreplace").decode()  # Half a surrogate pair stays escaped.
    return text.replace("\n", "\r\n") if "\r\n" in like else text


def _as_toml(path: Path, text: str, edit: SettingsEdit, wanted: Settings) -> str:
    """Edit TOML, keeping its comments and layout. A second parser checks the result."""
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
    """Yield the edited lines, and the comments that tomlkit deleted with the table above them."""
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    for kind, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        if kind == "delete":
            yield from (line for line in old[start:end] if line.lstrip().startswith("#"))
        yield from new[new_start:new_end]


def _without_empty(settings: Settings) -> Settings:
    return {key: value for key, value in settings.items() if value != {}}


def _refusal(path: Path, cause: str) -> InvalidError:
    return InvalidError(f"{path}: {cause}. It was left as it is. Correct it, and try again.")


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
