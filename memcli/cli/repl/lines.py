"""Parsing a line of the REPL into a command and its arguments."""

from __future__ import annotations

import re
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

from memcli.cli.app import registry
from memcli.errors import InvalidError
from memcli.system import shells

OWN_COMMANDS = {"help": "List the commands, or explain one.", "quit": "Leave. So does Ctrl-D."}
_ALIASES = {"exit": "quit", "q": "quit", "?": "help", "h": "help"}
_OPTIONS_FIRST = {"remote"}
"""Commands that take no options after their text, as a message may well end in `--json`."""

_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\S)+""")
_ESCAPE = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*+"|(\\[\w.])|\\.""")
"""Its group is a backslash outside quotes that escapes nothing, as in a Windows path."""


def commands() -> dict[str, Any]:
    """The command line's commands that the REPL offers, by name."""
    return {name: each for name, each in registry().commands.items() if name != "repl"}


def command_name(typed: str) -> str:
    """The command that a word means, with or without its colon, in any letter case."""
    word = typed.removeprefix(":").lower()
    names = {name.lower(): name for name in (*commands(), *OWN_COMMANDS)} | _ALIASES
    if word in names:
        return names[word]
    close = get_close_matches(word, names, n=1) or [n for n in names if word and n.startswith(word)]
    advice = f"Did you mean :{names[close[0]]}?" if close else ":help lists them."
    raise InvalidError(f"There is no command {typed[:40]}. {advice}")


def options_of(command: Any) -> dict[str, Any]:
    """A command's options, under each of their spellings."""
    return {
        spelling: parameter
        for parameter in command.params
        if parameter.param_type_name == "option"
        for spelling in (*parameter.opts, *parameter.secondary_opts)
    }


def arguments_of(command: Any) -> list[Any]:
    return [each for each in command.params if each.param_type_name == "argument"]


def usage_of(argument: Any) -> str:
    """An argument as help writes it: `ID...` for many, and `[ID]` if it may be left out."""
    takes_many = argument.nargs < 0 and argument.metavar != "TEXT"
    name = f"{argument.metavar}..." if takes_many else argument.metavar
    return str(name if argument.required else f"[{name}]")


def split_arguments(command: Any, rest: str) -> list[str]:
    """Split as a shell would, except that a TEXT is whatever stands between the options."""
    arguments = arguments_of(command)
    if not arguments or arguments[-1].metavar != "TEXT" or rest in ("-h", "--help"):
        return _shell_words(rest)
    words, options = list(_WORD.finditer(rest)), options_of(command)
    start = _past_options(words, 0, options)
    for _ in arguments[:-1]:
        start = _past_options(words, start + 1, options)
    if start < len(words) and words[start][0] == "--":
        return [*_shell_words(rest[: words[start].end()]), rest[words[start].end() :].strip()]
    if start >= len(words):
        return _shell_words(rest)
    trailing = {} if command.name in _OPTIONS_FIRST else options
    end = next(
        at
        for at in range(start + 1, len(words) + 1)
        if _past_options(words, at, trailing) == len(words)
    )
    before, after = rest[: words[start].start()], rest[words[end - 1].end() :]
    text = rest[len(before) : words[end - 1].end()]
    if re.fullmatch(r"\"[^\"]*\"|'[^']*'", text):
        text = text[1:-1]
    return [*_shell_words(before), *_shell_words(after), "--", text]


def _past_options(words: Sequence[re.Match[str]], at: int, options: dict[str, Any]) -> int:
    """The index of the first word from `at` on that is neither an option nor its value."""
    while at < len(words):
        name, has_value, _ = words[at][0].partition("=")
        if name not in options:
            break
        at += 1 if has_value or options[name].is_flag else 2
    return at


def _kept(found: re.Match[str]) -> str:
    return f"\\{found[0]}" if found[1] else found[0]


def _shell_words(text: str) -> list[str]:
    try:
        return shells.split(text if shells.IS_WINDOWS else _ESCAPE.sub(_kept, text))
    except ValueError as error:
        raise InvalidError(f"This line cannot be split into words: {str(error).lower()}.") from None
