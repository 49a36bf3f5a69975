"""What a call means: which calls are the same as it, and what it reads or may change."""

from __future__ import annotations

import json
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import chain
from typing import Any, get_args

from memcli.calls import arguments, shell
from memcli.calls.effects import effects_of
from memcli.calls.inner import inner_calls
from memcli.calls.shell import Access, View
from memcli.calls.tool_names import Kind, kind_of
from memcli.errors import InvalidError
from memcli.steps import ActionStep, Outgoing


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

_NEW_SHELL_EACH_TIME = ("exec_command", "shell", "shell_command", "local_shell")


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
    """Where it leaves the shell, for the calls after it."""
    opens: bool = False
    in_open_file: bool = False
    """SWE-agent has one file open at a time. A call may open one, or read whichever is open."""
    background: bool = False
    awaits: str | None = None
    """The running process that it asks after, as the harness calls it."""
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


def _inferred(call: ActionStep) -> Meaning:
    calls, plain = inner_calls(call)
    parts = [_of_tool(name, args) for name, args in calls]
    if not plain:
        key = ("tool", call.tool_name, _canonical(call.tool_args))
        return Meaning(key, background=any(part.background for part in parts))
    return _together(parts) if parts[1:] else parts[0]


def _together(parts: list[Meaning]) -> Meaning:
    """A script's calls as one, which is as unsafe as the least safe of them."""
    writes = [part.written for part in parts if part.access == "write"]
    return Meaning(
        ("script", *(json.dumps(part.key) for part in parts)),
        max((part.access for part in parts), key=get_args(Access).index),
        written=tuple(chain(*writes)) if all(writes) else (),
        polls=any(part.polls for part in parts),
        background=any(part.background for part in parts),
    )


def _of_tool(tool: str, given: dict[str, Any]) -> Meaning:
    kind = kind_of(tool)
    args = _essential(kind, given)
    command = arguments.text(args, arguments.COMMAND)
    if command and kind == "shell":
        return _of_shell(tool, command, args)
    key = ("tool", tool, _canonical(args))
    if args.keys() == {"command"} and (found := _of_swe_agent(tool, command)):
        return found
    if kind == "viewer" or (kind == "editor" and command == "view"):
        return _of_viewer(key, args)
    if kind == "editor":
        did = effects_of(tool, given)
        written = (*(edit.path for edit in did.edits), *did.overwritten, *did.changed)
        return Meaning(key, written=() if "*** Move to:" in key[2] else written)
    if kind == "finder":
        return Meaning(key, "read")
    if kind in ("inert", "lookup"):
        return Meaning(key, "remote")
    # A poll changes nothing itself, but what it waits for may have.
    if tool == "write_stdin":
        return Meaning(
            key, polls=not args.get("chars"), awaits=f"session ID {args.get('session_id')}"
        )
    return Meaning(key, polls=kind == "poll")


def _essential(kind: Kind, args: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in args.items() if value is not None}
    # To a tool that creates or sets something, a description or a timeout may be the point.
    if kind in ("change", "inert"):
        return kept
    kept = {key: value for key, value in kept.items() if not arguments.SETTING.fullmatch(str(key))}
    return {key: value for key, value in kept.items() if key not in arguments.COMMENT} or kept


def _canonical(args: dict[str, Any]) -> str:
    return json.dumps(args, sort_keys=True, default=str)


def _of_swe_agent(tool: str, line: str) -> Meaning | None:
    """SWE-agent's own tools, each of which is given its whole command line."""
    words = shell.words_of(line) if line.startswith(tool) else None
    if not words or words[0] != tool or shell.changes_by_itself(line):
        return None
    key = ("tool", *words)
    match words:
        case ["create", path]:
            return Meaning(key, written=(path,), opens=True)
        case ["open", _, *_]:
            return Meaning(key, "read", opens=True)
        case ["goto", _] | ["search_file", _]:
            return Meaning(key, "read", in_open_file=True)
        case ["search_file" | "search_dir" | "find_file" | "filemap", _, *_]:
            return Meaning(key, "read")
        case ["scroll_up" | "scroll_down"]:
            return Meaning(key, "remote")
    return None


def _of_shell(tool: str, text: str, args: dict[str, Any]) -> Meaning:
    command = shell.parse(text)
    given = {key: value for key, value in args.items() if value and value != "false"}
    rest = {key: value for key, value in given.items() if key not in arguments.COMMAND}
    key = ("shell", _canonical(rest), *command.words)
    polls = command.access == "poll" or (command.access == "write" and shell.asks_after(text))
    # An argument that we do not know may send the command elsewhere, or into the background.
    if rest.keys() - arguments.FOLDER:
        background = command.background or any("background" in name for name in rest)
        return Meaning(key, polls=polls, background=background)
    view = command.view
    if view:
        folder = posixpath.join(str(next(iter(rest.values()), "")), command.folder or "")
        view = view._replace(path=posixpath.normpath(posixpath.join(folder, view.path)))
    return Meaning(
        key,
        command.access,
        view,
        polls=polls,
        in_shell=True,
        folder=None if tool in _NEW_SHELL_EACH_TIME else command.folder,
        background=command.background,
    )


def _of_viewer(key: tuple[str, ...], args: dict[str, Any]) -> Meaning:
    path = arguments.path(args)
    known = {*arguments.PATH, *arguments.RANGE, *arguments.OTHER_RANGE, "command"}
    if not path or "://" in path or args.keys() - known:
        return Meaning(key, "remote")
    if shell.changes_by_itself(path):
        return Meaning(key, "poll", polls=True)
    lines = None if args.keys() & arguments.OTHER_RANGE else arguments.line_range(args)
    return Meaning(key, "read", View(posixpath.normpath(path), *lines) if lines else None)
