"""Which files a call showed and changed, as far as its arguments tell."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import dropwhile

from memcli.calls import arguments, shell
from memcli.calls.arguments import Arguments
from memcli.calls.inner import inner_calls
from memcli.calls.tool_names import file_action, kind_of
from memcli.steps import ActionStep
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
    command = arguments.text(args, arguments.COMMAND + arguments.TERMINAL_INPUT)
    if path := arguments.path(args):
        return _file_tool(tool, args, posixpath.normpath(path), command)
    return _shell(command[:20_000])


def quoted_lines(call: ActionStep) -> list[str]:
    """The lines that an edit must get exactly right: its old text, or a patch's context."""
    return [line for _, args in inner_calls(call).calls for line in _quoted(args)]


def _quoted(args: Arguments) -> list[str]:
    if patch := _patch_in(args):
        return [line for hunk in _hunks("", patch) for line in hunk.old]
    return [line for old, _ in arguments.replacements(args) for line in old.split("\n")]


def _file_tool(tool: str, args: Arguments, path: str, subcommand: str) -> Effects:
    if pairs := list(arguments.replacements(args)):
        return Effects(edits=[Edit(path, old.split("\n"), new.split("\n")) for old, new in pairs])
    action = file_action(subcommand[:100]) or file_action(tool)
    if action == "read":
        return Effects([path], partial=arguments.line_range(args) != (1, None))
    if not action and kind_of(tool) in ("finder", "lookup"):
        return Effects()
    has_content = any(isinstance(args.get(name), str) for name in arguments.CONTENT)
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
