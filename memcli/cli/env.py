"""Which database and session a command works on."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import typer

from memcli.cli.output import notice
from memcli.errors import InvalidError, NotFoundError, StoreError
from memcli.integrations.a2a.credentials import Keyring
from memcli.session import watch
from memcli.session.catalog import DEFAULT_SESSION, Catalog, SessionInfo
from memcli.session.listing import Filter, short_ids
from memcli.system import shells
from memcli.system.agents import traces_here
from memcli.system.locations import always_masks, default_database, expanded, working_folder
from memcli.text.tokens import DEFAULT_ENCODING, TokenCounter
from memcli.text.units import plural

if TYPE_CHECKING:
    from memcli.session.session import Session


@dataclass
class PeerConnection:
    """The state of the exchange with one A2A agent."""

    url: str
    context_id: str | None = None
    task_id: str | None = None
    """The latest task, which the next message answers if it asks for input."""


class Cursor(NamedTuple):
    """A step of a session, which commands answer as of."""

    session: str
    step: int


@dataclass
class Shell:
    """The state that outlasts one command: the options given before it, and the REPL's."""

    db: str | None = None
    session: str | None = None
    flagged: bool = False
    """Whether `session` is from `--session`, and not from the environment."""
    encoding: str | None = None
    refreshes: bool = True
    """Whether commands first read what is new in the watched folders."""
    offered_import: bool = False
    current: str | None = None
    """The session that a REPL is in. Another process's `use` does not move it."""
    cursor: Cursor | None = None
    """Where `:goto` went. None is the end, which moves on as the session grows."""
    connection: PeerConnection | None = None
    """The agent that `:connect` chose."""
    keyring: Keyring = field(default_factory=Keyring)
    resources: ExitStack = field(default_factory=ExitStack)
    """Closed when the REPL ends."""

    @property
    def in_repl(self) -> bool:
        return self.current is not None


