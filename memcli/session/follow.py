"""Following a trace file that is still being written, for `replay --follow` and the browser."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from memcli.errors import MemcliError, TraceError
from memcli.session.catalog import Catalog, SessionInfo
from memcli.session.imports import Imported, Options, identify, import_file
from memcli.store import files

_POLL_SECONDS = 0.2
_PAUSE_PER_SECOND_OF_WORK = 2


class FileFollower:
    """Imports a file again whenever it has changed.

    The file may be half written, or gone for a while. `warn` is told of such a problem once, and
    the follower goes on.
    """

    def __init__(self, warn: Callable[[str], None]) -> None:
        self.pause = _POLL_SECONDS
        """How many seconds to wait before the next attempt. It grows with the work of the last."""
        self._warn = warn
        self._stamp: str | None = None
        self._problem: str | None = None

    def follow(
        self, path: Path, options: Options, load: Callable[[], Imported]
    ) -> Iterator[Imported]:
        """Yield what `load` imports: as soon as it succeeds, and then after every change."""
        identify(path, options)  # A mistyped path is an error; one that vanishes may come back.
        while True:
            imported = None
            is_strict = options.strict and path.exists() and path.stat().st_size
            with self.attempt(tolerate=() if is_strict else (TraceError,)):
                imported = self._load_if_changed(path, options, load)
            if imported:
                yield imported
            time.sleep(self.pause)

    def catch_up(self, catalog: Catalog, name: str) -> SessionInfo:
        """Import what a session's file has gained, and describe the session as it is then.

        If the file was rewritten with another run, the result is that run's new session.
        """
        info = catalog.open(name).info()
        if not (path := catalog.files().get(info.source)):
            return info
        options = _options_of(catalog, info, path)
        imported = self._load_if_changed(
            Path(path), options, lambda: import_file(catalog, Path(path), options, reread=True)
        )
        return catalog.open(dict(imported.superseded).get(name, name)).info() if imported else info

    @contextmanager
    def attempt(self, tolerate: tuple[type[MemcliError], ...] = (MemcliError,)) -> Iterator[None]:
        """Time one look at the file to set `pause`, and turn these errors into a warning."""
        started = time.monotonic()
        try:
            yield
        except tolerate as error:
            if self._problem != str(error):
                self._problem = str(error)
                self._warn(f"{error} Waiting for more.")
        self.pause = _POLL_SECONDS + (time.monotonic() - started) * _PAUSE_PER_SECOND_OF_WORK

    def _load_if_changed(
        self, path: Path, options: Options, load: Callable[[], Imported]
    ) -> Imported | None:
        _, stamp = identify(path, options)
        if stamp is None or stamp == self._stamp:
            return None
        self._stamp = stamp
        imported, self._problem = load(), None
        return imported


def _options_of(catalog: Catalog, info: SessionInfo, path: str) -> Options:
    """The options that read a session's file as it was read before."""
    sources = files.sources(catalog.db, path=path)
    name = next((source.name for source in sources if source.id == info.source), None)
    # Only a server's log has tasks that came in, and none that went out.
    served = info.format == "a2a" and not info.calls
    return Options(name, info.format, direction="in" if served else "out", growing=True)
