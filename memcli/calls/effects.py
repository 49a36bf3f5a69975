"""What a call did: the files that it likely showed and changed, and what is certain of it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property
from itertools import chain, dropwhile
from typing import Any, get_args

from memcli.calls import shell, tools
from memcli.calls.scripts import Script, inner_calls
from memcli.calls.shell import Access, FileView, normal_path
from memcli.calls.tools import Arguments, ToolKind, file_action, kind_of
from memcli.errors import InvalidError
from memcli.steps import ActionStep, Outgoing
from memcli.text.words import leaves

_FILE = re.compile(
    r"(?<![\w/.@~-])(?:[A-Za-z]:(?=/))?(?:[\w.@~-]*/)*"
    r"(?:[\w@-][\w.@-]*\.[A-Za-z]\w{0,7}|[A-Z]\w*file)(?![\w/.])"
)
_RUNS_THE_NEXT_WORD = re.compile(r"sudo|time|env|xargs|git|do|then|else|\{|-.*|\w+=.*")
_PRINTERS = ("cat", "nl", "head", "tail", "bat", "open", "Get-Content")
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

_NEW_SHELL_EACH_TIME = ("exec_command", "shell", "shell_command", "local_shell")


@dataclass(frozen=True)
class Edit:
    """A replacement of some lines of a file."""

    path: str
    old: list[str]
    new: list[str]


@dataclass
class FileEffects:
    """The files that a call seems to have shown and changed. It may miss some, or name too many."""

    read: list[str] = field(default_factory=list)
    partial: bool = True
    """Whether it may have shown less than all of what it read."""
    first_line: int | None = None
    edits: list[Edit] = field(default_factory=list)
    overwritten: list[str] = field(default_factory=list)
    maybe_changed: list[str] = field(default_factory=list)
    """Files that it may have changed, in ways that its arguments do not spell out."""

    @property
    def written(self) -> list[str]:
        """The files that it edited or replaced."""
        return [*(edit.path for edit in self.edits), *self.overwritten]


@dataclass(frozen=True)
class CallInfo:
    """What is certain of a call. Whatever is not known to only read counts as a write."""

    key: tuple[str, ...]
    """What it asks, in a form that is equal for calls that ask the same."""
    access: Access = "write"
    view: FileView | None = None
    writes_only: tuple[str, ...] = ()
    """The only files that a write changes. With none, it may change anything."""
    polls: bool = False
    in_shell: bool = False
    folder: str | None = None
    """The folder that it leaves the shell in, for the calls after it."""
    opens: bool = False
    in_open_file: bool = False
    """SWE-agent has one file open at a time. A call may open one, or read whichever is open."""
    background: bool = False
    awaits: str | None = None
    """The running process that it asks after, as the harness calls it."""
    ttl: timedelta | None = None


@dataclass(frozen=True)
class Declaration:
    """What a user knows of a tool. It overrides what the tool's name and arguments suggest."""

    read_only: bool | None = None
    volatile: bool = False
    ttl: timedelta | None = None

    def __post_init__(self) -> None:
        ttl = self.ttl
        if ttl is not None and (not isinstance(ttl, timedelta) or ttl < timedelta(0)):
            raise InvalidError(f"A time to live must be a timedelta of 0 or more, not {ttl!r}.")

    def apply(self, found: CallInfo) -> CallInfo:
        """Return what was inferred of a call to this tool, corrected by the declaration."""
        if self.read_only is False:
            return replace(found, access="write", view=None, writes_only=(), polls=self.volatile)
        if self.ttl is not None or (self.read_only and not self.volatile):
            return replace(found, access="read", polls=False, ttl=self.ttl)
        if self.volatile:
            harmless = self.read_only or found.access != "write"
            return replace(found, access="poll" if harmless else "write", polls=True)
        return found


Declarations = Mapping[str, Declaration]


