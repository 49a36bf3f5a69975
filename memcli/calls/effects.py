"""What a call did: the files that it showed and changed, and which calls are the same."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import chain, dropwhile
from typing import Any, get_args

from memcli.calls import shell, tools
from memcli.calls.scripts import inner_calls
from memcli.calls.shell import Access, FileView
from memcli.calls.tools import Arguments, ToolKind, file_action, kind_of
from memcli.errors import InvalidError
from memcli.steps import ActionStep, Outgoing
from memcli.text.words import leaves

_FILE = re.compile(
    r"(?<![\w/.@~-])(?:[\w.@~-]*/)*(?:[\w@-][\w.@-]*\.[A-Za-z]\w{0,7}|[A-Z]\w*file)(?![\w/.])"
)
_RUNS_THE_NEXT_WORD = re.compile(r"sudo|time|env|xargs|git|do|then|else|\{|-.*|\w+=.*")
_PRINTERS = ("cat", "nl", "head", "tail", "bat", "open")
# Programs, with the arguments that make them change the files that they are given.
_IN_PLACE = {
    r"mv|patch": r".*",
    r"git": r"apply|checkout|restore",
    r"(?:.*/)?(?:g?sed|perl)": r"-[a-zA-Z]*i.*|--in-place.*",
    r"\w*fmt|gofumpt|goimports|prettier": r"-w",
    r".*": r"--fix|--write",
}
_SCRIPT_WRITES = (".write(", ".write_text(")
PATCH_FILE = re.compile(r"\*\*\* (Update|Add|Delete) File: (.+)")


@dataclass(frozen=True)
class Edit:
    path: str
    old: list[str]
    new: list[str]


@dataclass
class Effects:
    read: list[str] = field(default_factory=list)
    partial: bool = True
    """Whether it may have shown less than all of what it read."""
    first_line: int | None = None
    edits: list[Edit] = field(default_factory=list)
    overwritten: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    """Files that it may have changed, in ways that its arguments do not spell out."""

    @property
    def written(self) -> list[str]:
        """The files that it edited or replaced."""
        return [*(edit.path for edit in self.edits), *self.overwritten]


def same_file(one: str, other: str) -> bool:
    """Whether two paths may name one file, though one is relative to an unknown folder."""
    return one == other or one.endswith(f"/{other}") or other.endswith(f"/{one}")


def effects(call: ActionStep) -> Effects:
    calls, plain = inner_calls(call)
    found, *others = (effects_of(name, args) for name, args in calls)
    for other in others:
        found.read += (path for path in other.read if path not in found.read)
        found.edits += other.edits
        found.overwritten += other.overwritten
        found.changed += other.changed
    if others or not plain:
        found.partial, found.first_line = True, None
    return found


def effects_of(tool: str, args: Arguments) -> Effects:
    if patch := _patch_in(args):
        return _patch(patch)
    command = tools.text(args, tools.COMMAND + tools.TERMINAL_INPUT)
    if path := tools.path(args):
        return _file_tool(tool, args, posixpath.normpath(path), command)
    return _shell(command[:20_000])


def quoted_lines(call: ActionStep) -> list[str]:
    """The lines that an edit must get exactly right: its old text, or a patch's context."""
    return [line for _, args in inner_calls(call).calls for line in _quoted(args)]


def _quoted(args: Arguments) -> list[str]:
    if patch := _patch_in(args):
        return [line for hunk in _hunks("", patch) for line in hunk.old]
    return [line for old, _ in tools.replacements(args) for line in old.split("\n")]


def _file_tool(tool: str, args: Arguments, path: str, subcommand: str) -> Effects:
    if pairs := list(tools.replacements(args)):
        return Effects(edits=[Edit(path, old.split("\n"), new.split("\n")) for old, new in pairs])
    action = file_action(subcommand[:100]) or file_action(tool)
    if action == "read":
        return Effects([path], partial=tools.line_range(args) != (1, None))
    if not action and kind_of(tool) in ("finder", "lookup"):
        return Effects()
    has_content = any(isinstance(args.get(name), str) for name in tools.CONTENT)
    if action == "delete" or (has_content and action != "append"):
        return Effects(overwritten=[path])
    return Effects(changed=[path] if action else [])


