"""Running the user's command on one request, within limits."""

from __future__ import annotations

import asyncio
import codecs
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import cast

from memcli.errors import MemcliError
from memcli.text.units import format_duration

_STDOUT = 1
_STDERR_KEPT = 8_000
_CHUNK_SECONDS = 0.05

_CREDENTIALS = ("MEMCLI_LISTEN_TOKEN", "MEMCLI_A2A_TOKEN", "MEMCLI_A2A_HEADER")


class CommandError(MemcliError):
    """The command failed, or passed a limit."""


@dataclass(frozen=True)
class AnsweringCommand:
    """A shell command that answers requests. `timeout` None lets it run for ever."""

    line: str
    timeout: timedelta | None
    max_output: int
    max_running: int

    async def run(self, request: str, emit: Callable[[str], Awaitable[None]]) -> None:
        """Pass `request` on standard input, and `emit` standard output as it comes.

        Unless the command ends by itself, it is killed together with what it started.
        """
        transport, output = await self._start()
        try:
            stdin = cast(asyncio.WriteTransport, transport.get_pipe_transport(0))
            stdin.write(request.encode())
            stdin.write_eof()
            async with asyncio.timeout(self.timeout.total_seconds() if self.timeout else None):
                await output.relay(emit)
        except TimeoutError:
            limit = format_duration(self.timeout)
            raise CommandError(f"The command was killed after its time limit of {limit}.") from None
        finally:
            if not output.ended:
                _kill_group(transport.get_pid())
            transport.close()
        if status := transport.get_returncode():
            how = f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
            said = output.stderr.decode(errors="replace").strip()
            raise CommandError(f"The command {how}" + (f": {said}" if said else "."))

    async def _start(self) -> tuple[asyncio.SubprocessTransport, _Output]:
        # A caller who can make the command print its environment must not learn the token.
        env = {name: value for name, value in os.environ.items() if name not in _CREDENTIALS}
        try:
            return await asyncio.get_running_loop().subprocess_shell(
                lambda: _Output(self.max_output), self.line, env=env, start_new_session=True
            )
        except OSError as error:
            raise CommandError(f"The command could not start: {error.strerror}.") from None


class _Output(asyncio.SubprocessProtocol):
    """Collects a command's standard output up to a limit, and the end of its standard error."""

    def __init__(self, limit: int) -> None:
        self.stderr = b""
        self.ended = False
        self._limit, self._size = limit, 0
        self._unsent = bytearray()
        self._news = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd != _STDOUT:
            self.stderr = (self.stderr + data)[-_STDERR_KEPT:]
            return
        self._unsent += data[: max(self._limit - self._size, 0)]
        self._size += len(data)
        self._news.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended = True
        self._news.set()

    async def relay(self, emit: Callable[[str], Awaitable[None]]) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        while True:
            await self._news.wait()
            self._news.clear()
            data, last, too_much = self._unsent, self.ended, self._size > self._limit
            self._unsent = bytearray()
            if text := decoder.decode(data, last):
                await emit(text)
            if too_much:
                raise CommandError(f"The command printed more than {self._limit:,} bytes.")
            if last:
                return
            await asyncio.sleep(_CHUNK_SECONDS)  # The SDK copies the whole task for each chunk.


def _kill_group(pid: int) -> None:
    if sys.platform != "win32":  # Windows has no groups; closing the transport ends the shell.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)