class ParsedCall:
    """A call, parsed once, with two answers to what it did. Each is worked out when first read.

    `likely` is a best guess, for showing and ranking. `certain` claims only what is known, for
    deciding whether a result still holds.
    """

    def __init__(self, call: Outgoing, declared: Declarations | None = None) -> None:
        self._call = call
        self._declared = declared or {}
        script = inner_calls(call) if isinstance(call, ActionStep) else Script([], True)
        self.calls = script.calls
        """The name and arguments of each tool call that it makes: usually just its own."""
        self._is_plain = script.plain

    @cached_property
    def likely(self) -> FileEffects:
        if not self.calls:
            return FileEffects()
        found, *others = (_likely_of_tool(name, args) for name, args in self.calls)
        for other in others:
            found.read += (path for path in other.read if path not in found.read)
            found.edits += other.edits
            found.overwritten += other.overwritten
            found.maybe_changed += other.maybe_changed
        if others or not self._is_plain:
            found.partial, found.first_line = True, None
        return found

    @cached_property
    def certain(self) -> CallInfo:
        call = self._call
        if not isinstance(call, ActionStep):
            return CallInfo(("agent", call.peer or "", " ".join(call.request.split())))
        parts = [_certain_of_tool(name, args) for name, args in self.calls]
        if self._is_plain:
            found = _certain_of_script(parts) if parts[1:] else parts[0]
        else:
            key = ("tool", call.tool_name, _canonical(call.tool_args))
            found = CallInfo(key, background=any(part.background for part in parts))
        declaration = self._declared.get(call.tool_name)
        return declaration.apply(found) if declaration else found

    @property
    def quoted_lines(self) -> list[str]:
        """The lines that an edit must get exactly right: its old text, or a patch's context."""
        return [line for _, args in self.calls for line in _quoted(args)]


def unusable_result(call: Outgoing) -> bool:
    """Whether the call gave nothing to rely on, so that making it again is no waste.

    This is wider than `Step.failed`, as many tools return an error as their ordinary result.
    """
    return call.state in ("failed", "rejected", "canceled") or call.result[:6].lower() == "error:"


def same_file(one: str, other: str) -> bool:
    """Whether two paths may name one file, though one is relative to an unknown folder."""
    return one == other or one.endswith(f"/{other}") or other.endswith(f"/{one}")


def _likely_of_tool(tool: str, args: Arguments) -> FileEffects:
    if patch := _patch_in(args):
        return _likely_of_patch(patch)
    command = tools.text(args, tools.COMMAND + tools.TERMINAL_INPUT)
    if path := tools.path(args):
        return _likely_of_file_tool(tool, args, normal_path(path), command)
    return _likely_of_shell(command[:20_000])


def _likely_of_file_tool(tool: str, args: Arguments, path: str, subcommand: str) -> FileEffects:
    if pairs := list(tools.replacements(args)):
        return FileEffects(
            edits=[Edit(path, old.split("\n"), new.split("\n")) for old, new in pairs]
        )
    action = file_action(subcommand[:100]) or file_action(tool)
    if action == "read":
        return FileEffects([path], partial=tools.line_range(args) != (1, None))
    if not action and kind_of(tool) in ("finder", "lookup"):
        return FileEffects()
    has_content = any(isinstance(args.get(name), str) for name in tools.CONTENT)
    if action == "delete" or (has_content and action != "append"):
        return FileEffects(overwritten=[path])
    return FileEffects(maybe_changed=[path] if action else [])


def _likely_of_shell(command: str) -> FileEffects:
    found, stages = FileEffects(), shell.parse(command).likely_stages
    changes_any = any(sign in command for sign in _SCRIPT_WRITES)
    for stage in stages:
        found.overwritten += _files(stage.overwrites)
        found.maybe_changed += _files(stage.appends)
        program, *args = list(dropwhile(_RUNS_THE_NEXT_WORD.fullmatch, stage.words)) or [""]
        if _changes_in_place(stage.words):
            found.maybe_changed += (files := _files(args))
            changes_any |= not files  # It may have them from a loop or a pipe.
        elif program in _PRINTERS or (program == "sed" and "-n" in args):
            found.read += args
        elif program == "cp" or (program == "tee" and "-a" in args):
            found.maybe_changed += _files(args[-1:])
        elif program in ("rm", "tee", "Remove-Item"):
            found.overwritten += _files(args)
    if changes_any:
        found.maybe_changed = _files(_FILE.findall(command))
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
    """Return the words that look like a file's path, each once."""
    paths = (normal_path(word) if "\\" in word else word for word in words if word[:1] != "-")
    return list(dict.fromkeys(map(normal_path, filter(_FILE.fullmatch, paths))))


def _likely_of_patch(patch: str) -> FileEffects:
    found = FileEffects()
    pieces = PATCH_FILE.split(patch)[1:]
    for action, name, body in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        path = normal_path(name.strip())
        if action == "Update":
            found.edits += _hunks(path, body)
        else:
            found.overwritten.append(path)
    return found


def _patch_in(args: Arguments) -> str | None:
    return next((v for v in leaves(args) if isinstance(v, str) and "*** Begin Patch" in v), None)


def _hunks(path: str, body: str) -> Iterator[Edit]:
    for hunk in re.split(r"(?m)^@@.*$", body):
        lines = hunk.split("\n")
        old = [line[1:] for line in lines if line[:1] in (" ", "-")]
        new = [line[1:] for line in lines if line[:1] in (" ", "+")]
        if old or new:
            yield Edit(path, old, new)


