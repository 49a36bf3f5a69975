"""`memcli hook run`. It must never hurt the agent, so whatever happens, it ends in silence and 0.

It goes round Typer, which answers a bad option with status 2: to a client, that can mean "block".
"""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from memcli.errors import StoreError, TraceError
from memcli.integrations.hooks import HookError

if TYPE_CHECKING:
    from memcli.integrations.hooks.events import Event

DEADLINE_SECONDS = 15.0
"""Half the timeout that `hook install` sets."""
_FIRST_WAIT = 2 / 3
"""The share of that time after which an answer is also written without waiting for the import."""
_SHORT_SECONDS = 3.0
"""How long the agent may be kept waiting for a summary to be saved, or for a session to start."""
_MAX_INPUT_BYTES = 32_000_000
_OPTIONS_WITH_VALUES = ("--db", "--session", "-s", "--encoding")


def is_asked_for(arguments: Sequence[str], *command: str) -> bool:
    """Return whether the command line is this command, and does not ask for help."""
    words, options = _split(arguments)
    return tuple(words[: len(command)]) == command and not options.keys() & {"-h", "--help"}


def main(arguments: Sequence[str]) -> NoReturn:
    try:
        os.environ["MEMCLI_OFFLINE"] = "1"
        sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
        _Worker(arguments).finish()
    finally:
        os._exit(0)  # Without waiting for work that is overdue. SQLite undoes half a write.


