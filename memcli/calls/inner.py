"""The calls that a call stands for, when it is written as a script or an editor's command line."""

from __future__ import annotations

import re
from typing import Any

from memcli.calls import scripts, shell
from memcli.calls.scripts import Script
from memcli.steps import ActionStep

_EDITOR = re.compile(r"\s*str_replace_(?:editor|based_edit_tool) ")
_NUMBER = re.compile(r"-?\d{1,9}")


def inner_calls(call: ActionStep) -> Script:
    """Any other call, and one that is not understood, stands for itself."""
    name, args = call.tool_name, call.tool_args
    source, line = args.get("input"), args.get("command")
    if name == "exec" and isinstance(source, str) and (script := scripts.parse(source)).calls:
        return script
    if isinstance(line, str) and _EDITOR.match(line) and (named := _editor_arguments(line)):
        return Script([("str_replace_editor", named)], True)
    return Script(_listed_calls(name, args) or [(name, args)], True)


def _listed_calls(name: str, args: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """Cline's tools take a list of commands or of files."""
    match name, args:
        case "run_commands", {"commands": [*lines]} if all(type(each) is str for each in lines):
            return [("shell_command", {"command": line}) for line in lines]
        case "read_files", {"files": [*files]} if all(type(each) is dict for each in files):
            return [("read_file", file) for file in files]
    return []


def _editor_arguments(line: str) -> dict[str, Any] | None:
    match shell.words_of(line):
        case [_, "view", path, "--view_range", first, last]:
            if _NUMBER.fullmatch(first) and _NUMBER.fullmatch(last):
                return {"command": "view", "path": path, "view_range": [int(first), int(last)]}
        case [_, command, path, *options] if len(options) % 2 == 0 and not path.startswith("-"):
            names = [name.removeprefix("--") for name in options[::2]]
            return dict(zip(names, options[1::2], strict=True)) | {"command": command, "path": path}
    return None
