"""Noticing that a session has grown, whether another process writes it or its file grows."""

from __future__ import annotations

from pathlib import Path

from memcli.session.catalog import Catalog, SessionInfo
from memcli.session.importing import Options, identify, import_file
from memcli.store import files


class Growth:
    def __init__(self, catalog: Catalog, name: str) -> None:
        self._catalog, self._stamp = catalog, ""
        self._name = name

    def catch_up(self) -> SessionInfo:
        """The session with what its file has gained; or, if that was rewritten, its new session."""
        info = self._catalog.open(self._name).info()
        if path := self._catalog.files().get(info.source):
            self._import(info, path)
        return self._catalog.open(self._name).info()

    def _import(self, info: SessionInfo, path: str) -> None:
        sources = files.sources(self._catalog.db, path=path)
        name = next((source.name for source in sources if source.id == info.source), None)
        # Only a server's log has tasks that came in, and none that went out.
        served = info.format == "a2a" and not info.calls
        options = Options(name, info.format, direction="in" if served else "out", growing=True)
        if (stamp := identify(Path(path), options)[1]) and stamp != self._stamp:
            self._stamp = stamp
            imported = import_file(self._catalog, Path(path), options, reread=True)
            self._name = dict(imported.superseded).get(info.name, info.name)
