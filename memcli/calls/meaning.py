"""What a call means: which calls are the same as it, and what it reads or may change."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from memcli.calls import shell
from memcli.calls.effects import PATH_KEYS, RANGE_KEYS, effects, shell_command
from memcli.calls.shell import Access, View
from memcli.errors import InvalidError
from memcli.steps import ActionStep, Outgoing

_INCIDENTAL = re.compile(
    r"timeout(?:_?(?:ms|s|secs?|seconds))?|yield_time_ms|max_output_tokens|justification"
    r"|security_risk|sandbox_permissions|prefix_rule"
)
_COMMENTS = ("description", "explanation")
_COMMANDS = ("command", "cmd")
_FOLDERS = ("workdir", "cwd", "directory", "dir_path")

# These match a tool's name as lower-case words joined by underscores.
_SHELL = re.compile(
    r"(?:(?:run|exec|execute|local)_?)?(?:bash|sh|shell|terminal)?_?(?:command|cmd)?"
)
_VIEWER = re.compile(r"read|view|cat|(?:read|view|open)_(?:text_)?file(?:_contents?)?|file_read")
_FINDER = re.compile(r"grep|glob|ls|list_(?:dir|directory|files)|search_file_content|grep_search")
_INERT = re.compile(r"think|todo_write|write_todos|update_plan|task_(?:create|update)|calculate")
_POLLS = re.compile(r"(?:^|_)(?:status|poll|wait|progress|output|logs|sleep)(?:_|$)")
_LOOKS_UP = re.compile(r"(?:^|_)(?:get|list|search|find|lookup|describe|read|view)_|^web_")
_CHANGES = re.compile(
    r"(?:^|_)(?:create|update|set|add|delete|remove|write|edit|replace|send|post|save|cancel|book"
    r"|run|exec|execute|move|apply|and|or)(?:_|$)"
)
_EDITOR = re.compile(r"(?:multi_)?edit|write|(?:write|edit|create)_file|replace|.*edit(?:or|_tool)")

_HEADER = re.compile(
    r"\A(?:(?:Chunk ID|Wall time|Original token count|Total output lines|Exit code): .*\n"
    r"|Process (?:exited|running) with .*\n)+(?:Output:\n?)?"
)
_VARYING = re.compile(
    r"<system-reminder>[^<]*</system-reminder>|^Process Group PGID: \d+$"
    r'|"duration_seconds": ?[\d.]+',
    re.MULTILINE,
)
_BANNER = re.compile(r"\AHere's the result of running .*\n")
_LINE_NUMBER = re.compile(r"^ *\d+(?:\t|→|$)", re.MULTILINE)


@dataclass(frozen=True)
class Declaration:
    """What a user knows of a tool. It overrides what its name and arguments suggest."""

    read_only: bool | None = None
    volatile: bool = False
    ttl: timedelta | None = None

    def __post_init__(self) -> None:
        ttl = self.ttl
        if ttl is not None and (not isinstance(ttl, timedelta) or ttl < timedelta(0)):
            raise InvalidError(f"A time to live must be a timedelta of 0 or more, not {ttl!r}.")


Declarations = Mapping[str, Declaration]


@dataclass(frozen=True)
class Meaning:
    key: tuple[str, ...]
    """Equal for calls that ask the same."""
    access: Access = "write"
    view: View | None = None
    written: tuple[str, ...] = ()
    """The only files that a write changes. With none, it may change anything."""
    polls: bool = False
    in_shell: bool = False
    folder: str | None = None
    background: bool = False
    ttl: timedelta | None = None


def meaning_of(call: Outgoing, declared: Declarations) -> Meaning:
    if not isinstance(call, ActionStep):
        return Meaning(("agent", call.peer or "", " ".join(call.request.split())))
    found = _inferred(call)
    if (said := declared.get(call.tool_name)) is None:
        return found
    if said.read_only is False:
        return replace(found, access="write", view=None, written=(), polls=said.volatile)
    if said.ttl is not None or (said.read_only and not said.volatile):
        return replace(found, access="read", polls=False, ttl=said.ttl)
    if said.volatile:
        harmless = said.read_only or found.access != "write"
        return replace(found, access="poll" if harmless else "write", polls=True)
    return found


def failed(call: Outgoing) -> bool:
    """By its state, or by its words, since many tools return an error as their result."""
    return call.state in ("failed", "rejected", "canceled") or call.result[:6].lower() == "error:"


def body(result: str) -> str:
    """A result without what a harness adds differently each time."""
    return _VARYING.sub("", _HEADER.sub("", result)).strip()


def shown_lines(result: str) -> list[str]:
    """The lines of a file that a result shows, however they were numbered."""
    text = _LINE_NUMBER.sub("", _BANNER.sub("", body(result)))
    return [line.rstrip() for line in text.strip().split("\n")]


def _inferred(call: ActionStep) -> Meaning:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", call.tool_name).lower()
    args = _essential(name, call.tool_args)
    command = shell_command({key: args[key] for key in _COMMANDS if key in args})
    if command and _SHELL.fullmatch(name):
        return _of_shell(command, args)
    key = ("tool", call.tool_name, _canonical(args))
    if _VIEWER.fullmatch(name) or (_EDITOR.fullmatch(name) and command == "view"):
        return _of_viewer(key, args)
    if _FINDER.fullmatch(name):
        return Meaning(key, "read")
    if _EDITOR.fullmatch(name) or name == "apply_patch":
        did = effects(call)
        written = (*(edit.path for edit in did.edits), *did.overwritten, *did.changed)
        return Meaning(key, written=() if "*** Move to:" in key[2] else written)
    if name == "write_stdin":
        return Meaning(key, polls=not args.get("chars"))
    if _INERT.fullmatch(name):
        return Meaning(key, "remote")
    if _CHANGES.search(name):
        return Meaning(key)
    if _POLLS.search(name):
        # It changes nothing itself, but what it waits for may have.
        return Meaning(key, polls=True)
    return Meaning(key, "remote" if _LOOKS_UP.search(name) else "write")


def _essential(name: str, args: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in args.items() if value is not None}
    # To a tool that creates or sets something, a description or a timeout may be the point.
    if _CHANGES.search(name) and not (_SHELL.fullmatch(name) or _EDITOR.fullmatch(name)):
        return kept
    kept = {key: value for key, value in kept.items() if not _INCIDENTAL.fullmatch(str(key))}
    return {key: value for key, value in kept.items() if key not in _COMMENTS} or kept


def _canonical(args: dict[str, Any]) -> str:
    return json.dumps(args, sort_keys=True, default=str)


def _of_shell(text: str, args: dict[str, Any]) -> Meaning:
    command = shell.parse(text)
    rest = {key: value for key, value in args.items() if key not in _COMMANDS and value}
    key = ("shell", _canonical(rest), *command.words)
    polls = command.access == "poll" or (command.access == "write" and shell.asks_after(text))
    # An argument that we do not know may send the command elsewhere, or into the background.
    if rest.keys() - _FOLDERS:
        background = command.background or any("background" in name for name in rest)
        return Meaning(key, polls=polls, background=background)
    view = command.view
    if view:
        folder = command.folder or str(next(iter(rest.values()), ""))
        view = view._replace(path=posixpath.normpath(posixpath.join(folder, view.path)))
    return Meaning(
        key,
        command.access,
        view,
        polls=polls,
        in_shell=True,
        folder=command.folder,
        background=command.background,
    )


def _of_viewer(key: tuple[str, ...], args: dict[str, Any]) -> Meaning:
    path = next((args[name] for name in PATH_KEYS if isinstance(args.get(name), str)), "")
    if not path or "://" in path or args.keys() - {*PATH_KEYS, *RANGE_KEYS, "command"}:
        return Meaning(key, "remote")
    if shell.changes_by_itself(path):
        return Meaning(key, "poll", polls=True)
    span = args.get("view_range") or [args.get("start_line", 1), args.get("end_line", -1)]
    offset, limit = args.get("offset", 0), args.get("limit", 0)
    if not isinstance(span, list) or [type(n) for n in (*span, offset, limit)] != [int] * 4:
        return Meaning(key, "read")
    if min(offset, limit, span[0]) < 0:
        return Meaning(key, "read")
    first = max(offset, span[0], 1)
    end = None if span[1] < 0 else span[1]
    last = first + limit - 1 if limit else end
    return Meaning(key, "read", View(posixpath.normpath(path), first, last))
