"""What the names of a tool and of its arguments say that it does."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, Literal

ToolKind = Literal[
    "shell", "viewer", "finder", "editor", "inert", "change", "poll", "lookup", "other"
]
FileAction = Literal["delete", "append", "change", "read"]

_DELETES = "delete|remove"
_APPENDS = "append|insert"
_EDITS = "create|update|write|overwrite|edit|replace|modify|patch|truncate|save|move|rename"
_ACTS = "set|add|send|post|cancel|book|run|exec|execute|apply"
CHANGES = f"{_DELETES}|{_APPENDS}|{_EDITS}|{_ACTS}"
"""The verbs that make a tool count as a change, for use in a larger pattern."""
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z]|file$)|\W")
_BEFORE_A_SCRIPT = (["-c"], ["-lc"], ["-Command"])

Arguments = Mapping[str, Any]

COMMAND = ("command", "cmd")
TERMINAL_INPUT = ("keystrokes", "action")
CODE = ("script", "code")
FOLDER = ("workdir", "cwd", "directory", "dir_path")
PATH = (
    *("file_path", "path", "filename", "file", "filepath", "filePath"),
    *("absolute_path", "target_file", "notebook_path"),
)
RANGE = ("offset", "limit", "view_range", "start_line", "end_line", "lines")
OTHER_RANGE = ("read_range", "startLine", "endLine", "start", "end", "head", "tail")
"""Arguments for a range that tools count in different ways, so that its lines are unknown."""
PATTERN = ("pattern", "query", "regex", "q")
OLD_TEXT = ("old_string", "old_str", "old_text", "oldText", "oldString")
NEW_TEXT = ("new_string", "new_str", "new_text", "newText", "newString", "replace")
CONTENT = ("content", "file_text", "contents", "text")
PATCH = ("patch", "input", "diff")
COMMENT = ("description", "explanation", "summary")
SETTING = re.compile(
    r"timeout(?:_?(?:ms|s|secs?|seconds))?|yield_time_ms|max_output_tokens|justification"
    r"|security_risk|sandbox_permissions|prefix_rule|requires_approval|task_progress|login|thought"
    r"|initial_wait"
)
"""Arguments that do not change what a call returns."""
INCIDENTAL = re.compile(r"-\w+|.*(?:timeout|_ms|_tokens|output_mode|head_limit|workdir|cwd).*")
"""Arguments that a description leaves out."""
BULKY = re.compile(r"contents?|body|edits|patch|diff|(?:\w+_)?(?:text|str|string|source)")
"""Arguments that a description leaves out when they are long."""


def _among(words: str) -> str:
    return f"(?:.*_)?(?:{words})(?:_.*)?"


# Each pattern is for a whole name, as lower-case words joined by underscores. The first one wins.
_KINDS: dict[ToolKind, str] = {
    "shell": r"(?:(?:run|exec|execute|local)_?)?"
    r"(?:bash|sh|shell|terminal|power_?shell|pwsh)?_?(?:command|cmd)?",
    "viewer": r"read|view|cat|(?:read|view|open)_(?:text_)?file(?:_contents?)?|file_read",
    "finder": r"grep|glob|ls|list_(?:dir|directory|files)|search_file_content"
    r"|grep_(?:search|files)|rg|read_many_files|notebook_read",
    "editor": r"(?:multi_)?edit|write|(?:write|edit|create)_file|(?:str_)?replace|apply_patch"
    r"|(?:.*_)?edit(?:or|_tool)",
    "inert": r"think|todo_?write|write_todos|update_plan|task_(?:create|update)|calculate"
    r"|report_intent",
    "change": _among(f"{CHANGES}|and|or"),
    "poll": _among("status|poll|wait|progress|output|logs|sleep"),
    "lookup": r"(?:.*_)?(?:get|list|search|find|lookup|describe|read|view)_.*"
    r"|web(?:_.*|fetch|search)",
}
_FILE_ACTIONS: dict[FileAction, str] = {
    "delete": _among(_DELETES),
    "append": _among(_APPENDS),
    "change": _among(f"{_EDITS}|editor"),
    "read": _among("read|view|preview|open|cat"),
}


@lru_cache(maxsize=1_000)
def snake_case(name: str) -> str:
    """Return a name as lower-case words joined by underscores."""
    return _WORD_BREAK.sub("_", name).lower()


@lru_cache(maxsize=1_000)
def kind_of(name: str) -> ToolKind:
    """Classify a tool by its name.

    An `inert` tool changes no files, like a to-do list. A `lookup` reads what others may change.
    """
    words = snake_case(name)
    return next((kind for kind, names in _KINDS.items() if re.fullmatch(names, words)), "other")


def file_action(name: str) -> FileAction | None:
    """Return what a tool, or an editor's subcommand, does to the file that it is given."""
    words = snake_case(name)
    return next((does for does, names in _FILE_ACTIONS.items() if re.fullmatch(names, words)), None)


def text(args: Arguments, names: tuple[str, ...]) -> str:
    """Return the first of these arguments that holds text. A list is read as a command line."""
    for name in names:
        value = args.get(name)
        if isinstance(value, list) and all(isinstance(word, str) for word in value):
            value = value[-1] if value[-2:-1] in _BEFORE_A_SCRIPT else " ".join(value)
        if value and isinstance(value, str):
            return value
    return ""


def path(args: Arguments) -> str:
    return next((args[name] for name in PATH if isinstance(args.get(name), str)), "")


def line_range(args: Arguments) -> tuple[int, int | None] | None:
    """Return the first line asked for, from 1, and the last if there is one. None if unclear."""
    given = {name: args[name] for name in RANGE if args.get(name) is not None}
    span = given.get("view_range") or [given.get("start_line", 1), given.get("end_line", -1)]
    offset, limit = given.get("offset", 0), given.get("limit", 0)
    if not isinstance(span, list) or [type(n) for n in (*span, offset, limit)] != [int] * 4:
        return None
    if min(offset, limit, span[0]) < 0 or given.get("lines"):
        return None
    first = max(offset, span[0], 1)
    return first, first + limit - 1 if limit else None if span[1] < 0 else span[1]


def replacements(args: Arguments) -> Iterator[tuple[str, str]]:
    """Yield the old and new text of each edit."""
    for edit in args["edits"] if isinstance(args.get("edits"), list) else [args]:
        if isinstance(edit, dict):
            # With nothing to replace it by, `search` is only a search.
            replaces = any(isinstance(edit.get(name), str) for name in NEW_TEXT)
            if old := text(edit, (*OLD_TEXT, "search") if replaces else OLD_TEXT):
                yield old, text(edit, NEW_TEXT)
