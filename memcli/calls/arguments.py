"""The names that tools give to their arguments, and how to read each kind."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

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
"""Tools disagree on how these count, so they tell no lines."""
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
"""These do not change what a call returns."""
UNTELLING = re.compile(r"-\w+|.*(?:timeout|_ms|_tokens|output_mode|head_limit|workdir|cwd).*")
BULKY = re.compile(r"contents?|body|edits|patch|diff|(?:\w+_)?(?:text|str|string|source)")
"""A description leaves out the untelling, and the bulky when they are long."""


def text(args: Arguments, names: tuple[str, ...]) -> str:
    """The first of these arguments to hold text. A list of words is read as a command line."""
    for name in names:
        value = args.get(name)
        if isinstance(value, list) and all(isinstance(word, str) for word in value):
            value = value[-1] if value[-2:-1] in (["-c"], ["-lc"]) else " ".join(value)
        if value and isinstance(value, str):
            return value
    return ""


def path(args: Arguments) -> str:
    return next((args[name] for name in PATH if isinstance(args.get(name), str)), "")


def line_range(args: Arguments) -> tuple[int, int | None] | None:
    """The first line asked for, from 1, and the last if there is one. None if it is unclear."""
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
    """The old and new text of each edit."""
    for edit in args["edits"] if isinstance(args.get("edits"), list) else [args]:
        if isinstance(edit, dict):
            # With nothing to replace it by, `search` is only a search.
            replaces = any(isinstance(edit.get(name), str) for name in NEW_TEXT)
            if old := text(edit, (*OLD_TEXT, "search") if replaces else OLD_TEXT):
                yield old, text(edit, NEW_TEXT)