def _quoted(args: Arguments) -> list[str]:
    if patch := _patch_in(args):
        return [line for hunk in _hunks("", patch) for line in hunk.old]
    return [line for old, _ in tools.replacements(args) for line in old.split("\n")]


def _certain_of_script(parts: list[CallInfo]) -> CallInfo:
    """Merge a script's calls into one, which is as unsafe as the least safe of them."""
    writes = [part.writes_only for part in parts if part.access == "write"]
    return CallInfo(
        ("script", *(json.dumps(part.key) for part in parts)),
        max((part.access for part in parts), key=get_args(Access).index),
        writes_only=tuple(chain(*writes)) if all(writes) else (),
        polls=any(part.polls for part in parts),
        background=any(part.background for part in parts),
    )


def _certain_of_tool(tool: str, given: dict[str, Any]) -> CallInfo:
    kind = kind_of(tool)
    args = _essential(kind, given)
    command = tools.text(args, tools.COMMAND)
    if command and kind == "shell":
        return _certain_of_shell(tool, command, args)
    key = ("tool", tool, _canonical(args))
    if args.keys() == {"command"} and (found := _certain_of_swe_agent(tool, command)):
        return found
    if kind == "viewer" or (kind == "editor" and command == "view"):
        return _certain_of_viewer(key, args)
    if kind == "editor":
        files = _likely_of_tool(tool, given)  # An editor spells out its files, so this is no guess.
        written = (*files.written, *files.maybe_changed)
        return CallInfo(key, writes_only=() if "*** Move to:" in key[2] else written)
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


def _certain_of_shell(tool: str, text: str, args: dict[str, Any]) -> CallInfo:
    command = shell.parse(text)
    given = {key: value for key, value in args.items() if value and value != "false"}
    rest = {key: value for key, value in given.items() if key not in tools.COMMAND}
    key = ("shell", _canonical(rest), *command.key)
    polls = command.access == "poll" or (command.access == "write" and shell.asks_after(text))
    # An argument that we do not know may send the command elsewhere, or into the background.
    if rest.keys() - tools.FOLDER:
        background = command.background or any("background" in name for name in rest)
        return CallInfo(key, polls=polls, background=background)
    view = command.view
    if view:
        folder = normal_path(command.folder or "", str(next(iter(rest.values()), "")))
        view = view._replace(path=normal_path(view.path, folder))
    return CallInfo(
        key,
        command.access,
        view,
        polls=polls,
        in_shell=True,
        folder=None if tool in _NEW_SHELL_EACH_TIME else command.folder,
        background=command.background,
    )


def _certain_of_viewer(key: tuple[str, ...], args: dict[str, Any]) -> CallInfo:
    path = tools.path(args)
    known = {*tools.PATH, *tools.RANGE, *tools.OTHER_RANGE, "command"}
    if not path or "://" in path or args.keys() - known:
        return CallInfo(key, "remote")
    if shell.changes_by_itself(path):
        return CallInfo(key, "poll", polls=True)
    lines = None if args.keys() & tools.OTHER_RANGE else tools.line_range(args)
    return CallInfo(key, "read", FileView(normal_path(path), *lines) if lines else None)


def _certain_of_swe_agent(tool: str, line: str) -> CallInfo | None:
    """Judge one of SWE-agent's own tools, each of which is given its whole command line."""
    words = shell.simple_words(line) if line.startswith(tool) else None
    if not words or words[0] != tool or shell.changes_by_itself(line):
        return None
    key = ("tool", *words)
    match words:
        case ["create", path]:
            return CallInfo(key, writes_only=(path,), opens=True)
        case ["open", _, *_]:
            return CallInfo(key, "read", opens=True)
        case ["goto", _] | ["search_file", _]:
            return CallInfo(key, "read", in_open_file=True)
        case ["search_file" | "search_dir" | "find_file" | "filemap", _, *_]:
            return CallInfo(key, "read")
        case ["scroll_up" | "scroll_down"]:
            return CallInfo(key, "remote")
    return None


def _essential(kind: ToolKind, args: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments that bear on what a call returns."""
    kept = {key: value for key, value in args.items() if value is not None}
    # To a tool that creates or sets something, a description or a timeout may be the point.
    if kind in ("change", "inert"):
        return kept
    kept = {key: value for key, value in kept.items() if not tools.SETTING.fullmatch(str(key))}
    return {key: value for key, value in kept.items() if key not in tools.COMMENT} or kept


def _canonical(args: dict[str, Any]) -> str:
    return json.dumps(args, sort_keys=True, default=str)