class Env(ExitStack):
    """One command's database and session, opened when first needed and closed after it."""

    def __init__(
        self,
        shell: Shell,
        db: str | None = None,
        session: str | None = None,
        encoding: str | None = None,
        *,
        reads: bool = False,
        supports_at: bool = False,
        at: int | None = None,
    ) -> None:
        """A command that `supports_at` sees its session as of step `at`, or of the cursor."""
        super().__init__()
        self.shell, self._supports_at, self._asked_at = shell, supports_at, at
        self._reads, self.refreshes = reads, shell.refreshes
        self.path = db or shell.db or default_database()
        self.named_session = session or shell.session
        self.flagged_session = bool(session) or shell.flagged
        self.encoding = encoding or shell.encoding or DEFAULT_ENCODING
        self.is_latest = False
        """Whether the session is the current one only by being the latest of this project."""
        self._warned: set[str] = set()
        self._is_fresh = False

    @cached_property
    def counter(self) -> TokenCounter:
        return TokenCounter(self.encoding)

    @cached_property
    def catalog(self) -> Catalog:
        catalog = self.enter_context(closing(Catalog(self.path, self.counter)))
        is_named_file = self.path not in (":memory:", default_database())
        if self._supports_at and is_named_file and not expanded(self.path).exists():
            notice(f"There is no file {self.path!r}, so the database is empty.")
        return catalog

    def refresh(self, session: str | None = None) -> None:
        """Read what is new in the watched folders: for one session, or for all of them."""
        if self._is_fresh or not self.refreshes:
            return
        known = self.catalog.find(session) if session else None
        if session == DEFAULT_SESSION or (known and not known.imported):
            return
        self._is_fresh = not known
        if self._reads and not session:
            self._offer_import()
        try:
            results = watch.refresh(self.catalog, session if known else None)
        except StoreError as error:
            notice(f"{error} So this lacks what is new in your agents' folders.")
        else:
            for old, new in (pair for each in results for pair in each.superseded):
                notice(f"The file behind {old!r} now reads differently. It goes on in {new!r}.")

    def _offer_import(self) -> None:
        """If there is nothing to show, name the agents on this computer, and ask to import."""
        catalog, shell = self.catalog, self.shell
        if shell.offered_import or watch.watched(catalog).folders or catalog.every():
            return
        shell.offered_import = True
        found = [f"{agent.title} ({plural(len(files), 'file')})" for agent, files in traces_here()]
        if not found:
            return
        news = f"Nothing is imported yet. This computer has sessions of {', '.join(found)}."
        if not all(stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr)):
            notice(f"{news} {self.typed('import')} reads them.")
        elif typer.confirm(f"{news}\nImport them, and keep up with them?", True, err=True):
            watch.watch(catalog, masked=always_masks())

    def every(self) -> list[SessionInfo]:
        """Return all sessions, up to date, the most recently active first."""
        self.refresh()
        return self.catalog.every()

    def short_id(self, name: str) -> str:
        """Return what `sessions` lists a session as."""
        return short_ids(self.catalog.every()).get(name, name)

    @cached_property
    def current(self) -> str:
        """The session's name: the one named, the one chosen, or the latest of this project."""
        name = self.named_session or self.shell.current or self.catalog.chosen()
        self.refresh(name)
        if not name:
            return self._latest()
        if self._reads and self.flagged_session:
            with suppress(NotFoundError):  # Each command says that in its own way.
                return self.by_prefix(name)
        elif self.flagged_session and not self.catalog.find(name):
            for whole, short in short_ids(self.catalog.every()).items():
                if short == name:  # A write would start a new session, which then hides that one.
                    raise InvalidError(f"To change a session, give its whole name: {whole!r}.")
        return name

    def _latest(self) -> str:
        """Return this project's latest session, unless a program wrote to `default` since."""
        unnamed, is_here = self.catalog.unnamed(), Filter(folder=working_folder())
        for each in self.catalog.every():
            if each.steps and not each.parent and (each.name == unnamed or is_here(each)):
                self.is_latest = each.name != unnamed
                return each.name
        return unnamed

    @cached_property
    def present(self) -> Session:
        """The whole session as it is now, wherever the cursor is."""
        return self.catalog.open(self.current)

    @cached_property
    def session(self) -> Session:
        """The session as the command sees it. With a cursor, the user is told which way that is."""
        self.warn_if_partial([self.present.info()])
        if self.cursor is not None and not self._supports_at:
            notice(
                f"This works on the session as it is now, not as it was at step {self.cursor}."
                f" {self.typed('goto end')} goes there."
            )
        elif self.cursor is not None and self._asked_at is None:
            notice(f"As of step {self.cursor} of {self.present.info().steps}.")
        elif self._supports_at:
            self.point_to_other_sessions()
        return self.present if self.at is None else self.present.as_of(self.at)

    def point_to_other_sessions(self) -> None:
        """Say so if `default` is empty, while an import or a program has filled others."""
        if self.named_session or self.present.name != DEFAULT_SESSION or self.present.info().steps:
            return
        if others := [each.name for each in self.catalog.every() if each.steps and not each.parent]:
            use = self.typed(f"use {shells.quote(self.short_id(others[0]))}")
            notice(
                f"The current session, {DEFAULT_SESSION!r}, is empty, and none is from this folder."
                f" Choose one, as with {use}. {self.typed('sessions')} lists them."
            )

    @property
    def cursor(self) -> int | None:
        """The step that the REPL's cursor is at, if it is in this session."""
        cursor = self.shell.cursor
        if cursor and (cursor.session, self.shell.db) == (self.present.name, self.path):
            return min(cursor.step, self.present.info().steps)
        return None

    @property
    def at(self) -> int | None:
        """The step that the command answers as of. None is now."""
        if not self._supports_at:
            return None
        return self.cursor if self._asked_at is None else self._asked_at

    def stay_in_present(self, option: str) -> None:
        """Ignore the cursor and refuse `--at`, for an option that makes no sense in the past.

        Call it before the session is opened.
        """
        if self._asked_at is not None:
            raise typer.BadParameter(f"It does not go with {option}.", param_hint="--at")
        self._supports_at = False

    def move_cursor(self, step: int | None) -> None:
        """Move the cursor to a step of this session, or with None to its end."""
        if self.shell.in_repl and self.path != self.shell.db:
            raise InvalidError("The cursor moves only in the database that the REPL opened.")
        self.shell.cursor = None if step is None else Cursor(self.present.name, step)
        if self.shell.in_repl:
            self.shell.current = self.present.name

    def existing(self, name: str | None = None) -> Session:
        """Return the session of this name, or the current one. Raise if it does not exist."""
        if missing := self.missing_session(name):
            raise NotFoundError(missing)
        if not name:
            return self.session
        self.warn_if_partial([(session := self.catalog.open(name)).info()])
        return session

    def by_prefix(self, typed: str) -> str:
        """Return the one session whose name or own id starts so, not counting its sub-agents."""
        if typed == DEFAULT_SESSION or self.catalog.find(typed):
            return typed
        parent, slash, own = typed.rpartition("/")
        with suppress(NotFoundError, InvalidError):  # A sub-agent's short id.
            if slash and self.catalog.find(whole := f"{self.by_prefix(parent)}/{own}"):
                return whole
        start = re.compile("[^/]*/".join(map(re.escape, typed.split("/"))))  # Or each part does.
        names = {
            each.name: each
            for each in self.every()
            if start.match(each.name) or start.match(each.trace_id or "")
        }
        found = [name for name, each in names.items() if each.parent not in names]
        if len(found) > 1:
            some = first_few(found, 5)
            raise InvalidError(f"{len(found)} sessions start with {typed!r}: {some}. Type more.")
        if not found:
            raise NotFoundError(self.missing_session(typed) or typed)
        return found[0]

    def use(self, name: str | None) -> None:
        """Choose a session, at its end, for this command and those after it.

        With None, go back to the latest of the project.
        """
        self.refresh(name)
        self.catalog.choose(name)
        self._switch_to(name or self._latest())
        self.warn_if_partial([self.present.info()])

    def _switch_to(self, name: str) -> None:
        self.current = name
        self.session = self.present = self.catalog.open(name)
        self.named_session = self.shell.session = self.shell.cursor = None
        if self.shell.in_repl:
            self.shell.current = name

    def leave_imported_session(self) -> None:
        """Switch to `default` if the current session was imported, and so takes no tasks."""
        if self.named_session:
            return
        chosen = self.catalog.chosen()
        name = self.shell.current or chosen
        if not name:
            self._switch_to(self.catalog.unnamed())
        elif self.catalog.open(name).info().imported:
            notice(f"{name!r} was imported, so this goes to {DEFAULT_SESSION!r}.")
            (self.use if chosen else self._switch_to)(DEFAULT_SESSION)

    def missing_session(self, name: str | None = None) -> str | None:
        """Return what to tell the user if the session does not exist. `default` always does."""
        name = name or self.present.name
        if name == DEFAULT_SESSION or self.catalog.find(name):
            return None
        close = get_close_matches(name, [each.name for each in self.catalog.every()], n=1)
        advice = f"Did you mean {close[0]!r}?" if close else f"{self.typed('sessions')} lists them."
        return f"There is no session {name!r}. {advice}"

    def warn_if_outdated(self) -> bool:
        """Say so if the session lacks what its file may hold, and return whether it does."""
        session = self.present.info()
        if session.outdated:
            notice(self.catalog.outdated_notice(session, self.typed))
        return session.outdated

    def warn_if_partial(self, shown: Iterable[SessionInfo]) -> None:
        """Say once which of these sessions an import has yet to finish."""
        partial = [each for each in shown if each.partial and each.name not in self._warned]
        self._warned.update(each.name for each in partial)
        if partial:
            notice(self.describe_partial(partial))

    def describe_partial(self, partial: Sequence[SessionInfo]) -> str:
        names = first_few([repr(each.name) for each in partial], 3)
        files = self.catalog.files()
        paths = {shells.quote(files.get(each.source, "-")) for each in partial if each.run}
        what = f"Session {names} is" if len(partial) == 1 else f"Sessions {names} are"
        advice = (
            "Import the files again to finish it." if paths else "The file was rewritten since."
        )
        if len(paths) == 1:
            advice = f"{self.typed(f'import {paths.pop()}')} finishes it."
        return f"{what} partial: the import has not finished, so steps may be missing. {advice}"

    def typed(self, command: str) -> str:
        """Return a command as the user would type it here."""
        return f"`:{command}`" if self.shell.in_repl else f"`memcli {command}`"


def first_few(names: Sequence[str], count: int) -> str:
    """Return the first names for a message, with an ellipsis if there are more."""
    return ", ".join([*names[:count], "…"] if len(names) > count else names)