class _Worker(threading.Thread):
    """The thread that does the hook's work, so that no pipe, lock or file can delay the exit."""

    def __init__(self, arguments: Sequence[str]) -> None:
        super().__init__(daemon=True)
        self._arguments = arguments
        self._client: str | None = None
        self._doing = "starting"
        self._result: tuple[str, str, bool] | None = None
        """What to print, what to record if anything, and whether that is a failure."""
        self._request: tuple[Event, str] | None = None
        """The client's event and the database, once it is this run's turn to answer."""
        self._is_hurried = False
        self._stand_in: tuple[str, str, bool] | None = None
        """A result that waits for no import, for when the work is overdue."""

    def finish(self) -> None:
        from memcli.integrations.hooks import clients

        self.start()
        started = time.monotonic()
        self.join(min(_SHORT_SECONDS, DEADLINE_SECONDS) * _FIRST_WAIT)
        limit = _SHORT_SECONDS if self._is_hurried else DEADLINE_SECONDS
        self.join(started + limit * _FIRST_WAIT - time.monotonic())
        if self.is_alive():
            threading.Thread(target=self._write_stand_in, daemon=True).start()
            self.join(started + limit - time.monotonic())
        overdue = f"It stopped after {limit:g} seconds, while {self._doing}."
        output, detail, failed = self._result or self._stand_in or ("", overdue, True)
        try:
            if output:
                print(output, end="", flush=True)
        except OSError as error:
            detail, failed = f"The client did not take the brief: {error.strerror}.", True
        if detail:
            clients.record(self._client, detail, failed=failed)

    def run(self) -> None:
        try:
            self._result = *self._work(), False
        except BaseException as error:
            self._result = "", _cause(error), True

    def _write_stand_in(self) -> None:
        with suppress(Exception):  # What is recorded then is that the work was overdue.
            if self._request and self._request[0].is_start:
                self._stand_in = *self._open(*self._request, redact=False, refreshes=False), False
                return
            from memcli.integrations.hooks.run import answer_from_end

            if self._request and (found := answer_from_end(*self._request)) and found.brief:
                self._client = self._client or (found.client.name if found.client else None)
                detail = "It gave a brief of the transcript's end, and will import the rest later."
                self._stand_in = found.output, detail, False

    def _work(self) -> tuple[str, str]:
        from memcli.integrations.hooks.clients import CLIENTS
        from memcli.integrations.hooks.events import NO_START, Event
        from memcli.system.locations import default_database

        (_, _, *words), options = _split(self._arguments)
        if words and words[0] in CLIENTS:
            self._client = words.pop(0)
        if redact := options.get("--redact") == "":
            del options["--redact"]
        is_silent_at_start = options.pop(NO_START, None) is not None
        if wrong := words + [name for name in options if name != "--db" or not options[name]]:
            usage = "memcli hook run [CLIENT] [--db FILE] [--redact] [--no-start]"
            raise HookError(f"{wrong[0]!r} is wrong in: {usage}")
        self._doing = "waiting for the end of its input"
        event, database = Event(_input()), options.get("--db") or default_database()
        if event.is_start:
            is_wanted = not (is_silent_at_start or event.agent_id)
            return self._start(event, database, redact) if is_wanted else ("", "")
        if event.name != "SubagentStop":
            return self._answer(event, database, redact)
        if summary := event.summary:
            self._save(summary, event, database)
        return "", ""

    def _save(self, summary: str, event: Event, database: str) -> None:
        self._doing, self._is_hurried = "saving the summary", True
        from memcli.session import summaries
        from memcli.session.catalog import Catalog

        if event.session_id:
            with closing(Catalog(database)) as catalog:
                summaries.save(catalog, event.session_id, event.agent_id or "", summary)

    def _start(self, event: Event, database: str, redact: bool) -> tuple[str, str]:
        from memcli.integrations.hooks.events import in_turn

        self._doing, self._is_hurried = "reading the project's latest sessions", True
        with in_turn(event) as is_first:
            self._request = (event, database) if is_first else None
            return self._open(event, database, redact=redact) if is_first else ("", "")

    def _open(
        self, event: Event, database: str, *, redact: bool, refreshes: bool = True
    ) -> tuple[str, str]:
        from memcli.integrations.hooks.clients import CLIENTS
        from memcli.integrations.hooks.start import answer

        client = CLIENTS.get(self._client or "")
        found = answer(event, database, client, redact=redact, refreshes=refreshes)
        gave = f"It gave a new session {len(found.brief.encode()):,} bytes."
        late = "" if refreshes else "It had no time to read all that was new."
        return found.output, f"{gave} {found.remark or late}".strip()

    def _answer(self, event: Event, database: str, redact: bool) -> tuple[str, str]:
        from memcli.integrations.hooks.events import in_turn

        self._doing = "waiting for another run of the hook"
        with in_turn(event) as is_first:
            self._request = (event, database) if is_first else None
            self._doing = "importing the transcript and writing the brief"
            from memcli.integrations.hooks.run import answer

            found = answer(event, database, redact=redact, is_first=is_first)
        self._client = self._client or (found.client.name if found.client else None)
        size = len(found.brief.encode(errors="replace"))
        gave = f"It gave a brief of {size:,} bytes." if size else "It gave no brief."
        return found.output, f"{gave} {found.remark}".strip() if is_first else ""


def _split(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    words, options, rest = [], {}, iter(arguments)
    for argument in rest:
        if argument.startswith("-"):
            name, joined, value = argument.partition("=")
            options[name] = next(rest, "") if name in _OPTIONS_WITH_VALUES and not joined else value
        else:
            words.append(argument)
    return words, options


def _input() -> bytes:
    given = b""
    with suppress(AttributeError, OSError):  # Closed.
        given = sys.stdin.buffer.read(_MAX_INPUT_BYTES + 1)
    if len(given) > _MAX_INPUT_BYTES:
        raise HookError(f"The input is longer than {_MAX_INPUT_BYTES:,} bytes.")
    return given


def _cause(error: BaseException) -> str:
    """Describe an error for `doctor`, without any message that could quote a transcript."""
    if isinstance(error, HookError | StoreError):
        return str(error)
    if isinstance(error, TraceError):
        return f"{error.path or 'The transcript'} could not be read. `memcli import` says why."
    if isinstance(error, OSError):
        return f"{error.filename or 'Input or output'}: {error.strerror}."
    import traceback

    *_, place = traceback.extract_tb(error.__traceback__)
    return f"{type(error).__name__} in {Path(place.filename).name}, line {place.lineno}."