def _shell(command: str) -> Effects:
    found, stages = Effects(), shell.stages_of(command)
    changes_any = any(sign in command for sign in _SCRIPT_WRITES)
    for stage in stages:
        found.overwritten += _files(stage.overwrites)
        found.changed += _files(stage.appends)
        program, *args = list(dropwhile(_RUNS_THE_NEXT_WORD.fullmatch, stage.words)) or [""]
        if _changes_in_place(stage.words):
            found.changed += (files := _files(args))
            changes_any |= not files  # It may have them from a loop or a pipe.
        elif program in _PRINTERS or (program == "sed" and "-n" in args):
            found.read += args
        elif program == "cp" or (program == "tee" and "-a" in args):
            found.changed += _files(args[-1:])
        elif program in ("rm", "tee"):
            found.overwritten += _files(args)
    if changes_any:
        found.changed = _files(_FILE.findall(command))
    found.read = _files(found.read)
    starts = [line for stage in stages if (line := stage.first_line)]
    found.first_line = starts[0] if len(found.read) == len(starts) == 1 else None
    found.partial = not (len(stages) == 1 and stages[0].prints_whole_file)
    return found


def _changes_in_place(words: list[str]) -> bool:
    def has(pattern: str) -> bool:
        return any(map(re.compile(pattern).fullmatch, words))

    named = any(has(programs) and has(flags) for programs, flags in _IN_PLACE.items())
    return named and shell.access_of(words) == "write"


def _files(words: Iterable[str]) -> list[str]:
    """The words that look like a file's path, each once."""
    paths = (word for word in words if not word.startswith("-") and _FILE.fullmatch(word))
    return list(dict.fromkeys(map(posixpath.normpath, paths)))


def _patch_in(args: Arguments) -> str | None:
    return next((v for v in leaves(args) if isinstance(v, str) and "*** Begin Patch" in v), None)


def _patch(patch: str) -> Effects:
    found = Effects()
    pieces = PATCH_FILE.split(patch)[1:]
    for action, name, body in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        path = posixpath.normpath(name.strip())
        if action == "Update":
            found.edits += _hunks(path, body)
        else:
            found.overwritten.append(path)
    return found


def _hunks(path: str, body: str) -> Iterator[Edit]:
    for hunk in re.split(r"(?m)^@@.*$", body):
        lines = hunk.split("\n")
        old = [line[1:] for line in lines if line[:1] in (" ", "-")]
        new = [line[1:] for line in lines if line[:1] in (" ", "+")]
        if old or new:
            yield Edit(path, old, new)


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
class CallInfo:
    key: tuple[str, ...]
    """Equal for calls that ask the same."""
    access: Access = "write"
    view: FileView | None = None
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


def call_info(call: Outgoing, declared: Declarations) -> CallInfo:
    if not isinstance(call, ActionStep):
        return CallInfo(("agent", call.peer or "", " ".join(call.request.split())))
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


def unusable_result(call: Outgoing) -> bool:
    """Whether the call gave nothing to rely on, so that making it again is no waste.

    This is wider than `Step.failed`, as many tools return an error as their ordinary result.
    """
    return call.state in ("failed", "rejected", "canceled") or call.result[:6].lower() == "error:"


def _inferred(call: ActionStep) -> CallInfo:
    calls, plain = inner_calls(call)
    parts = [_of_tool(name, args) for name, args in calls]
    if not plain:
        key = ("tool", call.tool_name, _canonical(call.tool_args))
        return CallInfo(key, background=any(part.background for part in parts))
    return _together(parts) if parts[1:] else parts[0]


