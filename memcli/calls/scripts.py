"""The calls inside a call: those of a Codex script, or of an editor's command."""

from __future__ import annotations

import json
import re
from collections import deque
from functools import lru_cache
from typing import Any, NamedTuple

from memcli.calls import shell
from memcli.steps import ActionStep

_LONGEST = 200_000
_TOKEN = re.compile(
    r"""//.*|/\*(?s:.*?)(?:\*/|\Z)|(["'`])(?:(?!\1)[^\\]|\\(?s:.))*+\1?|[\w$]+|=>|\S"""
)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.)", re.DOTALL)
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "v": "\v", "0": "\0", "\n": ""}
_INTERPOLATION = re.compile(r"(?<!\\)(?:\\\\)*\$\{")
_DECLARES = ("const", "let", "var")
_ONLY_PRINTS = re.compile(
    r"const|let|var|await|for|of|text|output|value|JSON|stringify|Promise|all|allSettled|forEach"
    r"|=>|[()\[\]{},;.=]"
)

_EDITOR = re.compile(r"\s*str_replace_(?:editor|based_edit_tool) ")
_NUMBER = re.compile(r"-?\d{1,9}")


class Script(NamedTuple):
    """The tool calls that one call stands for."""

    calls: list[tuple[str, dict[str, Any]]]
    """The name and arguments of each call whose arguments are spelled out."""
    plain: bool
    """Whether it does nothing but make those calls and print their results."""


def inner_calls(call: ActionStep) -> Script:
    """Return the calls inside a call. An ordinary or unclear call stands for itself."""
    name, args = call.tool_name, call.tool_args
    source, line = args.get("input"), args.get("command")
    if name == "exec" and isinstance(source, str) and (script := parse(source)).calls:
        return script
    if isinstance(line, str) and _EDITOR.match(line) and (named := _editor_arguments(line)):
        return Script([("str_replace_editor", named)], True)
    return Script(_listed_calls(name, args) or [(name, args)], True)


def _listed_calls(name: str, args: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """Return the calls of those of Cline's tools that take a list of commands or of files."""
    match name, args:
        case "run_commands", {"commands": [*lines]} if all(type(each) is str for each in lines):
            return [("shell_command", {"command": line}) for line in lines]
        case "read_files", {"files": [*files]} if all(type(each) is dict for each in files):
            return [("read_file", file) for file in files]
    return []


def _editor_arguments(line: str) -> dict[str, Any] | None:
    match shell.simple_words(line):
        case [_, "view", path, "--view_range", first, last]:
            if _NUMBER.fullmatch(first) and _NUMBER.fullmatch(last):
                return {"command": "view", "path": path, "view_range": [int(first), int(last)]}
        case [_, command, path, *options] if len(options) % 2 == 0 and not path.startswith("-"):
            names = [name.removeprefix("--") for name in options[::2]]
            return dict(zip(names, options[1::2], strict=True)) | {"command": command, "path": path}
    return None


@lru_cache(maxsize=64)
def parse(source: str) -> Script:
    """Find the calls in the JavaScript of Codex's `exec` tool."""
    found = (token[0] for token in _TOKEN.finditer(source[:_LONGEST]))
    tokens = deque(token for token in found if not token.startswith(("//", "/*")))
    calls, rest = [], []
    constants: dict[str, Any] = {}
    plain = len(source) <= _LONGEST
    while tokens:
        token = tokens.popleft()
        try:
            if token == "tools":
                calls.append(_call(tokens, constants))
            elif token in _DECLARES and tokens[1] == "=" and tokens[2][0] in "\"'`":
                name, _ = tokens.popleft(), tokens.popleft()
                constants[name] = _value(tokens, constants)
            else:
                rest.append(token)
        except (ValueError, LookupError, RecursionError):
            plain = False
    return Script(calls, plain and _only_prints(rest))


def _only_prints(tokens: list[str]) -> bool:
    names = re.findall(r"(?:const|let|var) (\[[\w$, ]*\]|\S+)|(\S+) (?:\) )?=>", " ".join(tokens))
    own = {word for pair in names for word in re.findall(r"[\w$]+", " ".join(pair))}
    return "text" in tokens and all(each in own or _ONLY_PRINTS.fullmatch(each) for each in tokens)


def _call(tokens: deque[str], constants: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    _expect(tokens, ".")
    name = tokens.popleft()
    _expect(tokens, "(")
    args = {} if tokens[0] == ")" else _value(tokens, constants)
    _expect(tokens, ")")
    return name, args if isinstance(args, dict) else {"input": args}


def _value(tokens: deque[str], constants: dict[str, Any]) -> Any:
    """Take one literal off the tokens, and raise on anything that would have to be worked out."""
    token = tokens.popleft()
    if token[0] in "\"'`":
        return _string(token)
    if token not in ("{", "["):
        return constants[token] if token in constants else json.loads(token)
    items, end = [], "}" if token == "{" else "]"
    while tokens[0] != end:
        items.append((_field if token == "{" else _value)(tokens, constants))
        if tokens[0] != end:
            _expect(tokens, ",")
    tokens.popleft()
    return dict(items) if token == "{" else items


def _field(tokens: deque[str], constants: dict[str, Any]) -> tuple[str, Any]:
    name = tokens.popleft().strip("\"'")
    if tokens[0] != ":":
        return name, constants[name]
    tokens.popleft()
    return name, _value(tokens, constants)


def _string(token: str) -> str:
    def character(escape: re.Match[str]) -> str:
        code = escape[1]
        return chr(int(code[1:], 16)) if code[1:] else _ESCAPED.get(code, code)

    if token[0] == "`" and _INTERPOLATION.search(token):
        raise ValueError(token)
    return _ESCAPE.sub(character, token[1:-1])


def _expect(tokens: deque[str], token: str) -> None:
    if tokens.popleft() != token:
        raise ValueError(token)
