"""Watched folders: the agents' folders that an import has read, and that commands keep reading.

Nothing runs between commands. Each compares the files' stamps with the stored ones, which is
quick, and loads the readers only if one differs.
"""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from memcli.session.catalog import Catalog
from memcli.store import files, settings
from memcli.store.codec import bindable
from memcli.system.agents import AGENTS

if TYPE_CHECKING:
    from memcli.session.imports import Imported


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


def _changed(catalog: Catalog, folders: list[list[str]]) -> list[Path]:
    agents = {agent.folder: agent for agent in AGENTS}
    known, changed = files.stamps(catalog.db) if folders else set(), []
    for usual, home in folders:
        for path in agents[usual].traces_in(Path(home)) if usual in agents else ():
            with suppress(OSError):  # The agent may delete it at any moment.
                stamp = files.stamp_of(path.stat())
                # Paths are stored without links. Following them takes longer than all the rest.
                if (str(path), stamp) in known:
                    continue
                if (bindable(str(path.resolve())), stamp) not in known:
                    changed.append(path)
    return changed
