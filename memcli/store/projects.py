"""Giving a session its project, with the help of stored sessions if its folder is gone."""

from __future__ import annotations

import sqlite3

from memcli.store.sessions import SessionInfo
from memcli.system import projects


def place(sql: sqlite3.Connection, session: SessionInfo, folder: str, remote: str | None) -> None:
    """Set a session's folder and project. Once found, a project outlasts the folder."""
    recorded = projects.remote_key(remote)
    if folder == session.folder and recorded in (None, session.remote):
        return
    repository = projects.repository_of(folder)
    session.folder = folder
    session.remote = recorded or projects.remote_key(repository and projects.origin(repository))
    session.project = repository or _found_before(sql, session) or projects.project_of(folder)
    _join(sql, session, session.project, projects.workspaces_of(folder))


def _found_before(sql: sqlite3.Connection, session: SessionInfo) -> str | None:
    """Return the project of the sessions that ran in the same folder, if they agree.

    For a sub-agent, its parent counts too, if that ran in a folder above.
    """
    same = """SELECT DISTINCT project FROM sessions WHERE ifnull(remote = ?2, 1) AND (
        folder = ?1 AND parent IS NULL OR name = ?3 AND instr(?1 || '/', folder || '/') = 1)"""
    found = sql.execute(same, (session.folder, session.remote, session.parent)).fetchall()
    return found[0][0] if len(found) == 1 else None


def _join(sql: sqlite3.Connection, session: SessionInfo, own: str, workspaces: str | None) -> None:
    """Make one project of those that share the session's remote, or its folder of workspaces.

    Only a project that is not on this computer gives way to another.
    """
    same_remote = "SELECT DISTINCT project FROM sessions WHERE remote = ?"
    related = {own, *(project for (project,) in sql.execute(same_remote, (session.remote,)))}
    if workspaces:
        inside = f"{workspaces}/"
        siblings = "SELECT DISTINCT project FROM sessions WHERE folder > ?1 AND folder < ?2"
        found = {project for (project,) in sql.execute(siblings, (inside, f"{workspaces}0"))}
        if not own.startswith(inside):  # One inside a workspace is a repository of its own.
            related |= {each for each in found if not each.startswith(inside)}
    if len(related) == 1:
        return
    gone = {each for each in related if not projects.repository_of(each)}
    best = min(related, key=lambda each: (each in gone, projects.is_spare(each), len(each), each))
    move = "UPDATE sessions SET project = ? WHERE project = ? AND ifnull(remote = ?, 1)"
    sql.executemany(move, ((best, each, session.remote) for each in gone - {best}))
    if own in gone:
        session.project = best
