"""A project's sessions: the only others whose text a session may be given."""

from __future__ import annotations

from memcli.session.catalog import Catalog, SessionInfo
from memcli.session.listing import top_sessions
from memcli.system import projects


def project_sessions(catalog: Catalog, of: SessionInfo | str) -> list[SessionInfo]:
    """Return the sessions of a session's project, or a folder's, the most recently active first.

    A sub-agent is in the project of the session that started it. There are none for a live
    session, or for a home or root folder, which is no project.
    """
    every = catalog.every()
    tops = top_sessions(every)
    if isinstance(of, str):
        path: str | None = projects.project_of(of)
        remote = _remote_at(path)
    else:
        top = tops.get(of.name, of)
        path, remote = top.project, top.remote
    if not path or projects.is_shared(path):
        return []
    at_path = [each for each in every if tops[each.name].project == path]
    remotes = _same_repository(path, remote, {tops[each.name].remote for each in at_path})
    return [each for each in at_path if tops[each.name].remote in remotes]


def _same_repository(path: str, own: str | None, seen: set[str | None]) -> set[str | None]:
    """Return which of the remotes seen at a path stand for the same repository as `own`.

    A session has none from before the remote was added, or if its folder was gone when it was
    read. It is taken for the path's repository only if the path has had no other.
    """
    now = _remote_at(path)
    is_new_repository = not own and not now and projects.repository_of(path)
    known = {own, now, *seen} - {None}
    return {own} if len(known) > 1 or is_new_repository else {None, *known}


def _remote_at(path: str | None) -> str | None:
    return projects.remote_key(projects.origin(path)) if path and projects.exists(path) else None
