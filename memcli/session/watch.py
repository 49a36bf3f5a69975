"""Watched folders: the agents' folders that an import has read, and that commands keep reading.

Nothing runs between commands. Each compares the files' stamps with the stored ones, which is
quick, and loads the readers only if one differs.
"""

from __future__ import annotations

import json
import re
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from memcli.session.catalog import Catalog, SessionInfo
from memcli.session.project import project_sessions
from memcli.store import files, settings
from memcli.store.codec import bindable
from memcli.system.agents import AGENTS, CLAUDE_CODE, CODEX
from memcli.system.projects import project_of

if TYPE_CHECKING:
    from memcli.session.imports import Imported

_FOLDER = re.compile(rb'"cwd": ?("(?:[^"\\]|\\.)*")')
_FIRST_LINES = 50


class Watched(NamedTuple):
    """What a database watches."""

    folders: list[list[str]]
    """Pairs of an agent's usual folder, which stands for the agent, and where it was."""
    masked: bool
    """Whether an import asked for secrets to be masked. Then they are in later files too."""


def watched(catalog: Catalog) -> Watched:
    with catalog.db.reading as sql:
        return Watched(*json.loads(settings.get(sql, settings.WATCHED) or "[[], false]"))


def watch(catalog: Catalog, *, masked: bool) -> Watched:
    """Watch every agent's folder from now on, also those that do not exist yet."""
    old = watched(catalog)
    here = ([agent.folder, str(agent.home)] for agent in AGENTS)
    new = Watched(
        old.folders + [each for each in here if each not in old.folders], old.masked or masked
    )
    if new != old:
        with catalog.db.writing as sql:
            settings.put(sql, settings.WATCHED, json.dumps(new))
    return new


def refresh(
    catalog: Catalog,
    session: str | None = None,
) -> list[Imported]:
    """Import what is new in the watched folders.

    For one `session`, leave out the files that are known to hold others. A new file may hold a
    sub-agent of it.
    """
    folders, masked = watched(catalog)
    changed = _changed(catalog, folders)
    if changed and session:
        family = filter(None, [catalog.find(session), *catalog.sub_agents(session)])
        own = {each.source for each in family}
        paths = catalog.files()
        others = set(paths.values()) - {paths.get(source) for source in own}
        changed = [path for path in changed if str(path.resolve()) not in others]
    if not changed:
        return []
    from memcli.session.imports import Options, import_all

    return import_all(catalog, changed, Options(redact=masked))


def refresh_project(catalog: Catalog, session: SessionInfo, *, masked: bool = False) -> None:
    """Import what is new in the watched folders, and in the transcripts of a session's project.

    Those of Claude Code and Codex are found in folders that are not watched too, from which no
    other project's are imported.
    """
    refresh(catalog)
    folders, always_masked = watched(catalog)
    own = project_sessions(catalog, session)
    homes = ([agent.folder, str(agent.home)] for agent in (CLAUDE_CODE, CODEX))
    unwatched = [each for each in homes if own and each not in folders]
    paths = catalog.files()
    # A transcript keeps its name when it moves, and may then be another project's.
    names = {Path(paths[each.source]).name for each in own if each.source in paths}
    places = {each.project for each in own if not each.parent}
    is_here = cache(lambda folder: bool(folder) and project_of(folder) in places)
    changed = _changed(catalog, unwatched)
    if changed := [path for path in changed if path.name in names or is_here(_folder_in(path))]:
        from memcli.session.imports import Options, import_all

        import_all(catalog, changed, Options(redact=masked or always_masked))


def _folder_in(transcript: Path) -> str:
    """Return the first folder that a transcript names, without reading it all."""
    with suppress(OSError, ValueError), transcript.open("rb") as file:
        for line in islice(file, _FIRST_LINES):
            if found := _FOLDER.search(line):
                return str(json.loads(found[1]))
    return ""


def newest_first(catalog: Catalog) -> list[tuple[float, Path]]:
    """Return Claude Code's and Codex's unread transcripts, watched or not, each after its time."""
    found = []
    for path in _changed(catalog, [[each.folder, str(each.home)] for each in (CLAUDE_CODE, CODEX)]):
        with suppress(OSError):
            found.append((path.stat().st_mtime, path))
    return sorted(found, reverse=True)


def project_in(transcript: Path) -> str:
    """Return the project that a transcript's first folder is in, without importing it."""
    return project_of(_folder_in(transcript))


def _changed(catalog: Catalog, folders: list[list[str]]) -> list[Path]:
    agents = {agent.folder: agent for agent in AGENTS}
    known, changed = files.stamps(catalog.db) if folders else set(), []
    for usual, home in folders:
        for path in agents[usual].traces_in(Path(home)) if usual in agents else ():
            with suppress(OSError):  # The agent may delete it at any moment.
                stamp = files.stamp_of(path)
                # Paths are stored without links. Following them takes longer than all the rest.
                if (str(path), stamp) in known:
                    continue
                if (bindable(str(path.resolve())), stamp) not in known:
                    changed.append(path)
    return changed
