"""The interactive prompt: history, completion and the toolbar."""

from __future__ import annotations

import re
from collections.abc import Iterator
from time import monotonic
from typing import Any

import typer
from prompt_toolkit import PromptSession
from prompt_toolkit.auto_suggest import AutoSuggestFromHistory
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory, History, InMemoryHistory

from memcli.cli.env import Env, Shell
from memcli.cli.files import samples
from memcli.cli.options import Suggestion, starting_with
from memcli.cli.output import one_line, say
from memcli.cli.repl.lines import OWN_COMMANDS, arguments_of, command_name, commands, options_of
from memcli.errors import InvalidError, MemcliError
from memcli.system import shells
from memcli.system.locations import create_private, data_folder
from memcli.text.units import plural

_REFRESH_SECONDS = 1.0
# Wider than the options themselves, since a mistyped line holds the same secret.
_MAY_HOLD_CREDENTIALS = re.compile(
    r"""\s["']?-H | (?i: \s["']?--?(?:hea|tok) | \b(?:bearer\s|authorization:|api-?key:) )
    | ://\S*[@?] | :[^\s:]*[^\s:]@""",
    re.VERBOSE,
)


def typed_lines(shell: Shell) -> Iterator[str]:
    """Yield each line that the user types, until Ctrl-D."""
    toolbar = _Toolbar(shell)
    prompt: PromptSession[str] = PromptSession(
        "memcli> ",
        history=_history(),
        completer=ReplCompleter(shell),
        complete_in_thread=True,
        auto_suggest=AutoSuggestFromHistory(),
        bottom_toolbar=toolbar.text,
        refresh_interval=_REFRESH_SECONDS,
    )
    say("Try :sessions, :savings, :why TEXT, :memory or :help. Ctrl-D leaves.", "dim")
    while True:
        try:
            toolbar.refresh()
            yield prompt.prompt()
        except KeyboardInterrupt:
            continue
        except EOFError:
            return


def _history() -> History:
    path = data_folder() / "repl-history"
    try:
        create_private(path)
        path.open("a").close()
    except OSError:
        return InMemoryHistory()
    return _HistoryWithoutSecrets(path)


class _HistoryWithoutSecrets(FileHistory):
    """A history that saves no line which may hold credentials. It recalls them until it ends."""

    def store_string(self, string: str) -> None:
        if not _MAY_HOLD_CREDENTIALS.search(string):
            super().store_string(string)


class ReplCompleter(Completer):
    """Completes commands, options and their values at the prompt."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        line = document.text_before_cursor
        typed = line.split(" ")[-1]
        for word, preview in candidates(line, self._shell):
            text = shells.quote(word) if set(word) & set(" '\"\\") else word
            yield Completion(text, -len(typed), display=word, display_meta=preview)


def candidates(line: str, shell: Shell) -> list[Suggestion]:
    """The completions of a line's last word, each with a description."""
    *before, word = line.lstrip().split(" ")
    before = list(filter(None, before))
    if not before:
        return starting_with(f":{word.removeprefix(':')}", _command_candidates(":"))
    try:
        name = command_name(before[0])
    except InvalidError:
        return []
    if name in OWN_COMMANDS:
        return starting_with(
            word,
            [("all", "Say what each does."), *_command_candidates("")] if name == "help" else [],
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
        return _path_candidates(word) + starting_with(
            word, ((each, "comes with memcli") for each in bundled)
        )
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


def _command_candidates(prefix: str) -> list[Suggestion]:
    summaries = {name: each.help.split("\n")[0] for name, each in commands().items()}
    return [(prefix + name, summary) for name, summary in (summaries | OWN_COMMANDS).items()]


def _path_candidates(word: str) -> list[Suggestion]:
    found = PathCompleter(expanduser=True).get_completions(Document(word), CompleteEvent())
    shown = (each for each in found if word.rpartition("/")[2] or not each.text.startswith("."))
    # Only the name that is shown has a folder's slash.
    return [(word + c.text + ("/" if c.display_text.endswith("/") else ""), "") for c in shown]


class _Toolbar:
    """The line under the prompt: the session, the cursor, and the size of the rolling memory."""

    def __init__(self, shell: Shell) -> None:
        self._shell, self._text, self._refreshed_at = shell, "", 0.0
        self._past_key: object = None

    def text(self) -> str:
        if monotonic() - self._refreshed_at > _REFRESH_SECONDS:  # It is asked for at every key.
            self.refresh()
        return self._text

    def refresh(self) -> None:
        try:
            with Env(self._shell) as env:
                # The past takes longer to work out, and changes only if the session does.
                past_key = self._shell.cursor and (self._shell.cursor, env.present.info())
                if not past_key or past_key != self._past_key:
                    self._text, self._past_key = _status(env), past_key
        except MemcliError as error:
            self._text, self._past_key = one_line(str(error)), None
        self._refreshed_at = monotonic()


def _status(env: Env) -> str:
    session = env.present if env.cursor is None else env.present.as_of(env.cursor)
    held, _, limits, _ = session.rolling()
    counts, estimated = session.count_tokens(held)
    place = "" if env.cursor is None else f" | step {env.cursor} of {env.present.info().steps}"
    fill = f"{len(held)}/{limits.max_size}" if limits.max_size else len(held)
    tokens = plural(sum(counts), "token")
    if estimated:
        tokens = f"~{tokens} (estimated)"
    name = one_line(session.name, 20 if place else 36)
    if env.present.info().partial:
        name += " (partial)"
    return f" {name}{place} | memory {fill} | {tokens}"
