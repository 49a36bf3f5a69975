"""Completion in the REPL, from the commands' own parameters."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from typing import Any

import typer
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document

from memcli.cli.candidates import Candidate, starting_with
from memcli.cli.env import Shell
from memcli.cli.repl.lines import OWN_COMMANDS, arguments_of, command_name, commands, options_of
from memcli.cli.samples import samples
from memcli.errors import InvalidError


def candidates(line: str, shell: Shell) -> list[Candidate]:
    """What could stand in place of the line's last word."""
    *before, word = line.lstrip().split(" ")
    before = list(filter(None, before))
    if not before:
        return starting_with(f":{word.removeprefix(':')}", _commands(":"))
    try:
        name = command_name(before[0])
    except InvalidError:
        return []
    if name in OWN_COMMANDS:
        return starting_with(
            word, [("all", "Say what each does."), *_commands("")] if name == "help" else []
        )
    command = commands()[name]
    if word.startswith("-"):
        options = options_of(command).items()
        return starting_with(word, [(spelling, each.help or "") for spelling, each in options])
    parameter = _parameter_at(command, before[1:])
    if parameter is None:
        return []
    if (parameter.metavar or "").startswith(("FILE", "PATH")):
        bundled = samples() if parameter.param_type_name == "argument" else ()
        return _paths(word) + starting_with(word, ((each, "comes with memcli") for each in bundled))
    found = parameter.shell_complete(typer.Context(command, obj=shell), word)
    return [(item.value, item.help or "") for item in found]


def _parameter_at(command: Any, words: list[str]) -> Any:
    """The parameter that the next word is a value of, if any."""
    options, arguments = options_of(command), arguments_of(command)
    awaiting, position = None, 0
    for word in words:
        if awaiting is None and word in options:
            awaiting = None if options[word].is_flag else options[word]
        else:
            awaiting, position = None, position + (awaiting is None)
    if awaiting or not arguments:
        return awaiting
    if position < len(arguments):
        return arguments[position]
    return arguments[-1] if arguments[-1].nargs < 0 else None


def _commands(prefix: str) -> list[Candidate]:
    summaries = {name: each.help.split("\n")[0] for name, each in commands().items()}
    return [(prefix + name, summary) for name, summary in (summaries | OWN_COMMANDS).items()]


def _paths(word: str) -> list[Candidate]:
    found = PathCompleter(expanduser=True).get_completions(Document(word), CompleteEvent())
    shown = (each for each in found if word.rpartition("/")[2] or not each.text.startswith("."))
    # Only the name that is shown has a folder's slash.
    return [(word + each.text + "/" * each.display_text.endswith("/"), "") for each in shown]


class ReplCompleter(Completer):
    def __init__(self, shell: Shell) -> None:
        self._shell = shell

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        line = document.text_before_cursor
        typed = line.split(" ")[-1]
        for word, preview in candidates(line, self._shell):
            text = shlex.quote(word) if set(word) & set(" '\"\\") else word
            yield Completion(text, -len(typed), display=word, display_meta=preview)
