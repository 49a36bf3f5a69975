"""What a call asked for, in a few words."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from memcli.steps import DelegationStep, Outgoing
from memcli.text.clipping import clip
from memcli.values import to_json

_COMMANDS = ("command", "cmd", "script", "code")
_PATTERNS = ("pattern", "query", "regex", "q")
_PATHS = ("file_path", "path", "filename", "file", "notebook_path", "target_file", "url")
_BODIES = re.compile(r"contents?|body|edits|patch|diff|(?:\w+_)?(?:text|str|string|source)")
_SETTINGS = re.compile(r"-\w+|.*(?:timeout|_ms|_tokens|output_mode|head_limit|workdir|cwd).*")
_PATCHED = re.compile(r"^(?:\*\*\* (?:Add|Update|Delete) File: |\+\+\+ b/)(.+)", re.M)
_LONG_PATH = re.compile(r"(?<![\w:/.~*}-])(?:/[\w.@+-]+){2,}((?:/[\w.@+-]+){3})")
_CHANGE_OF_FOLDER = re.compile(r"\s*cd [^\s;&]+ *(?:&&|;)\s*")
_HERE_DOCUMENT = re.compile(r"(<<-? ?['\"]?\w+['\"]?[^\n]*)\n.*", re.S)
_READ = 2_000


def describe(step: Outgoing, width: int = 80) -> str:
    """The tool and its telling arguments, on one line of about `width` characters."""
    if isinstance(step, DelegationStep):
        name, words = f"ask {clip(step.peer or 'agent', 40)}", step.request
    else:
        name, words = clip(step.tool_name, 60) or "tool", _telling(step.tool_args)
    words = short_paths(words.lstrip()[: max(_READ, width * 9)])
    return f"{name} {clip(words, max(width - len(name) - 1, 20))}".rstrip()


def short_paths(text: str) -> str:
    """Long absolute paths cut to their last three parts."""
    return _LONG_PATH.sub(r"…\1", text)


def _telling(args: Mapping[str, Any]) -> str:
    command, pattern, path = (_first(args, keys) for keys in (_COMMANDS, _PATTERNS, _PATHS))
    patch = _first(args, ("patch", "input", "diff")) or command
    if files := _PATCHED.findall(patch[:200_000]):
        return " ".join(dict.fromkeys(files))
    command = _HERE_DOCUMENT.sub(r"\1 …", command[:_READ], count=1)
    if moved := _CHANGE_OF_FOLDER.match(command):
        command = command[moved.end() :]
    if pattern and (path or "pattern" in args):
        pattern = f'"{clip(pattern, 50)}"'
    elif not (command or path):
        return " ".join(_named(args))
    return " ".join(filter(None, (command, pattern, path and path + _line_range(args))))


def _first(args: Mapping[str, Any], keys: tuple[str, ...]) -> str:
    for key in keys:
        value = args.get(key)
        if isinstance(value, list) and all(isinstance(word, str) for word in value):
            value = " ".join(value[2:] if value[1:2] in (["-c"], ["-lc"]) else value)
        if value and isinstance(value, str):
            return value
    return ""


def _line_range(args: Mapping[str, Any]) -> str:
    match args:
        case {"view_range": [int(first), int(last)]}:
            return f":{first}-{last if last > 0 else ''}"
        case {"start_line": int(first), "end_line": int(last)}:
            return f":{first}-{last}"
        case {"limit": int(lines)} if isinstance(start := args.get("offset") or 1, int):
            return f":{start}-{start + lines - 1}"
        case {"offset": int(first)} | {"start_line": int(first)}:
            return f":{first}-"
    return ""


def _named(args: Mapping[str, Any]) -> Iterator[str]:
    """The arguments of a tool of no known kind: short values first, as those tell calls apart."""
    later = []
    for key, value in list(args.items())[:20]:
        if value in (None, "", [], {}) or _SETTINGS.fullmatch(key[:60]):
            continue
        text = value if isinstance(value, str) else to_json(value)
        if _BODIES.fullmatch(key) and (len(text) > 200 or "\n" in text):
            continue
        label = "" if len(args) == 1 else f"{key}="
        if len(text) <= 40:
            yield label + text
        elif isinstance(value, str) or len(text) <= 120:
            later.append(label + text[:_READ])
    yield from later
