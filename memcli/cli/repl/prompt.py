"""The interactive prompt: history, completion and the toolbar."""

from __future__ import annotations

import re
from collections.abc import Iterator
from time import monotonic

from prompt_toolkit import PromptSession
from prompt_toolkit.auto_suggest import AutoSuggestFromHistory
from prompt_toolkit.history import FileHistory, History, InMemoryHistory

from memcli.cli.env import Env, Shell
from memcli.cli.output import one_line, say
from memcli.cli.repl.completion import ReplCompleter
from memcli.errors import MemcliError
from memcli.machine.locations import create_private, data_folder
from memcli.text.units import plural

_REFRESH_SECONDS = 1.0
# Wider than the options themselves, since a mistyped line holds the same secret.
_MAY_HOLD_CREDENTIALS = re.compile(
    r"""\s["']?-H | (?i: \s["']?--?(?:hea|tok) | \b(?:bearer\s|authorization:|api-?key:) )
    | ://\S*[@?] | :[^\s:]*[^\s:]@""",
    re.VERBOSE,
)


def typed_lines(shell: Shell) -> Iterator[str]:
    """What the user types, until Ctrl-D."""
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
    say("Try :memory, :history or :help. Tab completes, and Ctrl-D leaves.", "dim")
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
    return _DiscreetHistory(path)


class _DiscreetHistory(FileHistory):
    """A line that may hold credentials can be recalled until the REPL ends, and is not saved."""

    def store_string(self, string: str) -> None:
        if not _MAY_HOLD_CREDENTIALS.search(string):
            super().store_string(string)


class _Toolbar:
    """The session, the cursor, and the rolling memory's fill and tokens, whoever wrote them."""

    def __init__(self, shell: Shell) -> None:
        self._shell, self._text, self._made = shell, "", 0.0
        self._past: object = None

    def text(self) -> str:
        if monotonic() - self._made > _REFRESH_SECONDS:  # It is asked for at every key.
            self.refresh()
        return self._text

    def refresh(self) -> None:
        try:
            with Env(self._shell) as env:
                # The past takes longer to work out, and changes only if the session does.
                past = self._shell.cursor and (self._shell.cursor, env.present.info())
                if not past or past != self._past:
                    self._text, self._past = _status(env), past
        except MemcliError as error:
            self._text, self._past = one_line(str(error)), None
        self._made = monotonic()


def _status(env: Env) -> str:
    session = env.present if env.cursor is None else env.present.as_of(env.cursor)
    held, _, limits, _ = session.rolling()
    counts, estimated = session.count_tokens(held)
    place = "" if env.cursor is None else f" | step {env.cursor} of {env.present.info().steps}"
    fill = f"{len(held)}/{limits.max_size}" if limits.max_size else len(held)
    tokens = f"{'~' * estimated}{plural(sum(counts), 'token')}{' (estimated)' * estimated}"
    name = one_line(session.name, 20 if place else 36) + " (partial)" * env.present.info().partial
    return f" {name}{place} | memory {fill} | {tokens}"
