"""Which files a call showed and changed, as far as its arguments tell."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from memcli.steps import ActionStep

PATH_KEYS = ("file_path", "path", "filename", "file", "absolute_path", "target_file", "filepath")
RANGE_KEYS = ("offset", "limit", "view_range", "start_line", "end_line")

_OLD_KEYS = ("old_string", "old_str", "old_text", "oldText", "oldString", "search")
_NEW_KEYS = ("new_string", "new_str", "new_text", "newText", "newString", "replace")
_BODY_KEYS = ("content", "file_text", "contents", "text")
_READ_TOOL = re.compile(r"(?i)read|view|open|cat")
_FILE = (
    r"""['"]?((?:[\w.@~-]*/)*[\w@-][\w.@-]*\.[A-Za-z]\w{0,7}"""
    r"""|(?:[\w.@~-]*/)*[A-Z]\w*file)(?![\w/.])"""
)
_SHELL_READ = re.compile(
    rf"(?:^|[;&|\n(]\s*)(?:cat|nl|head|tail|bat|open|sed\s+-n)\s(?:[^;&|<>\n]{{0,200}}?\s)??{_FILE}"
)
_SHELL_OVERWRITE = re.compile(rf"(?:(?<![>\d=-])>|\btee\s|\brm\s+(?:-\w+\s+)*)\s*{_FILE}")
_SHELL_CHANGE = re.compile(
    r"\b(?:sed|perl)\s+-\w*i|>>|\.write(?:_text)?\(|\s(?:-w|--fix|--write)\b|\b(?:patch|mv|cp)\s|git\s+(?:apply|checkout|restore)"
)
_PATCH_FILE = re.compile(r"\*\*\* (Update|Add|Delete) File: (.+)")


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


def same_file(one: str, other: str) -> bool:
    """Whether two paths may name one file, though one is relative to an unknown folder."""
    return one == other or one.endswith(f"/{other}") or other.endswith(f"/{one}")


def shell_command(args: dict[str, Any]) -> str | None:
    command = args.get("command", args.get("cmd", args.get("keystrokes", args.get("action"))))
    if isinstance(command, list) and command and all(isinstance(word, str) for word in command):
        return str(command[-1]) if command[-2:-1] in (["-c"], ["-lc"]) else " ".join(command)
    return command if isinstance(command, str) else None


def _text(args: dict[str, Any], keys: tuple[str, ...]) -> str | None:
    return next((args[key] for key in keys if isinstance(args.get(key), str)), None)


def effects(call: ActionStep) -> Effects:
    args = call.tool_args
    command, path = shell_command(args), _text(args, PATH_KEYS)
    texts = (text for text in (command, *args.values()) if isinstance(text, str))
    if patch := next((text for text in texts if "*** Begin Patch" in text), None):
        return _patch(patch)
    if path:
        return _file_tool(call, posixpath.normpath(path), command)
    return _shell(command[:20_000]) if command else Effects()


def _file_tool(call: ActionStep, path: str, command: str | None) -> Effects:
    args = call.tool_args
    listed = args["edits"] if isinstance(args.get("edits"), list) else [args]
    edits = [
        Edit(path, old.split("\n"), (_text(each, _NEW_KEYS) or "").split("\n"))
        for each in listed
        if isinstance(each, dict)
        and (old := _text(each, _OLD_KEYS))
        and _text(each, _NEW_KEYS + _OLD_KEYS[:-1]) is not None
    ]
    if edits:
        return Effects(edits=edits)
    if _text(args, _BODY_KEYS) is not None and not re.search("(?i)append|insert", call.tool_name):
        return Effects(overwritten=[path])
    if _READ_TOOL.search(command or call.tool_name):
        return Effects([path], partial=any(args.get(key) for key in (*RANGE_KEYS, "lines")))
    if re.search("(?i)delete|remove", command or call.tool_name):
        return Effects(overwritten=[path])
    writes = re.search("(?i)edit|write|insert|append|modify|patch", call.tool_name)
    return Effects(changed=[path] if writes else [])


def _shell(command: str) -> Effects:
    before_heredoc = re.split(r"(?<=<<)(.*)\n", command, maxsplit=1)
    head = "".join(before_heredoc[:2])
    found = Effects(_paths(_SHELL_READ, head), partial=not re.fullmatch(r"cat (-n )?\S+", command))
    if len(found.read) == 1 and len(starts := re.findall(r"sed -n ['\"]?(\d+),", head)) == 1:
        found.first_line = int(starts[0][:9])
    found.overwritten = _paths(_SHELL_OVERWRITE, head)
    if _SHELL_CHANGE.search(command):
        found.changed = _paths(re.compile(rf"(?<![\w/.@~-]){_FILE}"), command)
    return found


def _paths(pattern: re.Pattern[str], text: str) -> list[str]:
    return list(dict.fromkeys(map(posixpath.normpath, pattern.findall(text))))


def _patch(patch: str) -> Effects:
    found = Effects()
    pieces = _PATCH_FILE.split(patch)[1:]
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