def _together(parts: list[CallInfo]) -> CallInfo:
    """A script's calls as one, which is as unsafe as the least safe of them."""
    writes = [part.written for part in parts if part.access == "write"]
    return CallInfo(
        ("script", *(json.dumps(part.key) for part in parts)),
        max((part.access for part in parts), key=get_args(Access).index),
        written=tuple(chain(*writes)) if all(writes) else (),
        polls=any(part.polls for part in parts),
        background=any(part.background for part in parts),
    )


def _of_tool(tool: str, given: dict[str, Any]) -> CallInfo:
    kind = kind_of(tool)
    args = _essential(kind, given)
    command = tools.text(args, tools.COMMAND)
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
        return CallInfo(key, written=() if "*** Move to:" in key[2] else written)
    if kind == "finder":
        return CallInfo(key, "read")
    if kind in ("inert", "lookup"):
        return CallInfo(key, "remote")
    # A poll changes nothing itself, but what it waits for may have.
    if tool == "write_stdin":
        return CallInfo(
            key, polls=not args.get("chars"), awaits=f"session ID {args.get('session_id')}"
        )
    return CallInfo(key, polls=kind == "poll")


def _essential(kind: ToolKind, args: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in args.items() if value is not None}
    # To a tool that creates or sets something, a description or a timeout may be the point.
    if kind in ("change", "inert"):
        return kept
    kept = {key: value for key, value in kept.items() if not tools.SETTING.fullmatch(str(key))}
    return {key: value for key, value in kept.items() if key not in tools.COMMENT} or kept


def _canonical(args: dict[str, Any]) -> str:
    return json.dumps(args, sort_keys=True, default=str)


def _of_swe_agent(tool: str, line: str) -> CallInfo | None:
    """SWE-agent's own tools, each of which is given its whole command line."""
    words = shell.words_of(line) if line.startswith(tool) else None
    if not words or words[0] != tool or shell.changes_by_itself(line):
        return None
    key = ("tool", *words)
    match words:
        case ["create", path]:
            return CallInfo(key, written=(path,), opens=True)
        case ["open", _, *_]:
            return CallInfo(key, "read", opens=True)
        case ["goto", _] | ["search_file", _]:
            return CallInfo(key, "read", in_open_file=True)
        case ["search_file" | "search_dir" | "find_file" | "filemap", _, *_]:
            return CallInfo(key, "read")
        case ["scroll_up" | "scroll_down"]:
            return CallInfo(key, "remote")
    return None


def _of_shell(tool: str, text: str, args: dict[str, Any]) -> CallInfo:
    command = shell.parse(text)
    given = {key: value for key, value in args.items() if value and value != "false"}
    rest = {key: value for key, value in given.items() if key not in tools.COMMAND}
    key = ("shell", _canonical(rest), *command.words)
    polls = command.access == "poll" or (command.access == "write" and shell.asks_after(text))
    # An argument that we do not know may send the command elsewhere, or into the background.
    if rest.keys() - tools.FOLDER:
        background = command.background or any("background" in name for name in rest)
        return CallInfo(key, polls=polls, background=background)
    view = command.view
    if view:
        folder = posixpath.join(str(next(iter(rest.values()), "")), command.folder or "")
        view = view._replace(path=posixpath.normpath(posixpath.join(folder, view.path)))
    return CallInfo(
        key,
        command.access,
        view,
        polls=polls,
        in_shell=True,
        folder=None if tool in _NEW_SHELL_EACH_TIME else command.folder,
        background=command.background,
    )


def _of_viewer(key: tuple[str, ...], args: dict[str, Any]) -> CallInfo:
    path = tools.path(args)
    known = {*tools.PATH, *tools.RANGE, *tools.OTHER_RANGE, "command"}
    if not path or "://" in path or args.keys() - known:
        return CallInfo(key, "remote")
    if shell.changes_by_itself(path):
        return CallInfo(key, "poll", polls=True)
    lines = None if args.keys() & tools.OTHER_RANGE else tools.line_range(args)
    return CallInfo(key, "read", FileView(posixpath.normpath(path), *lines) if lines else None)
