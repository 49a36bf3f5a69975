"""What a tool's name says that it does. Only whole words count: `truncate` holds no `cat`."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Literal

Kind = Literal["shell", "viewer", "finder", "editor", "inert", "change", "poll", "lookup", "other"]
FileAction = Literal["delete", "append", "change", "read"]

_DELETES = "delete|remove"
_APPENDS = "append|insert"
_EDITS = "create|update|write|overwrite|edit|replace|modify|patch|truncate|save|move|rename"
_ACTS = "set|add|send|post|cancel|book|run|exec|execute|apply|and|or"


def _among(words: str) -> str:
    return f"(?:.*_)?(?:{words})(?:_.*)?"


# Each pattern is for a whole name, as lower-case words joined by underscores. The first one wins.
_KINDS: dict[Kind, str] = {
    "shell": r"(?:(?:run|exec|execute|local)_?)?(?:bash|sh|shell|terminal)?_?(?:command|cmd)?",
    "viewer": r"read|view|cat|(?:read|view|open)_(?:text_)?file(?:_contents?)?|file_read",
    "finder": r"grep|glob|ls|list_(?:dir|directory|files)|search_file_content"
    r"|grep_(?:search|files)|rg|read_many_files|notebook_read",
    "editor": r"(?:multi_)?edit|write|(?:write|edit|create)_file|(?:str_)?replace|apply_patch"
    r"|(?:.*_)?edit(?:or|_tool)",
    "inert": r"think|todo_?write|write_todos|update_plan|task_(?:create|update)|calculate"
    r"|report_intent",
    "change": _among(f"{_DELETES}|{_APPENDS}|{_EDITS}|{_ACTS}"),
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
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z]|file$)|\W")


@lru_cache(maxsize=1_000)
def words_of(name: str) -> str:
    """A name as lower-case words joined by underscores."""
    return _WORD_BREAK.sub("_", name).lower()


@lru_cache(maxsize=1_000)
def kind_of(name: str) -> Kind:
    """`inert` tools change no files, like a to-do list. A `lookup` reads what others may change."""
    words = words_of(name)
    return next((kind for kind, names in _KINDS.items() if re.fullmatch(names, words)), "other")


def file_action(name: str) -> FileAction | None:
    """What a tool, or an editor's subcommand, does to the file that it is given."""
    words = words_of(name)
    return next((does for does, names in _FILE_ACTIONS.items() if re.fullmatch(names, words)), None)
