"""`memcli hook run`. It must never hurt the agent, so whatever happens, it ends in silence and 0.

It goes round Typer, which answers a bad option with status 2: to a client, that can mean "block".
"""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from memcli.errors import StoreError, TraceError
from memcli.integrations.hooks import HookError

DEADLINE_SECONDS = 15.0
"""Half the timeout that `hook install` sets."""
_FIRST_WAIT = 2 / 3
"""The share of that time after which a brief is also written from the transcript's end alone."""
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
        """What to print, what to record, and whether that is a failure."""
        self._request: tuple[bytes, str] | None = None
        """The client's event and the database, once they are known."""
        self._stand_in: tuple[str, str, bool] | None = None
        """A result from the end of the transcript, for when the work is overdue."""

    def finish(self) -> None:
        from memcli.integrations.hooks import clients

        self.start()
        deadline = time.monotonic() + DEADLINE_SECONDS
        self.join(DEADLINE_SECONDS * _FIRST_WAIT)
        if self.is_alive():
            threading.Thread(target=self._write_stand_in, daemon=True).start()
            self.join(deadline - time.monotonic())
        overdue = f"It stopped after {DEADLINE_SECONDS:g} seconds, while {self._doing}."
        output, detail, failed = self._result or self._stand_in or ("", overdue, True)
        try:
            if output:
                print(output, end="", flush=True)
        except OSError as error:
            detail, failed = f"The client did not take the brief: {error.strerror}.", True
        clients.record(self._client, detail, failed=failed)

    def run(self) -> None:
        try:
            self._result = *self._work(), False
        except BaseException as error:
            self._result = "", _cause(error), True

    def _write_stand_in(self) -> None:
        with suppress(Exception):  # What is recorded then is that the work was overdue.
            from memcli.integrations.hooks.run import answer_from_end

            if self._request and (found := answer_from_end(*self._request)) and found.brief:
                self._client = self._client or (found.client.name if found.client else None)
                detail = "It gave a brief of the transcript's end, and will import the rest later."
                self._stand_in = found.output, detail, False

    def _work(self) -> tuple[str, str]:
        from memcli.integrations.hooks.clients import CLIENTS
        from memcli.integrations.hooks.run import answer
        from memcli.system.locations import default_database

        (_, _, *words), options = _split(self._arguments)
        if words and words[0] in CLIENTS:
            self._client = words.pop(0)
        if redact := options.get("--redact") == "":
            del options["--redact"]
        if wrong := words + [name for name in options if name != "--db" or not options[name]]:
            usage = "memcli hook run [CLIENT] [--db FILE] [--redact]"
            raise HookError(f"{wrong[0]!r} is wrong in: {usage}")
        self._doing = "waiting for the end of its input"
        self._request = _input(), options.get("--db") or default_database()
        self._doing = "importing the transcript and writing the brief"
        found = answer(*self._request, redact=redact)
        self._client = self._client or (found.client.name if found.client else None)
        size = len(found.brief.encode(errors="replace"))
        return found.output, f"It gave a brief of {size:,} bytes." if size else "It gave no brief."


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
